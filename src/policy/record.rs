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
use crate::spec::{Condition, Name, Signal, StopTarget};

/// The core's whole state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saved {
    pub node: NodeRecord,
    pub processes: BTreeMap<Name, Record>,
    pub pods: BTreeMap<Name, PodRecord>,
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
    /// It has crashed, and has not been ready or exited clean since.
    #[serde(default)]
    pub troubled: bool,
    #[serde(default)]
    pub in_launch: InLaunch,
    /// The outcomes of the last few runs, oldest first, each as its [`super::Outcome::mark`].
    #[serde(default)]
    pub recent: String,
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
    /// Another process: by `after`, or as an earlier step of its pod. One that is `stuck` needs an operator.
    Behind {
        other: Name,
        condition: Condition,
        is_step: bool,
        stuck: bool,
    },
    /// Its pod is being stopped as a whole.
    Relaunch,
    /// Its pod waits for other replicas to finish.
    Turn,
    Schedule,
    /// Its image is being pulled, or has `failed` to be.
    Image {
        failed: bool,
    },
    /// This node does not hold its Lease.
    Lease,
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
    /// Its pod is over.
    Pod,
    /// Its pod's `timeout`.
    Deadline,
}

impl Decider {
    /// A limit once reached stays reached.
    pub fn is_limit(self) -> bool {
        match self {
            Decider::MaxRestarts | Decider::BackoffLimit | Decider::Deadline => true,
            Decider::Policy | Decider::Rule | Decider::Pod => false,
        }
    }
}

/// A run, from the decision to start it until its whole tree is dead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub started: Time,
    /// Known once the program has been executed.
    pub birth: Option<MainPid>,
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
    #[serde(default)]
    pub awaits: Awaits,
    #[serde(default)]
    pub was_ready: bool,
    /// It was given a socket for sd_notify, with which to say that it is ready or to feed this watchdog.
    #[serde(default)]
    pub notifies: bool,
    #[serde(default)]
    pub watchdog: Option<Duration>,
    /// A rolling reload has changed what it is to run to this, and has not come to it yet.
    #[serde(default)]
    pub spared: Option<u64>,
    /// How much of its `startup_timeout` went on waiting for its image.
    #[serde(default)]
    pub pulled_for: Duration,
}

/// What has still to succeed before a run is `Running`, besides its `exec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Awaits {
    pub post_start: bool,
    pub startup_probe: bool,
    pub notify: bool,
}

/// A pid, and the kernel's tick count when the run had it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MainPid {
    pub pid: i32,
    pub born: u64,
}

/// dacapo is ending a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub reason: Reason,
    pub then: Then,
    /// When the grace period is over, once it has begun.
    pub deadline: Time,
    #[serde(default)]
    pub step: StopStep,
    /// The fault that it is ended for.
    #[serde(default)]
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StopStep {
    /// Those that depend on it, and are ending too, go first. This is one of them, once they have been looked for.
    Queued(Option<Name>),
    PreStop,
    #[default]
    Signalled,
}

/// What follows a run that dacapo ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Then {
    Start(Cause),
    StayStopped,
    /// Whatever follows a crash.
    Policy,
    Finish {
        succeeded: bool,
        by: Decider,
    },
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
    /// When it was last quarantined. This stays set through a retry, until the strikes are cleared.
    pub quarantined_at: Option<Time>,
    /// Retries from quarantine in which it took the node down again.
    pub failed_retries: u32,
    /// Crashes, against its pod's `backoff_limit`.
    pub pod_failures: u32,
}

/// How far a member of a pod has got since the pod was last launched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InLaunch {
    /// It is an init step that has succeeded, or a sidecar that has been up.
    pub passed: bool,
    pub crashes: u32,
    /// Its last exit calls for the whole pod to be launched again.
    pub wants_relaunch: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodRecord {
    pub stage: Stage,
    /// The number of the latest launch, from 1.
    pub launch: u64,
    /// When the job began: the latest launch that was no retry.
    pub began: Time,
    /// The schedule that `settled_to` is about.
    pub schedule: String,
    /// Every slot up to this moment has been run or passed over.
    pub settled_to: Timestamp,
    /// The last slot that was too late to start.
    pub missed: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// It is finished, or waits for its next slot.
    #[default]
    Resting,
    Up,
    /// Its members are being stopped, to be launched again. A fresh launch is a new job, with new limits.
    Relaunching {
        fresh: bool,
    },
    /// Its members are being stopped for good.
    Finishing {
        succeeded: bool,
        by: Decider,
    },
}
