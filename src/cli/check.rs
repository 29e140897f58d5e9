//! `check` and `check-upgrade`: the commands that say whether something would be accepted.

use std::io::{self, Read, Write};
use std::path::Path;

use super::error::Error;
use super::load::load;
use super::screen::{Format, print_json};
use crate::config::{DaemonPid, Input, Setting, is_stdin, without_variables};
use crate::control::Failure;
use crate::controller;
use crate::host_check::CheckLevel;

pub fn config(path: &Path, daemon_flags: Vec<Setting>, format: Format) -> Result<(), Error> {
    let mut input = Input { daemon_flags, ..Input::files(path.to_owned(), DaemonPid::Other) };
    let spec = load(&mut input, CheckLevel::Check)?;
    match format {
        Format::Json => match without_variables(&spec, &input) {
            Some(shown) => print_json(&shown)?,
            None => print_json(&spec)?,
        },
        Format::Text => {
            let count = spec.processes.len();
            let plural = if count == 1 { "" } else { "es" };
            let name = if is_stdin(path) { "stdin".into() } else { path.to_string_lossy() };
            writeln!(io::stdout(), "{name} is valid: {count} process{plural}")?;
        }
    }
    Ok(())
}

/// Says whether this binary can take over from the daemon that has written its state to our stdin.
pub fn upgrade() -> Result<(), Error> {
    let mut daemon_state = Vec::new();
    io::stdin().read_to_end(&mut daemon_state)?;
    let answer = controller::upgrade::check(&daemon_state).map_err(|error| Failure::new(error.to_string()))?;
    Ok(writeln!(io::stdout(), "{answer}")?)
}
