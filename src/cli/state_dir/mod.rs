//! Which state directory a command means.

pub mod up;

use std::env;
use std::path::{Path, PathBuf};

use crate::control::{Failure, SOCKET};

const SYSTEM: &str = "/var/lib/dacapo";

pub fn for_daemon(flag: Option<PathBuf>) -> Result<PathBuf, Failure> {
    let help = "cannot tell where to keep the state: HOME is not set\nhelp: pass --state-dir DIR";
    named(flag).or_else(own).ok_or_else(|| Failure::usage(help))
}

/// Returns the directory for a command that works on its files, with a daemon or without.
pub fn for_files(flag: Option<PathBuf>) -> Result<PathBuf, Failure> {
    for_daemon(named(flag).or_else(up::live))
}

/// A user who has no daemon of their own means the system's.
pub fn for_client(flag: Option<PathBuf>) -> PathBuf {
    let has_daemon = |dir: &Path| dir.join(SOCKET).exists();
    named(flag)
        .or_else(up::live)
        .or_else(|| own().filter(|dir| has_daemon(dir) || !Path::new(SYSTEM).exists()))
        .unwrap_or_else(|| SYSTEM.into())
}

fn named(flag: Option<PathBuf>) -> Option<PathBuf> {
    flag.or_else(|| variable("DACAPO_STATE_DIR"))
}

fn own() -> Option<PathBuf> {
    if rustix::process::geteuid().is_root() {
        return Some(SYSTEM.into());
    }
    Some(variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")))?.join("dacapo"))
}

pub fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
