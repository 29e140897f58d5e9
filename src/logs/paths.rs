//! Where log files are.

use std::path::{Path, PathBuf};

use super::index;
use crate::spec::LogSpec;

const LOG_FOLDER: &str = "logs";
/// The folders in the state directory that logs use.
pub const FOLDERS: [&str; 2] = [LOG_FOLDER, index::FOLDER];

/// The file that a process's output goes to, if it goes to one.
pub fn path(spec: &LogSpec, state_dir: Option<&Path>, name: &str) -> Option<PathBuf> {
    let usual = || Some(state_dir?.join(LOG_FOLDER).join(name).join("current.log"));
    spec.path.clone().or_else(usual).filter(|_| spec.to.has_file())
}
