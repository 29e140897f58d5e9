//! What goes into the core, and what comes out.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::counters::Usage;
use super::exit::{Exit, Outcome, Termination};
use super::missed::MissedSlots;
use super::record::MainPid;
use super::rollout::{Reload, RolloutStep};
use super::state::{State, StateReason};
use super::time::Time;
use crate::spec::words::words;
use crate::spec::{Address, HookKind, Name, ProbeKind, ProcessSpec, Signal, Spec, StopTarget};

#[derive(Clone, Debug)]
pub enum Event {
    /// The core's deadline has come.
    Tick,
    /// The keeper has reported on a run. A report may come twice, or be for a run that the store does not have.
    Run {
        name: Name,
        run: u64,
        started: Time,
        update: RunUpdate,
    },
    Operator {
        command: Command,
        names: Vec<Name>,
    },
    /// The rollout that this begins is the node's `last_rollout`.
    RollingRestart {
        names: Vec<Name>,
        at_a_time: NonZeroUsize,
        until_done: bool,
    },
    /// A rollout that this begins is the node's `last_rollout`.
    Reload {
        spec: Arc<Spec>,
        reload: Reload,
    },
    /// An [`Action::RollBack`] could not be carried out, for this cause.
    RollbackFailed(String),
    /// A probe, a hook or an sd_notify message has a result.
    Checked {
        name: Name,
        run: u64,
        result: CheckResult,
    },
    /// An [`Action::Pull`] has a result.
    Pulled {
        name: Name,
        image: String,
        result: Result<(), PullError>,
    },
    Lease {
        name: Name,
        status: LeaseStatus,
    },
    OutputDropped {
        name: Name,
        bytes: u64,
    },
    /// `dacapo run` has been sent QUIT, and forwards it to this process if that has a run to signal.
    Quit(Name),
    Shutdown,
}

#[derive(Clone, Debug)]
pub enum RunUpdate {
    /// The keeper has the run, and its `exec` is under way.
    Spawning,
    Executed(MainPid),
    /// The run has yet to name its main process, or one to follow the last. It is `Executed` again if it does.
    AwaitsMain {
        so_far: MainPid,
        has_ended: bool,
    },
    Unkillable,
    /// The run's whole tree is dead.
    Ended {
        end: Termination,
        at: Time,
        used: Usage,
    },
}

/// What came of one probe, with a few words that say why.
#[derive(Clone, Debug, PartialEq)]
pub enum ProbeResult {
    Passed(String),
    Failed(String),
    /// dacapo could not make the probe, which says nothing about the process and counts for nothing.
    Inconclusive(String),
}

/// What a probe or a hook said: a few words if it passed, the cause if it failed.
pub type Answer = Result<String, String>;

#[derive(Clone, Debug)]
pub enum CheckResult {
    Probe(ProbeKind, ProbeResult),
    /// The folders in `clean` are ready for the run, or cannot be made so.
    Cleaned(Result<(), String>),
    PreStart(Answer),
    /// Nothing is left of the `pre_start` of a run that is being ended.
    PreStartKilled,
    PostStart(Answer),
    /// The hook is over. How it went makes no difference.
    PreStop,
    /// The same goes for this hook.
    PostStop,
    /// The run has sent `READY=1`.
    Ready,
    /// The run has sent `STATUS=` with this text.
    Status(String),
    WatchdogMissed,
    /// The run has sent `EXTEND_TIMEOUT_USEC`, and asks for this long from now.
    ExtendTimeout(Duration),
    /// The run's pid file has been read in vain. `is_overdue` counts if there is no `startup_timeout`.
    NoMainPid {
        cause: String,
        is_overdue: bool,
    },
    /// The main process has exited by itself, and what it left is being killed.
    LeftProcesses,
    /// The run's image has this STOPSIGNAL.
    StopSignal(Signal),
    /// The variables that the run has from its env files have this digest.
    EnvFiles(u64),
    /// The run has used this much so far.
    Used(Usage),
    /// The run, which has a `max_memory`, uses this many bytes.
    Memory(u64),
}

