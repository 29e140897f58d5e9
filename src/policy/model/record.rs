//! All that the core knows and must not forget.
//!
//! These types are stored as JSON. A field may be added if it has a default; none may be renamed or removed.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::counters::{Counters, Usage};
use super::exit::{Exit, Reason, Termination};
use super::rollout::{InRollout, RolloutId, RolloutRecord, Unproven};
use super::time::Time;
use crate::spec::{Address, Condition, Name, Signal, StopTarget};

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
    pub trial: Option<Trial>,
    pub shutdown: Option<Shutdown>,
    /// The number of the latest reload that the records have had.
    pub last_reload: u64,
    pub last_rollout: RolloutId,
    /// The rollouts that are under way or halted, and the last few others, whose clients may come back for the result.
    pub rollouts: BTreeMap<RolloutId, RolloutRecord>,
}

/// The group of quarantine suspects that is on trial. It is stored as an array of its fields, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u8, Time)", into = "(u8, Time)")]
pub struct Trial {
    pub group: u8,
    pub until: Time,
}

impl From<(u8, Time)> for Trial {
    fn from((group, until): (u8, Time)) -> Self {
        Self { group, until }
    }
}

impl From<Trial> for (u8, Time) {
    fn from(Trial { group, until }: Trial) -> Self {
        (group, until)
    }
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
    pub tally: LimitCounts,
    /// The fingerprint of what the process is configured to run.
    pub fingerprint: u64,
    pub last_exit: Option<Exit>,
    pub started_at: Option<Timestamp>,
    pub last_clean_at: Option<Timestamp>,
    /// When the process's name left the config.
    pub removed: Option<Time>,
    /// The process has crashed, and has not been ready or exited clean since.
    #[serde(default)]
    pub troubled: bool,
    #[serde(default)]
    pub in_launch: InLaunch,
    /// The outcomes of the last few runs, oldest first, each as the character that `Outcome::mark` gives.
    #[serde(default)]
    pub recent: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Box<InRollout>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unproven: Option<Unproven>,
    /// A rollback may come, so clients are to wait at the process's sockets even if it has failed for good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_sockets: bool,
    /// The live run is to be stopped once the next can start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_restart: Option<PendingRestart>,
    /// This run has reached `max_lifetime` or `max_memory`, and the other replicas wait until a later one is ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renews_run: Option<u64>,
    /// How the process had finished before a reload made it run again. A rollback puts that back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_before_reload: Option<Finished>,
    /// The process is final because a rollback has put that back, and not by its last exit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rolled_back: bool,
    /// How the process had finished before an operator stopped it. `resume` puts that back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished_before_stop: Option<Finished>,
    /// The latest run whose main process exited by itself, and left others behind.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_processes_in: Option<u64>,
    /// The latest run that was killed at the end of its grace period.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub killed_after_grace_in: Option<u64>,
    /// When a job of a scheduled process last succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_success_at: Option<Timestamp>,
    /// A run has had the folders in `clean`, and they have not been emptied since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_dirty: bool,
    /// The counters are stored as rows of their own.
    #[serde(skip)]
    pub counters: Counters,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "most processes are live, so a box would save nothing")]
pub enum Phase {
    /// The process starts as soon as the gates admit it.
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
    /// An operator has stopped the process.
    Stopped,
    /// `autostart` is off, and nobody has started the process.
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

    pub fn finished(&self) -> Option<Finished> {
        if let Phase::Done { succeeded, by } = *self { Some(Finished { succeeded, by }) } else { None }
    }
}

/// A [`Phase::Done`] that is kept for later.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub succeeded: bool,
    pub by: Decider,
}

impl From<Finished> for Phase {
    fn from(Finished { succeeded, by }: Finished) -> Self {
        Phase::Done { succeeded, by }
    }
}

/// A restart that waits for an image or for its `after`, with the reason for its stop and the cause of its start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingRestart {
    pub reason: Reason,
    pub cause: Cause,
}

/// Why a process wants to start, which decides the gates that it must pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The daemon has started, or a stop that was asked for is over.
    Launch,
    /// A reload has added the process.
    Added,
    Operator,
    /// The restart policy restarts the process.
    Policy,
}

