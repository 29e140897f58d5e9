//! The commands.

mod args;
mod daemon;
mod generate;
mod image;
mod inspect;
mod install;
mod logs;
mod node;
mod operate;
mod screen;
mod simulate;
mod state_dir;
mod top;

use std::io::{self, ErrorKind, Read, Write};

use clap::Parser;

use crate::config::{Input, Origin, Setting};
use crate::control::client::{self, Client};
use crate::control::{Failure, Request, Targets};
use crate::host_check::{self, CheckLevel, Checked};
use crate::policy::Command as Order;
use crate::spec::Spec;
use crate::sys::journald::Priority;
use crate::sys::{self, own};
use args::{Cli, Command};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error("cannot print: {}", sys::describe(.0))]
    Output(#[from] io::Error),
    #[error("the config has errors, which have been shown")]
    Config,
}

/// Returns the exit status: 0 done, 1 failed, 2 bad usage or config.
pub fn main() -> i32 {
    let error = match run(Cli::parse()) {
        Ok(status) => return status,
        Err(error) => error,
    };
    let status = match &error {
        Error::Config => return 2,
        // `dacapo logs web | head` has done its job.
        Error::Output(error) | Error::Client(client::Error::Output(error)) if error.kind() == ErrorKind::BrokenPipe => {
            return 0;
        }
        Error::Failed(failure) | Error::Client(client::Error::Refused(failure)) => failure.status.into(),
        Error::Client(_) | Error::Output(_) => 1,
    };
    screen::print_to_stderr(Priority::Error, &format!("error: {}\n", screen::harmless(&error.to_string())));
    status
}

/// Whether a command line is well formed, for the tests of the manual.
pub fn parse_only(words: &[String]) -> Result<(), clap::Error> {
    Cli::try_parse_from(words).map(drop)
}

fn run(Cli { state_dir, command }: Cli) -> Result<i32, Error> {
    let client = || Client { state_dir: state_dir::for_client(state_dir.clone()), deadline: None };
    let named = |name| Targets { patterns: vec![name], state: None };
    let listen_flag =
        |address: Option<String>| Vec::from_iter(address.map(|address| Setting::new("--listen", "listen", &address)));
    match command {
        Command::Run { policy, listen, command } => {
            let origin = Origin::Command { command, settings: policy.settings(), has_state_dir: state_dir.is_some() };
            return daemon::supervise(Input { origin, daemon_flags: listen_flag(listen) }, state_dir, false);
        }
        Command::Daemon { config, listen, until_done } => {
            let input = Input { daemon_flags: listen_flag(listen), ..Input::files(config.path, own::pid() == 1) };
            return daemon::supervise(input, Some(state_dir::for_daemon(state_dir)?), until_done);
        }
        Command::Check { config, json } => {
            let mut spec = load(&mut Input::files(config.path.clone(), false), CheckLevel::Check)?;
            spec.processes.values_mut().for_each(|process| std::sync::Arc::make_mut(process).exec.redact());
            match (json, spec.processes.len()) {
                (true, _) => screen::print_json(&spec)?,
                (false, count) => writeln!(
                    io::stdout(),
                    "{} is valid: {count} process{}",
                    config.path.display(),
                    if count == 1 { "" } else { "es" }
                )?,
            }
        }
        Command::Simulate(args) => simulate::simulate(args)?,
        Command::Status { names, state, json } => {
            inspect::status(&client(), Targets { patterns: names, state }, json.on)?
        }
        Command::History { name, json } => inspect::history(&client(), named(name), json.on)?,
        Command::Explain { name } => inspect::explain(&client(), named(name))?,
        Command::Events { follow, json } => inspect::events(&client(), follow, json.on)?,
        Command::Logs(args) => logs::logs(&client(), &args)?,
        Command::Start { selection, no_wait } => {
            operate::command(&client(), Order::Start, selection.into(), !no_wait.on, None)?
        }
        Command::Stop { selection, no_wait } => {
            operate::command(&client(), Order::Stop, selection.into(), !no_wait.on, None)?
        }
        Command::Restart { selection, no_wait, rolling } => {
            operate::command(&client(), Order::Restart, selection.into(), !no_wait.on, rolling)?
        }
        Command::Reset { selection } => operate::command(&client(), Order::Reset, selection.into(), true, None)?,
        Command::Signal { words, state } => operate::signal(&client(), words, state)?,
        Command::Wait { names, goal, timeout } => operate::wait(client(), names, goal.0, timeout)?,
        Command::Reload { dry_run, rolling } => operate::reload(&client(), dry_run, rolling)?,
        Command::Upgrade => operate::upgrade(&client())?,
        Command::Shutdown => client().stream(&Request::Shutdown, |()| Ok(()))?,
        Command::Image(command) => image::image(command, &state_dir::for_daemon(state_dir)?)?,
        Command::EnterContainer { bundle, pid_file, command } => {
            return Err(Failure::new(crate::container::shim::enter(&bundle, &pid_file, &command)).into());
        }
        Command::Node(args) => node::node(args, &client())?,
        Command::Install { destination } => install::install(destination)?,
        Command::Top => top::top(client())?,
        Command::Import(args::Import::Supervisord { file }) => generate::import(&file)?,
        Command::Completions { shell } => generate::completions(shell)?,
        Command::Schema => screen::print_json(&crate::config::schema())?,
        Command::ManPages { folder } => generate::man_pages(&folder)?,
        Command::CheckUpgrade => {
            let mut dossier = Vec::new();
            io::stdin().read_to_end(&mut dossier)?;
            writeln!(
                io::stdout(),
                "{}",
                crate::controller::upgrade::check(&dossier).map_err(|error| Failure::new(error.to_string()))?
            )?;
        }
    }
    Ok(0)
}

/// Reads a config, and shows what is wrong with it.
fn load(input: &mut Input, scrutiny: CheckLevel) -> Result<Spec, Error> {
    let Checked { spec, report, .. } = host_check::read(input, scrutiny);
    screen::print_report(&report);
    spec.ok_or(Error::Config)
}
