//! Where log files are.

use std::io;
use std::path::{Path, PathBuf};

use crate::spec::LogSpec;
use crate::sys::folder::OwnFolder;

pub const LOG_FOLDER: &str = "logs";
pub const INDEX_FOLDER: &str = "log-index";
/// The folders in the state directory that logs use.
pub const FOLDERS: [&str; 2] = [LOG_FOLDER, INDEX_FOLDER];

/// The file that a process's output goes to, if it goes to one.
pub fn path(spec: &LogSpec, state_dir: Option<&Path>, name: &str) -> Option<PathBuf> {
    let usual = || Some(state_dir?.join(LOG_FOLDER).join(name).join("current.log"));
    spec.path.clone().or_else(usual).filter(|_| spec.to.has_file())
}

/// Opens one of [`FOLDERS`]. If it has been deleted, output cannot wait until the controller has made it again.
pub fn open_folder(state_dir: &Path, name: &str) -> io::Result<OwnFolder> {
    OwnFolder::open_or_make(state_dir, 0o711)?.check_entry(name)?;
    OwnFolder::open_or_make(&state_dir.join(name), 0o700)
}
