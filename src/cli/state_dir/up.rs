//! The state directory that `up` has for each folder.
//!
//! It is outside the folder, so that it is never committed, and a checkout cannot bring one of its own.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{env, io};

use rustix::process::geteuid;
use sha2::{Digest, Sha256};

use crate::control::Failure;
use crate::sys::describe;
use crate::sys::files::folder::{OwnFolder, STATE_DIR_MODE};
use crate::sys::files::lock;

/// This file has the folder's path in it, and says that the state beside it may be cleared.
const MARK: &str = "up-folder";

/// Returns the state directory of this user's `up` in the working directory, if one is running.
pub fn live() -> Option<PathBuf> {
    let is_callers = |dir: &PathBuf| dir.metadata().is_ok_and(|found| found.uid() == geteuid().as_raw());
    of_working_directory().ok().filter(|dir| is_callers(dir) && lock::has_daemon(dir))
}

/// Returns the directory for a new `up`. One that a daemon has used is refused, since its counts would be lost.
pub fn prepare(named: Option<PathBuf>) -> Result<PathBuf, Failure> {
    if live().is_some() {
        return Err(Failure::new(
            "`dacapo up` is already running in this folder\nhelp: see `dacapo status`, or end it with `dacapo shutdown`",
        ));
    }
    let is_named = named.is_some();
    let dir = named.map_or_else(of_working_directory, Ok).map_err(|error| {
        Failure::usage(format!("cannot tell where to keep the state: {}\nhelp: pass --state-dir DIR", describe(&error)))
    })?;
    let cannot =
        |error| Failure::new(format!("cannot use the state directory {}: {}", dir.display(), describe(&error)));
    let folder =
        OwnFolder::open_or_make(&std::path::absolute(&dir).map_err(cannot)?, STATE_DIR_MODE).map_err(cannot)?;
    if is_named && folder.stat(MARK).is_err() && folder.names().map_err(cannot)?.next().is_some() {
        return Err(Failure::usage(format!(
            "cannot use {}: `up` clears its state at each start, and what is there is not its own\n\
             help: leave out --state-dir, or name an empty directory",
            dir.display()
        )));
    }
    let working_directory = env::current_dir().map_err(cannot)?;
    folder.replace(MARK, working_directory.as_os_str().as_encoded_bytes(), 0o600).map_err(cannot)?;
    Ok(dir)
}

/// The path has no links in it, so a folder has one state by whatever name it is entered.
fn of_working_directory() -> io::Result<PathBuf> {
    let digest = Sha256::digest(env::current_dir()?.as_os_str().as_encoded_bytes());
    let name: String = digest.iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    let home = (env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute()))
        .or_else(|| Some(env::home_dir()?.join(".local/state")))
        .ok_or_else(|| io::Error::other("HOME is not set"))?;
    // `sudo` may keep HOME, and root's state must not be in the user's way.
    Ok(home.join(format!("dacapo-up-{}", geteuid().as_raw())).join(name))
}
