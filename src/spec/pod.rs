//! Processes that are launched together. A process with a schedule of its own is a pod by itself.

use std::time::Duration;

use serde::Serialize;

use super::duration::optional_seconds;
use super::name::Name;
use super::schedule::Schedule;
use super::words::words;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct PodSpec {
    /// Init steps and sidecars. Each starts once the one before has succeeded, or is up.
    pub steps: Vec<Name>,
    pub main: Vec<Name>,
    pub schedule: Option<Schedule>,
    pub backoff_limit: Option<u32>,
    /// How many replicas run at a time. If it is set, the replicas are one job, and share its limits.
    pub parallelism: Option<u32>,
    /// The time limit of a whole job, including its retries.
    #[serde(serialize_with = "optional_seconds")]
    pub timeout: Option<Duration>,
    /// Whether one of the pod's members is a container.
    #[serde(skip)]
    pub has_container: bool,
    #[serde(skip)]
    pub replication: Replication,
}

/// What the replicas of a pod have to do with each other.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Replication {
    #[default]
    Independent,
    /// Each starts for the first time once the one before is ready, and they stop in reverse.
    Ordered,
    /// Once one has succeeded, none is launched again.
    WorkQueue,
}

impl PodSpec {
    pub fn members(&self) -> impl Iterator<Item = &Name> {
        self.steps.iter().chain(&self.main)
    }
}

/// A process's place in its pod.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Member {
    #[serde(rename = "name")]
    pub pod: Name,
    pub role: Role,
    pub relaunch_after: Option<u32>,
    /// Whether a crash that the policy makes final relaunches the pod, as a Job replaces a failed pod.
    #[serde(skip)]
    pub retries_whole: bool,
    #[serde(skip)]
    pub is_scheduled: bool,
}

words! {
    pub enum Role { Init = "init", Sidecar = "sidecar", Main = "main" }
}
