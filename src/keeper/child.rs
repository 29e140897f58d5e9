//! One run in the keeper's care, from its spawn until its tree is dead.

use std::path::PathBuf;
use std::time::Duration;

use super::protocol::{Progress, RunEnd, Slot, StopPlan};
use super::tree::{MainProcess, ProcScan, Tree};
use crate::sys::cgroup::limits::OomWatch;
use crate::sys::process::own::WaitStatus;
use crate::sys::process::signal;
use crate::sys::{Pid, cgroup, clock};

/// A tree that outlives SIGKILL for this long is reported.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(10);
/// An orphan that cannot be read yet may be this run's, and is waited for this long.
const SETTLE: Duration = Duration::from_millis(250);

/// Pids cannot have come full circle in a run that is shorter than this, so its descendants have higher ones.
const BRIEF_SECONDS: u64 = 1;

#[derive(Clone, Debug)]
pub struct Child {
    pub run: u64,
    pub tree: Tree,
    /// The main process had its pid at this reading of [`clock::ticks`].
    pub born: u64,
    pub state: ChildState,
    pub stop: StopState,
    /// Until a stop is asked for, this is how the keeper would stop it with no controller.
    pub stop_plan: StopPlan,
    /// The whole tree is killed at this deadline.
    pub deadline: Option<Duration>,
    /// A singleton's tree is also killed at this reading of `CLOCK_BOOTTIME`, which each renewal of its Lease puts off.
    pub fence: Option<Duration>,
    pub oom: Option<OomWatch>,
    /// [`Self::check`] is next to be called at this time.
    pub due: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ChildState {
    /// The main process so far is a container runtime, which will leave the real one's pid in this file.
    Runtime {
        pid_file: PathBuf,
    },
    Running,
    /// The main process has been reaped, so its pid is no longer ours. The rest of its tree may live.
    Ended {
        end: RunEnd,
        at: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopState {
    NotBegun,
    /// The stop signal has been sent; or it will be, once a runtime has left a process to send it to.
    Signalled,
    Killed {
        since: Duration,
    },
    Unkillable {
        since: Duration,
    },
}

impl Child {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, ChildState::Ended { .. })
    }

    pub fn is_runtime(&self) -> bool {
        matches!(self.state, ChildState::Runtime { .. })
    }

    pub fn is_unkillable(&self) -> bool {
        matches!(self.stop, StopState::Unkillable { .. })
    }

    pub fn end_of_grace(&self) -> Option<Duration> {
        self.deadline.filter(|_| self.stop == StopState::Signalled)
    }

    pub fn signal(&self, signal: i32) {
        if self.state == ChildState::Running {
            signal::kill(self.tree.main, signal);
        }
    }

    pub fn signal_group(&self, signal: i32) {
        if self.state == ChildState::Running && !signal::kill_group(self.tree.main, signal) {
            self.signal(signal);
        }
    }

    pub fn begin_stop(&mut self, plan: StopPlan, deadline: Duration, scan: &ProcScan<'_>) {
        self.deadline = Some(self.deadline.map_or(deadline, |earlier| earlier.min(deadline)));
        self.due = self.due.into_iter().chain(self.deadline).min();
        if self.stop != StopState::NotBegun || self.has_ended() {
            return;
        }
        self.stop_plan = plan;
        self.stop = StopState::Signalled;
        if self.state == ChildState::Running {
            self.send_stop_signal(scan);
        }
    }

    /// Makes the process that the runtime has left the main one.
    pub fn adopt(&mut self, pid: Pid, main: MainProcess, scan: &ProcScan<'_>) {
        self.tree.main = pid;
        self.tree.leads = true;
        self.born = clock::ticks();
        self.state = ChildState::Running;
        if self.stop == StopState::Signalled && main == MainProcess::NotReaped {
            self.send_stop_signal(scan);
        }
    }

    /// When we killed a helper, if that is what ended it. It has then overrun, even if it was still a runtime, and the
    /// time that it took to die in a throttled container is no lateness of ours.
    pub fn cut_off_at(&self, slot: &Slot, status: WaitStatus) -> Option<Duration> {
        let StopState::Killed { since } = self.stop else { return None };
        (matches!(slot, Slot::Helper { .. }) && status == WaitStatus::Signal(libc::SIGKILL)).then_some(since)
    }

    pub fn main_ended(&mut self, end: RunEnd, now: Duration) {
        self.state = ChildState::Ended { end, at: now };
        self.due = Some(now);
    }

    /// Sends SIGKILL to all that is left of the run. Returns whether anything was.
    pub fn kill(&mut self, scan: &ProcScan<'_>) -> bool {
        self.tree.kill(if self.has_ended() { MainProcess::Reaped } else { MainProcess::NotReaped }, scan)
    }

    /// Does whatever is due, sets `due` again, and returns any progress.
    pub fn check(&mut self, now: Duration, scan: &ProcScan<'_>) -> Option<Progress> {
        if let ChildState::Ended { end, at } = self.state
            && self.is_brief_and_has_left_nothing(scan)
        {
            self.due = None;
            return Some(Progress::Ended { at, end });
        }
        if self.deadline.is_none_or(|deadline| now < deadline) {
            match self.state {
                ChildState::Runtime { .. } | ChildState::Running => {
                    self.due = self.deadline;
                    return None;
                }
                // The grace is the group's, and the main process is only one of them.
                ChildState::Ended { at, .. } if self.is_group_in_grace(scan) => {
                    self.due = self.deadline.map(|deadline| deadline.min(next_look(at, now)));
                    return None;
                }
                ChildState::Ended { .. } => {}
            }
        }
        if self.kill(scan) {
            return self.await_death(now);
        }
        self.due = None;
        let ChildState::Ended { end, at } = self.state else { return None };
        if self.tree.cgroup.is_none() && now - at < SETTLE && scan.orphans().iter().any(|orphan| orphan.unsettled) {
            self.due = Some(next_look(at, now));
            return None;
        }
        // Some kernels kill whatever is cloned into a cgroup that was once killed, so it is not reused.
        if let (Some(cgroup), StopState::Killed { .. } | StopState::Unkillable { .. }) = (&self.tree.cgroup, self.stop)
        {
            cgroup::remove(cgroup);
        }
        Some(Progress::Ended { at, end })
    }

    /// This test spares a loop with no cgroup a search of all our children at each exit.
    fn is_brief_and_has_left_nothing(&self, scan: &ProcScan<'_>) -> bool {
        self.tree.cgroup.is_none()
            && self.tree.killed.is_empty()
            && clock::ticks() - self.born < rustix::param::clock_ticks_per_second() * BRIEF_SECONDS
            && scan.has_no_orphan_after(self.tree.main)
    }

    fn is_group_in_grace(&self, scan: &ProcScan<'_>) -> bool {
        self.stop == StopState::Signalled
            && self.stop_plan.group
            && self.tree.signal_group(0, MainProcess::Reaped, scan)
    }

    fn await_death(&mut self, now: Duration) -> Option<Progress> {
        let since = match self.stop {
            StopState::NotBegun | StopState::Signalled => now,
            StopState::Killed { since } | StopState::Unkillable { since } => since,
        };
        self.due = Some(next_look(since, now));
        if now - since < UNKILLABLE_AFTER {
            self.stop = StopState::Killed { since };
            return None;
        }
        let is_news = !self.is_unkillable();
        self.stop = StopState::Unkillable { since };
        is_news.then_some(Progress::Unkillable)
    }

    fn send_stop_signal(&self, scan: &ProcScan<'_>) {
        // A suspended process could not act on the signal.
        for signal in [self.stop_plan.signal, libc::SIGCONT] {
            if self.stop_plan.group {
                self.tree.signal_group(signal, MainProcess::NotReaped, scan);
            } else {
                self.signal(signal);
            }
        }
    }
}

/// Polls often at first, since most trees die at once, and then ever more rarely.
fn next_look(since: Duration, now: Duration) -> Duration {
    now + ((now - since) / 8).clamp(Duration::from_millis(1), Duration::from_millis(250))
}