/// What a pending process is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gate {
    /// The start has not been considered yet.
    Open,
    Shutdown,
    Removals,
    Trial,
    Budget,
    /// The process waits for another process, by `after` or as an earlier step of its pod. A `stuck` one needs an operator.
    /// The gate names one of several, and is not stored again each time that changes.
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
    /// Its pod has run for longer than its `timeout`.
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

/// A run, from the decision to start it until its whole tree is dead and its `post_stop` is over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub started: Time,
    /// The main pid is known once the program has been executed.
    #[serde(rename = "birth")]
    pub main: Option<MainPid>,
    pub ready: bool,
    /// The run is known to have lasted until then.
    pub seen: Time,
    /// The fingerprint of what the run was started with.
    pub fingerprint: u64,
    /// The settings are kept here so that a run whose name has left the config still stops as it was told to.
    pub stop: StopSettings,
    pub ending: Option<Box<Ending>>,
    /// The run's tree has outlived SIGKILL.
    pub unkillable: bool,
    #[serde(default)]
    pub awaits: Awaits,
    #[serde(default)]
    pub was_ready: bool,
    /// The run is to say by sd_notify when it is ready.
    #[serde(default)]
    pub notifies: bool,
    #[serde(default)]
    pub watchdog: Option<Duration>,
    /// A rolling reload has changed the process to this fingerprint, and has not come to this run yet.
    #[serde(default)]
    pub spared: Option<u64>,
    /// How much of the run's `startup_timeout` went on waiting for its image.
    #[serde(default)]
    pub pulled_for: Duration,
    /// While this is set, dacapo cannot tell whether the run has become ready, and `startup_timeout` stands still.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inconclusive_since: Option<Time>,
    /// How long `startup_timeout` has stood still before that.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub inconclusive_for: Duration,
    /// When QUIT was last forwarded to the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quit_at: Option<Time>,
    /// The run has reached `max_lifetime`, and waits for its turn among the replicas.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_expired: bool,
    /// The digest of the variables that the run has from its env files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env_files: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid_file: Option<PathBuf>,
    /// The main process has ended, and the run may yet name another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_main_ended: bool,
    /// The run has asked that `startup_timeout` should not end it before this age.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub startup_extended_to: Duration,
    /// The addresses of the sockets that the run was started with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<Address>,
    /// The run's tree is dead, and its end counts once `post_stop` is over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub post_stop: Option<Box<RunEnd>>,
    /// This much of what the run has used is in the counters.
    #[serde(default, skip_serializing_if = "Usage::is_zero")]
    pub counted: Usage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub above_memory: Option<AboveMemory>,
}

/// A run has been above `max_memory` at every look since some time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AboveMemory {
    pub since: Time,
    pub bytes: u64,
    /// That has gone on for long enough, and the run waits for its turn among the replicas.
    pub is_due: bool,
}

/// How and when a run has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    pub end: Termination,
    /// Why dacapo was ending the run, if it was.
    pub caused: Option<Reason>,
    pub length: Duration,
    pub at: Time,
}

/// How a run is to be stopped. It is stored as an array of its fields, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Signal, StopTarget, Duration)", into = "(Signal, StopTarget, Duration)")]
pub struct StopSettings {
    pub signal: Signal,
    pub target: StopTarget,
    pub grace: Duration,
}

impl From<(Signal, StopTarget, Duration)> for StopSettings {
    fn from((signal, target, grace): (Signal, StopTarget, Duration)) -> Self {
        Self { signal, target, grace }
    }
}

impl From<StopSettings> for (Signal, StopTarget, Duration) {
    fn from(StopSettings { signal, target, grace }: StopSettings) -> Self {
        (signal, target, grace)
    }
}

impl Run {
    /// Whether the limits on the run's age apply. `pre_start` has a time limit of its own.
    pub fn is_ageing(&self) -> bool {
        self.ending.is_none() && !self.awaits.pre_start
    }

    /// Whether the run has reached `max_lifetime` or `max_memory`.
    pub fn is_spent(&self) -> bool {
        self.is_expired || self.above_memory.is_some_and(|above| above.is_due)
    }

    pub fn live_pid(&self) -> Option<i32> {
        self.main.filter(|_| !self.has_main_ended).map(|main| main.pid)
    }

    pub fn is_up(&self) -> bool {
        self.main.is_some() && self.awaits == Awaits::default()
    }
}

