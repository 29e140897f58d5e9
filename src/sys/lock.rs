//! Locks on files and folders.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock, flock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::Pid;

pub enum Attempt {
    /// It is held until the descriptor is closed.
    Taken(OwnedFd),
    /// The pid is unknown if the holder is in another pid namespace.
    HeldBy(Option<Pid>),
}

/// Takes an exclusive POSIX lock, which suits the keeper: it names its holder, a child does not inherit it, and an
/// `exec` keeps it.
pub fn try_lock(path: &Path) -> io::Result<Attempt> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Attempt::Taken(file.into())),
        Err(Errno::AGAIN | Errno::ACCESS) => {
            let holder = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock))?;
            Ok(Attempt::HeldBy(holder.and_then(|lock| lock.pid).map(|pid| pid.as_raw_pid())))
        }
        Err(error) => Err(error.into()),
    }
}

/// Keeps `systemd-tmpfiles` out of a folder, however old its files are, until every copy of the descriptor is closed.
pub fn against_cleaners(folder: &Path) -> io::Result<OwnedFd> {
    let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(folder)?;
    flock(&folder, FlockOperation::NonBlockingLockShared)?;
    Ok(folder.into())
}
