//! What to run: the one validated form that every input becomes.

mod check;
mod clean;
mod cluster;
mod container;
mod daemon;
pub mod duration;
mod fingerprint;
mod name;
mod order;
mod pod;
mod process;
pub mod reference;
mod restart;
mod run;
mod sandbox;
mod schedule;
mod signal;
mod socket;
mod text;
pub mod words;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

pub use check::*;
pub use clean::*;
pub use cluster::*;
pub use container::*;
pub use daemon::*;
pub use name::{Name, base_name, instances, split_replica};
pub use order::*;
pub use pod::*;
pub use process::*;
pub use restart::*;
pub use run::{RunSettings, SOCKET_VARIABLES, socket_variables};
pub use sandbox::*;
pub use schedule::*;
pub use signal::{Signal, SignalError};
pub use socket::*;
pub use text::Text;

/// A whole config, with its defaults filled in and its replicas expanded.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Spec {
    pub daemon: DaemonSpec,
    pub kubernetes: Option<Kubernetes>,
    pub processes: BTreeMap<Name, Arc<ProcessSpec>>,
    pub pods: BTreeMap<Name, Arc<PodSpec>>,
    /// There are none unless a container is on a private network.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    #[serde(skip)]
    pub order: Arc<Order>,
    /// Whether one of the config's manifests has a Secret.
    #[serde(skip)]
    pub has_secrets: bool,
    /// The files that the config was read from.
    #[serde(skip)]
    pub files: Vec<PathBuf>,
}

impl Spec {
    pub fn has_private_network(&self) -> bool {
        self.processes.values().any(|process| process.network().is_some())
    }
}