/// What has still to succeed before a run is `Running`, besides its `exec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Awaits {
    /// The run has not gone to the keeper yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pre_start: bool,
    /// The folders in `clean` have still to be made ready, which comes before the `pre_start` hook.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub clean: bool,
    pub post_start: bool,
    pub startup_probe: bool,
    pub notify: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pid_file: bool,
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
    pub then: AfterStop,
    /// When the grace period is over, once it has begun.
    pub deadline: Time,
    #[serde(default)]
    pub step: StopStep,
    /// The fault that the run is ended for.
    #[serde(default)]
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StopStep {
    /// The run waits for dependants that are ending too. The name is one of them, once they have been looked for.
    Queued(Option<Name>),
    PreStop,
    #[default]
    Signalled,
}

/// What follows a run that dacapo ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AfterStop {
    Start(Cause),
    StayStopped,
    /// The restart policy decides, as after any crash.
    Policy,
    Finish {
        succeeded: bool,
        by: Decider,
    },
}

/// The counts that decide waits and limits. An operator can clear them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitCounts {
    /// The number of automatic restarts, which `max_restarts` limits.
    pub restarts: u32,
    /// The number of crashes, which `backoff_limit` limits.
    pub failures: u32,
    /// The number of back-offs in this series.
    pub series: u32,
    /// The number of crashes in this series, which the flap cap limits.
    pub series_crashes: u32,
    /// The crashes inside the flap window.
    pub recent_crashes: VecDeque<Time>,
    /// The flap cap has tripped, and no run has proved itself since.
    pub flapped: bool,
    /// The number of clean runs in a row that were shorter than `loop.min_period`.
    pub idle_runs: u32,
    /// How often the keeper or the node has died soon after a start. These count towards quarantine.
    pub strikes: u32,
    pub trial_group: u8,
    /// When the process was last quarantined. This stays set through a retry, until the strikes are cleared.
    pub quarantined_at: Option<Time>,
    /// The number of retries from quarantine in which the process took the node down again.
    pub failed_retries: u32,
    /// The number of crashes that count towards the pod's `backoff_limit`.
    pub pod_failures: u32,
    /// The number of restarts for `max_memory` in a row whose runs went above it soon after their start.
    #[serde(skip_serializing_if = "is_zero")]
    pub early_memory_restarts: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// How far a member of a pod has got since the pod was last launched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InLaunch {
    /// The member is an init step that has succeeded, or a sidecar that has been up.
    pub passed: bool,
    pub crashes: u32,
    /// The member's last exit calls for the whole pod to be launched again.
    pub wants_relaunch: bool,
    /// The pod is to be launched afresh once the images of all its members are here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_relaunch: Option<PendingRestart>,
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
    /// The last slot that was missed.
    pub missed: Option<Timestamp>,
    /// Why it was. Earlier releases store only the slots whose deadline had passed, and no cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_cause: Option<String>,
    /// The first slot that has been missed since a job last ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missed_since: Option<Timestamp>,
    /// What `settled_to` was when the job began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job_slot: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unstarted: Option<UnstartedSlot>,
    /// The fingerprints of the init steps at the latest launch. Release 0.1.0 does not store them.
    pub init_steps: Option<Vec<u64>>,
    /// A rolling reload has changed the init steps to these, and has not come to this pod yet.
    pub spared: Option<Vec<u64>>,
}

/// A slot whose job has begun, and has had no run yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnstartedSlot {
    pub slot: Timestamp,
    /// The process that its `after` waits for, if that is what holds it up.
    pub behind: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// The pod is finished, or waits for its next slot.
    #[default]
    Resting,
    Up,
    /// The members are being stopped, to be launched again. A fresh launch is a new job, with new limits.
    Relaunching {
        fresh: bool,
    },
    /// The members are being stopped for good.
    Finishing {
        succeeded: bool,
        by: Decider,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stop_settings_and_trials_are_stored_as_arrays() {
        let stop = (Signal::KILL, StopTarget::Group, Duration::from_secs(3));
        let stored = serde_json::to_value(stop).unwrap();
        assert_eq!(serde_json::to_value(StopSettings::from(stop)).unwrap(), stored);
        assert_eq!(serde_json::from_value::<StopSettings>(stored).unwrap(), stop.into());

        let trial = Trial { group: 2, until: Time::default() };
        assert_eq!(serde_json::to_string(&trial).unwrap(), "[2,0]");
        assert_eq!(serde_json::from_str::<Trial>("[2,0]").unwrap(), trial);
    }
}
