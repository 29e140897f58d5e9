//! All the runs in the keeper's care: spawning them, and following each to its end.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

use super::child::{Child, ChildState, Naming, StopState};
use super::grants::{Grant, Grants};
use super::ledger::Ledger;
use super::protocol::{Descriptor, Descriptors, Progress, Report, RunEnd, RunId, Slot, Spawn, StopPlan, Stream};
use super::tags::Tags;
use super::tree::{self, MainProcess, ProcScan, Tree};
use crate::sys::process::own::WaitStatus;
use crate::sys::process::watched::Watched;
use crate::sys::process::{procfs, signal};
use crate::sys::spawn::{self, DescriptorTable, Launch, SpawnError, SpawnStep};
use crate::sys::{Pid, clock, descriptors};

const MOST_REAPED_ORPHANS: usize = 256;
/// With this many runs, the descriptors that are kept for them go above [`HIGH_DESCRIPTORS`], out of a new child's way.
const MANY: usize = 32;
const HIGH_DESCRIPTORS: i32 = 256;

#[derive(Default)]
pub struct Runs {
    pub ledger: Ledger,
    pub children: BTreeMap<Slot, Box<Child>>,
    /// These children have not reached their `exec`.
    pub launches: BTreeMap<Pid, Launch>,
    /// These descriptors are kept for a run until its end is stored, in case another controller needs them.
    pub kept: BTreeMap<RunId, Descriptors>,
    /// These children are not ours to end: the controller, and any that we had before we were the keeper.
    pub others: BTreeSet<Pid>,
    /// These reports have yet to be sent to the controller.
    pub reports: Vec<Report>,
    pub(super) grants: Grants,
    pub(super) slots_by_pid: BTreeMap<Pid, Slot>,
    /// These programs have named a daemon as their run's main process, and have yet to exit.
    pub(super) slots_by_parent: BTreeMap<Pid, Slot>,
    /// The runs with no cgroup whose main processes have been reaped, by the sessions that those led.
    pub(super) slots_by_session: BTreeMap<Pid, Slot>,
    /// These main processes were not our children when they were named.
    pub(super) watched: BTreeMap<Pid, Watched>,
    /// This is set only while one of those cannot be waited for.
    pub(super) poll_at: Option<Duration>,
    timers: BTreeSet<Timer>,
    reported_orphans: BTreeSet<Pid>,
    /// The last few unknown children that were reaped are remembered, since a container may end before its runtime.
    reaped_orphans: VecDeque<ReapedOrphan>,
    just_ended: Vec<RunId>,
    null: Option<File>,
    token: String,
    has_proc: bool,
    pub(super) tags: Tags,
}

struct ReapedOrphan {
    pid: Pid,
    status: WaitStatus,
    ticks: u64,
}

/// The time at which a slot's child is next checked. The earliest sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    due: Duration,
    slot: Slot,
}

/// When we are out of descriptors, none of those that were sent arrive.
/// Each controller is born with all that we hold, and needs the reserve.
fn have_room(names: &[Descriptor], fds: &[OwnedFd]) -> bool {
    fds.len() == names.len() && fds.last().is_none_or(|fd| descriptors::check_outside_reserve(fd).is_ok())
}

impl Runs {
    pub fn new(token: String) -> Self {
        Self {
            token,
            has_proc: procfs::is_ours(),
            null: File::options().read(true).write(true).open("/dev/null").ok(),
            ..Self::default()
        }
    }

