//! Turning a run's settings into what the keeper executes on the host.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use super::error::{LARGEST_PROGRAM, StartError};
use crate::controller::fallback;
use crate::keeper::handover;
use crate::spec::{DEFAULT_PATH, Limit, Rlimit, RunSettings, program_paths, socket_variables};
use crate::sys::cgroup::scope;
use crate::sys::spawn::{Confinement, Program};
use crate::sys::user::Account;

/// These variables are about the daemon itself: a workload must not answer to systemd in its name.
const NOT_INHERITED: [&str; 10] = [
    "DACAPO_POD_DIR",
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "LISTEN_FDS",
    "LISTEN_PID",
    "LISTEN_FDNAMES",
    handover::VARIABLE,
    fallback::VARIABLE,
    scope::VARIABLE,
];

/// Variables that dacapo sets, and that no setting overrides.
pub type Variables = Vec<(&'static str, String)>;

/// What programs inherit from the daemon.
pub struct InheritedEnv {
    variables: Vec<(OsString, OsString)>,
    descriptor_limit: [u64; 2],
}

impl InheritedEnv {
    /// `soft_descriptor_limit` is the one that the daemon had before it raised it.
    pub fn new(soft_descriptor_limit: Option<u64>) -> Self {
        let is_inherited = |name: &OsString| !NOT_INHERITED.iter().any(|private| name == private);
        Self {
            variables: std::env::vars_os().filter(|(name, _)| is_inherited(name)).collect(),
            descriptor_limit: numbers(Limit { soft: soft_descriptor_limit, hard: getrlimit(Resource::Nofile).maximum }),
        }
    }

    /// A container's variables have to be text.
    pub fn as_text(&self) -> impl Iterator<Item = (String, String)> {
        let text = |text: &OsStr| text.to_string_lossy().into_owned();
        self.variables.iter().map(move |(name, value)| (text(name), text(value)))
    }

    /// Variables are laid over each other in this order: inherited, the user's, `TMPDIR`, the settings', `fixed`.
    pub fn program(
        &self,
        settings: &RunSettings,
        account: Option<&Account>,
        tmpdir: Option<&Path>,
        fixed: &Variables,
    ) -> Result<Program, StartError> {
        let RunSettings {
            command,
            env: configured,
            inherit_env,
            dir,
            umask,
            nice,
            rlimits,
            sockets,
            // The user and the group have been looked up, as `account`.
            user: _,
            group: _,
            // Limits are set on the cgroup that the caller gives the program.
            resources: _,
        } = settings;
        let for_sockets = socket_variables(sockets);
        let mut env: BTreeMap<&OsStr, &OsStr> = BTreeMap::from([("PATH".as_ref(), DEFAULT_PATH.as_ref())]);
        if *inherit_env {
            env.extend(self.variables.iter().map(|(name, value)| (&**name, &**value)));
        }
        if let Some(crate::sys::user::Login { name, home }) = account.and_then(|account| account.login.as_ref()) {
            env.insert("HOME".as_ref(), home.as_os_str());
            env.insert("USER".as_ref(), name.as_ref());
            env.insert("LOGNAME".as_ref(), name.as_ref());
        }
        if let Some(dir) = dir.as_ref().filter(|_| env.contains_key(OsStr::new("PWD"))) {
            env.insert("PWD".as_ref(), dir.as_ref());
        }
        env.extend(tmpdir.map(|dir| (OsStr::new("TMPDIR"), dir.as_os_str())));
        env.extend(configured.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
        env.extend(fixed.iter().chain(&for_sockets).map(|(name, value)| (OsStr::new(name), OsStr::new(value))));

        let mut limits = BTreeMap::from([(Rlimit::Nofile, self.descriptor_limit)]);
        limits.extend(rlimits.iter().map(|(resource, limit)| (*resource, numbers(*limit))));
        let (program, search_path) = (command.first().ok_or(StartError::NoCommand)?, env[OsStr::new("PATH")]);
        // A request that is too large for the keeper to read would cost the controller its life.
        let places = search_path.as_bytes().iter().filter(|byte| **byte == b':').count();
        let words = env.iter().map(|(name, value)| name.len() + value.len() + 2).chain(command.iter().map(String::len));
        if words.sum::<usize>() + command.len() + places * (program.len() + 4) > LARGEST_PROGRAM {
            return Err(StartError::TooLarge);
        }
        let paths = program_paths(program, search_path);
        let assignments = env.iter().map(|(name, value)| [*name, *value].join("=".as_ref()));
        Ok(Program {
            paths: paths.iter().map(c_string).collect::<Result<_, _>>()?,
            argv: command.iter().map(c_string).collect::<Result<_, _>>()?,
            env: assignments.map(c_string).collect::<Result<_, _>>()?,
            sets_listen_pid: !sockets.is_empty(),
            dir: dir.as_ref().map(c_string).transpose()?,
            new_session: true,
            takes_terminal: false,
            credentials: account.and_then(|account| account.credentials.clone()),
            umask: *umask,
            nice: *nice,
            rlimits: limits.into_iter().map(|(limit, numbers)| (resource(limit) as u32, numbers)).collect(),
            cgroup: None,
            limited_by: Vec::new(),
            confinement: Confinement::default(),
        })
    }
}

pub fn c_string(text: impl AsRef<OsStr>) -> Result<CString, StartError> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| StartError::Nul)
}

fn numbers(limit: Limit) -> [u64; 2] {
    [limit.soft, limit.hard].map(|limit| limit.unwrap_or(u64::MAX))
}

fn resource(limit: Rlimit) -> Resource {
    match limit {
        Rlimit::As => Resource::As,
        Rlimit::Core => Resource::Core,
        Rlimit::Cpu => Resource::Cpu,
        Rlimit::Data => Resource::Data,
        Rlimit::Fsize => Resource::Fsize,
        Rlimit::Locks => Resource::Locks,
        Rlimit::Memlock => Resource::Memlock,
        Rlimit::Msgqueue => Resource::Msgqueue,
        Rlimit::Nice => Resource::Nice,
        Rlimit::Nofile => Resource::Nofile,
        Rlimit::Nproc => Resource::Nproc,
        Rlimit::Rss => Resource::Rss,
        Rlimit::Rtprio => Resource::Rtprio,
        Rlimit::Rttime => Resource::Rttime,
        Rlimit::Sigpending => Resource::Sigpending,
        Rlimit::Stack => Resource::Stack,
    }
}
