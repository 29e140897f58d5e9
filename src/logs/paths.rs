//! Where log files are.

use std::io;
use std::path::{Path, PathBuf};

use crate::safe_path::Place;
use crate::spec::LogSpec;
use crate::sys::files::folder::{OwnFolder, STATE_DIR_MODE};

pub const LOG_FOLDER: &str = "logs";
pub const INDEX_FOLDER: &str = "log-index";
/// The folders in the state directory that logs use.
pub const FOLDERS: [&str; 2] = [LOG_FOLDER, INDEX_FOLDER];

/// The file that a process's output goes to, if it goes to one.
pub fn path(spec: &LogSpec, state_dir: Option<&Path>, name: &str) -> Option<PathBuf> {
    let usual = || Some(state_dir?.join(LOG_FOLDER).join(name).join("current.log"));
    spec.path.clone().or_else(usual).filter(|_| spec.to.has_file())
}

/// Makes one of [`FOLDERS`] if it has been deleted, since output cannot wait until the controller has done that.
///
/// Where nobody else may write in the state directory, the operator may have given the folder to a log shipper.
pub fn make_folder(state_dir: &Path, name: &str) -> io::Result<()> {
    OwnFolder::open_or_make(state_dir, STATE_DIR_MODE)?.check_entry(name)?;
    Place::find(&state_dir.join(name))?.make_folder(0o700)?;
    Ok(())
}
