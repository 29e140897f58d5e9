//! What operators' commands do to a process. They win over every wait and limit.

use super::event::Command;
use super::exit::Reason;
use super::process::{Process, Step};
use super::record::{Cause, Phase, Tally, Then};

impl Process {
    pub(super) fn obey(&mut self, command: Command, step: &mut Step<'_>) {
        if command != Command::Stop {
            self.record.tally = Tally::default();
        }
        let start = Phase::pending(Cause::Operator, step.now.time);
        let then_start = Then::Start(Cause::Operator);
        match (command, &self.record.phase) {
            (Command::Stop, Phase::Live(_)) => self.stop(Reason::Requested, Then::StayStopped, step),
            (Command::Stop, _) => self.record.phase = Phase::Stopped,

            (Command::Start, Phase::Live(run)) if run.ending.is_none() => {}
            (Command::Start | Command::Restart, Phase::Live(_)) => self.stop(Reason::Requested, then_start, step),
            (Command::Start | Command::Restart, _) => self.record.phase = start,

            (
                Command::Reset,
                Phase::Live(_) | Phase::Stopped | Phase::Dormant | Phase::Done { succeeded: true, .. },
            ) => {}
            (
                Command::Reset,
                Phase::Pending { .. }
                | Phase::Waiting { .. }
                | Phase::Held
                | Phase::Quarantined
                | Phase::Done { succeeded: false, .. },
            ) => self.record.phase = Phase::pending(Cause::Launch, step.now.time),
        }
    }
}
