//! What operators' commands do to a process. They win over every wait and limit.

use super::machine::{Context, Process};
use crate::policy::model::{AfterStop, Cause, Command, LimitCounts, Phase, Reason, Time};

/// Why a restart passes over a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Idle {
    BetweenSlots,
    NeverStarted,
    Draining,
}

impl Process {
    pub(crate) fn apply_command(&mut self, command: Command, cause: Cause, context: &mut Context<'_>) {
        match command {
            Command::Start | Command::Restart | Command::Reset => {
                self.record.tally = LimitCounts::default();
                self.forget_failed_pulls();
            }
            Command::Stop => {
                self.record.in_launch.wants_relaunch = false;
                self.cancel_pending_restart();
                if self.record.phase != Phase::Stopped {
                    self.record.finished_before_stop = self.record.phase.finished();
                }
            }
            Command::Resume => {}
        }
        match command {
            Command::Stop if self.run().is_some() => self.stop(Reason::Requested, AfterStop::StayStopped, context),
            Command::Stop => self.record.phase = Phase::Stopped,
            Command::Resume => self.resume(context.now.time),
            Command::Start if self.goes_on() => {}
            Command::Start | Command::Restart if self.run().is_some() => {
                self.restart(Reason::Requested, cause, context)
            }
            Command::Start | Command::Restart => self.record.phase = Phase::pending(cause, context.now.time),
            Command::Reset => match self.record.phase {
                Phase::Live(_) | Phase::Stopped | Phase::Dormant | Phase::Done { succeeded: true, .. } => {}
                Phase::Pending { .. }
                | Phase::Waiting { .. }
                | Phase::Held
                | Phase::Quarantined
                | Phase::Done { succeeded: false, .. } => {
                    self.record.phase = Phase::pending(Cause::Launch, context.now.time)
                }
            },
        }
    }

    /// Undoes a stop. A job that had finished stays so, and a scheduled one waits for its next slot.
    fn resume(&mut self, now: Time) {
        if let Some(ending) = self.run_mut().and_then(|run| run.ending.as_deref_mut()) {
            if ending.then == AfterStop::StayStopped {
                ending.then = AfterStop::Start(Cause::Launch);
            }
        } else if self.record.phase == Phase::Stopped {
            self.record.phase = match self.record.finished_before_stop.take() {
                Some(finished) => finished.into(),
                None if self.record.runs == 0 && !self.spec.autostart => Phase::Dormant,
                None => Phase::pending(Cause::Launch, now),
            };
        }
    }

    pub(crate) fn is_being_stopped(&self) -> bool {
        self.ending().is_some_and(|ending| ending.then == AfterStop::StayStopped)
    }
}
