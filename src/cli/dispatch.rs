//! The one match from a command line to the code that carries it out.

use super::args::{Cli, Command, Import, NoWaitFlag, RunArgs};
use super::daemon::DaemonOptions;
use super::error::Error;
use super::screen::Format;
use super::{check, daemon, generate, image, inspect, install, logs, node, operate, screen, simulate, state_dir, top};
use crate::config::{DaemonPid, Input, Setting};
use crate::control::client::Client;
use crate::control::{EventsRequest, Request, Targets};
use crate::policy::{self, Until};
use crate::sys::process::own;

/// Returns the exit status.
pub fn run(Cli { state_dir, command }: Cli, run_only_binary: Option<&[u8]>) -> Result<i32, Error> {
    let client = || Client { state_dir: state_dir::for_client(state_dir.clone()), deadline: None };
    let named = |name| Targets { patterns: vec![name], state: None };
    let until = |no_wait: NoWaitFlag| if no_wait.on { Until::Given } else { Until::InEffect };
    let listen_flag =
        |address: Option<String>| Vec::from_iter(address.map(|address| Setting::new("--listen", "listen", &address)));
    match command {
        Command::Run(RunArgs { flags, command }) => {
            let input = flags.input(command, state_dir.is_some());
            return daemon::supervise(DaemonOptions { input, state_dir, until_done: false });
        }
        Command::Daemon { config, listen, network, until_done } => {
            let pid = if own::pid() == 1 { DaemonPid::One } else { DaemonPid::Other };
            let daemon_flags = listen_flag(listen).into_iter().chain(network.setting()).collect();
            let input = Input { daemon_flags, ..Input::files(config.path(), pid) };
            let state_dir = Some(state_dir::for_daemon(state_dir)?);
            return daemon::supervise(DaemonOptions { input, state_dir, until_done });
        }
        Command::Up { config } => return super::up::up(config, state_dir),
        Command::Check { config, network, json } => {
            let format = if json { Format::Json } else { Format::Text };
            check::config(&config.path(), Vec::from_iter(network.setting()), format)?
        }
        Command::Simulate(args) => simulate::simulate(args)?,
        Command::Status { names, state, check, json } => {
            let are_named = !names.is_empty();
            let processes = inspect::status(&client(), Targets { patterns: names, state }, json.format())?;
            if check {
                inspect::check(processes.iter().filter(|process| are_named || !process.was_never_started()))?
            }
        }
        Command::History { name, json } => inspect::history(&client(), named(name), json.format())?,
        Command::Explain { name } => inspect::explain(&client(), named(name))?,
        Command::Events { names, since, follow, json } => {
            inspect::events(&client(), EventsRequest { follow, patterns: names, since, after: None }, json.format())?
        }
        Command::Logs(args) => logs::logs(&client(), &args)?,
        Command::Start { selection, no_wait, until_done } => {
            let until = if until_done.on { Until::Done } else { until(no_wait) };
            operate::command(&client(), policy::Command::Start, selection.into(), until, None)?
        }
        Command::Stop { selection, no_wait } => {
            operate::command(&client(), policy::Command::Stop, selection.into(), until(no_wait), None)?
        }
        Command::Restart { selection, no_wait, until_done, rolling } => {
            let until = if until_done.on { Until::Done } else { until(no_wait) };
            operate::command(&client(), policy::Command::Restart, selection.into(), until, rolling)?
        }
        Command::Reset { selection } => {
            operate::command(&client(), policy::Command::Reset, selection.into(), Until::InEffect, None)?
        }
        Command::Resume { selection } => {
            operate::command(&client(), policy::Command::Resume, selection.into(), Until::InEffect, None)?
        }
        Command::Signal { words, state } => operate::signal(&client(), words, state)?,
        Command::Exec { name, command } => return super::exec::exec(&client(), name, command),
        Command::Wait { names, goal, timeout } => operate::wait(client(), names, goal, timeout)?,
        Command::Reload(args) => operate::reload(&client(), args)?,
        Command::Upgrade => operate::upgrade(&client())?,
        Command::Shutdown => client().stream(&Request::Shutdown, |()| Ok(()))?,
        Command::Image(command) => image::image(command, &state_dir::for_files(state_dir)?)?,
        Command::Network { json } => super::network::show(&client(), json.format())?,
        Command::SetUpNetwork => super::network::set_up()?,
        Command::Volume(command) => super::volume::volume(command, &state_dir::for_files(state_dir)?)?,
        Command::Node(args) => node::node(args, &client())?,
        Command::Install { run_only: false, destination } => install::install(destination, None)?,
        Command::Install { run_only: true, destination } => install::install_run_only(destination, run_only_binary)?,
        Command::Inject(args) => super::inject::inject(args, state_dir.as_deref())?,
        Command::Top => top::top(client())?,
        Command::Import(Import::Supervisord { file }) => generate::import(&file)?,
        Command::Import(Import::Systemd { files }) => generate::import_systemd(&files)?,
        Command::Import(Import::Procfile { file }) => generate::import_procfile(&file)?,
        Command::Completions { shell } => generate::completions(shell)?,
        Command::Schema => screen::print_json(&crate::config::schema())?,
        Command::ManPages { folder } => generate::man_pages(&folder)?,
        Command::CheckUpgrade => check::upgrade()?,
    }
    Ok(0)
}
