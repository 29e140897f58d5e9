//! The keeper's channel to the controller, which is replaced if it stops answering.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};

use super::protocol::{Report, Request};
use crate::sys::Pid;
use crate::sys::channel::Channel;
use crate::sys::process::signal;

/// Most reports need no answer, so each silence of this length after one is followed by a report that does.
const PING_AFTER: Duration = Duration::from_secs(2);
/// A controller is replaced after 30 s of silence. That is counted in pings, since we may have been suspended with it.
const MOST_PINGS: u32 = 14;

pub const TOKEN: u64 = u64::MAX - 1;

pub struct Link {
    pub pid: Pid,
    pub started: Duration,
    /// The controller has said that it is ready, at least once.
    pub was_ready: bool,
    channel: Channel,
    /// The latest unanswered ping was sent at this time, or, if there is none, the oldest unanswered report was.
    unanswered: Option<Duration>,
    pings: u32,
}

impl Link {
    pub fn new(pid: Pid, channel: Channel, now: Duration, poller: BorrowedFd<'_>) -> Self {
        let mut link = Self { pid, started: now, was_ready: false, channel, unanswered: Some(now), pings: 0 };
        if epoll::add(poller, &link.channel, EventData::new_u64(TOKEN), EventFlags::IN).is_err() {
            link.kill();
        }
        link
    }

    pub fn send(&mut self, report: &Report, now: Duration) {
        self.channel.send(report, Vec::new());
        if !matches!(report, Report::Pong) {
            self.unanswered.get_or_insert(now);
        }
    }

    /// Reads what has come. Returns whether there may be more.
    pub fn fill(&mut self, poller: BorrowedFd<'_>) -> bool {
        match self.channel.fill() {
            Ok(()) => {
                (self.unanswered, self.pings) = (None, 0);
                return true;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The controller is exiting. If it is not, it runs out of time.
            Err(_) => {
                let _ = epoll::delete(poller, &self.channel);
                self.unanswered.get_or_insert_with(crate::sys::clock::monotonic);
            }
        }
        false
    }

    pub fn take(&mut self) -> Option<(Request, Vec<OwnedFd>)> {
        self.channel.take().inspect_err(|_| self.kill()).ok().flatten()
    }

    /// Sends what is queued, and deals with silence. Returns when to call this again.
    pub fn flush_and_watch(&mut self, now: Duration) -> Option<Duration> {
        if self.unanswered.is_some_and(|since| now >= since + PING_AFTER) {
            if self.pings < MOST_PINGS {
                (self.unanswered, self.pings) = (Some(now), self.pings + 1);
                self.send(&Report::Ping, now);
            } else {
                self.kill();
            }
        }
        match self.channel.flush() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Some(now + Duration::from_millis(5)),
            _ => self.unanswered.map(|since| since + PING_AFTER),
        }
    }

    fn kill(&mut self) {
        signal::kill(self.pid, libc::SIGKILL);
        self.unanswered = None;
    }
}
