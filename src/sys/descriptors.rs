//! Our own table of descriptors, and the reserve in it that keeps the operator heard when the rest is full.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Returns the soft limit, which is read each time because `prlimit` can change it.
pub fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Returns how many descriptors are kept for commands, the store and other brief uses.
pub fn reserve(limit: u64) -> u64 {
    (limit / 8).clamp(12, 64)
}

/// Fails with `EMFILE` for a descriptor that has just been taken from the reserve, which the caller must then not keep.
///
/// The kernel hands out the lowest free number, so a high one shows that all those below it are in use.
pub fn check_outside_reserve(new: impl AsFd) -> io::Result<()> {
    let limit = limit();
    if new.as_fd().as_raw_fd() as u64 >= limit.saturating_sub(reserve(limit)) {
        return Err(Errno::MFILE.into());
    }
    Ok(())
}

/// Raises the soft limit to the hard one. Returns what it was, for children to get back.
pub fn raise_limit() -> Option<u64> {
    let before = getrlimit(Resource::Nofile);
    // If this is refused we hold fewer pipes, and say so when they run out.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: before.maximum, ..before });
    before.current
}

/// Grows the table now. While it is shared with a thread or a child, each doubling takes many milliseconds.
pub fn make_room(count: usize) {
    let highest = limit().min(count as u64).saturating_sub(1);
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest as RawFd);
}

/// Takes a descriptor that this program was started with. It fails for one that has been taken, or that we have opened.
pub fn take_inherited(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: The calls take no pointer. All that we open is close-on-exec, so a descriptor that is not has no owner yet.
    unsafe {
        if libc::fcntl(number, libc::F_GETFD) != 0 || libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) != 0 {
            return Err(Errno::BADF.into());
        }
        Ok(OwnedFd::from_raw_fd(number))
    }
}