words! {
    pub enum Command { Start = "start", Stop = "stop", Restart = "restart", Reset = "reset", Resume = "resume" }
}

#[derive(Clone, Debug)]
pub enum Effect {
    /// This process's record has changed, and is to be stored.
    Store(Name),
    /// This pod's record has changed, or is gone.
    StorePod(Name),
    /// The node's record has changed.
    StoreNode,
    /// Add to this process's history.
    Archive(Name, Exit),
    /// Delete all that is stored under this name.
    Forget(Name),
    Act(Action),
    Announce(Change),
    AnnounceStep(RolloutStep),
}

/// Something for the controller to do. It waits until all that came before it is on disk, unless it says otherwise.
#[derive(Clone, Debug)]
pub enum Action {
    Start(Start),
    /// Send the signal, and SIGKILL at the deadline.
    Stop {
        name: Name,
        run: u64,
        signal: Signal,
        target: StopTarget,
        deadline: Time,
    },
    /// This process's checks have changed.
    SyncChecks(Name),
    /// Get this process's image, as its `pull` says to.
    Pull(Name),
    /// What this process wants done about its Lease has changed.
    SyncLease(Name),
    /// Whether a socket is wanted at this address may have changed.
    SyncSocket(Address),
    /// Run an event hook.
    RunHook(HookKind, Box<Change>),
    /// This pod's launch is over, and so its directory is to go.
    EndLaunch(Name),
    /// Reload the last good config, in the mode of a rollback.
    RollBack,
    /// Nothing runs any more: end the daemon with this status.
    Exit(i32),
}

#[derive(Clone, Debug)]
pub struct Start {
    pub name: Name,
    pub run: u64,
    pub spec: Arc<ProcessSpec>,
    pub last_outcome: Option<Outcome>,
    /// No limit depends on this start being remembered, so it need not wait for the disk.
    pub at_once: bool,
}

/// A line of `dacapo events`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub time: Timestamp,
    pub process: Name,
    pub event: ChangeKind,
    pub state: State,
    pub reason: Option<String>,
    pub last_exit: Option<Exit>,
    /// The number of the latest run.
    pub run: u64,
    pub ready: bool,
    /// The change is that slots have been missed. Its `event` is `changed`, since older clients know no other word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missed: Option<Box<MissedSlots>>,
    /// The user whose command has caused the change. The core leaves it empty, for `Attributions` to fill in.
    #[serde(default)]
    pub by: Option<Name>,
    /// The event tells of this command, such as a signal, which changes no state by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Name>,
    /// Nothing more will happen to the process without an operator.
    #[serde(skip)]
    pub is_stuck: bool,
    /// The process is final or waits for something with no end in sight, which a command should not sit through.
    #[serde(skip)]
    pub is_open_ended: bool,
}

impl Change {
    pub fn has_reason(&self, reason: StateReason) -> bool {
        self.reason.as_ref().is_some_and(|own| *own == reason.to_string())
    }

    pub fn is_since(&self, since: Option<Timestamp>) -> bool {
        since.is_none_or(|since| self.time >= since)
    }
}

/// A change with its place among all events. The numbers rise, from one controller and daemon to the next too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NumberedChange {
    /// A daemon of release 0.1.0 sends none, which is read as 0.
    #[serde(default)]
    pub id: i64,
    #[serde(flatten)]
    pub change: Change,
}

words! {
    pub enum ChangeKind {
        Starting = "starting",
        Started = "started",
        Ready = "ready",
        Stopping = "stopping",
        Exited = "exited",
        /// The state has changed in any other way.
        Changed = "changed",
        Removed = "removed",
    }
}

/// What is known of a process's Lease. It is not stored: a new controller asks again.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum LeaseStatus {
    #[default]
    Unknown,
    /// This node holds the Lease of this name.
    Held(String),
    /// This node does not hold the Lease. The text names the holder, if there is one.
    Standby(Option<String>),
    Unreachable(String),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum PullError {
    #[error("{0} is not here, and pull = \"Never\"")]
    Forbidden(String),
    /// The text is what `dacapo image pull` said.
    #[error("{0}")]
    Failed(String),
}
