//! Taking a state directory, so that only one daemon and one controller use it.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::sys::describe;
use crate::sys::files::folder::{OwnFolder, STATE_DIR_MODE};
use crate::sys::files::lock::{self, DAEMON_LOCK, Holder};
use crate::sys::process::signal;

pub(super) const CONTROLLER_LOCK: &str = "controller.lock";
/// The controller of a keeper that was killed gets this long to finish.
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error(
        "cannot use the state directory {}: {}\nhelp: name a directory of this user's own with --state-dir",
        .0.display(),
        describe(.1)
    )]
    Unusable(PathBuf, io::Error),
    #[error(
        "another daemon{} is already running on {}\n\
         help: use `dacapo reload` or `dacapo shutdown`, or give this one another --state-dir",
        .1.0.map_or_else(String::new, |pid| format!(" (pid {pid})")),
        .0.display()
    )]
    Taken(PathBuf, Holder),
    #[error("cannot lock {}: the last daemon's controller has not ended", .0.display())]
    LastControllerLives(PathBuf),
}

/// Makes the directory if need be, and checks that no other user has a hand in it.
pub(super) fn open(path: &Path) -> io::Result<OwnFolder> {
    let folder = OwnFolder::open_or_make(path, STATE_DIR_MODE)?;
    // A read-only file system cannot be changed, by us or by anyone.
    let _ = folder.make_sticky_if_shared();
    for name in
        crate::logs::FOLDERS.into_iter().chain([crate::container::images::FOLDER, crate::container::claims::FOLDER])
    {
        folder.check_entry(name)?;
    }
    Ok(folder)
}

/// Takes the directory for a new daemon. Returns the directory, and the lock that its keeper must hold.
pub fn claim(path: &Path) -> Result<(OwnFolder, OwnedFd), ClaimError> {
    let unusable = |error| ClaimError::Unusable(path.to_owned(), error);
    let taken = |holder| ClaimError::Taken(path.to_owned(), holder);
    // A daemon whose lock has been deleted is about to make it again.
    if let Some(pid) = lock::holder_of_deleted(path) {
        return Err(taken(Holder(Some(pid))));
    }
    let folder = open(&std::path::absolute(path).map_err(unusable)?).map_err(unusable)?;
    let file = lock::open(&folder, DAEMON_LOCK).map_err(unusable)?;
    match lock::try_lock(&file).map_err(unusable)? {
        None => Ok((folder, file)),
        Some(holder) => Err(taken(holder)),
    }
}

/// Waits for any controller that has outlived its keeper, since that one may still be writing and listening. Returns
/// the controller's lock; or none if the disk is read-only, and then the keeper's own lock keeps other daemons out.
pub fn await_last_controller(folder: &OwnFolder) -> Result<Option<OwnedFd>, ClaimError> {
    let Ok(file) = lock::open(folder, CONTROLLER_LOCK) else { return Ok(None) };
    let started = Instant::now();
    loop {
        match lock::try_lock(&file) {
            Ok(None) => return Ok(Some(file)),
            Err(_) => return Ok(None),
            Ok(Some(_)) if started.elapsed() > 4 * PREDECESSOR_PATIENCE => {
                return Err(ClaimError::LastControllerLives(folder.path().to_owned()));
            }
            Ok(Some(Holder(Some(pid)))) if started.elapsed() > PREDECESSOR_PATIENCE => {
                signal::kill(pid, libc::SIGKILL);
            }
            Ok(Some(_)) => {}
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}
