//! What is known of a process but not stored.

use std::collections::BTreeMap;

use crate::policy::model::{Answer, PullError, Time};
use crate::spec::ProbeKind;

/// What the latest run's checks have said. It is not stored: a new controller's probes count from nothing.
#[derive(Clone, Debug, Default)]
pub struct CheckHistory {
    pub probes: BTreeMap<ProbeKind, Streak>,
    /// These probes could not be made when they were last tried, for these causes.
    pub inconclusive: BTreeMap<ProbeKind, String>,
    pub status: Option<String>,
    /// Why the pid file has named no main process so far.
    pub pid_file: Option<String>,
    /// The bytes of memory at the last look for `max_memory`.
    pub memory: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Streak {
    pub last: Answer,
    pub at: Time,
    /// The number of answers in a row that went the same way.
    pub length: u32,
}

/// How far a process has got with its image. It is not stored: a new controller looks for the image again.
#[derive(Clone, Debug, Default)]
pub struct PullState {
    pub(super) is_present: bool,
    pub(super) is_under_way: bool,
    /// When the next run began to wait for the image.
    pub(super) began: Option<Time>,
    pub(super) failures: u32,
    pub retry: Option<Time>,
    pub error: Option<PullError>,
}
