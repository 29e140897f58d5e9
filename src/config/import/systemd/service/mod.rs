//! A service's type and commands, which become the process's command, hooks and time limits.

mod command;
mod conditions;
mod context;
mod directories;
mod environment;
pub mod identity;
pub mod kind;
mod restart;
mod sandbox;
mod script;
mod shell;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::table::Table;
use super::unit::Unit;
use super::unit::values::{self, INFINITY};
use command::{Command, Privilege};
use directories::Directories;
use environment::Environment;
use identity::Identity;
use kind::Type;
use script::Runnable;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);

/// A service's commands, by when they run.
struct Commands<'a> {
    pre_start: Vec<Command<'a>>,
    main: Vec<Command<'a>>,
    post_start: Vec<Command<'a>>,
    reload: Vec<Command<'a>>,
    pre_stop: Vec<Command<'a>>,
    post_stop: Vec<Command<'a>>,
}

/// `sockets` has the addresses that dacapo holds for it, and `log_files` the files that other processes write.
pub fn write(unit: &Unit, sockets: &[String], log_files: &mut BTreeSet<PathBuf>, table: &mut Table) -> Option<Type> {
    let (identity, directories) = (Identity::read(unit), Directories::read(unit));
    let environment = Environment::read(unit, directories.variables());
    let kind = kind::read(unit, table);
    let commands = Commands::read(unit, kind, &environment)?;

    let mut surroundings = Table::default();
    let mut prelude = environment.prelude();
    prelude.extend(context::working_directory(unit, &directories, &mut surroundings));
    // Among several commands, the script keeps each `-` to its own.
    let failure_is_ignored = commands.main.last().filter(|command| command.ignores_failure && commands.main.len() == 1);
    let (key, main) = match kind {
        Type::Remaining => ("command", vec!["/bin/sleep", "infinity"].into()),
        // PostgreSQL's starter fails when a recovery takes long, and the server must then be left to go on.
        Type::Forking if failure_is_ignored.is_some() => {
            Runnable::new(&commands.main, &prelude).ignoring_failure().into_pair()
        }
        Type::Simple | Type::Notify | Type::Forking | Type::Oneshot => {
            Runnable::new(&commands.main, &prelude).into_pair()
        }
    };
    table.set(key, main);
    table.lines += &surroundings.lines;
    environment.write(table);

    let privilege = commands.main_privilege(unit);
    let runs_as = if privilege == Privilege::None { &identity } else { &Identity::default() };
    table.set_some("user", runs_as.user.as_deref());
    table.set_some("group", runs_as.group.as_deref());
    context::limits(unit, table);
    if privilege != Privilege::Full {
        sandbox::write(unit, runs_as, &directories, table);
    }
    context::output(unit, log_files, table);

    if let Some(command) = failure_is_ignored.filter(|_| kind == Type::Forking) {
        unit.differs(command.setting, "the `-` holds for this command, and a failure of its daemon is still a crash");
    }
    restart::write(unit, kind, failure_is_ignored.is_some() && kind != Type::Forking, table);
    let start_timeout = start(unit, kind, table);
    let stop_timeout = stop(unit, table);

    let hooks = |commands: &[Command<'_>]| Vec::from_iter(commands.iter().map(|it| hook(unit, it, &prelude)));
    let mut pre_start = conditions::hooks(unit);
    pre_start.extend(directories.making(&identity).into_iter().chain(hooks(&commands.pre_start)));
    let (mut pre_stop, mut post_stop) = (hooks(&commands.pre_stop), hooks(&commands.post_stop));
    post_stop.extend(directories.removal(sockets).filter(|_| !keeps_runtime_directory(unit, kind)));
    for hook in pre_stop.iter_mut().chain(&mut post_stop) {
        hook.insert("timeout".to_owned(), values::show(stop_timeout).into());
    }
    if !pre_start.is_empty() || !commands.post_start.is_empty() || !commands.reload.is_empty() {
        table.set_duration("hooks.timeout", start_timeout);
    }
    table.set_tables("hooks.pre_start", pre_start);
    table.set_tables("hooks.post_start", hooks(&commands.post_start));
    table.set_tables("hooks.pre_stop", pre_stop);
    table.set_tables("hooks.post_stop", post_stop);
    match reload_signal(unit, &commands.reload) {
        Some(signal) => table.set("reload.signal", signal),
        None => table.set_tables("reload.command", hooks(&commands.reload)),
    }
    Some(kind)
}

impl<'a> Commands<'a> {
    fn read(unit: &'a Unit, kind: Type, environment: &Environment) -> Option<Self> {
        let others_are_privileged = unit.flag("PermissionsStartOnly").is_some();
        let read = |key| {
            let mut commands = command::read(unit, key, environment);
            for command in commands.iter_mut().filter(|_| others_are_privileged && key != "ExecStart") {
                command.privilege = Privilege::Full;
            }
            commands
        };
        let mut all = Self {
            pre_start: read("ExecCondition"),
            main: read("ExecStart"),
            post_start: read("ExecStartPost"),
            reload: read("ExecReload"),
            pre_stop: read("ExecStop"),
            post_stop: read("ExecStopPost"),
        };
        all.pre_start.iter().for_each(|command| unit.differs(command.setting, conditions::NOT_SKIPPED));
        all.pre_start.extend(read("ExecStartPre"));
        match (kind, &all.main[..]) {
            (Type::Remaining, _) => all.pre_start.extend(all.main.drain(..).chain(all.post_start.drain(..))),
            // A command that could not be read has been named.
            (_, []) => return unit.fail(None, "it has no ExecStart= in [Service] that can be run"),
            (Type::Oneshot, _) => all.arrange_oneshot(unit),
            (Type::Simple | Type::Notify | Type::Forking, [_]) => {}
            (Type::Simple | Type::Notify | Type::Forking, [_, second, ..]) => {
                let cause =
                    "only Type=oneshot may have several commands; a drop-in must first reset them with an empty one";
                return unit.fail(Some(second.setting), cause);
            }
        }
        let success_codes = restart::listed_success_codes(unit);
        let hooks = all.pre_start.iter().chain(&all.post_stop);
        for command in hooks.filter(|it| it.setting.key == "ExecStart" && !success_codes.is_empty()) {
            unit.differs(command.setting, "it runs as a hook, for which SuccessExitStatus= does not count");
        }
        all.main.iter_mut().for_each(|command| command.success_codes.clone_from(&success_codes));
        Some(all)
    }

    /// A oneshot's commands run one after another. Those at either end that are privileged become hooks.
    fn arrange_oneshot(&mut self, unit: &Unit) {
        self.main.append(&mut self.post_start);
        self.post_stop.splice(..0, self.pre_stop.drain(..));
        let is_plain = |command: &Command<'_>| command.privilege == Privilege::None;
        if let Some((first, last)) = self.main.iter().position(is_plain).zip(self.main.iter().rposition(is_plain)) {
            let later = self.main.split_off(last + 1);
            later.iter().for_each(|it| unit.differs(it.setting, "it runs as a post_stop hook, so after a failure too"));
            self.post_stop.splice(..0, later);
            self.pre_start.extend(self.main.drain(..first));
        }
    }

    /// Hooks have the user and the sandbox of the process, so a privileged main command takes those from them all.
    fn main_privilege(&self, unit: &Unit) -> Privilege {
        let has = |privilege| self.main.iter().any(|command| command.privilege == privilege);
        if self.main.is_empty() || has(Privilege::None) {
            for command in self.main.iter().filter(|command| command.privilege != Privilege::None) {
                unit.differs(command.setting, "it has the user and the sandbox of the commands around it");
            }
            return Privilege::None;
        }
        let hooks = [&self.pre_start, &self.post_start, &self.reload, &self.pre_stop, &self.post_stop];
        for command in hooks.into_iter().flatten().filter(|command| command.privilege == Privilege::None) {
            unit.confines_less(command.setting, "it has the privileges that ExecStart= has by its prefix");
        }
        if has(Privilege::Root) { Privilege::Root } else { Privilege::Full }
    }
}

fn hook(unit: &Unit, command: &Command<'_>, prelude: &[String]) -> toml::Table {
    let runnable = Runnable::new(std::slice::from_ref(command), prelude);
    if command.privilege == Privilege::Root {
        unit.confines_less(command.setting, "`!` is taken as `+`, so the command runs outside the sandbox");
    }
    let mut hook =
        if command.privilege == Privilege::None { runnable.into_hook() } else { runnable.into_privileged_hook() };
    hook.extend(command.ignores_failure.then(|| ("ignore_failure".to_owned(), true.into())));
    hook
}

fn keeps_runtime_directory(unit: &Unit, kind: Type) -> bool {
    let preserve =
        unit.find("RuntimeDirectoryPreserve", |text| values::boolean(text).or((text == "restart").then_some(true)));
    if let Some((setting, _)) = preserve.filter(|(setting, _)| setting.value == "restart") {
        unit.differs(setting, "the folder also stays after a stop");
    }
    preserve.is_some_and(|(_, is_kept)| is_kept) || (kind != Type::Remaining && unit.flag("RemainAfterExit").is_some())
}

/// Writes how it is known to be up, and for how long it may run. Returns the time limit of the start.
fn start(unit: &Unit, kind: Type, table: &mut Table) -> Duration {
    let default = if matches!(kind, Type::Oneshot | Type::Remaining) { INFINITY } else { DEFAULT_TIMEOUT };
    let timeout = unit.get("TimeoutStartSec TimeoutSec", values::timeout).unwrap_or(default);
    let mut limit = |key, span: Option<Duration>| {
        span.filter(|span| *span < INFINITY).into_iter().for_each(|span| table.set_duration(key, span));
    };
    let lifetime = unit.get("RuntimeMaxSec", values::timeout);
    limit("watchdog", unit.get("WatchdogSec", values::timeout));
    limit("timeout", if kind == Type::Oneshot { Some(timeout) } else { lifetime.filter(|_| kind != Type::Remaining) });
    // `pid_file` has a time limit of its own unless one is given.
    if kind == Type::Forking || (kind == Type::Notify && timeout < INFINITY) {
        table.set_duration("startup_timeout", timeout);
    }
    table.set_some("notify", (kind == Type::Notify).then_some(true));
    unit.get("NotifyAccess", values::one_of("all main exec"));
    // With any other type, the process that was started is the main one.
    let pid_file = unit.get("PIDFile", |path| Some(values::absolute_path(path).unwrap_or(format!("/run/{path}"))));
    table.set_some("pid_file", pid_file.filter(|_| kind == Type::Forking));
    timeout
}

/// Returns the time limit of the stop.
fn stop(unit: &Unit, table: &mut Table) -> Duration {
    let timeout = unit.get("TimeoutStopSec TimeoutSec", values::timeout).unwrap_or(DEFAULT_TIMEOUT);
    table.set_some("stop.signal", unit.get("KillSignal", values::signal));
    table.set_duration("stop.grace", timeout);
    let mode = unit.find("KillMode", values::one_of("control-group mixed process none"));
    if let Some((setting, "process" | "none")) = mode {
        unit.differs(setting, "whatever is left of a run is killed when the run ends");
    }
    table.set("stop.target", if matches!(mode, None | Some((_, "control-group"))) { "group" } else { "main" });
    if let Some((setting, false)) = unit.find("SendSIGKILL", values::boolean).filter(|_| timeout < INFINITY) {
        unit.leave_out(setting, "it is killed when `stop.grace` is over");
    }
    timeout
}

fn reload_signal(unit: &Unit, commands: &[Command<'_>]) -> Option<String> {
    let is_signalled = unit.list("Type").last().is_some_and(|setting| setting.value == "notify-reload");
    match commands {
        [] if is_signalled => Some(unit.get("ReloadSignal", values::signal).unwrap_or("SIGHUP".to_owned())),
        [only] => only.signal_to_main(),
        _ => None,
    }
}
