//! `up`: a daemon for the working directory, which lives as long as its terminal.

use std::io;
use std::path::{Path, PathBuf};

use super::daemon::{self, DaemonOptions};
use super::error::Error;
use super::{screen, state_dir};
use crate::config::{DaemonPid, Input, procfile};
use crate::control::Failure;
use crate::logs::colour;

const CONFIG: &str = "dacapo.toml";

pub fn up(config: Option<PathBuf>, state_dir: Option<PathBuf>) -> Result<i32, Error> {
    if screen::has_colour(&io::stdout()) {
        colour::turn_on();
    }
    daemon::supervise_with(|| {
        let input = Input { is_up: true, ..Input::files(config.map_or_else(find_config, Ok)?, DaemonPid::Other) };
        Ok(DaemonOptions { input, state_dir: Some(state_dir::up::prepare(state_dir)?), until_done: false })
    })
}

/// `$DACAPO_CONFIG` is passed over, since it may name what the system's daemon is running already.
fn find_config() -> Result<PathBuf, Failure> {
    let found = [CONFIG, procfile::NAME].into_iter().map(Path::new).find(|path| path.symlink_metadata().is_ok());
    found.map(Path::to_owned).ok_or_else(|| {
        Failure::usage(format!(
            "cannot find {CONFIG} or a {} in this folder\nhelp: write one, or name a file with --config",
            procfile::NAME
        ))
    })
}
