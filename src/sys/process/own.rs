//! Our own process: forking it, replacing it, and reaping its children.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{WaitId, WaitIdOptions, WaitOptions};
use serde::{Deserialize, Serialize};

use crate::sys::Pid;

pub fn pid() -> Pid {
    std::process::id() as Pid
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Returns the child's pid in the parent, and `None` in the child, which may do anything.
///
/// # Safety
/// This process must have no other thread, or the child would inherit its locks with nobody to release them. That is
/// checked where the kernel lets us ask, but a sandbox may not.
pub unsafe fn fork() -> io::Result<Option<Pid>> {
    if has_other_threads() {
        return Err(io::Error::other("this process has more than one thread"));
    }
    // SAFETY: the caller vouches that this is the only thread.
    unsafe { fork_unchecked() }
}

/// # Safety
/// If this process has other threads, the child may only make system calls until it executes or exits.
pub(in crate::sys) unsafe fn fork_unchecked() -> io::Result<Option<Pid>> {
    // SAFETY: the caller vouches for it.
    match unsafe { nix::unistd::fork() }? {
        nix::unistd::ForkResult::Parent { child } => Ok(Some(child.as_raw())),
        nix::unistd::ForkResult::Child => Ok(None),
    }
}

/// A sandbox may allow neither way of asking, and that must not keep a keeper, which starts no thread, from working.
fn has_other_threads() -> bool {
    match rustix::fs::stat("/proc/self/task") {
        // The folder has a link for each thread, besides its own two.
        Ok(threads) => threads.st_nlink > 3,
        // The call changes nothing, and is invalid if there are other threads.
        Err(_) => nix::sched::unshare(nix::sched::CloneFlags::CLONE_THREAD) == Err(nix::errno::Errno::EINVAL),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitStatus {
    Code(i32),
    Signal(i32),
}

/// A child that has changed state.
pub struct Changed {
    pub pid: Pid,
    /// How it ended, unless it was only suspended.
    pub status: Option<WaitStatus>,
    pub session: Option<Pid>,
    /// Its CPU time, with that of the children that it has reaped.
    pub cpu: Duration,
}

/// Asking after any child, and not `only` one, has the kernel look at all of them.
pub fn reap(only: Option<Pid>) -> Option<Changed> {
    let pid = only.or_else(next_changed).filter(|pid| *pid > 0)?;
    // SAFETY: the call takes no pointers. It comes first, because a child that has been reaped has no session.
    let session = Some(unsafe { libc::getsid(pid) }).filter(|session| *session > 0);
    // SAFETY: a `rusage` is all numbers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to values of the types that the call writes.
    if unsafe { libc::wait4(pid, &mut status, libc::WNOHANG | libc::WUNTRACED, &mut usage) } != pid {
        // A child that was suspended a moment ago may have been continued since, and others may be waiting.
        return only.is_none().then_some(Changed { pid, status: None, session, cpu: Duration::ZERO });
    }
    let status = ExitStatus::from_raw(status);
    let status = status.code().map(WaitStatus::Code).or(status.signal().map(WaitStatus::Signal));
    let length = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Some(Changed { pid, status, session, cpu: length(usage.ru_utime) + length(usage.ru_stime) })
}

/// Finds a child that has changed state, and leaves it as it is.
fn next_changed() -> Option<Pid> {
    let options = libc::WEXITED | libc::WSTOPPED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: a zeroed `siginfo_t` is valid, and its pid stays 0 unless the call fills it in for a child.
    unsafe {
        let mut info = std::mem::zeroed::<libc::siginfo_t>();
        (libc::waitid(libc::P_ALL, 0, &mut info, options) == 0).then(|| info.si_pid())
    }
}

/// Reaps a child that is known to be exiting.
pub fn await_exit(pid: Pid) {
    if let Some(pid) = rustix::process::Pid::from_raw(pid) {
        let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
    }
}

pub fn has_child(pid: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    rustix::process::Pid::from_raw(pid).is_some_and(|pid| rustix::process::waitid(WaitId::Pid(pid), options).is_ok())
}

/// Makes orphaned descendants our children, and keeps inherited descriptors from reaching any child.
pub fn become_subreaper() -> io::Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    // SAFETY: the call takes no pointers, and with this flag it closes nothing.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } != 0 {
        // Linux has that flag only from 5.11.
        for fd in super::procfs::numbers_in("/proc/self/fd").filter(|fd| *fd > 2) {
            // SAFETY: the call takes no pointers, and fails harmlessly on a closed descriptor.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// The path that we were started by. Links are not resolved: an upgrade may well be a moved link.
pub fn installed_path() -> io::Result<PathBuf> {
    let started_by: &CStr = rustix::param::linux_execfn();
    crate::working_dir::absolute(OsStr::from_bytes(started_by.to_bytes()).as_ref())
}

/// The flag is set once a descriptor that this program owns may lack close-on-exec.
static HAS_KEPT_ANY: Mutex<bool> = Mutex::new(false);

/// Has a descriptor stay open when we execute another program.
pub fn keep_across_exec(fd: BorrowedFd<'_>) -> io::Result<()> {
    *HAS_KEPT_ANY.lock().unwrap_or_else(PoisonError::into_inner) = true;
    Ok(fcntl_setfd(fd, FdFlags::empty())?)
}

pub fn close_on_exec(fd: BorrowedFd<'_>) -> io::Result<()> {
    Ok(fcntl_setfd(fd, FdFlags::CLOEXEC)?)
}

/// Takes ownership of a descriptor that the program before us left open.
pub fn adopt(fd: RawFd) -> io::Result<OwnedFd> {
    let has_kept_any = HAS_KEPT_ANY.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: the call takes no pointers, and fails on a closed descriptor.
    if *has_kept_any || fd <= 2 || unsafe { libc::fcntl(fd, libc::F_GETFD) } != 0 {
        return Err(io::Error::other(format!("descriptor {fd} was not handed over")));
    }
    // SAFETY: `fd` is open and not close-on-exec, which every descriptor that this program owns is. It becomes so before
    // the lock is released, so it is adopted only once.
    let fd = unsafe { OwnedFd::from_raw_fd(fd) };
    close_on_exec(fd.as_fd())?;
    Ok(fd)
}
