//! A process at start-up: the limits that a new daemon clears, and its turn among those that are `ordered`.

use super::machine::Process;
use crate::policy::model::{Cause, Gate, Outcome, Phase, Reason, State, Time};
use crate::spec::LimitsReset;

impl Process {
    pub(crate) fn resets_limits(&self) -> bool {
        self.spec.limits_reset == LimitsReset::Daemon
    }

    /// Whether the process has reached a limit that a new daemon does not clear.
    pub(crate) fn stays_at_limit(&self) -> bool {
        matches!(self.record.phase, Phase::Done { by, .. } if by.is_limit()) && !self.resets_limits()
    }

    /// Strikes stay, since they are counted over daemons. A member of a pod runs again with its pod.
    pub(super) fn reset_limits(&mut self, now: Time) {
        self.record.tally.clear_counts();
        match self.record.phase {
            Phase::Waiting { .. } | Phase::Held => self.record.phase = Phase::pending(Cause::Launch, now),
            Phase::Done { by, .. } if by.is_limit() && self.spec.pod.is_none() && !self.spec.run_once => {
                self.record.phase =
                    if self.spec.autostart { Phase::pending(Cause::Launch, now) } else { Phase::Dormant };
            }
            Phase::Done { .. }
            | Phase::Pending { .. }
            | Phase::Live(_)
            | Phase::Quarantined
            | Phase::Stopped
            | Phase::Dormant => {}
        }
    }

    /// Whether a start for this cause is a restart, and no part of a start-up. After a lost run the node is starting up.
    pub(crate) fn is_restart(&self, cause: Cause) -> bool {
        self.record.last_exit.as_ref().is_some_and(|exit| {
            (cause == Cause::Policy && exit.outcome != Outcome::Lost)
                || matches!(
                    exit.reason,
                    Reason::Reloaded | Reason::LifetimeReached | Reason::MemoryReached | Reason::PodRestart
                )
        })
    }

    /// Whether the process is on its way to its first try, which is all that `ordered` waits for.
    pub(super) fn is_starting_up(&self) -> bool {
        match &self.record.phase {
            Phase::Pending { cause, gate, .. } => {
                let passes_soon = match gate {
                    Gate::Open | Gate::Shutdown | Gate::Removals | Gate::Trial | Gate::Relaunch => true,
                    Gate::Behind { stuck, .. } => !stuck,
                    Gate::Image { failed } => !failed,
                    Gate::Budget | Gate::Turn | Gate::Schedule | Gate::Lease => false,
                };
                passes_soon && !self.is_restart(*cause)
            }
            Phase::Live(_) => self.state() == State::Starting && !self.was_restarted,
            Phase::Waiting { length, .. } => length.is_zero() && self.last_outcome() == Some(Outcome::Lost),
            Phase::Held | Phase::Quarantined | Phase::Stopped | Phase::Dormant | Phase::Done { .. } => false,
        }
    }
}