    pub fn spawn(&mut self, request: Spawn, names: &[Descriptor], fds: Vec<OwnedFd>, poller: BorrowedFd<'_>) {
        let Spawn { id, program, stdio, last_resort, time_limit, oom, meter, pid_file, named_by, fence } = request;
        let has_room = have_room(names, &fds);
        let fds: Descriptors = names.iter().copied().zip(fds).collect();
        let now = clock::monotonic();
        if !self.ledger.begin(&id, now) {
            // The controller has lost track of this slot, and would wait for ever if it were told nothing.
            return self.reports.extend(self.ledger.latest(id.slot).map(|(id, state)| Report::Run(id, state)));
        }
        if has_come(fence) {
            return self.report(&id, Progress::Ended { at: now, end: RunEnd::Fenced });
        }
        let (leads, cgroup) = (program.new_session, program.cgroup.clone());
        let naming = named_by.map(|by| Box::new(Naming::new(by, program.credentials.as_ref().map(|user| user.uid))));
        let streams = stdio.map(|stream| match stream {
            Stream::Inherit => None,
            Stream::Null => self.null.as_ref().map(AsFd::as_fd),
            Stream::Given(name) => fds.get(&name).map(AsFd::as_fd),
        });
        let sockets: Vec<_> = fds.range(Descriptor::Socket(0)..).map(|(_, fd)| fd.as_fd()).collect();
        let holds_many = self.kept.len() >= MANY;
        if self.kept.len() == MANY {
            descriptors::make_room(1 << 15);
        }
        let spawned = if has_room {
            let table = if holds_many { DescriptorTable::Shared } else { DescriptorTable::Copied };
            spawn::spawn(program, streams, &sockets, table)
        } else {
            Err(SpawnError { step: SpawnStep::Stdio, errno: libc::EMFILE })
        };
        let (main, launch) = match spawned {
            Ok(spawned) => spawned,
            Err(failure) => return self.report(&id, Progress::Ended { at: now, end: RunEnd::NotStarted(failure) }),
        };
        if let Some(state) = self.ledger.latest_mut(&id.slot) {
            state.meter = meter;
        }
        let deadline = time_limit.map(|limit| clock::monotonic() + limit);
        let child = Child {
            run: id.run,
            tree: Tree { main, leads, cgroup, tag: id.tag(&self.token), killed: Vec::new(), named: None },
            born: clock::ticks(),
            state: pid_file.map_or(ChildState::Running, |pid_file| ChildState::Runtime { pid_file }),
            stop: StopState::NotBegun,
            stop_plan: last_resort,
            deadline,
            fence,
            oom: oom.map(Box::new),
            due: deadline,
            naming,
        };
        self.insert(id.slot.clone(), child, Some(launch), poller);
        let to_keep = fds.into_iter().filter(|(name, _)| name.is_kept());
        let raise = |fd: OwnedFd| {
            holds_many.then(|| rustix::io::fcntl_dupfd_cloexec(&fd, HIGH_DESCRIPTORS).ok()).flatten().unwrap_or(fd)
        };
        self.kept.insert(id, to_keep.map(|(name, fd)| (name, raise(fd))).collect());
    }

    /// A grant that comes after the end of its run is dropped, since the controller is about to hear of that end.
    pub(super) fn grant(&mut self, grant: Grant) {
        let RunId { slot, run } = &grant.spawn.id;
        if self.children.get(slot).is_some_and(|child| child.run + 1 == *run) && have_room(&grant.names, &grant.fds) {
            self.grants.add(grant);
        }
    }

    pub fn insert(&mut self, slot: Slot, child: Child, launch: Option<Launch>, poller: BorrowedFd<'_>) {
        let pid = child.tree.main;
        if let Some(launch) = launch {
            // If this fails, the launch is looked at when the child is reaped.
            let _ = epoll::add(
                poller,
                &launch,
                epoll::EventData::new_u64(pid as u64),
                epoll::EventFlags::IN | epoll::EventFlags::ET,
            );
            self.launches.insert(pid, launch);
        }
        if !child.has_ended() {
            self.slots_by_pid.insert(pid, slot.clone());
            if child.tree.named.is_some() {
                self.watch(pid, child.born, poller);
            }
        }
        self.slots_by_parent.extend(child.parent().map(|parent| (parent, slot.clone())));
        self.timers.extend(child.due.map(|due| Timer { due, slot: slot.clone() }));
        self.children.insert(slot, Box::new(child));
    }

    /// Reports a child's `exec`. One that failed is about to exit, and is dealt with when it is reaped.
    pub fn check_exec(&mut self, pid: Pid) -> Option<SpawnError> {
        let launch = self.launches.get_mut(&pid)?;
        if let Err(failure) = launch.outcome()? {
            return Some(failure);
        }
        self.launches.remove(&pid);
        let slot = self.slots_by_pid.get(&pid)?.clone();
        let child = self.children.get(&slot).filter(|child| !child.is_runtime())?;
        let (run, progress) = (child.run, child.progress());
        self.report(&RunId { slot, run }, progress);
        None
    }

