//! Making another process of a run its main one, when a pid file or `MAINPID` names it.
//!
//! The controller does the reading, which may hang. The keeper alone decides whether the pid is the run's.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::event::epoll;

use super::child::ChildState;
use super::protocol::{Descriptor, RunId, Slot};
use super::runs::Runs;
use crate::sys::process::own::{self, WaitStatus};
use crate::sys::process::watched::Watched;
use crate::sys::{Pid, clock};

/// A main process that is not our child, and has no pidfd, is looked at this often.
const POLL_PERIOD: Duration = Duration::from_millis(500);

impl Runs {
    /// Carries out [`Request::NameMain`](super::protocol::Request::NameMain).
    pub fn name_main(&mut self, id: &RunId, pid: Option<Pid>, after: Option<Pid>, poller: BorrowedFd<'_>) {
        let Some(child) = self.child(id).filter(|child| child.takes_names()) else { return };
        let (earlier, born, progress) = (child.tree.main, child.born, child.progress());
        let reaped = pid.and_then(|pid| self.reaped_since(pid, born));
        self.change(&id.slot, |child, scan| child.name_main(pid, reaped, after, clock::monotonic(), scan));
        let Some(child) = self.child(id).filter(|child| !matches!(child.state, ChildState::Ended { .. })) else {
            return;
        };
        let (main, born, parent, news) = (child.tree.main, child.born, child.parent(), child.progress());
        if main != earlier {
            self.release_main(earlier, &id.slot);
            self.slots_by_pid.insert(main, id.slot.clone());
            self.slots_by_parent.extend(parent.map(|parent| (parent, id.slot.clone())));
            self.watch(main, born, poller);
        }
        if news != progress {
            self.report(id, news);
        }
    }

    fn release_main(&mut self, pid: Pid, slot: &Slot) {
        // A pid that has been reaped may be another run's by now.
        if self.slots_by_pid.get(&pid) == Some(slot) {
            self.slots_by_pid.remove(&pid);
            self.watched.remove(&pid);
        }
    }

    /// A main process whose parent lives sends us no SIGCHLD.
    pub(super) fn watch(&mut self, pid: Pid, born: u64, poller: BorrowedFd<'_>) {
        if own::has_child(pid) {
            return;
        }
        let watched = Watched::new(pid, born);
        let (token, flags) = (epoll::EventData::new_u64(pid as u64), epoll::EventFlags::IN | epoll::EventFlags::ET);
        if watched.descriptor().is_none_or(|pidfd| epoll::add(poller, pidfd, token, flags).is_err()) {
            self.poll_at = Some(clock::monotonic());
        }
        self.watched.insert(pid, watched);
    }

    pub fn check_watched(&mut self, pid: Pid) {
        // One that has become our child is reaped like any other.
        if let Some(status) = self.watched.get(&pid).and_then(Watched::end).filter(|_| !own::has_child(pid)) {
            self.reaped(pid, status);
        }
    }

    pub(super) fn poll_watched(&mut self, now: Duration) {
        if self.poll_at.is_some_and(|due| due <= now) {
            for pid in Vec::from_iter(self.watched.keys().copied()) {
                self.check_watched(pid);
            }
            self.poll_at = (!self.watched.is_empty()).then_some(now + POLL_PERIOD);
        }
    }

    /// A command that has started a daemon may still say that the start has failed.
    pub(super) fn parent_ended(&mut self, slot: &Slot, parent: Pid, status: WaitStatus) {
        let Some(main) = self.children.get(slot).map(|child| child.tree.main) else { return };
        // The parent may only be passing on the daemon's own end.
        self.check_watched(main);
        let Some(child) = self.children.get_mut(slot).filter(|child| child.parent() == Some(parent)) else { return };
        if let Some(end) = child.parent_ended(status) {
            self.release_main(main, slot);
            self.change(slot, |child, _| child.main_ended(end, clock::monotonic()));
        }
    }

    /// The controller leaves a `MAINPID` in the socket until we have acted on it, so none can be missed.
    pub(super) fn has_unread_message(&self, id: &RunId) -> bool {
        let socket = self.kept.get(id).and_then(|kept| kept.get(&Descriptor::NotifySocket));
        socket.is_some_and(|socket| rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0))
    }
}
