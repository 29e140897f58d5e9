//! Turning a process's settings into what the keeper executes, and the keeper's failures back into words.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::process::{Resource, getrlimit};

use crate::config::{env_file, fallback};
use crate::keeper::handover;
use crate::spec::{DEFAULT_PATH, Exec, Limit, Rlimit, program_paths};
use crate::sys::spawn::{Failure, Program, Step};
use crate::sys::user::{self, Account};
use crate::sys::{describe, scope};

/// What has to be looked up for a start. That can hang, on a dead mount or directory server.
#[derive(Default)]
pub struct Lookups {
    pub account: Option<Account>,
    file_variables: Vec<(String, String)>,
}

impl Lookups {
    pub fn are_needed(exec: &Exec) -> bool {
        Self::wants_account(exec) || !exec.env_file.is_empty()
    }

    /// A container's is looked up in its own files.
    fn wants_account(exec: &Exec) -> bool {
        exec.container.is_none() && (exec.user.is_some() || exec.group.is_some())
    }

    pub fn make(exec: &Exec) -> Result<Self, String> {
        let account = Self::wants_account(exec)
            .then(|| user::account(exec.user.as_deref(), exec.group.as_deref()))
            .transpose()?;
        let files: Vec<_> = exec.env_file.iter().map(|path| env_file::read(path)).collect::<Result<_, _>>()?;
        Ok(Self { account, file_variables: files.concat() })
    }

    /// The user and group that must own its files, if those are not ours.
    pub fn owner(&self) -> Option<(u32, u32)> {
        self.account.as_ref()?.credentials.as_ref().map(|credentials| (credentials.uid, credentials.gid))
    }
}

/// What programs inherit from the daemon.
pub struct Heritage {
    variables: Vec<(OsString, OsString)>,
    descriptor_limit: [u64; 2],
}

impl Heritage {
    /// `soft_descriptor_limit` is the one that the daemon had before it raised it.
    pub fn new(soft_descriptor_limit: Option<u64>) -> Self {
        // These are about the daemon: a workload must not answer to systemd in its name.
        const PRIVATE: [&str; 10] = [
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
        Self {
            variables: std::env::vars_os().filter(|(name, _)| !PRIVATE.iter().any(|private| name == private)).collect(),
            descriptor_limit: numbers(Limit { soft: soft_descriptor_limit, hard: getrlimit(Resource::Nofile).maximum }),
        }
    }

    /// The variables that a container's settings give it.
    pub fn configured(&self, exec: &Exec, lookups: &Lookups) -> BTreeMap<String, String> {
        let text = |text: &OsStr| text.to_string_lossy().into_owned();
        let inherited =
            self.variables.iter().filter(|_| exec.inherit_env).map(|(name, value)| (text(name), text(value)));
        inherited.chain(lookups.file_variables.clone()).chain(exec.env.clone()).collect()
    }

    /// Variables are laid over each other in this order: inherited, the user's, `defaults`, env files, `env`, `fixed`.
    pub fn program(
        &self,
        exec: &Exec,
        lookups: &Lookups,
        defaults: &[(&str, PathBuf)],
        fixed: &[(&str, String)],
    ) -> Result<Program, String> {
        let mut env: BTreeMap<&OsStr, &OsStr> = BTreeMap::from([("PATH".as_ref(), DEFAULT_PATH.as_ref())]);
        env.extend(self.variables.iter().filter(|_| exec.inherit_env).map(|(name, value)| (&**name, &**value)));
        if let Some((name, home)) = lookups.account.as_ref().and_then(|account| account.login.as_ref()) {
            env.extend(
                [("HOME", home.as_os_str()), ("USER", name.as_ref()), ("LOGNAME", name.as_ref())]
                    .map(|(name, value)| (name.as_ref(), value)),
            );
        }
        if let Some(dir) = exec.dir.as_ref().filter(|_| env.contains_key(OsStr::new("PWD"))) {
            env.insert("PWD".as_ref(), dir.as_ref());
        }
        env.extend(defaults.iter().map(|(name, value)| (OsStr::new(name), value.as_os_str())));
        let configured = lookups.file_variables.iter().map(|(name, value)| (name, value)).chain(&exec.env);
        env.extend(configured.map(|(name, value)| (OsStr::new(name), OsStr::new(value))));
        env.extend(fixed.iter().map(|(name, value)| (OsStr::new(name), OsStr::new(value))));

        let mut rlimits = BTreeMap::from([(Rlimit::Nofile, self.descriptor_limit)]);
        rlimits.extend(exec.rlimits.iter().map(|(resource, limit)| (*resource, numbers(*limit))));
        let paths = program_paths(exec.command.first().ok_or("it has no command")?, env[OsStr::new("PATH")]);
        Ok(Program {
            paths: paths.iter().map(c_string).collect::<Result<_, _>>()?,
            argv: exec.command.iter().map(c_string).collect::<Result<_, _>>()?,
            env: env
                .iter()
                .map(|(name, value)| c_string([*name, *value].join("=".as_ref())))
                .collect::<Result<_, _>>()?,
            dir: exec.dir.as_ref().map(c_string).transpose()?,
            new_session: true,
            credentials: lookups.account.as_ref().and_then(|account| account.credentials.clone()),
            umask: exec.umask,
            nice: exec.nice,
            rlimits: rlimits.into_iter().map(|(resource, limits)| (self::resource(resource) as u32, limits)).collect(),
            ..Program::default()
        })
    }
}

fn c_string(text: impl AsRef<OsStr>) -> Result<CString, String> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| "its command or environment has a NUL character".to_owned())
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

pub fn explain_failure(Failure { step, errno }: Failure, exec: &Exec) -> String {
    let cause = describe(&io::Error::from_raw_os_error(errno));
    let program = exec.command.first().map_or("", String::as_str);
    match (step, errno) {
        (Step::Exec, libc::ENOENT) if program.contains('/') => {
            format!("cannot execute {program}: {cause} (the program, or the interpreter that it names)")
        }
        (Step::Exec, libc::ENOENT) => format!("cannot execute {program}: not found in PATH ({cause})"),
        (Step::Exec, libc::EACCES) => {
            format!("cannot execute {program}: {cause} (it is not executable by this user; try chmod +x)")
        }
        (Step::Exec, libc::ENOEXEC) => {
            format!("cannot execute {program}: {cause} (a script must begin with a #! line)")
        }
        (Step::Exec, _) => format!("cannot execute {program}: {cause}"),
        (Step::Dir, _) => {
            format!("cannot enter the directory {}: {cause}", exec.dir.clone().unwrap_or_default().display())
        }
        (Step::Credentials, _) => {
            format!("cannot become {}: {cause}", exec.user.as_ref().or(exec.group.as_ref()).map_or("", String::as_str))
        }
        (Step::Runtime, _) => "the container runtime failed".to_owned(),
        (Step::Rlimit, _) => format!("cannot set its rlimits: {cause}"),
        (Step::Nice, _) => format!("cannot set nice = {}: {cause}", exec.nice.unwrap_or_default()),
        (Step::Cgroup, _) => format!("cannot put it in its cgroup: {cause}"),
        (Step::Stdio, _) => format!("cannot give it its output pipes: {cause}"),
        (Step::Fork | Step::Session, _) => format!("cannot make a process: {cause}"),
    }
}
