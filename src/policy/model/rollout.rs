//! What is stored of rollouts and reloads, so that they outlast a controller.

use std::fmt;
use std::num::NonZeroUsize;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::exit::Exit;
use super::state::State;
use super::time::Time;
use crate::spec::duration::show;
use crate::spec::words::words;
use crate::spec::{Condition, Name};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RolloutId(pub u64);

impl fmt::Display for RolloutId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A reload is numbered, so that a new controller can tell whether the stored records have had it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reload {
    pub number: u64,
    pub mode: ReloadMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ReloadMode {
    AtOnce,
    /// SIGHUP also reopens logs, so it leaves alone the runs that a rolling reload has not come to.
    Hangup,
    /// Everything changes at once, and a rollout follows what has started.
    Wait,
    Rolling {
        at_a_time: NonZeroUsize,
        on_halt: OnHalt,
    },
    /// The config is the last good one, for the rollout that has asked for it.
    Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum OnHalt {
    Stay,
    RollBack,
}

words! {
    pub enum RolloutCause { Restart = "restart", Reload = "reload" }
}

/// A rollout as a whole. Each process's part is in its own record, so that a step stores no more than itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolloutRecord {
    pub cause: RolloutCause,
    pub at_a_time: NonZeroUsize,
    pub on_halt: OnHalt,
    pub stage: RolloutStage,
    /// The first process that a later command took over before it was done.
    pub superseded: Option<Superseded>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RolloutStage {
    UnderWay,
    Finished,
    Halted(Halt),
    /// The controller has been asked for the last good config.
    AwaitsRollback(Halt),
    RollingBack(Halt),
    RolledBack(Halt),
    RollbackFailed {
        halt: Halt,
        cause: String,
    },
    /// The daemon has shut down or died.
    Interrupted,
}

impl RolloutStage {
    pub fn is_over(&self) -> bool {
        use RolloutStage::*;
        match self {
            UnderWay | AwaitsRollback(_) | RollingBack(_) => false,
            Finished | Halted(_) | RolledBack(_) | RollbackFailed { .. } | Interrupted => true,
        }
    }

    pub fn halt(&self) -> Option<&Halt> {
        use RolloutStage::*;
        match self {
            Halted(halt) | AwaitsRollback(halt) | RollingBack(halt) | RolledBack(halt) => Some(halt),
            RollbackFailed { halt, .. } => Some(halt),
            UnderWay | Finished | Interrupted => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub process: Name,
    /// The run whose output may say why, if the rollout had started one.
    pub run: Option<u64>,
    pub obstacle: Obstacle,
    /// The number of processes that the rollout had yet to restart.
    pub untouched: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Superseded {
    pub process: Name,
    /// The name of the later command.
    pub by: String,
}

/// Why a process will not get where a command or a rollout wants it.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Obstacle {
    #[error("{}", .0.sentence())]
    Crashed(Box<Exit>),
    #[error("it has left the config")]
    Removed,
    #[error("it is {state} ({reason})")]
    Stuck { state: State, reason: String },
    #[error(r#"it has restart = "Always""#)]
    AlwaysRestarts,
    #[error("its image cannot be pulled: {0}")]
    NoImage(String),
    #[error("it needs {other} to be {condition}, and {other} is {state}")]
    Dependency { other: Name, condition: Condition, state: State },
    #[error("it is the last replica that is ready, and {0} was stopped before it was")]
    LastReplica(Name),
    #[error("it has timed out, after rollout.timeout = {}: {detail}", show(*limit))]
    TimedOut { limit: Duration, detail: String },
}

impl Obstacle {
    pub fn crashed_run(&self) -> Option<u64> {
        if let Obstacle::Crashed(exit) = self { Some(exit.run) } else { None }
    }
}

/// A process's part in a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InRollout {
    pub id: RolloutId,
    pub cause: RolloutCause,
    /// The step has a job that others need as `succeeded`, or something that such a job needs. The rest wait for these.
    pub gates: bool,
    /// Steps are taken in the order of these numbers. The members of a pod share one.
    pub step: usize,
    /// The rollout is to restart the process. Otherwise something else has, and the rollout waits for it.
    pub restarts: bool,
    /// The new run has to succeed, and not only be ready.
    pub until_done: bool,
    /// Runs after this one are new. A rolling restart knows that only when it comes to the process.
    pub after_run: Option<u64>,
    pub progress: StepProgress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StepProgress {
    Queued,
    /// Nothing else is under way, and this step waits for an image or for what its `after` asks.
    Next {
        since: Time,
    },
    Begun {
        since: Time,
        ready_since: Option<Time>,
    },
    /// A crash still halts the rollout, and a loss of readiness opens the step again.
    Done,
    Halted(Obstacle),
}

/// A rollout has started a run of a process, and no run of it has been seen to be well since.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unproven {
    pub cause: RolloutCause,
    pub until_done: bool,
}

/// A line for the client of a rollout, and for the daemon's log.
#[derive(Clone, Debug, PartialEq)]
pub struct RolloutStep {
    pub id: RolloutId,
    pub text: String,
}
