//! What operators' commands do to a process. They win over every wait and limit.

use super::machine::{Context, Process};
use super::transient::PullState;
use crate::policy::model::{AfterStop, Cause, Command, LimitCounts, Phase, Reason};

impl Process {
    pub(crate) fn apply_command(&mut self, command: Command, cause: Cause, context: &mut Context<'_>) {
        if command != Command::Stop {
            self.record.tally = LimitCounts::default();
            self.pulls = PullState::default();
        }
        self.record.in_launch.wants_relaunch &= command != Command::Stop;
        match command {
            Command::Stop if self.run().is_some() => self.stop(Reason::Requested, AfterStop::StayStopped, context),
            Command::Stop => self.record.phase = Phase::Stopped,
            Command::Start if self.run().is_some_and(|run| run.ending.is_none()) => {}
            Command::Start | Command::Restart if self.run().is_some() => {
                self.stop(Reason::Requested, AfterStop::Start(cause), context)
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
}
