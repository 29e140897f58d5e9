//! What to run: the one validated form that every input becomes.

mod check;
mod cluster;
mod container;
mod daemon;
pub mod duration;
mod name;
mod order;
mod pod;
mod process;
pub mod reference;
mod restart;
mod run;
mod schedule;
mod signal;
mod text;
pub mod words;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub use check::*;
pub use cluster::*;
pub use container::*;
pub use daemon::*;
use name::base_name;
pub use name::{Name, instances, split_replica};
pub use order::*;
pub use pod::*;
pub use process::*;
pub use restart::*;
pub use run::RunSettings;
pub use schedule::*;
pub use signal::{Signal, SignalError};
pub use text::Text;

/// A whole config, with its defaults filled in and its replicas expanded.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Spec {
    pub daemon: DaemonSpec,
    pub kubernetes: Option<Kubernetes>,
    pub processes: BTreeMap<Name, Arc<ProcessSpec>>,
    pub pods: BTreeMap<Name, Arc<PodSpec>>,
    #[serde(skip)]
    pub order: Arc<Order>,
    /// Whether one of the config's manifests has a Secret.
    #[serde(skip)]
    pub has_secrets: bool,
}

impl Spec {
    /// Whether two processes are in different replicas of one pod, and so have nothing to do with each other.
    pub fn are_apart(&self, left: &str, right: &str) -> bool {
        let pod = |name| self.processes.get(name).and_then(|process| process.pod.as_ref()).map(|member| &*member.pod);
        pod(left).zip(pod(right)).is_some_and(|(left, right)| left != right && base_name(left) == base_name(right))
    }

    /// Each process that `name` waits for by `after`. A pod's name stands for its main processes.
    pub fn prerequisites<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a Name, Condition)> {
        self.processes.get(name).into_iter().flat_map(|process| &process.after).flat_map(move |(target, condition)| {
            let mut named: Vec<&Name> = instances(&self.processes, target).map(|(name, _)| name).collect();
            if named.is_empty() {
                named.extend(instances(&self.pods, target).flat_map(|(_, pod)| &pod.main));
            }
            named.into_iter().filter(move |other| !self.are_apart(name, other)).map(|other| (other, *condition))
        })
    }
}
