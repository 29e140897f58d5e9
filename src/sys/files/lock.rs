//! Locks on files and folders.

use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::{FlockOperation, OFlags, fcntl_lock, flock, stat};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::folder::{OwnFolder, is_same_file, is_trusted};
use crate::sys::Pid;

/// The keeper holds a lock on this file in the state directory.
pub const DAEMON_LOCK: &str = "lock";

/// Another process, which has a lock. Its pid is unknown if it is in another pid namespace.
#[derive(Clone, Copy, Debug)]
pub struct Holder(pub Option<Pid>);

pub fn open(folder: &OwnFolder, name: &str) -> io::Result<OwnedFd> {
    Ok(folder.open_file(name, OFlags::WRONLY | OFlags::CREATE, 0o600)?.into())
}

/// Takes an exclusive POSIX lock until the file is closed, or else returns who has it. That kind suits the keeper: it
/// names its holder, a child does not inherit it, and an `exec` keeps it.
pub fn try_lock(file: impl AsFd) -> io::Result<Option<Holder>> {
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(None),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(Some(holder(file).unwrap_or(Holder(None)))),
        Err(error) => Err(error.into()),
    }
}

pub fn holder(file: impl AsFd) -> Option<Holder> {
    let lock = fcntl_getlk(file, &Flock::from(FlockType::WriteLock)).ok()??;
    Some(Holder(lock.pid.map(|pid| pid.as_raw_pid())))
}

/// Whether a daemon lives on this state directory, as far as our user may know.
pub fn has_daemon(state_dir: &Path) -> bool {
    holder_of_deleted(state_dir).is_some()
        || crate::safe_path::open(&state_dir.join(DAEMON_LOCK)).is_ok_and(|file| holder(file).is_some())
}

/// Finds a daemon whose lock was in this state directory until somebody deleted it.
pub fn holder_of_deleted(state_dir: &Path) -> Option<Pid> {
    let state_dir = std::path::absolute(state_dir).ok()?;
    let (above, real) = state_dir.ancestors().find_map(|above| Some((above, above.canonicalize().ok()?)))?;
    let deleted = real.join(state_dir.strip_prefix(above).ok()?).join(format!("{DAEMON_LOCK} (deleted)"));
    let has_it = |(pid, inode): &(Pid, u64)| {
        let process = PathBuf::from(format!("/proc/{pid}"));
        // In a container the same path is another folder.
        let in_its_root = process.join("root").join(real.strip_prefix("/").unwrap_or(&real));
        let mut descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let is_the_lock = |fd: &Path| {
            fs::read_link(fd).is_ok_and(|it| it == deleted) && fs::metadata(fd).is_ok_and(|it| it.ino() == *inode)
        };
        fs::metadata(&process).is_ok_and(|found| is_trusted(found.uid()))
            && is_same_file(stat(&in_its_root), stat(&real))
            && descriptors.any(|fd| is_the_lock(&fd.path()))
    };
    let locks = fs::read_to_string("/proc/locks").ok()?;
    let holder_in = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "POSIX", _, "WRITE", pid, file, "0", "EOF"] => pid.parse().ok().zip(file.rsplit(':').next()?.parse().ok()),
        _ => None,
    };
    locks.lines().filter_map(holder_in).find(has_it).map(|(pid, _)| pid)
}

/// Keeps `systemd-tmpfiles` out of a folder, however old its files are, until every copy of the descriptor is closed.
pub fn against_cleaners(folder: &OwnFolder) -> io::Result<OwnedFd> {
    flock(folder, FlockOperation::NonBlockingLockShared)?;
    folder.as_fd().try_clone_to_owned()
}

/// Marks a folder as one daemon's, until every copy of the descriptor is closed. Returns false if it is another's.
///
/// A folder takes only read locks, which never conflict. So each daemon locks a byte that its token chooses, and looks
/// for a lock on any other. That also lets a new controller pass the lock which the keeper holds for the last one.
pub fn claim_folder(folder: impl AsFd, token: &str) -> io::Result<bool> {
    let own = token.bytes().fold(0, |sum: i64, byte| (sum * 257 + i64::from(byte)) % i64::from(i32::MAX)) + 1;
    let range = |kind: i32, l_start, l_len| libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start,
        l_len,
        l_pid: 0,
    };
    let is_free = |start, length| {
        let mut found = range(libc::F_WRLCK, start, length);
        fcntl(&folder, FcntlArg::F_OFD_GETLK(&mut found))?;
        io::Result::Ok(i32::from(found.l_type) == libc::F_UNLCK)
    };
    let is_alone = || io::Result::Ok(is_free(0, own)? && is_free(own + 1, 0)?);
    // The first look keeps a newcomer from disturbing the holder, and the second finds one that came at the same moment.
    if !is_alone()? {
        return Ok(false);
    }
    fcntl(&folder, FcntlArg::F_OFD_SETLK(&range(libc::F_RDLCK, own, 1)))?;
    is_alone()
}
