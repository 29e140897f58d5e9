//! The keys of `[process.NAME]` and `[defaults]`.

use std::path::PathBuf;
use std::time::Duration;

use super::confinement::{CAPABILITY_KEYS, device, read_capabilities, read_only_paths, sandbox_path, seccomp, sysctls};
use super::container::{MOUNT_KEYS, image, mount};
use super::hook::{hook_list, read_hook, read_reload_command};
use super::probe::read_probe;
use super::rlimits::rlimits;
use super::rule::{RULE_KEYS, exit_codes, rule};
use super::schedule;
use super::socket::{SOCKET_KEYS, owner, sockets};
use crate::config::builder::port::PortBuilder;
use crate::config::builder::process::{MAX_PROCESSES, ProcessBuilder};
use crate::config::env_file;
use crate::config::syntax::command;
use crate::config::syntax::field::Field;
use crate::config::syntax::node::Value;
use crate::config::syntax::shape::{
    boolean, count, definition, either, exit_code, keyed_by, list, literal, map_of, number, scalar, string, table_of,
    word,
};
use crate::config::syntax::table::{self, GivenKeys, Key, keys};
use crate::spec::{
    Condition, Exec, FlapAction, HookKind, LimitsReset, LogFormat, LogTo, Name, NetworkMode, Overlap, ProbeKind,
    Profile, Pull, ReloadAction, Restart, Rlimit, Stdin, StopTarget,
};

