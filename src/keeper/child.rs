//! One run in the keeper's care, from its spawn until its tree is dead.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::{Progress, RunEnd, StopPlan};
use super::tree::{Survey, Tree};
use crate::sys::limits::OomWatch;
use crate::sys::{Pid, cgroup, clock, signal};

/// How long a tree may outlive SIGKILL before that is reported.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(10);
/// How long to wait for an orphan that cannot be read yet, and so may be this run's.
const SETTLE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Child {
    pub run: u64,
    pub tree: Tree,
    pub born: u64,
    pub stop: StopPlan,
    /// The stop signal has been sent.
    pub signalled: bool,
    pub deadline: Option<Duration>,
    pub killed: Option<Duration>,
    pub unkillable: bool,
    /// How and when the main process ended. Its pid is no longer ours.
    pub ended: Option<(RunEnd, Duration)>,
    /// When to call [`Self::check`].
    pub due: Option<Duration>,
    pub oom: Option<OomWatch>,
    /// Set until the container runtime, which is the main process so far, has ended.
    pub pid_file: Option<PathBuf>,
    pub fence: Option<Duration>,
}

impl Child {
    pub fn signal(&self, signal: i32) {
        if self.ended.is_none() && self.pid_file.is_none() {
            signal::kill(self.tree.main, signal);
        }
    }

    pub fn begin_stop(&mut self, stop: StopPlan, deadline: Duration, survey: &Survey<'_>) {
        self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        if self.signalled || self.ended.is_some() {
            return;
        }
        (self.stop, self.signalled) = (stop, true);
        if self.pid_file.is_none() {
            self.send_stop_signal(survey);
        }
    }

    /// Makes the process that the runtime has left the main one.
    pub fn adopt(&mut self, main: Pid, is_alive: bool, survey: &Survey<'_>) {
        (self.tree.main, self.tree.leads, self.born) = (main, true, clock::ticks());
        if self.signalled && is_alive {
            self.send_stop_signal(survey);
        }
    }

    fn send_stop_signal(&self, survey: &Survey<'_>) {
        // A suspended process could not act on the signal.
        for signal in [self.stop.signal, libc::SIGCONT] {
            match self.stop.group {
                true => _ = self.tree.signal_group(signal, true, survey),
                false => self.signal(signal),
            }
        }
    }

    /// Does whatever is due, sets `due` again, and returns any news.
    pub fn check(&mut self, now: Duration, survey: &Survey<'_>) -> Option<Progress> {
        let in_time = self.deadline.is_none_or(|deadline| now < deadline);
        match self.ended {
            None if in_time => self.due = self.deadline,
            // The grace is the group's, and the main process is only one of them.
            Some((_, at))
                if in_time && self.signalled && self.stop.group && self.tree.signal_group(0, false, survey) =>
            {
                self.due = self.deadline.map(|deadline| deadline.min(next_look(at, now)));
            }
            _ if self.tree.kill(self.ended.is_none(), survey) => {
                let killed = *self.killed.get_or_insert(now);
                self.due = Some(next_look(killed, now));
                if !self.unkillable && now - killed >= UNKILLABLE_AFTER {
                    self.unkillable = true;
                    return Some(Progress::Unkillable);
                }
            }
            None => self.due = None,
            Some((_, at))
                if self.tree.cgroup.is_none() && now - at < SETTLE && survey.orphans().iter().any(|o| o.unsettled) =>
            {
                self.due = Some(next_look(at, now));
            }
            Some((end, at)) => {
                // Some kernels kill whatever is cloned into a cgroup that was once killed, so it is not reused.
                if let Some(cgroup) = self.tree.cgroup.as_ref().filter(|_| self.killed.is_some()) {
                    cgroup::remove(cgroup);
                }
                self.due = None;
                return Some(Progress::Ended { at, end });
            }
        }
        None
    }
}

/// Polls often at first, since most trees die at once, and then ever more rarely.
fn next_look(since: Duration, now: Duration) -> Duration {
    now + ((now - since) / 8).clamp(Duration::from_millis(1), Duration::from_millis(250))
}
