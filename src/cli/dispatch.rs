//! The one match from a command line to the code that carries it out.

use super::args::{Cli, Command, Import};
use super::daemon::DaemonOptions;
use super::error::Error;
use super::inspect::EventsExtent;
use super::operate::ReloadMode;
use super::screen::Format;
use super::{check, daemon, generate, image, inspect, install, logs, node, operate, screen, simulate, state_dir, top};
use crate::config::{DaemonPid, Input, Origin, Setting};
use crate::control::client::Client;
use crate::control::{Failure, Request, Targets};
use crate::policy;
use crate::sys::process::own;

/// Returns the exit status.
pub fn run(Cli { state_dir, command }: Cli) -> Result<i32, Error> {
    let client = || Client { state_dir: state_dir::for_client(state_dir.clone()), deadline: None };
    let named = |name| Targets { patterns: vec![name], state: None };
    let listen_flag =
        |address: Option<String>| Vec::from_iter(address.map(|address| Setting::new("--listen", "listen", &address)));
    match command {
        Command::Run { policy, listen, command } => {
            let origin = Origin::Command { command, settings: policy.settings(), has_state_dir: state_dir.is_some() };
            let input = Input { daemon_flags: listen_flag(listen), ..Input::new(origin) };
            return daemon::supervise(DaemonOptions { input, state_dir, until_done: false });
        }
        Command::Daemon { config, listen, until_done } => {
            let pid = if own::pid() == 1 { DaemonPid::One } else { DaemonPid::Other };
            let input = Input { daemon_flags: listen_flag(listen), ..Input::files(config.path, pid) };
            let state_dir = Some(state_dir::for_daemon(state_dir)?);
            return daemon::supervise(DaemonOptions { input, state_dir, until_done });
        }
        Command::Check { config, json } => check::config(&config.path, if json { Format::Json } else { Format::Text })?,
        Command::Simulate(args) => simulate::simulate(args)?,
        Command::Status { names, state, json } => {
            inspect::status(&client(), Targets { patterns: names, state }, json.format())?
        }
        Command::History { name, json } => inspect::history(&client(), named(name), json.format())?,
        Command::Explain { name } => inspect::explain(&client(), named(name))?,
        Command::Events { follow, json } => {
            let extent = if follow { EventsExtent::Follow } else { EventsExtent::Recent };
            inspect::events(&client(), extent, json.format())?
        }
        Command::Logs(args) => logs::logs(&client(), &args)?,
        Command::Start { selection, no_wait } => {
            let command = policy::Command::Start;
            let request = Request::Operate { command, targets: selection.into(), wait: !no_wait.on, rolling: None };
            operate::command(&client(), &request)?
        }
        Command::Stop { selection, no_wait } => {
            let command = policy::Command::Stop;
            let request = Request::Operate { command, targets: selection.into(), wait: !no_wait.on, rolling: None };
            operate::command(&client(), &request)?
        }
        Command::Restart { selection, no_wait, rolling } => {
            let command = policy::Command::Restart;
            let request = Request::Operate { command, targets: selection.into(), wait: !no_wait.on, rolling };
            operate::command(&client(), &request)?
        }
        Command::Reset { selection } => {
            let command = policy::Command::Reset;
            let request = Request::Operate { command, targets: selection.into(), wait: true, rolling: None };
            operate::command(&client(), &request)?
        }
        Command::Signal { words, state } => operate::signal(&client(), words, state)?,
        Command::Wait { names, goal, timeout } => operate::wait(client(), names, goal, timeout)?,
        Command::Reload { dry_run, rolling } => {
            let mode = if dry_run { ReloadMode::DryRun } else { ReloadMode::Apply };
            operate::reload(&client(), mode, rolling)?
        }
        Command::Upgrade => operate::upgrade(&client())?,
        Command::Shutdown => client().stream(&Request::Shutdown, |()| Ok(()))?,
        Command::Image(command) => image::image(command, &state_dir::for_daemon(state_dir)?)?,
        Command::EnterContainer { bundle, pid_file, task } => {
            return Err(Failure::new(crate::container::shim::enter(&bundle, &pid_file, task)).into());
        }
        Command::Node(args) => node::node(args, &client())?,
        Command::Install { destination } => install::install(destination)?,
        Command::Top => top::top(client())?,
        Command::Import(Import::Supervisord { file }) => generate::import(&file)?,
        Command::Completions { shell } => generate::completions(shell)?,
        Command::Schema => screen::print_json(&crate::config::schema())?,
        Command::ManPages { folder } => generate::man_pages(&folder)?,
        Command::CheckUpgrade => check::upgrade()?,
    }
    Ok(0)
}