pub const PROCESS_KEYS: &[Key<ProcessBuilder>] = keys! { |process, field|
    /// The program and its arguments: a list, or a string that is split into words with no shell.
    "command": list(scalar()) => {
        process.spec.exec.command = command::read(field)?;
        process.uses_shell = false;
    },
    /// A script for `/bin/sh -c`, in place of `command`.
    "shell": scalar() => {
        process.spec.exec.command = command::script(field)?;
        process.uses_shell = true;
    },

    /// Which exits are followed by a restart.
    "restart": word::<Restart>() => process.spec.restart = field.word()?,
    /// The exit codes of a clean exit.
    "success_codes": list(exit_code()) => process.spec.success_codes = exit_codes(field)?,
    /// Exceptions to the restart policy, for some exits.
    "rules": list(table_of(RULE_KEYS)) => process.spec.rules = field.list(rule)?,
    /// Whether restarts follow dacapo's rules, or exactly the kubelet's.
    "profile": word::<Profile>() => process.spec.profile = field.word()?,
    /// The wait after the first crash.
    "backoff.first": scalar() => process.spec.backoff.first = field.duration()?,
    /// The wait after the second crash.
    "backoff.initial": scalar() => process.spec.backoff.initial = field.duration()?,
    /// What each later wait is multiplied by.
    "backoff.factor": number() => process.spec.backoff.factor = field.number(1.0..=1e6)?,
    /// What each later wait grows by, besides. With `backoff.factor = 1`, the waits grow evenly.
    "backoff.step": scalar() => process.spec.backoff.step = field.duration()?,
    /// The longest wait after a crash. It caps the first two waits too.
    "backoff.max": scalar() => process.spec.backoff.max = field.duration()?,
    /// A run that is longer than this starts the series of waits again.
    "backoff.reset_after": scalar() => process.spec.backoff.reset_after = field.duration()?,
    /// The most that is taken off a wait at random, as a fraction.
    "backoff.jitter": number() => process.spec.backoff.jitter = field.number(0.0..=1.0)?,
    /// The least time from one start to the next, in a clean loop.
    "loop.min_period": scalar() => process.spec.pace.min_period = field.duration()?,
    /// What the period of a clean loop may grow to while its runs are short.
    "loop.max_period": scalar() => process.spec.pace.max_period = Some(field.duration()?),
    /// The time from a clean exit to the next start.
    "loop.delay": scalar() => process.spec.pace.delay = field.duration()?,
    /// How many crashes within `flap.window` trip the flap cap; 0 turns it off.
    "flap.crashes": count() => process.spec.flap.crashes = field.integer(0..=1_000_000)?,
    /// The time within which crashes count toward the flap cap.
    "flap.window": scalar() => process.spec.flap.window = field.duration()?,
    /// How long a flapping process is paused.
    "flap.cooldown": scalar() => process.spec.flap.cooldown = field.duration()?,
    /// Whether a flapping process is paused (`cooldown`) or waits for an operator (`hold`).
    "flap.action": word::<FlapAction>() => process.spec.flap.action = field.word()?,
    /// The limit on all restarts, those after clean exits included.
    "max_restarts": count() => process.spec.max_restarts = Some(field.count()?),
    /// The limit on retries after crashes.
    "backoff_limit": count() => process.spec.backoff_limit = Some(field.count()?),
    /// With `daemon`, a new daemon clears the process's limits and waits, and starts it again if it had used them up.
    "limits_reset": word::<LimitsReset>() => process.spec.limits_reset = field.word()?,
    /// Once finished, the process does not run again with a new daemon or a changed command.
    "run_once": boolean() => process.spec.run_once = field.boolean()?,
    /// When the process is finished, so is the daemon.
    "essential": boolean() => process.spec.essential = field.boolean()?,
    /// How many strikes quarantine the process; 0 turns quarantine off.
    "quarantine.strikes": count() => process.spec.quarantine.strikes = field.count()?,
    /// The process gets a strike if it is lost with the daemon within this time of its own start.
    "quarantine.window": scalar() => process.spec.quarantine.window = field.positive_duration()?,
    /// How long a quarantined process waits to be tried again; 0 waits for an operator.
    "quarantine.retry": scalar() => process.spec.quarantine.retry = field.duration()?,

    /// With false, the process waits for `dacapo start`.
    "autostart": boolean() => process.spec.autostart = field.boolean()?,
    /// How long a run must live to be ready, if no probe says.
    "ready_after": scalar() => process.spec.ready_after = field.duration()?,
    /// Commands address all the processes that have a tag as `@TAG`.
    "tags": list(string()) => process.spec.tags = field.list(|tag| tag.name(tag.text()?))?,
    /// How many copies run, as `NAME:0`, `NAME:1` and so on. `{replica}` then expands to the index.
    "replicas": count() => process.replicas = Some(field.integer(0..=MAX_PROCESSES as u32)?),

    /// The working directory. The default is the config's folder, or the image's directory.
    "dir": scalar() => process.spec.exec.dir = Some(field.path()?),
    /// Folders that are emptied between runs. They are left as they are before the first run, and after the last.
    "clean": list(string()) => process.spec.clean = field.list(folder_to_clean)?,
    /// Whether the folders in `clean` are emptied before the first run too.
    "clean_first": boolean() => process.spec.clean_first = field.boolean()?,
    /// Environment variables. Their values are literal, unless the file has `expand_env`.
    "env": map_of(literal()) => env(&mut process.spec.exec, field)?,
    /// Files of variables, which are read at each start. `env` wins over them. `-/PATH` may be missing.
    "env_file": list(string()) => process.spec.exec.env_file = field.list(env_file)?,
    /// Whether the process gets the daemon's environment.
    "inherit_env": boolean() => process.spec.exec.inherit_env = field.boolean()?,
    /// The user to run as, by name or number. It also sets the groups, `HOME`, `USER` and `LOGNAME`.
    "user": scalar() => process.spec.exec.user = Some(field.text()?.to_owned()),
    /// The group to run as, by name or number.
    "group": scalar() => process.spec.exec.group = Some(field.text()?.to_owned()),
    /// The file mode creation mask, in octal, such as `"022"`.
    "umask": scalar() => process.spec.exec.umask = Some(field.permissions(r#"an octal mask, such as "022" or 0o022"#)?),
    /// Whether stdin is at its end (`null`), or is a pipe that stays open and empty (`open`).
    "stdin": word::<Stdin>() => process.spec.exec.stdin = Some(field.word()?),
    /// Whether stdout and stderr are terminals, so that programs do not buffer their output.
    "tty": boolean() => process.spec.exec.tty = field.boolean()?,
    /// The nice value, from -20 to 19.
    "nice": number() => process.spec.exec.nice = Some(field.integer(-20..=19)?),
    /// Resource limits, by the names in setrlimit(2), such as `{ nofile = 4096, core = "unlimited" }`.
    "rlimits": keyed_by(word::<Rlimit>()) => rlimits(&mut process.spec.exec, field)?,
    /// Sockets that dacapo holds open through restarts, and passes as systemd does. Each is an address or a table.
    "sockets": list(either(scalar(), table_of(SOCKET_KEYS))) => process.sockets = sockets(field)?,

    /// The memory that a run's whole tree may use, such as `"256MiB"`.
    "resources.memory": scalar() => process.spec.exec.resources.memory = Some(memory(field)?),
    /// The cores that a run's whole tree may use, such as `1.5` or `"500m"`.
    "resources.cpu": scalar() => process.spec.exec.resources.cpu = Some(cores(field)?),
    /// How many processes and threads a run's whole tree may have.
    "resources.pids": count() => process.spec.exec.resources.pids = Some(field.integer(1..=4_194_304)?),

    /// A run that has not been ready by this time is a `StartupTimeout` crash.
    "startup_timeout": scalar() => process.spec.startup_timeout = Some(field.positive_duration()?),
    /// A run that lasts this long is a `Timeout` crash.
    "timeout": scalar() => process.spec.timeout = Some(field.positive_duration()?),
    /// A run that lasts this long is restarted, which is no crash. Replicas go one at a time.
    "max_lifetime": scalar() => process.spec.max_lifetime = Some(field.positive_duration()?),
    /// A run whose whole tree stays above this much memory, such as `"512MiB"`, is restarted, which is no crash.
    "max_memory": scalar() => process.spec.max_memory = Some(memory(field)?),
    /// This probe runs until it passes, and the other two wait for it. If it fails, the run is stopped.
    "probe.startup": definition("probe") => read_probe(process, ProbeKind::Startup, field)?,
    /// If this probe fails, the run is stopped as a `ProbeFailed` crash.
    "probe.liveness": definition("probe") => read_probe(process, ProbeKind::Liveness, field)?,
    /// While this probe fails, the process is not ready. Nothing restarts.
    "probe.readiness": definition("probe") => read_probe(process, ProbeKind::Readiness, field)?,
    /// The file in which a program that forks leaves the pid of its daemon, which then is the main process.
    "pid_file": scalar() => process.spec.exec.pid_file = Some(field.path()?),
    /// Whether the process says that it is ready through sd_notify.
    "notify": boolean() => process.spec.notify = field.boolean()?,
    /// The longest time that may pass between the process's sd_notify `WATCHDOG=1` messages.
    "watchdog": scalar() => process.spec.watchdog = Some(field.positive_duration()?),
    /// This hook runs before each run, which starts only if it passes. If it fails, that is a `HookFailed` crash.
    "hooks.pre_start": hook_list() => read_hook(process, HookKind::PreStart, field)?,
    /// This hook runs beside each new run. If it fails, the run is stopped as a `HookFailed` crash.
    "hooks.post_start": hook_list() => read_hook(process, HookKind::PostStart, field)?,
    /// This hook runs before the stop signal, inside the grace period.
    "hooks.pre_stop": hook_list() => read_hook(process, HookKind::PreStop, field)?,
    /// This hook runs after each run has ended, and before the next starts.
    "hooks.post_stop": hook_list() => read_hook(process, HookKind::PostStop, field)?,
    /// This hook runs after each crash, a final one too.
    "hooks.on_crash": either(list(scalar()), definition("hook")) => read_hook(process, HookKind::OnCrash, field)?,
    /// This hook runs when the process becomes `Flapping`.
    "hooks.on_flap": either(list(scalar()), definition("hook")) => read_hook(process, HookKind::OnFlap, field)?,
    /// This hook runs when the process becomes `Failed`.
    "hooks.on_fail": either(list(scalar()), definition("hook")) => read_hook(process, HookKind::OnFail, field)?,
    /// This hook runs when the process is first ready, or exits clean, after a crash.
    "hooks.on_recover": either(list(scalar()), definition("hook")) => read_hook(process, HookKind::OnRecover, field)?,
    /// The time limit of the hooks that have none of their own.
    "hooks.timeout": scalar() => process.hook_timeout = Some(field.positive_duration()?),
    /// The signal that `dacapo reload NAME` sends to the main process.
    "reload.signal": scalar() => process.spec.reload = Some(ReloadAction::Signal(field.signal()?)),
    /// The command that `dacapo reload NAME` runs. It is written as a hook is.
    "reload.command": hook_list() => read_reload_command(process, field)?,

    /// The processes or pods to wait for: names, which must be ready, or a table of names and conditions.
    "after": either(map_of(word::<Condition>()), list(string())) => process.spec.after.extend(after(field)?),
    /// When the job runs: minute, hour, day, month and weekday; a word such as `@daily`; or `@every 90s`.
    "schedule.cron": scalar() => process.schedule.cron = Some(schedule::cron(field)?),
    /// The IANA name of the schedule's time zone. The default is the host's.
    "schedule.zone": scalar() => process.schedule.zone = Some(schedule::zone(field)?),
    /// Whether a slot that comes while the last job runs waits for it (`forbid`) or stops it (`replace`).
    "schedule.overlap": word::<Overlap>() => process.schedule.overlap = Some(field.word()?),
    /// A slot that cannot start within this time is skipped.
    "schedule.deadline": scalar() => process.schedule.deadline = Some(field.positive_duration()?),

    /// The container image: a registry's reference, `oci:DIR`, `oci-archive:FILE` or `docker-archive:FILE`.
    "image": scalar() => {
        process.container.image = Some(image(field.not_in_run_only()?)?);
        process.container.rootfs = None;
    },
    /// A folder to use as the container's root, in place of an image. It is never changed.
    "rootfs": scalar() => {
        process.container.rootfs = Some(field.not_in_run_only()?.path()?);
        process.container.image = None;
    },
    /// The arguments that replace the image's CMD.
    "args": list(scalar()) => process.container.args = field.list(Field::concealed)?,
    /// Whether the container is on the host's network, or has a private one.
    "network": word::<NetworkMode>() => process.network = Some(field.word()?),
    /// The ports that a private container publishes, such as `"8080:80"`, `"127.0.0.1:5432:5432"` or `"53:53/udp"`.
    "ports": list(string()) => process.ports = PortBuilder::read_all(field)?,
    /// When the image is pulled.
    "pull": word::<Pull>() => process.spec.pull = field.word()?,
    /// What is mounted in the container. Each is `"SOURCE:TARGET"`, `"SOURCE:TARGET:ro"` or a table.
    "mounts": list(either(string(), table_of(MOUNT_KEYS))) => process.container.mounts = field.list(mount)?,
    /// Whether the container's root is read-only.
    "read_only": boolean() => process.container.read_only = field.boolean()?,
    /// All the capabilities that the process has, such as `["NET_BIND_SERVICE"]`, or a table of changes.
    "capabilities": either(list(string()), table_of(CAPABILITY_KEYS)) => read_capabilities(&mut process.container.capabilities, field)?,
    /// What a process on the host cannot write: the whole file system, or a list of paths.
    "sandbox.read_only": either(boolean(), list(string())) => process.spec.exec.sandbox.read_only = read_only_paths(field)?,
    /// The exceptions to `sandbox.read_only`. A path that begins with `-` may be missing.
    "sandbox.writable": list(string()) => process.spec.exec.sandbox.writable = field.list(sandbox_path)?,
    /// Whether set-user-id programs and files' capabilities give the process nothing.
    "sandbox.no_new_privileges": boolean() => process.spec.exec.sandbox.no_new_privileges = field.boolean()?,
    /// Whether each run on the host has an empty `/tmp` and `/var/tmp` of its own.
    "sandbox.private_tmp": boolean() => process.spec.exec.sandbox.private_tmp = field.boolean()?,
    /// The system calls that the container may make: `"default"`, a profile's file, or `"unconfined"`.
    "seccomp": string() => process.container.confinement.seccomp = seccomp(field)?,
    /// The host's devices that the container gets. Each is `"/dev/NAME"`, and perhaps `:TARGET` and `:rwm`.
    "devices": list(string()) => process.container.confinement.devices = field.list(device)?,
    /// Kernel settings of the container's own namespaces, such as `{ kernel.shmmax = 1000000 }`.
    "sysctls": keyed_by(string()) => sysctls(field, "", &mut process.container.confinement.sysctls)?,
    /// Whether the container has every capability and device. It needs `daemon.allow_privileged`.
    "privileged": boolean() => process.container.confinement.privileged = field.boolean()?,
    /// Whether the container is in the host's pid namespace. It needs `daemon.allow_privileged`.
    "host_pid": boolean() => process.container.confinement.host_pid = field.boolean()?,
    /// Whether the container has the host's IPC namespace and `/dev/shm`. It needs `daemon.allow_privileged`.
    "host_ipc": boolean() => process.container.confinement.host_ipc = field.boolean()?,
    /// The signal that asks a run to stop. The default is `TERM`, or the image's STOPSIGNAL.
    "stop.signal": scalar() => {
        process.spec.stop.signal = field.signal()?;
        process.spec.stop.defers_to_image = false;
    },
    /// The process runs only on the daemon that holds this Lease.
    "singleton.lease": scalar() => process.lease = Some(field.not_in_run_only()?.object_name()?),
    /// How long the other daemons wait for a silent holder of the Lease.
    "singleton.duration": scalar() => process.lease_duration = Some(lease_duration(field)?),
    /// In a rollout, a new run must stay ready for this long before the next is touched.
    "rollout.pause": scalar() => process.spec.rollout.pause = field.duration()?,
    /// A rollout halts if a step takes longer than this.
    "rollout.timeout": scalar() => process.spec.rollout.timeout = field.positive_duration()?,
    /// The time from the stop signal until SIGKILL.
    "stop.grace": scalar() => process.spec.stop.grace = field.duration()?,
    /// Whether the stop signal goes to the main process, or to its process group.
    "stop.target": word::<StopTarget>() => process.spec.stop.target = field.word()?,

    /// Where the process's output goes.
    "log.to": word::<LogTo>() => process.spec.log.to = field.word()?,
    /// The log file. The default is `STATE_DIR/logs/NAME/current.log`.
    "log.path": scalar() => process.spec.log.path = Some(field.path()?),
    /// A file of its own for stderr, which otherwise shares that of stdout.
    "log.stderr_path": scalar() => process.spec.log.stderr_path = Some(field.path()?),
    /// The mode of the log files, in octal, such as `"0644"`. The umask does not apply to it.
    "log.mode": scalar() => process.spec.log.mode = Some(field.permissions(r#"an octal mode, such as "0644" or 0o644"#)?),
    /// The owner of the log files, as `USER`, `USER:GROUP` or `:GROUP`.
    "log.owner": scalar() => process.spec.log.owner = Some(owner(field)?),
    /// Whether lines on the daemon's stdout begin with the name. Without it, stderr goes to the daemon's stderr.
    "log.prefix": boolean() => process.spec.log.prefix = field.boolean()?,
    /// Whether each line gets a time and a stream (`cri`), or the bytes are kept as they are (`raw`).
    "log.format": word::<LogFormat>() => process.spec.log.format = field.word()?,
    /// The size at which a log file is rotated; 0 is never.
    "log.max_size": scalar() => process.spec.log.max_size = field.size()?,
    /// How many log files there are in all.
    "log.max_files": count() => process.spec.log.max_files = field.integer(1..=1000)?,
    /// The most bytes that are logged in a second; 0 is no limit. The rest are dropped.
    "log.max_rate": scalar() => process.spec.log.max_rate = field.size()?,
};

/// Lays a table of process keys over what is there. Returns the keys that it had.
pub fn read_process_keys(process: &mut ProcessBuilder, table: &Field<'_>) -> GivenKeys {
    let given = table::read(table, PROCESS_KEYS, process);
    for (one, other) in [("command", "shell"), ("image", "rootfs")] {
        if let (Some(_), Some(place)) = (given.get(one), given.get(other)) {
            let message = format!("cannot load {}: it has both `{one}` and `{other}`", table.subject);
            table.report.error(Some(place), message, Some("keep one of them".to_owned()));
        }
    }
    process.given.extend(given.clone());
    given
}

fn lease_duration(field: &Field<'_>) -> Option<Duration> {
    Some(field.duration()?).filter(|duration| duration.as_secs() > 0).or_else(|| field.expected("a second or more"))
}

fn folder_to_clean(field: &Field<'_>) -> Option<PathBuf> {
    // Other paths are read without the spaces around them, which here could empty another folder.
    if field.literal("text")? == field.text()? {
        field.path()
    } else {
        field.fail("it begins or ends with a space", None)
    }
}

fn env_file(field: &Field<'_>) -> Option<PathBuf> {
    let written = PathBuf::from(field.text()?);
    if env_file::optional(&written).is_some() { Some(written) } else { field.path() }
}

fn env(exec: &mut Exec, field: &Field<'_>) -> Option<()> {
    for entry in field.entries()? {
        let variable = field.at(&entry.node);
        if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
            variable.fail::<()>(format_args!("{:?} cannot be the name of a variable", entry.key), None);
        } else if let Some(value) = variable.concealed() {
            exec.env.insert(entry.key.clone(), value);
        }
    }
    Some(())
}

/// Reads a table of names and conditions, or names alone, which are awaited until they are ready.
fn after(field: &Field<'_>) -> Option<Vec<(Name, Condition)>> {
    let Value::Table(entries) = &field.node.value else {
        return field.list(|name| Some((name.text()?.into(), Condition::Ready)));
    };
    Some(entries.iter().filter_map(|entry| Some((entry.key.as_str().into(), field.at(&entry.node).word()?))).collect())
}

fn memory(field: &Field<'_>) -> Option<u64> {
    Some(field.size()?)
        .filter(|bytes| *bytes >= 4096)
        .or_else(|| field.expected(r#"a size with its unit, such as "256MiB""#))
}

/// Reads a number of cores, such as `1.5`, `"500m"` or `"50%"`.
fn cores(field: &Field<'_>) -> Option<f64> {
    let text = field.text()?;
    let scaled = [("m", 1000.0), ("%", 100.0), ("", 1.0)]
        .into_iter()
        .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? / scale));
    scaled
        .filter(|cores| (0.001..=65_536.0).contains(cores))
        .or_else(|| field.expected(r#"a number of cores, such as 1.5 or "500m""#))
}
