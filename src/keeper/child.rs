//! One run in the keeper's care, from its spawn until its tree is dead.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::{NamedBy, Progress, RunEnd, Slot, StopPlan};
use super::tree::{MainProcess, ProcScan, Tree};
use crate::sys::cgroup::limits::OomWatch;
use crate::sys::process::own::WaitStatus;
use crate::sys::process::{procfs, signal};
use crate::sys::spawn::{SpawnError, SpawnStep};
use crate::sys::{Pid, cgroup, clock};

/// A tree that outlives SIGKILL for this long is reported.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(10);
/// An orphan that cannot be read yet may be this run's, and is waited for this long.
const SETTLE: Duration = Duration::from_millis(250);

/// Pids cannot have come full circle in a run that is shorter than this, so its descendants have higher ones.
const BRIEF_SECONDS: u64 = 1;

/// After a main process has exited with 0, its pid file may name another for this long. gunicorn takes up to a second.
const HAND_OVER: Duration = Duration::from_secs(3);
/// A run that is being stopped waits no longer than this to learn whom to signal.
const NAMING_IN_STOP: Duration = Duration::from_secs(1);
/// The program has ended without leaving a daemon behind.
const NO_DAEMON: RunEnd = RunEnd::NotStarted(SpawnError { step: SpawnStep::Runtime, errno: 0 });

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
    pub oom: Option<Box<OomWatch>>,
    /// [`Self::check`] is next to be called at this time.
    pub due: Option<Duration>,
    pub naming: Option<Box<Naming>>,
}

/// What the keeper knows of a run that may name another main process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Naming {
    by: NamedBy,
    /// No process of the run is older than this reading of [`clock::ticks`].
    since: u64,
    /// The run's user, if that is not root or our own.
    uid: Option<u32>,
    /// The program has a pid file, and no process has been named yet.
    is_awaited: bool,
    /// The program has named its daemon, and has not exited yet.
    parent: Option<Pid>,
}

impl Naming {
    pub fn new(by: NamedBy, uid: Option<u32>) -> Self {
        let (since, uid) = (clock::ticks(), uid.filter(|uid| *uid != 0));
        Self { by, since, uid, is_awaited: by == NamedBy::PidFile, parent: None }
    }
}

