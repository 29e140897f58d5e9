//! Getting a cgroup of the daemon's own from systemd, as a delegated scope.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::sys::describe;
use crate::sys::process::own;

/// This variable holds the pid of a daemon that has been given its scope, so that it asks only once.
pub const VARIABLE: &str = "DACAPO_SCOPE";
const PROGRAM: &str = "systemd-run";

/// The knowledge that systemd will make a scope for us.
pub struct Scope {
    /// From version 258, `systemd-run` expands `$` in the command unless it is told not to. Before 254 it cannot be told.
    expands_variables: bool,
    /// The scope will have these controllers, if their list could be read.
    controllers: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {PROGRAM} to ask for a scope: {}", describe(.0))]
    NotRun(#[from] io::Error),
    #[error("{PROGRAM} cannot make a scope: {0}")]
    Refused(String),
    #[error("the scope that systemd has made does not help")]
    AlreadyEntered,
}

impl Scope {
    /// Tries a scope on a harmless command, since there is no way back from [`Self::enter`].
    pub fn probe() -> Result<Self, Error> {
        if std::env::var(VARIABLE) == Ok(own::pid().to_string()) {
            return Err(Error::AlreadyEntered);
        }
        // The last `echo` tells an empty list of controllers from one that cannot be read.
        const SCRIPT: &str =
            r#"echo "$0"; cat "/sys/fs/cgroup`sed -n s/^0:://p /proc/self/cgroup`/cgroup.controllers" && echo; exit 0"#;
        let output = systemd_run().args(["--", "/bin/sh", "-c", SCRIPT, "$$"]).stdin(Stdio::null()).output()?;
        if !output.status.success() {
            return Err(Error::Refused(String::from_utf8_lossy(&output.stderr).trim().replace('\n', " ")));
        }
        let said = String::from_utf8_lossy(&output.stdout);
        let mut lines = said.lines();
        Ok(Self { expands_variables: lines.next() == Some("$"), controllers: lines.next().map(str::to_owned) })
    }

    pub fn lacks(&self, controller: &str) -> bool {
        self.controllers.as_ref().is_some_and(|listed| !listed.split(' ').any(|name| name == controller))
    }

    /// Executes this program again in a new scope, with the same pid and arguments. It returns only if it cannot.
    pub fn enter(self) -> Error {
        let program = match own::installed_path() {
            Ok(path) => OsString::from(path),
            Err(error) => return error.into(),
        };
        systemd_run()
            .args(self.expands_variables.then_some("--expand-environment=no"))
            .arg("--")
            .arg(program)
            .args(std::env::args_os().skip(1))
            .env(VARIABLE, own::pid().to_string())
            .exec()
            .into()
    }
}

fn systemd_run() -> Command {
    let mut command = Command::new(PROGRAM);
    command.args((!rustix::process::geteuid().is_root()).then_some("--user"));
    command.args(["--scope", "--quiet", "--collect", "--no-ask-password", "-p", "Delegate=yes"]);
    command
}
