//! What is reported of the pods that the kubelet runs on this node, by `dacapo node pods` and in the metrics.

use serde::{Deserialize, Serialize};

use crate::policy::model::State;
use crate::spec::words::words;

words! {
    pub enum Cause { Clean = "clean", Crash = "crash", Lost = "lost", Unknown = "unknown" }
}

/// A pod's container is always in one of these.
pub const STATES: [State; 7] = [
    State::Pending,
    State::Running,
    State::Stopping,
    State::CleanLoop,
    State::CrashLoopBackOff,
    State::Succeeded,
    State::Failed,
];

/// A container, as `dacapo node pods` and the metrics show it.
#[derive(Debug, Serialize, Deserialize)]
pub struct PodRow {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub state: State,
    pub restarts: Restarts,
    pub eviction: Option<String>,
    /// Why the pod is spared, if a strategy would evict it.
    pub protected: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Restarts {
    pub clean: u32,
    pub crash: u32,
    pub lost: u32,
    pub unknown: u32,
}

/// What the metrics show of the node's pods.
#[derive(Default)]
pub struct PodSummary {
    pub rows: Vec<PodRow>,
    /// The evictor's decisions, counted by namespace, strategy and result.
    pub decisions: Vec<([String; 3], u64)>,
    /// Whether the watch has caught up. This is `None` if pods are not watched.
    pub is_synced: Option<bool>,
}
