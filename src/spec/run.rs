//! The settings that a run is started with, whether on the host or in a container.
//!
//! [`RunSettings::new`] takes [`Exec`] apart field by field, and the host's launcher and the container's each do the
//! same to [`RunSettings`]. So a key that one of them forgets does not compile.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::process::{Exec, Limit, Resources, Rlimit};
use super::text::Text;

/// A container's settings are kept in its bundle, where another release may read them, so no field may be renamed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunSettings {
    pub command: Vec<String>,
    /// These variables are laid over whatever the run inherits from the daemon or from its image.
    pub env: BTreeMap<String, String>,
    pub inherit_env: bool,
    pub dir: Option<PathBuf>,
    pub user: Option<String>,
    pub group: Option<String>,
    pub umask: Option<u32>,
    pub nice: Option<i32>,
    pub rlimits: BTreeMap<Rlimit, Limit>,
    pub resources: Resources,
    /// The names of the sockets that the run gets, from descriptor 3 on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sockets: Vec<String>,
}

/// A run finds its sockets by these variables, as under systemd.
pub const SOCKET_VARIABLES: [&str; 3] = ["LISTEN_FDS", "LISTEN_FDNAMES", "LISTEN_PID"];

/// Returns the variables for sockets with these names, but for the pid, which is not known yet.
pub fn socket_variables(names: &[String]) -> Vec<(&'static str, String)> {
    let [count, all_names, _] = SOCKET_VARIABLES;
    if names.is_empty() { Vec::new() } else { vec![(count, names.len().to_string()), (all_names, names.join(":"))] }
}

/// The command and the variables are left out, because they have the values of Secrets in them.
impl std::fmt::Debug for RunSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RunSettings").field("dir", &self.dir).field("user", &self.user).finish_non_exhaustive()
    }
}

impl RunSettings {
    /// `from_env_files` is what the process's env files have in them now.
    pub fn new(exec: &Exec, from_env_files: &[(String, String)]) -> Self {
        let Exec {
            command,
            dir,
            env,
            inherit_env,
            user,
            group,
            umask,
            nice,
            rlimits,
            resources,
            sockets,
            // The other fields decide where and whether the process runs, or have been read already.
            env_file: _,
            singleton: _,
            pid_file: _,
            container: _,
            // The launcher makes the streams, which are the same for a container.
            stdin: _,
            tty: _,
            // These are looked up before a start on the host, and a container has neither.
            sandbox: _,
            capabilities: _,
        } = exec;
        let env = env.iter().map(|(name, value)| (name.clone(), value.expose().to_owned()));
        Self {
            command: Text::expose_all(command),
            env: from_env_files.iter().cloned().chain(env).collect(),
            inherit_env: *inherit_env,
            dir: dir.clone(),
            user: user.clone(),
            group: group.clone(),
            umask: *umask,
            nice: *nice,
            rlimits: rlimits.clone(),
            resources: *resources,
            sockets: sockets.iter().map(|socket| socket.name.clone()).collect(),
        }
    }
}
