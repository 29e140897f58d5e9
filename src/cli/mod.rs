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
mod run_only;
mod screen;
mod simulate;
mod state_dir;
mod supervisorctl;
mod top;
mod up;
mod volume;

use clap::Parser;

use crate::container::shim;
use crate::control::Failure;
use args::{Cli, ShimArgs};

/// Returns the exit status: 0 done, 1 failed, 2 bad usage or config.
pub fn main(run_only_binary: Option<&[u8]>) -> i32 {
    if cfg!(run_only) {
        return run_only::main().unwrap_or_else(|error| error.report());
    }
    if std::env::args_os().nth(1).is_some_and(|word| word == shim::COMMAND) {
        return enter_container();
    }
    let cli = Cli::try_parse().map_err(|error| match supervisorctl::explain_unknown(&error) {
        Some(message) => Failure::usage(message).into(),
        None => error.exit(),
    });
    cli.and_then(|cli| dispatch::run(cli, run_only_binary)).unwrap_or_else(|error| error.report())
}

/// The shim has a parser of its own, since building the whole one would delay each start and each probe.
fn enter_container() -> i32 {
    let ShimArgs { bundle, pid_file, task } = ShimArgs::parse_from(std::env::args_os().skip(1));
    error::Error::from(Failure::new(shim::enter(&bundle, &pid_file, task))).report()
}

/// Checks that a command line is well formed, for the tests of the manual.
pub fn parse_only(words: &[String]) -> Result<(), clap::Error> {
    Cli::try_parse_from(words)?;
    Ok(())
}
