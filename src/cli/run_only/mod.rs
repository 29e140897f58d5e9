//! The command line of the build that has only `run`.

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use super::args::RunArgs;
use super::daemon::{self, DaemonOptions};
use super::error::Error;
use crate::config::WHOLE_BINARY_HELP;
use crate::control::Failure;

/// A supervisor that tells a clean loop from a crash. This build has only `run`
#[derive(Parser)]
#[command(name = "dacapo", version, max_term_width = 110)]
struct Cli {
    #[arg(long, global = true, hide = true)]
    state_dir: Option<OsString>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Supervise one command, with no config file
    Run(Box<RunArgs>),
    #[command(external_subcommand)]
    Other(Vec<OsString>),
}

pub fn main() -> Result<i32, Error> {
    let Cli { state_dir, command } = Cli::parse();
    let RunArgs { flags, command } = match command {
        Command::Run(args) => *args,
        Command::Other(words) => return Err(refusal(&format!("run `{}`", words[0].display()))),
    };
    if state_dir.is_some() {
        return Err(refusal("use --state-dir"));
    }
    daemon::supervise(DaemonOptions { input: flags.input(command, false), state_dir: None, until_done: false })
}

fn refusal(what: &str) -> Error {
    Failure::usage(format!("cannot {what}: this is the run-only build of dacapo\nhelp: {WHOLE_BINARY_HELP}")).into()
}
