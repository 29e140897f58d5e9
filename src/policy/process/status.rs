//! A process's record as a state and a reason, and the changes of those that are announced.

use std::time::Duration;

use super::machine::Process;
use crate::policy::model::{
    Change, ChangeKind, Decider, Gate, LeaseStatus, Now, Outcome, Phase, Reason, State, StateReason, Wait,
};
use crate::spec::Condition;

/// What is compared to tell whether there is a change to announce.
#[derive(PartialEq)]
pub(crate) struct Snapshot {
    pub state: State,
    reason: Option<StateReason>,
    ready: bool,
    listed: bool,
    last_exit: Option<u64>,
}

impl Process {
    pub fn is_listed(&self) -> bool {
        self.record.removed.is_none() || self.run().is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.state() == State::Running && self.run().is_some_and(|run| run.ready)
    }

    pub fn state(&self) -> State {
        let (state, _) = self.state_of_phase();
        state
    }

    pub fn state_and_reason(&self) -> (State, Option<StateReason>) {
        match self.state_of_phase() {
            (state @ (State::Running | State::Succeeded | State::Failed), _) if self.awaits_next_image() => {
                let has_failed = self.pulls.error.is_some();
                (state, Some(if has_failed { StateReason::ImagePullBackOff } else { StateReason::PullingImage }))
            }
            of_phase => of_phase,
        }
    }

    fn state_of_phase(&self) -> (State, Option<StateReason>) {
        let last =
            self.record.last_exit.as_ref().map_or(StateReason::NoLastExit, |exit| StateReason::Exit(exit.reason));
        let (state, reason) = match &self.record.phase {
            Phase::Pending { gate, .. } => match gate {
                Gate::Open => (State::Pending, StateReason::AboutToStart),
                Gate::Shutdown => (State::Stopped, StateReason::Exit(Reason::Shutdown)),
                Gate::Removals => (State::Pending, StateReason::WaitingForRemovals),
                Gate::Trial => (State::Pending, StateReason::QuarantineTrial),
                Gate::Budget => (State::Throttled, StateReason::RestartBudget),
                Gate::Behind { stuck: true, .. } => (State::Pending, StateReason::DependencyFailed),
                Gate::Behind { is_step: true, .. } => (State::Pending, StateReason::PodInitializing),
                Gate::Behind { .. } => (State::Pending, StateReason::WaitingForDependency),
                Gate::Relaunch => (State::Pending, StateReason::Exit(Reason::PodRestart)),
                Gate::Turn => (State::Pending, StateReason::WaitingForTurn),
                Gate::Schedule => (State::Pending, StateReason::Scheduled),
                Gate::Lease if matches!(self.lease, LeaseStatus::Standby(Some(_)) | LeaseStatus::Unreachable(_)) => {
                    (State::Pending, StateReason::Standby)
                }
                Gate::Lease => (State::Pending, StateReason::AcquiringLease),
                Gate::Image { failed: false } => (State::Pending, StateReason::PullingImage),
                Gate::Image { failed: true } => (State::Pending, StateReason::ImagePullBackOff),
            },
            Phase::Live(run) => match run.ending.as_deref() {
                _ if run.unkillable => (State::Stopping, StateReason::Unkillable),
                _ if run.post_stop.is_some() => (State::Stopping, StateReason::PostStop),
                Some(ending) => (State::Stopping, StateReason::Exit(ending.reason)),
                None if run.awaits.pre_start => (State::Starting, StateReason::PreStart),
                None if run.main.is_none() => (State::Starting, StateReason::Spawning),
                None if run.awaits.pid_file => (State::Starting, StateReason::AwaitingPidFile),
                None if run.awaits.post_start => (State::Starting, StateReason::PostStart),
                None if run.awaits.startup_probe => (State::Starting, StateReason::StartupProbe),
                None if run.awaits.notify => (State::Starting, StateReason::AwaitingNotify),
                None => return (State::Running, None),
            },
            Phase::Waiting { wait: Wait::Pace, .. } => (State::CleanLoop, last),
            Phase::Waiting { wait: Wait::Backoff, .. } => (State::CrashLoopBackOff, last),
            Phase::Waiting { wait: Wait::Cooldown, .. } => (State::Flapping, StateReason::Cooldown),
            Phase::Held => (State::Flapping, StateReason::Hold),
            Phase::Quarantined => (State::Quarantined, last),
            Phase::Stopped => (State::Stopped, StateReason::Exit(Reason::Requested)),
            Phase::Dormant => (State::Stopped, StateReason::AutostartOff),
            Phase::Done { succeeded, by } => {
                let reason = match by {
                    _ if self.record.is_rolled_back => StateReason::RolledBack,
                    Decider::Policy => last,
                    Decider::Rule => StateReason::Exit(Reason::Rule),
                    Decider::MaxRestarts => StateReason::RestartLimit,
                    Decider::BackoffLimit => StateReason::BackoffLimitExceeded,
                    Decider::Deadline => StateReason::DeadlineExceeded,
                    Decider::Pod if *succeeded => StateReason::PodSucceeded,
                    Decider::Pod => StateReason::PodFailed,
                };
                (if *succeeded { State::Succeeded } else { State::Failed }, reason)
            }
        };
        (state, Some(reason))
    }

