//! The settings of one process.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize, Serializer};

use super::check::{Hook, HookKind, HookList, Probe, ProbeKind, ReloadAction};
use super::cluster::Singleton;
use super::container::{Capabilities, Container, PodNetwork, Pull, PullLogin, Volume, VolumeFile};
use super::duration::{optional_seconds, seconds};
use super::name::Name;
use super::order::Condition;
use super::pod::{Member, Role};
use super::restart::{Backoff, Flap, LimitsReset, Pace, Profile, Quarantine, Restart, Rule, RuleAction};
use super::sandbox::Sandbox;
use super::signal::{Signal, by_name};
use super::socket::Socket;
use super::text::{Text, expose_list, expose_map};
use super::words::words;
use crate::copy_on_write::CopyOnWrite;

/// All the settings of one process. They are serialised under the config's own key names, for `check --json`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProcessSpec {
    #[serde(flatten, serialize_with = "without_secrets")]
    pub exec: Exec,
    pub restart: Restart,
    pub success_codes: Vec<i32>,
    pub rules: Vec<Rule>,
    pub profile: Profile,
    pub backoff: Backoff,
    #[serde(rename = "loop")]
    pub pace: Pace,
    pub flap: Flap,
    pub max_restarts: Option<u32>,
    pub backoff_limit: Option<u32>,
    pub limits_reset: LimitsReset,
    pub run_once: bool,
    pub essential: bool,
    pub quarantine: Quarantine,
    pub autostart: bool,
    #[serde(serialize_with = "seconds")]
    pub ready_after: Duration,
    pub tags: Vec<String>,
    /// These folders are emptied between runs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clean: Vec<PathBuf>,
    /// They are emptied before the first run too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub clean_first: bool,
    pub stop: StopSpec,
    pub rollout: RolloutSpec,
    pub log: CopyOnWrite<LogSpec>,
    #[serde(serialize_with = "optional_seconds")]
    pub startup_timeout: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    pub timeout: Option<Duration>,
    #[serde(serialize_with = "optional_seconds")]
    pub max_lifetime: Option<Duration>,
    pub max_memory: Option<u64>,
    #[serde(rename = "probe")]
    pub probes: BTreeMap<ProbeKind, Box<Probe>>,
    pub notify: bool,
    #[serde(serialize_with = "optional_seconds")]
    pub watchdog: Option<Duration>,
    pub hooks: BTreeMap<HookKind, HookList>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reload: Option<ReloadAction>,
    /// What the process waits for, keyed by the name of a process or pod without a replica index.
    pub after: BTreeMap<Name, Condition>,
    pub pod: Option<Member>,
    pub pull: Pull,
    #[serde(skip)]
    pub pull_logins: Arc<[PullLogin]>,
}

impl Default for ProcessSpec {
    fn default() -> Self {
        Self {
            exec: Exec { inherit_env: true, ..Exec::default() },
            restart: Restart::Always,
            success_codes: vec![0],
            rules: Vec::new(),
            profile: Profile::Dacapo,
            backoff: Backoff::default(),
            pace: Pace::default(),
            flap: Flap::default(),
            max_restarts: None,
            backoff_limit: None,
            limits_reset: LimitsReset::Never,
            run_once: false,
            essential: false,
            quarantine: Quarantine::default(),
            autostart: true,
            ready_after: Duration::from_secs(1),
            tags: Vec::new(),
            clean: Vec::new(),
            clean_first: false,
            stop: StopSpec::default(),
            rollout: RolloutSpec::default(),
            log: CopyOnWrite::default(),
            startup_timeout: None,
            timeout: None,
            max_lifetime: None,
            max_memory: None,
            probes: BTreeMap::new(),
            notify: false,
            watchdog: None,
            hooks: BTreeMap::new(),
            reload: None,
            after: BTreeMap::new(),
            pod: None,
            pull: Pull::IfNotPresent,
            pull_logins: Arc::default(),
        }
    }
}

impl ProcessSpec {
    pub fn is_scheduled(&self) -> bool {
        self.pod.as_ref().is_some_and(|member| member.is_scheduled)
    }

    pub fn image(&self) -> Option<&str> {
        self.exec.container.as_ref()?.image.as_deref()
    }

    pub fn network(&self) -> Option<&PodNetwork> {
        self.exec.container.as_ref()?.network.as_ref()
    }

    pub fn hooks_of(&self, kind: HookKind) -> &[Hook] {
        self.hooks.get(&kind).map_or(&[], |list| &list.0)
    }

    /// Every hook, with the commands of `reload.command`.
    pub fn all_hooks(&self) -> impl Iterator<Item = &Hook> {
        let reload = if let Some(ReloadAction::Command(list)) = &self.reload { Some(list) } else { None };
        self.hooks.values().chain(reload).flat_map(|list| &list.0)
    }

