//! The commands. Each is a variant in `args`, and an arm in `dispatch` that calls the file which does its work.

mod args;
mod check;
mod daemon;
mod dispatch;
mod error;
mod exec;
mod generate;
mod image;
mod inject;
mod inspect;
mod install;
mod load;
mod logs;
mod moment;
mod network;
mod node;
mod operate;
mod passed_on;
mod screen;
mod simulate;
mod state_dir;
mod supervisorctl;
mod top;
mod up;
mod volume;

use clap::Parser;

use crate::control::Failure;
use args::Cli;

/// Returns the exit status: 0 done, 1 failed, 2 bad usage or config.
pub fn main() -> i32 {
    let cli = Cli::try_parse().map_err(|error| match supervisorctl::explain_unknown(&error) {
        Some(message) => Failure::usage(message).into(),
        None => error.exit(),
    });
    cli.and_then(dispatch::run).unwrap_or_else(|error| error.report())
}

/// Checks that a command line is well formed, for the tests of the manual.
pub fn parse_only(words: &[String]) -> Result<(), clap::Error> {
    Cli::try_parse_from(words)?;
    Ok(())
}