/// The time in which a run whose main process has ended may name another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vacancy {
    /// With none, the controller stops the run when it has waited long enough.
    until: Option<Duration>,
    /// Nothing was alive at the last look, so the next reading of the pid file has the last word.
    was_empty: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ChildState {
    /// The main process so far is a container runtime, which will leave the real one's pid in this file.
    Runtime {
        pid_file: PathBuf,
    },
    Running,
    /// The main process has been reaped, and the run ends in this way unless it names another.
    Vacant {
        end: RunEnd,
        at: Duration,
        vacancy: Vacancy,
    },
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
    /// Whether the main process has ended.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, ChildState::Vacant { .. } | ChildState::Ended { .. })
    }

    fn main(&self) -> MainProcess {
        if self.has_ended() { MainProcess::Reaped } else { MainProcess::NotReaped }
    }

    /// What to report of a run that has been executed, and has not ended.
    pub fn progress(&self) -> Progress {
        let (pid, born, has_ended) = (self.tree.main, self.born, self.has_ended());
        if self.awaits_main() {
            Progress::AwaitsMain { pid, born, has_ended }
        } else {
            Progress::Executed { pid, born }
        }
    }

    pub fn awaits_main(&self) -> bool {
        match self.state {
            ChildState::Running => self.naming.as_ref().is_some_and(|naming| naming.is_awaited),
            ChildState::Vacant { .. } => true,
            ChildState::Runtime { .. } | ChildState::Ended { .. } => false,
        }
    }

    pub fn takes_names(&self) -> bool {
        self.naming.is_some()
            && matches!(self.state, ChildState::Running | ChildState::Vacant { .. })
            && matches!(self.stop, StopState::NotBegun | StopState::Signalled)
    }

    pub fn parent(&self) -> Option<Pid> {
        self.naming.as_ref()?.parent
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
            self.tree.signal_main(signal, MainProcess::NotReaped);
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
        if self.stop != StopState::NotBegun || matches!(self.state, ChildState::Ended { .. }) {
            return;
        }
        if let ChildState::Vacant { vacancy, at, .. } = &mut self.state {
            let now = clock::monotonic();
            // A run that was waiting for its pid file has lasted until now, and its back-off must not count from earlier.
            if vacancy.until.is_none() {
                *at = now;
            }
            vacancy.until = vacancy.until.into_iter().chain([now + NAMING_IN_STOP]).min();
        }
        self.stop_plan = plan;
        self.stop = StopState::Signalled;
        if self.state == ChildState::Running {
            self.send_stop_signal(scan);
        }
    }

    /// Returns whether the run is in its grace period, and so may have a longer one.
    pub fn extend_grace(&mut self, deadline: Duration, now: Duration) -> bool {
        let Some(earlier) = self.end_of_grace().filter(|end| now < *end) else { return false };
        self.deadline = Some(earlier.max(deadline));
        true
    }

    /// `reaped` is how the process with this pid ended, if it was an orphan of ours a moment ago.
    pub fn name_main(
        &mut self,
        pid: Option<Pid>,
        reaped: Option<WaitStatus>,
        after: Option<Pid>,
        now: Duration,
        scan: &ProcScan<'_>,
    ) {
        let member = pid.and_then(|pid| scan.unknown_process(pid)).filter(|it| self.candidates(scan).contains(&it.pid));
        let (has_ended, is_same) = (self.has_ended(), pid == Some(self.tree.main));
        let Some(naming) = &mut self.naming else { return };
        if let Some(member) = member.filter(|_| !is_same) {
            if std::mem::take(&mut naming.is_awaited) && !has_ended {
                naming.parent = Some(self.tree.main);
            }
            naming.parent.take_if(|parent| *parent == member.pid);
            self.tree.name_main(&member, self.born, scan);
            (self.born, self.state) = (clock::ticks(), ChildState::Running);
            if self.stop == StopState::Signalled {
                self.send_stop_signal(scan);
            }
            return;
        }
        let was_awaited = naming.is_awaited;
        let names_dead_daemon = has_ended && reaped.is_some();
        naming.is_awaited &= !is_same && !names_dead_daemon;
        let is_awaited = naming.is_awaited;
        let ChildState::Vacant { mut end, at, mut vacancy } = self.state else { return };
        if let Some(status) = reaped.filter(|_| end == RunEnd::Code(0)) {
            end = self.end_by(status);
        }
        if was_awaited && !is_awaited {
            vacancy.until = vacancy.until.into_iter().chain([now + hand_over_time(end)]).min();
        }
        if after == Some(self.tree.main) {
            if vacancy.was_empty || vacancy.until.is_some_and(|until| until <= now) {
                // The group is about to be given its grace, and may not have had the signal.
                if self.stop == StopState::Signalled && self.stop_plan.group {
                    self.tree.signal_group(self.stop_plan.signal, MainProcess::Reaped, scan);
                }
                let has_failed = is_awaited && self.stop == StopState::NotBegun;
                return self.main_ended(if has_failed { NO_DAEMON } else { end }, at);
            }
            vacancy.was_empty = self.candidates(scan).is_empty();
        }
        self.state = ChildState::Vacant { end, at, vacancy };
    }

    fn candidates(&self, scan: &ProcScan<'_>) -> Vec<Pid> {
        let Some(&Naming { since, uid, .. }) = self.naming.as_deref() else { return Vec::new() };
        self.tree.candidates(self.main(), scan, |orphan| {
            orphan.started >= since && uid.is_none_or(|uid| procfs::real_uid(orphan.pid) == Some(uid))
        })
    }

    /// Returns how the run is to end, if the parent's end is a failure of it.
    pub fn parent_ended(&mut self, status: WaitStatus) -> Option<RunEnd> {
        self.naming.as_mut()?.parent = None;
        let goes_on = self.state == ChildState::Running && self.stop == StopState::NotBegun;
        (goes_on && status != WaitStatus::Code(0)).then(|| self.end_by(status))
    }

    pub fn end_by(&self, status: WaitStatus) -> RunEnd {
        match status {
            _ if self.oom.as_ref().is_some_and(|oom| oom.has_fired()) => RunEnd::OutOfMemory(status),
            WaitStatus::Code(code) => RunEnd::Code(code),
            WaitStatus::Signal(signal) => RunEnd::Signal(signal),
        }
    }

    /// Keeps a run whose main process has just ended, if it may yet name another.
    pub fn await_successor(&mut self, has_unread_message: bool, scan: &ProcScan<'_>) {
        let (Some(naming), &ChildState::Ended { end, at }) = (&self.naming, &self.state) else { return };
        let until = match (self.stop, end) {
            (StopState::Killed { .. } | StopState::Unkillable { .. }, _) => return,
            (_, RunEnd::NotStarted(_) | RunEnd::Fenced) => return,
            (StopState::NotBegun, RunEnd::Code(0)) if naming.is_awaited => None,
            (StopState::Signalled, RunEnd::Code(0)) if naming.is_awaited => Some(at + NAMING_IN_STOP),
            (StopState::Signalled, _) => return,
            (StopState::NotBegun, _) if naming.is_awaited => return,
            (StopState::NotBegun, _) if naming.by == NamedBy::PidFile && !self.candidates(scan).is_empty() => {
                Some(at + hand_over_time(end))
            }
            (StopState::NotBegun, _) if has_unread_message => Some(at),
            (StopState::NotBegun, _) => return,
        };
        self.state = ChildState::Vacant { end, at, vacancy: Vacancy { until, was_empty: false } };
        self.due = self.deadline;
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
        self.tree.kill(self.main(), scan)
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
                ChildState::Runtime { .. } | ChildState::Running | ChildState::Vacant { .. } => {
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
        if let ChildState::Vacant { end, at, .. } = self.state {
            self.state = ChildState::Ended { end, at };
        }
        if self.kill(scan) {
            // A group that has outlasted its grace has lasted until now, which tells the controller of the kill.
            let is_cut_off = self.stop_plan.group && self.end_of_grace().is_some_and(|end| end <= now);
            if let (ChildState::Ended { at, .. }, true) = (&mut self.state, is_cut_off) {
                *at = now;
            }
            return self.await_death(now);
        }
        self.due = None;
        let ChildState::Ended { end, at } = self.state else { return None };
        if self.tree.cgroup.is_none() && now - at < SETTLE && scan.orphans().iter().any(|orphan| orphan.unsettled) {
            self.due = Some(next_look(at, now));
            return None;
        }
        Some(Progress::Ended { at, end })
    }

    /// Some kernels kill whatever is cloned into a cgroup that was once killed, so it is not reused.
    pub fn remove_killed_cgroup(&self) {
        if let (Some(cgroup), StopState::Killed { .. } | StopState::Unkillable { .. }) = (&self.tree.cgroup, self.stop)
        {
            cgroup::remove(cgroup);
        }
    }

    /// This test spares a loop with no cgroup a search of all our children at each exit.
    fn is_brief_and_has_left_nothing(&self, scan: &ProcScan<'_>) -> bool {
        self.tree.cgroup.is_none()
            && self.tree.killed.is_empty()
            && self.tree.named.is_none()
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

/// After a crash the pid file is read only once, so that workers which are left do not hold up the restart.
fn hand_over_time(end: RunEnd) -> Duration {
    if end == RunEnd::Code(0) { HAND_OVER } else { Duration::ZERO }
}

/// Polls often at first, since most trees die at once, and then ever more rarely.
fn next_look(since: Duration, now: Duration) -> Duration {
    now + ((now - since) / 8).clamp(Duration::from_millis(1), Duration::from_millis(250))
}