    pub fn all_hooks_mut(&mut self) -> impl Iterator<Item = &mut Hook> {
        let reload = if let Some(ReloadAction::Command(list)) = &mut self.reload { Some(list) } else { None };
        self.hooks.values_mut().chain(reload).flat_map(|list| &mut list.0)
    }

    pub fn speaks_sd_notify(&self) -> bool {
        self.notify || self.watchdog.is_some()
    }

    /// Whether each exit with 0 is followed at once by a run that can be prepared while the last one lives.
    pub fn is_flat_out_loop(&self) -> bool {
        let restarts_at_once = self.restart == Restart::Always
            && self.profile == Profile::Dacapo
            && self.success_codes.contains(&0)
            && self.rules.is_empty()
            && self.max_restarts.is_none()
            && self.pace.min_period.is_zero()
            && self.pace.delay.is_zero()
            && self.after.is_empty()
            && self.clean.is_empty()
            && self.pod.is_none();
        let ends_only_by_itself = [self.startup_timeout, self.timeout, self.max_lifetime] == [None; 3]
            && self.max_memory.is_none()
            && self.probes.is_empty()
            && self.hooks.is_empty()
            && !self.speaks_sd_notify();
        restarts_at_once && ends_only_by_itself && self.exec.can_be_prepared_ahead()
    }

    /// Whether the process can ever be `Succeeded`.
    pub fn can_succeed(&self) -> bool {
        self.restart != Restart::Always
            || self.max_restarts.is_some()
            || self.rules.iter().any(|rule| rule.action == RuleAction::Succeed)
            || self.pod.as_ref().is_some_and(|member| member.role == Role::Sidecar)
    }
}

/// What a process runs. A change here restarts it on reload; any other change applies in place.
///
/// Its own JSON is for the fingerprint, and has the values of Secrets. That of a [`ProcessSpec`] has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Exec {
    #[serde(serialize_with = "expose_list")]
    pub command: Vec<Text>,
    /// The working directory, which is the daemon's own if it is unset.
    pub dir: Option<PathBuf>,
    #[serde(serialize_with = "expose_map")]
    pub env: BTreeMap<String, Text>,
    pub env_file: Vec<PathBuf>,
    pub inherit_env: bool,
    pub user: Option<String>,
    pub group: Option<String>,
    pub umask: Option<u32>,
    pub nice: Option<i32>,
    pub rlimits: BTreeMap<Rlimit, Limit>,
    pub resources: Resources,
    pub singleton: Option<Singleton>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<Socket>,
    /// If this is unset, stdin is at its end, or under `dacapo run` is inherited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Stdin>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tty: bool,
    /// Only a process on the host has this and `capabilities`. A container has its own settings.
    #[serde(skip_serializing_if = "Sandbox::is_off")]
    pub sandbox: Sandbox,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
    /// The main process is the one that this file names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid_file: Option<PathBuf>,
    #[cfg_attr(not(run_only), serde(flatten))]
    #[cfg_attr(run_only, serde(skip))]
    pub container: Option<Box<Container>>,
}

/// Writes the settings with no secret and with nothing in the files of volumes, so that they can be shown.
fn without_secrets<S: Serializer>(exec: &Exec, serializer: S) -> Result<S::Ok, S::Error> {
    let mut exec = exec.clone();
    for text in exec.command.iter_mut().chain(exec.env.values_mut()) {
        text.forget_secret();
    }
    if let Some(container) = &mut exec.container {
        let sub_paths = container.mounts.iter_mut().filter_map(|mount| mount.sub_path.as_mut());
        for text in container.args.iter_mut().chain(sub_paths) {
            text.forget_secret();
        }
    }
    for file in exec.volume_files_mut() {
        file.content = Arc::default();
    }
    exec.serialize(serializer)
}

impl Exec {
    pub fn is_confined_on_host(&self) -> bool {
        !self.sandbox.is_off() || self.capabilities.is_some()
    }

    /// Whether a run needs nothing that is looked up at its start, or made once the last run is dead.
    fn can_be_prepared_ahead(&self) -> bool {
        let Self {
            command: _,
            dir: _,
            env: _,
            inherit_env: _,
            umask: _,
            nice: _,
            rlimits: _,
            stdin: _,
            tty: _,
            env_file,
            user,
            group,
            resources,
            singleton,
            sockets,
            sandbox,
            capabilities,
            pid_file,
            container,
        } = self;
        let needs_no_lookup = env_file.is_empty() && user.is_none() && group.is_none() && sockets.is_empty();
        let is_unconfined = sandbox.is_off() && capabilities.is_none() && *resources == Resources::default();
        needs_no_lookup && is_unconfined && singleton.is_none() && pid_file.is_none() && container.is_none()
    }

