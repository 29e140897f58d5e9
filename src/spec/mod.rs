//! What to run: the one validated form that every input becomes.

mod check;
mod cluster;
mod container;
pub mod duration;
mod order;
mod pod;
mod process;
pub mod reference;
mod restart;
mod run;
mod schedule;
mod signal;
pub mod words;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub use check::*;
pub use cluster::*;
pub use container::*;
pub use order::*;
pub use pod::*;
pub use process::*;
pub use restart::*;
pub use run::RunSettings;
pub use schedule::*;
pub use signal::Signal;
use words::words;

/// A process's name, with its replica's index if it has one: `web`, `worker:3`.
pub type Name = Arc<str>;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Spec {
    pub daemon: DaemonSpec,
    pub kubernetes: Option<Kubernetes>,
    pub processes: BTreeMap<Name, Arc<ProcessSpec>>,
    pub pods: BTreeMap<Name, Arc<PodSpec>>,
    #[serde(skip)]
    pub order: Arc<Order>,
    /// One of its manifests has a Secret.
    #[serde(skip)]
    pub has_secrets: bool,
}

/// Splits `worker:3` into `worker` and 3. Sorting by the result puts `worker:2` before `worker:10`.
pub fn split_replica(name: &str) -> (&str, Option<u32>) {
    match name.split_once(':') {
        Some((base, index)) => (base, index.parse().ok()),
        None => (name, None),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct DaemonSpec {
    pub listen: Option<String>,
    pub restart_budget: Budget,
    pub history: u32,
    pub cgroups: Cgroups,
    pub log_level: LogLevel,
    pub log_format: OwnLogFormat,
    pub control_group: Option<String>,
    /// The OCI runtime and its flags. If it is empty, runc or crun is looked for.
    pub runtime: Vec<String>,
    /// Those that speak plain HTTP, besides any on loopback.
    pub insecure_registries: Vec<String>,
}

impl Default for DaemonSpec {
    fn default() -> Self {
        Self {
            listen: None,
            restart_budget: Budget { per_second: 10.0, burst: 100 },
            history: 100,
            cgroups: Cgroups::Auto,
            log_level: LogLevel::Info,
            log_format: OwnLogFormat::Text,
            control_group: None,
            runtime: Vec::new(),
            insecure_registries: Vec::new(),
        }
    }
}

/// The token bucket that all restarts after crashes share.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Budget {
    pub per_second: f64,
    pub burst: u32,
}

words! {
    pub enum Cgroups { Auto = "auto", Off = "off", Required = "required" }
    pub enum LogLevel { Error = "error", Warn = "warn", Info = "info", Debug = "debug" }
    pub enum OwnLogFormat { Text = "text", Json = "json" }
}
