//! All that the core knows and must not forget.
//!
//! These types are stored as JSON. A field may be added if it has a default; none may be renamed or removed.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::counters::Counters;
use super::exit::{Exit, Reason};
use super::time::Time;
use crate::spec::{Name, Signal, StopTarget};

/// The core's whole state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub node: NodeRecord,
    pub processes: BTreeMap<Name, Record>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRecord {
    /// When the restart budget will be full again.
    pub budget_full_at: Time,
    /// The group of quarantine suspects that is on trial, and until when.
    pub trial: Option<(u8, Time)>,
    pub shutdown: Option<Shutdown>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shutdown {
    Requested,
    /// An essential process has ended, with this exit status.
    Essential(i32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub phase: Phase,
    /// The number of the latest run, from 1.
    pub runs: u64,
    pub tally: Tally,
    /// Of what it is configured to run.
    pub fingerprint: u64,
    pub last_exit: Option<Exit>,
    pub started_at: Option<Timestamp>,
    pub last_clean_at: Option<Timestamp>,
    /// When its name left the config.
    pub removed: Option<Time>,
    /// Stored as rows of their own.
    #[serde(skip)]
    pub counters: Counters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// It starts as soon as the gates admit it.
    Pending {
        cause: Cause,
        since: Time,
        gate: Gate,
    },
    Live(Run),
    Waiting {
        wait: Wait,
        until: Time,
        length: Duration,
    },
    /// The flap cap has tripped, and waits for an operator.
    Held,
    Quarantined,
    /// By an operator.
    Stopped,
    /// `autostart` is off, and nobody has started it.
    Dormant,
    Done {
        succeeded: bool,
        by: Decider,
    },
}

impl Phase {
    pub fn pending(cause: Cause, since: Time) -> Self {
        Phase::Pending { cause, since, gate: Gate::Open }
    }
}

/// Why a process wants to start, which decides the gates that it must pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The daemon has started, or a stop that was asked for is over.
    Launch,
    /// A reload has added it.
    Added,
    Operator,
    /// The policy restarts it.
    Policy,
}

/// What a pending process is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gate {
    /// It has not been looked at yet.
    Open,
    Shutdown,
    Removals,
    Trial,
    Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    Pace,
    Backoff,
    Cooldown,
}

/// What made a process final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decider {
    Policy,
    Rule,
    MaxRestarts,
    BackoffLimit,
}

/// A run, from the decision to start it until its whole tree is dead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub started: Time,
    /// Known once the program has been executed.
    pub birth: Option<Birth>,
    pub ready: bool,
    /// The run is known to have lasted until then.
    pub seen: Time,
    /// Of what it was started with.
    pub fingerprint: u64,
    /// Kept here so that a run whose name has left the config still stops as it was told to.
    pub stop: (Signal, StopTarget, Duration),
    pub ending: Option<Ending>,
    /// Its tree has outlived SIGKILL.
    pub unkillable: bool,
}

/// A pid, and the kernel's tick count when the run had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Birth {
    pub pid: i32,
    pub born: u64,
}

/// dacapo is ending a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub reason: Reason,
    pub then: Then,
    /// When the grace period is over.
    pub deadline: Time,
}

/// What follows a run that dacapo ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Then {
    Start(Cause),
    StayStopped,
}

/// The counts that decide waits and limits. An operator can clear them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Automatic restarts, against `max_restarts`.
    pub restarts: u32,
    /// Crashes, against `backoff_limit`.
    pub failures: u32,
    /// Back-offs in this series.
    pub series: u32,
    /// Crashes in this series, against the flap cap.
    pub series_crashes: u32,
    /// The crashes inside the flap window.
    pub recent_crashes: VecDeque<Time>,
    /// The flap cap has tripped, and no run has proved itself since.
    pub flapped: bool,
    /// Clean runs in a row that were shorter than `loop.min_period`.
    pub idle_runs: u32,
    /// Losses soon after a start, towards quarantine.
    pub strikes: u32,
    pub trial_group: u8,
}
