//! Telling a command that ends on a forwarded QUIT, as nginx does, from one that goes on, as a JVM does.

use super::machine::Process;
use crate::policy::model::{RunUpdate, Termination, Time};
use crate::spec::Signal;

const QUIT: Signal = Signal(libc::SIGQUIT);

impl Process {
    pub fn can_be_signalled(&self) -> bool {
        self.run().is_some_and(|run| run.live_pid().is_some())
    }

    pub(crate) fn note_quit(&mut self, now: Time) {
        if let Some(run) = self.run_mut() {
            run.quit_at = Some(now);
        }
    }

    /// Whether this update is the end of the live run, in answer to a QUIT. An exit after `stop.grace` is not, even if it
    /// is clean, or a thread dump would end a clean loop.
    pub(crate) fn ends_on_quit(&self, number: u64, update: &RunUpdate) -> bool {
        let (Some(run), RunUpdate::Ended { end, at, .. }) = (self.run(), update) else { return false };
        number == self.record.runs
            && run.ending.is_none()
            && run.quit_at.is_some_and(|quit| at.since(quit) <= run.stop.grace)
            && could_answer_quit(end)
    }
}

fn could_answer_quit(end: &Termination) -> bool {
    match end {
        Termination::Code(_) => true,
        Termination::Signal(signal) => *signal == QUIT,
        Termination::OutOfMemory(end) => could_answer_quit(end),
        Termination::StartError(_) | Termination::Unknown(_) => false,
    }
}
