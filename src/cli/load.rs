//! Reading a config for a command that is not the daemon.

use std::path::PathBuf;

use super::error::Error;
use super::screen;
use crate::config::{DaemonPid, Input};
use crate::host_check::{self, CheckLevel, Checked};
use crate::spec::Spec;

/// Returns the config that a flag names, or else the one that the environment does, or else the system's.
pub fn config_path(flag: Option<PathBuf>) -> PathBuf {
    flag.or_else(|| super::state_dir::variable("DACAPO_CONFIG")).unwrap_or_else(|| "/etc/dacapo/dacapo.toml".into())
}

/// Reads a config, and shows what is wrong with it.
pub fn load(input: &mut Input, level: CheckLevel) -> Result<Spec, Error> {
    let Checked { spec, report, .. } = host_check::read(input, level);
    screen::print_report(&report);
    spec.ok_or(Error::Config)
}

pub fn load_file(path: PathBuf, level: CheckLevel) -> Result<Spec, Error> {
    load(&mut Input::files(path, DaemonPid::Other), level)
}
