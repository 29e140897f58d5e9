//! Reading a config for a command that is not the daemon.

use std::path::PathBuf;

use super::error::Error;
use super::screen;
use crate::config::Input;
use crate::host_check::{self, CheckLevel, Checked};
use crate::spec::Spec;

/// Reads a config, and shows what is wrong with it.
pub fn load(input: &mut Input, level: CheckLevel) -> Result<Spec, Error> {
    let Checked { spec, report, .. } = host_check::read(input, level);
    screen::print_report(&report);
    spec.ok_or(Error::Config)
}

pub fn load_file(path: PathBuf, level: CheckLevel) -> Result<Spec, Error> {
    let is_pid_one = false;
    load(&mut Input::files(path, is_pid_one), level)
}