    /// Whether the process stays as it is until an operator acts.
    pub(crate) fn is_stuck(&self) -> bool {
        match &self.record.phase {
            Phase::Pending { gate, .. } => matches!(gate, Gate::Shutdown | Gate::Behind { stuck: true, .. }),
            Phase::Live(run) => run.unkillable,
            Phase::Waiting { .. } => false,
            Phase::Done { .. } => !self.spec.is_scheduled(),
            Phase::Quarantined => self.retry_at().is_none(),
            Phase::Held | Phase::Stopped | Phase::Dormant => true,
        }
    }

    /// What the daemon is to exit with, if this process is essential and has finished.
    pub(crate) fn final_status(&self) -> Option<i32> {
        let Phase::Done { succeeded, by } = self.record.phase else { return None };
        let status = match self
            .record
            .last_exit
            .as_ref()
            .filter(|exit| exit.outcome != Outcome::Stopped && by != Decider::Pod)
        {
            Some(exit) if succeeded => exit.status(),
            Some(exit) => exit.status().max(1),
            None => i32::from(!succeeded),
        };
        (self.spec.essential && self.record.removed.is_none()).then_some(status)
    }

    /// The full length of the back-off or cooldown that is under way.
    pub fn backoff(&self) -> Duration {
        let Phase::Waiting { wait: Wait::Backoff | Wait::Cooldown, length, .. } = self.record.phase else {
            return Duration::ZERO;
        };
        length
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let (state, reason) = self.state_and_reason();
        let last_exit = self.record.last_exit.as_ref().map(|exit| exit.run);
        Snapshot { state, reason, ready: self.is_ready(), listed: self.is_listed(), last_exit }
    }

    pub(crate) fn change_since(&self, before: &Snapshot, now: Now) -> Option<Change> {
        let after = self.snapshot();
        if after == *before || !(after.listed || before.listed) {
            return None;
        }
        let event = if !after.listed {
            ChangeKind::Removed
        } else if after.last_exit != before.last_exit {
            ChangeKind::Exited
        } else if matches!(self.record.phase, Phase::Pending { gate: Gate::Open, .. }) {
            // In the same pass the process starts, or a gate gives it a reason.
            return None;
        } else {
            match after.state {
                State::Running if after.ready && !before.ready => ChangeKind::Ready,
                state if state == before.state => ChangeKind::Changed,
                State::Starting => ChangeKind::Starting,
                State::Running => ChangeKind::Started,
                State::Stopping => ChangeKind::Stopping,
                State::Pending
                | State::CleanLoop
                | State::CrashLoopBackOff
                | State::Flapping
                | State::Throttled
                | State::Quarantined
                | State::Stopped
                | State::Succeeded
                | State::Failed => ChangeKind::Changed,
            }
        };
        Some(self.as_change(event, now))
    }

    /// Describes how the process is now, in the form of a change.
    pub fn as_change(&self, event: ChangeKind, now: Now) -> Change {
        let (state, reason) = self.state_and_reason();
        Change {
            time: now.wall,
            process: self.name.clone(),
            event,
            state,
            reason: reason.map(|reason| reason.to_string()),
            last_exit: self.record.last_exit.clone(),
            run: self.record.runs,
            ready: self.is_ready(),
            missed: None,
            by: None,
            command: None,
            is_stuck: self.is_stuck() && !self.has_pending_restart(),
            is_open_ended: (state.is_final() && !self.has_pending_restart())
                || matches!(reason, Some(StateReason::ImagePullBackOff | StateReason::Standby)),
        }
    }

    /// Whether the process is as far on as another that comes `after` it asks.
    pub(crate) fn meets(&self, condition: Condition) -> bool {
        match condition {
            Condition::Started => {
                matches!(self.state(), State::Running | State::Succeeded)
                    || matches!(self.record.phase, Phase::Waiting { wait: Wait::Pace, .. })
            }
            Condition::Ordered => !self.is_starting_up(),
            Condition::Ready => self.is_ready(),
            Condition::Succeeded => self.state() == State::Succeeded,
        }
    }
}
