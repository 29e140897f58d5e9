//! The real clocks, as the core's timeline.

use std::time::Duration;

use jiff::Timestamp;

use crate::keeper::protocol::{Fate, Progress, RunId, RunState};
use crate::policy::{Anchor, Birth, End, Event, News, Now, Reason, Time};
use crate::spec::Signal;
use crate::sys::clock::monotonic;
use crate::sys::own::Status;
use crate::sys::spawn::Failure;

pub struct Clock(pub Anchor);

impl Clock {
    pub fn resume(stored: Option<Anchor>, boot: &str) -> Self {
        Self(Anchor::resume(stored, boot, monotonic(), Timestamp::now()))
    }

    pub fn now(&self) -> Now {
        Now { time: self.0.time(monotonic()), wall: Timestamp::now() }
    }

    pub fn until(&self, time: Time) -> Duration {
        self.0.monotonic(time).saturating_sub(monotonic())
    }

    /// The keeper's word on a run, as an event for the core. `explain` puts a failure to start into words.
    pub fn news(&self, id: &RunId, state: &RunState, explain: impl FnOnce(Failure) -> String) -> Event {
        let news = match state.progress {
            Progress::Spawning => News::Spawning,
            Progress::Executed { pid, born } => News::Executed(Birth { pid, born }),
            Progress::Unkillable => News::Unkillable,
            Progress::Ended { at, end } => News::Ended {
                at: self.0.time(at),
                end: match end {
                    Fate::Code(code) => End::Code(code),
                    Fate::Signal(signal) => End::Signal(Signal(signal)),
                    Fate::OutOfMemory(Status::Code(code)) => End::OutOfMemory(End::Code(code).into()),
                    Fate::OutOfMemory(Status::Signal(signal)) => End::OutOfMemory(End::Signal(Signal(signal)).into()),
                    Fate::Fenced => End::Unknown(Reason::Fenced),
                    Fate::NotStarted(failure) => End::StartError(explain(failure)),
                },
            },
        };
        Event::Run { name: id.slot.clone(), run: id.run, started: self.0.time(state.started), news }
    }
}