    pub(super) fn volume_files_mut(&mut self) -> impl Iterator<Item = &mut VolumeFile> {
        let mounts = self.container.iter_mut().flat_map(|container| &mut container.mounts);
        mounts.flat_map(|mount| match &mut mount.source {
            Volume::Files { files, .. } => files.as_mut_slice(),
            Volume::Host(_) | Volume::Typed { .. } | Volume::Shared { .. } | Volume::Claim { .. } => &mut [],
        })
    }
}

/// Where programs are looked for when a process has no `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The files that `program` may mean, in order. Relative ones are relative to the process's directory.
pub fn program_paths(program: &str, search: &OsStr) -> Vec<PathBuf> {
    if program.contains('/') {
        vec![program.into()]
    } else {
        std::env::split_paths(search).map(|dir| dir.join(program)).collect()
    }
}

/// Whether a `log.path` is something like `/dev/stdout`, which may be shared and must never be rotated.
pub fn is_device(path: &Path) -> bool {
    (path.starts_with("/dev") && !path.starts_with("/dev/shm")) || path.starts_with("/proc")
}

/// What a run's whole tree may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// The memory limit, in bytes.
    pub memory: Option<u64>,
    /// The CPU limit, in cores.
    pub cpu: Option<f64>,
    pub pids: Option<u32>,
}

/// A soft and a hard resource limit; `None` is unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub soft: Option<u64>,
    pub hard: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RolloutSpec {
    /// How long a new run must stay ready before the next is touched.
    #[serde(serialize_with = "seconds")]
    pub pause: Duration,
    /// How long a step may take.
    #[serde(serialize_with = "seconds")]
    pub timeout: Duration,
}

impl Default for RolloutSpec {
    fn default() -> Self {
        Self { pause: Duration::ZERO, timeout: Duration::from_secs(600) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct StopSpec {
    #[serde(serialize_with = "by_name")]
    pub signal: Signal,
    #[serde(serialize_with = "seconds")]
    pub grace: Duration,
    pub target: StopTarget,
    /// Whether the config names no signal, so that an image's STOPSIGNAL counts.
    #[serde(skip)]
    pub defers_to_image: bool,
}

impl Default for StopSpec {
    fn default() -> Self {
        Self { signal: Signal::TERM, grace: Duration::from_secs(30), target: StopTarget::Main, defers_to_image: true }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogSpec {
    pub to: LogTo,
    pub path: Option<PathBuf>,
    /// Without this path, stderr goes to the same file as stdout.
    pub stderr_path: Option<PathBuf>,
    pub format: LogFormat,
    pub mode: Option<u32>,
    pub owner: Option<String>,
    pub prefix: bool,
    /// A file is rotated at this size; 0 is never.
    pub max_size: u64,
    pub max_files: u32,
    /// The most bytes that are logged in a second; 0 is no limit.
    pub max_rate: u64,
}

impl Default for LogSpec {
    fn default() -> Self {
        Self {
            to: LogTo::File,
            path: None,
            stderr_path: None,
            format: LogFormat::Cri,
            mode: None,
            owner: None,
            prefix: true,
            max_size: 10 << 20,
            max_files: 5,
            max_rate: 0,
        }
    }
}

impl LogSpec {
    /// Returns the paths from the config that output is written to, each with its key.
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let paths = [("log.path", &self.path), ("log.stderr_path", &self.stderr_path)];
        paths.into_iter().filter(|_| self.to.has_file()).filter_map(|(key, path)| Some((key, path.as_deref()?)))
    }
}

impl LogTo {
    pub fn has_file(self) -> bool {
        matches!(self, Self::File | Self::Both)
    }

    pub fn has_stdout(self) -> bool {
        matches!(self, Self::Stdout | Self::Both)
    }
}

words! {
    pub enum Stdin { Null = "null", Open = "open" }
    pub enum StopTarget { Main = "main", Group = "group" }
    pub enum LogTo { File = "file", Stdout = "stdout", Both = "both", Journal = "journal", Inherit = "inherit", None = "none" }
    pub enum LogFormat { Cri = "cri", Raw = "raw" }
    pub enum Rlimit {
        As = "as", Core = "core", Cpu = "cpu", Data = "data", Fsize = "fsize", Locks = "locks", Memlock = "memlock",
        Msgqueue = "msgqueue", Nice = "nice", Nofile = "nofile", Nproc = "nproc", Rss = "rss", Rtprio = "rtprio",
        Rttime = "rttime", Sigpending = "sigpending", Stack = "stack",
    }
}
