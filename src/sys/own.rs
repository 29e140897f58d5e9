//! Our own process: forking it, replacing it, and reaping its children.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, WaitOptions, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::Pid;

pub fn pid() -> Pid {
    std::process::id() as Pid
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Returns the child's pid in the parent, and `None` in the child. Only the keeper calls this.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the keeper never starts a thread, so the child inherits no held lock and may do anything.
    match unsafe { nix::unistd::fork() }? {
        nix::unistd::ForkResult::Parent { child } => Ok(Some(child.as_raw())),
        nix::unistd::ForkResult::Child => Ok(None),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitStatus {
    Code(i32),
    Signal(i32),
}

/// A child that has changed state, and how it ended; or `None` for one that was only suspended.
pub fn reap() -> Option<(Pid, Option<WaitStatus>)> {
    let (pid, status) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()??;
    let end = status.exit_status().map(WaitStatus::Code).or(status.terminating_signal().map(WaitStatus::Signal));
    Some((pid.as_raw_pid(), end))
}

/// Makes orphaned descendants our children, and keeps inherited descriptors from reaching any child.
pub fn become_subreaper() -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // SAFETY: the call takes no pointers, and with this flag it closes nothing.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } != 0 {
        // Linux before 5.11.
        for fd in super::procfs::numbers_in("/proc/self/fd").filter(|fd| *fd > 2) {
            // SAFETY: the call takes no pointers, and fails harmlessly on a closed descriptor.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Raises the soft limit on descriptors to the hard one. Returns what it was, for children to get back.
pub fn raise_descriptor_limit() -> Option<u64> {
    let before = getrlimit(Resource::Nofile);
    // If this is refused we hold fewer pipes, and say so when they run out.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: before.maximum, ..before });
    before.current
}

/// Grows our table of descriptors now. While it is shared with a thread or a child, each doubling takes many milliseconds.
pub fn make_room_for_descriptors(count: usize) {
    let highest = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(count as u64).saturating_sub(1);
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest as RawFd);
}

/// The path that we were started by. Links are not resolved: an upgrade may well be a moved link.
pub fn installed_path() -> io::Result<PathBuf> {
    let started_by: &CStr = rustix::param::linux_execfn();
    std::path::absolute(OsStr::from_bytes(started_by.to_bytes()))
}

/// Decides whether a descriptor stays open when we execute another program.
pub fn keep_across_exec(fd: BorrowedFd<'_>, keep: bool) -> io::Result<()> {
    Ok(fcntl_setfd(fd, if keep { FdFlags::empty() } else { FdFlags::CLOEXEC })?)
}

/// Takes ownership of a descriptor that the program before us left open.
pub fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no pointers, and fails on a closed descriptor.
    if fd <= 2 || unsafe { libc::fcntl(fd, libc::F_GETFD) } != 0 {
        return Err(io::Error::other(format!("descriptor {fd} was not handed over")));
    }
    // SAFETY: it is open and not close-on-exec. Every descriptor that this program owns is close-on-exec, and this
    // one becomes so now, so it has no other owner.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    fcntl_setfd(&fd, FdFlags::CLOEXEC)?;
    Ok(fd)
}