    pub fn reaped(&mut self, pid: Pid, status: WaitStatus) {
        if let Some(launch) = self.launches.get_mut(&pid) {
            launch.take_back_descriptors();
        }
        let mut failure = self.check_exec(pid);
        self.launches.remove(&pid);
        self.reported_orphans.remove(&pid);
        self.tags.forget(pid);
        self.others.remove(&pid);
        self.watched.remove(&pid);
        if let Some(slot) = self.slots_by_parent.remove(&pid).filter(|_| !self.is_main(pid)) {
            return self.parent_ended(&slot, pid, status);
        }
        let Some(slot) = self.slots_by_pid.remove(&pid) else {
            self.reaped_orphans.truncate(MOST_REAPED_ORPHANS);
            return self.reaped_orphans.push_front(ReapedOrphan { pid, status, ticks: clock::ticks() });
        };
        let cut_off = self.children.get(&slot).and_then(|child| child.cut_off_at(&slot, status));
        if let Some(ChildState::Runtime { pid_file }) = self.children.get(&slot).map(|child| child.state.clone())
            && cut_off.is_none()
        {
            if status == WaitStatus::Code(0) && self.adopt(&slot, &pid_file).is_some() {
                return;
            }
            failure.get_or_insert(SpawnError { step: SpawnStep::Runtime, errno: 0 });
        }
        let Some(child) = self.children.get(&slot) else { return };
        let end = match (failure, status) {
            (_, WaitStatus::Signal(libc::SIGKILL)) if has_come(child.fence) => RunEnd::Fenced,
            (Some(failure), _) => RunEnd::NotStarted(failure),
            (None, status) => child.end_by(status),
        };
        if child.tree.cgroup.is_none() {
            self.slots_by_session.insert(pid, slot.clone());
        }
        let now = cut_off.unwrap_or_else(clock::monotonic);
        let id = RunId { slot, run: child.run };
        let has_unread_message = self.has_unread_message(&id);
        self.change(&id.slot, |child, scan| {
            child.main_ended(end, now);
            child.await_successor(has_unread_message, scan);
        });
        if let Some(progress) = self.child(&id).filter(|child| child.awaits_main()).map(Child::progress) {
            self.report(&id, progress);
        }
    }

    /// How an orphan with this pid ended, if it was reaped since that reading of [`clock::ticks`].
    pub(super) fn reaped_since(&self, pid: Pid, ticks: u64) -> Option<WaitStatus> {
        self.reaped_orphans.iter().find(|orphan| orphan.pid == pid && orphan.ticks >= ticks).map(|it| it.status)
    }

    fn adopt(&mut self, slot: &Slot, pid_file: &Path) -> Option<()> {
        let pid: Pid = std::fs::read_to_string(pid_file).ok()?.trim().parse().ok()?;
        let Child { run, born, .. } = **self.children.get(slot)?;
        let ended = self.reaped_since(pid, born);
        // The container's process may not be our child yet: crun leaves a helper between us for a moment.
        if ended.is_none() && !signal::kill(pid, 0) {
            return None;
        }
        let main = if ended.is_some() { MainProcess::Reaped } else { MainProcess::NotReaped };
        self.change(slot, |child, scan| child.adopt(pid, main, scan));
        self.slots_by_pid.insert(pid, slot.clone());
        self.report(&RunId { slot: slot.clone(), run }, Progress::Executed { pid, born: clock::ticks() });
        if let Some(status) = ended {
            self.reaped(pid, status);
        }
        Some(())
    }

    pub fn stop(&mut self, id: &RunId, plan: StopPlan, deadline: Duration) {
        if self.child(id).is_some() {
            self.change(&id.slot, |child, scan| child.begin_stop(plan, deadline, scan));
        }
    }

    /// Returns whether the run is in its grace period.
    pub fn extend_grace(&mut self, id: &RunId, deadline: Duration, now: Duration) -> bool {
        let child = self.children.get_mut(&id.slot).filter(|child| child.run == id.run);
        child.is_some_and(|child| child.extend_grace(deadline, now))
    }

    /// Stops every run as its spawn request said to. Returns when the last grace period ends.
    pub fn stop_all(&mut self, now: Duration) -> Duration {
        let plans: Vec<_> = self
            .children
            .iter()
            .map(|(slot, child)| (RunId { slot: slot.clone(), run: child.run }, child.stop_plan))
            .collect();
        for (id, plan) in &plans {
            self.stop(id, *plan, now + plan.grace);
        }
        now + plans.iter().map(|(_, plan)| plan.grace).max().unwrap_or_default()
    }

    pub fn child(&self, id: &RunId) -> Option<&Child> {
        self.children.get(&id.slot).map(Box::as_ref).filter(|child| child.run == id.run)
    }

    pub fn is_main(&self, pid: Pid) -> bool {
        self.slots_by_pid.contains_key(&pid)
    }

