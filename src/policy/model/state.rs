//! The states that a process is shown in, with the reasons for them.

use std::fmt;

use super::exit::Reason;
use crate::spec::words::{Word, words};

words! {
    pub enum State {
        Pending, Starting, Running, Stopping, CleanLoop, CrashLoopBackOff, Flapping, Throttled, Quarantined, Stopped,
        Succeeded, Failed,
    }
}

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, State::Succeeded | State::Failed)
    }
}

/// Why a process is in its [`State`]. Clients get it as text, because they may be older than the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateReason {
    /// A run has ended, or is being ended, for this reason.
    Exit(Reason),
    /// The reason would be that of the last exit, but the record has none. It is shown as empty text.
    NoLastExit,
    AboutToStart,
    WaitingForRemovals,
    QuarantineTrial,
    RestartBudget,
    DependencyFailed,
    PodInitializing,
    WaitingForDependency,
    WaitingForTurn,
    Scheduled,
    Standby,
    AcquiringLease,
    PullingImage,
    ImagePullBackOff,
    Unkillable,
    Spawning,
    PreStart,
    AwaitingPidFile,
    PostStart,
    PostStop,
    StartupProbe,
    AwaitingNotify,
    Cooldown,
    Hold,
    AutostartOff,
    RestartLimit,
    BackoffLimitExceeded,
    DeadlineExceeded,
    PodSucceeded,
    PodFailed,
    RolledBack,
}

impl fmt::Display for StateReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            StateReason::Exit(reason) => reason.as_str(),
            StateReason::NoLastExit => "",
            StateReason::AboutToStart => "AboutToStart",
            StateReason::WaitingForRemovals => "WaitingForRemovals",
            StateReason::QuarantineTrial => "QuarantineTrial",
            StateReason::RestartBudget => "RestartBudget",
            StateReason::DependencyFailed => "DependencyFailed",
            StateReason::PodInitializing => "PodInitializing",
            StateReason::WaitingForDependency => "WaitingForDependency",
            StateReason::WaitingForTurn => "WaitingForTurn",
            StateReason::Scheduled => "Scheduled",
            StateReason::Standby => "Standby",
            StateReason::AcquiringLease => "AcquiringLease",
            StateReason::PullingImage => "PullingImage",
            StateReason::ImagePullBackOff => "ImagePullBackOff",
            StateReason::Unkillable => "Unkillable",
            StateReason::Spawning => "Spawning",
            StateReason::PreStart => "PreStart",
            StateReason::AwaitingPidFile => "AwaitingPidFile",
            StateReason::PostStart => "PostStart",
            StateReason::PostStop => "PostStop",
            StateReason::StartupProbe => "StartupProbe",
            StateReason::AwaitingNotify => "AwaitingNotify",
            StateReason::Cooldown => "Cooldown",
            StateReason::Hold => "Hold",
            StateReason::AutostartOff => "AutostartOff",
            StateReason::RestartLimit => "RestartLimit",
            StateReason::BackoffLimitExceeded => "BackoffLimitExceeded",
            StateReason::DeadlineExceeded => "DeadlineExceeded",
            StateReason::PodSucceeded => "PodSucceeded",
            StateReason::PodFailed => "PodFailed",
            StateReason::RolledBack => "RolledBack",
        })
    }
}
