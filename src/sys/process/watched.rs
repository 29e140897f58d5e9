//! Learning of the end of a process that is not our child.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{PidfdFlags, pidfd_open};

use super::own::WaitStatus;
use super::procfs;
use crate::sys::Pid;

/// Before Linux 6.15, an exit status is gone once the parent has collected it. A loss must not pass for a success.
const UNKNOWN_STATUS: WaitStatus = WaitStatus::Code(255);

pub struct Watched {
    pid: Pid,
    born: u64,
    /// Linux has these from 5.3.
    pidfd: Option<OwnedFd>,
}

impl Watched {
    /// Watches the process that had `pid` at the moment `born`.
    pub fn new(pid: Pid, born: u64) -> Self {
        let pidfd = rustix::process::Pid::from_raw(pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        let is_reused = procfs::stat(pid).is_some_and(|stat| stat.started > born);
        Self { pid, born, pidfd: pidfd.filter(|_| !is_reused) }
    }

    /// This descriptor becomes readable when the process ends. With none, [`Self::end`] has to be polled.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().map(AsFd::as_fd)
    }

    /// How the process ended, if it has.
    pub fn end(&self) -> Option<WaitStatus> {
        let has_ended = match &self.pidfd {
            Some(pidfd) => poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1),
            None => procfs::still_alive(self.pid, self.born).is_none() && procfs::can_be_searched(),
        };
        // `/proc` has the status until the parent collects it, and the pidfd from then on.
        let of_zombie = || procfs::stat(self.pid).filter(|stat| stat.started <= self.born)?.wait_status;
        has_ended.then(|| of_zombie().or_else(|| self.collected_status()).map_or(UNKNOWN_STATUS, decode))
    }

    fn collected_status(&self) -> Option<i32> {
        let wanted = u64::from(libc::PIDFD_INFO_EXIT);
        // SAFETY: the struct has only numbers in it.
        let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
        info.mask = wanted;
        // SAFETY: the request has the struct's size in it, and the kernel writes no more than that.
        let result = unsafe { libc::ioctl(self.pidfd.as_ref()?.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) };
        (result == 0 && info.mask & wanted != 0).then_some(info.exit_code)
    }
}

fn decode(status: i32) -> WaitStatus {
    if libc::WIFSIGNALED(status) {
        WaitStatus::Signal(libc::WTERMSIG(status))
    } else {
        WaitStatus::Code(libc::WEXITSTATUS(status))
    }
}