    pub(super) fn change(&mut self, slot: &Slot, change: impl FnOnce(&mut Child, &ProcScan<'_>)) {
        let Some(child) = self.children.get_mut(slot) else { return };
        if let Some(due) = child.due {
            self.timers.remove(&Timer { due, slot: slot.clone() });
        }
        change(
            child,
            &ProcScan::new(self.has_proc, &self.tags, &|pid| {
                self.slots_by_pid.contains_key(&pid) || self.others.contains(&pid)
            }),
        );
        self.timers.extend(child.due.map(|due| Timer { due, slot: slot.clone() }));
    }

    pub fn acknowledge(&mut self, id: &RunId) {
        self.ledger.acknowledge(id);
        self.close_pipes(id);
    }

    pub fn forget(&mut self, slot: Slot) {
        if !self.children.contains_key(&slot) {
            self.ledger.forget(&slot);
            self.close_pipes(&RunId { slot, run: u64::MAX });
        }
    }

    pub fn close_pipes(&mut self, id: &RunId) {
        let first = RunId { slot: id.slot.clone(), run: 0 };
        let closing: Vec<RunId> = self.kept.range(&first..=id).map(|(id, _)| id.clone()).collect();
        for id in closing {
            self.kept.remove(&id);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.timers.first().map(|timer| timer.due).into_iter().chain(self.poll_at).min()
    }

    /// Returns the grants that are now to be used.
    pub(super) fn check_due(&mut self, now: Duration) -> Vec<Grant> {
        self.poll_watched(now);
        let is_known = |pid| self.slots_by_pid.contains_key(&pid) || self.others.contains(&pid);
        let scan = ProcScan::new(self.has_proc, &self.tags, &is_known);
        let (mut updates, mut seem_to_leave_nothing) = (Vec::new(), Vec::new());
        while self.timers.first().is_some_and(|timer| timer.due <= now) {
            let Some(Timer { slot, .. }) = self.timers.pop_first() else { break };
            let Some(child) = self.children.get_mut(&slot) else { continue };
            let id = RunId { slot: slot.clone(), run: child.run };
            let has_exited_unasked =
                child.has_ended() && child.stop == StopState::NotBegun && matches!(slot, Slot::Process(_));
            let progress = child.check(now, &scan);
            if has_exited_unasked && child.stop != StopState::NotBegun {
                self.reports.push(Report::LeftProcesses(id.clone()));
            } else if has_exited_unasked && child.tree.cgroup.is_none() {
                seem_to_leave_nothing.push((id.clone(), child.tree.main));
            }
            updates.extend(progress.map(|progress| (id, progress)));
            self.timers.extend(child.due.map(|due| Timer { due, slot }));
        }
        let untraced = tree::untraced(scan.into_orphans(), self.children.values().map(|child| &child.tree));
        // A container is an orphan from when its runtime exits until that is reaped, and a daemon until it is named.
        if !untraced.is_empty() && !self.children.values().any(|child| child.is_runtime() || child.awaits_main()) {
            for orphan in untraced.into_iter().filter(|orphan| self.reported_orphans.insert(orphan.stat.pid)) {
                // A daemon that has hidden its origin most likely comes from a run that began before it and has just ended.
                let parents = seem_to_leave_nothing.extract_if(.., |(_, main)| *main < orphan.stat.pid);
                self.reports.extend(parents.map(|(id, _)| Report::LeftProcesses(id)));
                self.reports.push(Report::Orphan { pid: orphan.stat.pid, name: orphan.stat.name });
            }
        }
        let mut grants = Vec::new();
        for (id, progress) in updates {
            if matches!(progress, Progress::Ended { .. }) {
                self.read_meter(&id.slot);
                if let Some(child) = self.children.remove(&id.slot) {
                    child.remove_killed_cgroup();
                }
                self.just_ended.push(id.clone());
                if let Some(grant) = self.grants.take(&id.slot, &progress) {
                    self.reports.push(Report::GrantUsed(grant.spawn.id.clone()));
                    grants.push(grant);
                }
            }
            self.report(&id, progress);
        }
        self.slots_by_session.retain(|_, slot| self.children.contains_key(slot));
        grants
    }

    /// Closes the empty pipes of runs that have ended, which a fast loop would otherwise pile up between two commits.
    pub fn close_empty_pipes(&mut self) {
        for id in self.just_ended.drain(..) {
            if self.kept.get(&id).is_some_and(|fds| fds.values().all(is_empty)) {
                self.kept.remove(&id);
            }
        }
    }

    pub(super) fn report(&mut self, id: &RunId, progress: Progress) {
        self.reports.extend(self.ledger.advance(&id.slot, progress).map(|state| Report::Run(id.clone(), state)));
    }

    /// Sends SIGKILL to every descendant that is left, traceable or not. Returns whether there was any.
    pub fn kill_everything(&mut self) -> bool {
        let is_other = |pid| self.others.contains(&pid);
        let scan = ProcScan::new(self.has_proc, &self.tags, &is_other);
        let trees = self.children.values_mut().map(|child| child.kill(&scan));
        let orphans = scan.orphans().iter().map(|orphan| signal::kill(orphan.stat.pid, libc::SIGKILL));
        trees.chain(orphans).filter(|found| *found).count() > 0
    }
}

/// `FIONREAD` would miss what a terminal has yet to pass on to its master.
fn is_empty(fd: &OwnedFd) -> bool {
    let mut asked = [PollFd::new(fd, PollFlags::IN)];
    poll(&mut asked, Some(&Timespec::default())).is_ok() && !asked[0].revents().contains(PollFlags::IN)
}

fn has_come(fence: Option<Duration>) -> bool {
    fence.is_some_and(|fence| fence <= clock::boottime())
}
