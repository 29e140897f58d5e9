//! The control socket: one request a connection, answered by a stream of replies, all as lines of JSON.
//!
//! A client may be newer or older than the daemon, so fields are only ever added, and have defaults.

pub mod client;
pub mod server;
mod targets;

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::policy::{Command, Exit, State, Status};
use crate::spec::{Name, Signal};
pub use targets::Targets;

pub const SOCKET: &str = "control.sock";

/// Each is answered by items of the type that its comment names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// One [`Overview`].
    Status { targets: Targets },
    /// A [`HistoryEntry`] for each run.
    History { targets: Targets },
    /// An explanation for each process, with the location of its log.
    Explain { targets: Targets },
    /// The location of each log.
    Logs { targets: Targets },
    /// The name of each image that the config has.
    Images,
    /// Each container of the pods on this node.
    Pods,
    /// One list, with a [`TopRow`] for each process.
    #[serde(rename = "glance")]
    Top,
    /// Each change.
    Events { follow: bool },
    /// The status of each process, once the command has done its work there.
    Operate { command: Command, targets: Targets, wait: bool, rolling: Option<NonZeroUsize> },
    /// The name of each process that was sent it.
    Signal { targets: Targets, signal: Signal },
    /// Nothing. The goal is a state, or readiness if there is none.
    Wait { targets: Targets, state: Option<State> },
    /// One plan.
    Reload { dry_run: bool, rolling: Option<NonZeroUsize> },
    /// Nothing. When it is done, the next request goes to the new controller.
    Upgrade,
    /// Nothing. The connection closes when the daemon has exited.
    Shutdown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Item(T),
    Warning(String),
    Failed(Failure),
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// For the command to exit with.
    pub status: u8,
    pub message: String,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { status: 1, message: message.into() }
    }

    /// Bad usage, or a bad config.
    pub fn usage(message: impl Into<String>) -> Self {
        Self { status: 2, message: message.into() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub daemon: Daemon,
    pub processes: Vec<Status>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Daemon {
    pub version: String,
    pub keeper_pid: i32,
    pub controller_pid: i32,
    /// Why the last upgrade left the old binary running.
    pub upgrade_error: Option<String>,
    /// The daemon runs on the last config that it accepted, because its own did not load when it started.
    #[serde(default)]
    pub config_fallback: bool,
}

/// A row of `dacapo top`.
#[derive(Debug, Serialize, Deserialize)]
pub struct TopRow {
    pub status: Status,
    /// After clean exits, after crashes, and after anything else.
    pub restarts: [u64; 3],
    pub recent: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub process: Name,
    pub exit: Exit,
}

/// Calls `use_path` with a path to the control socket that fits in a socket address, however long the real one is.
fn with_socket_path<T>(state_dir: &Path, use_path: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    const LONGEST_ADDRESS: usize = 107;
    let path = state_dir.join(SOCKET);
    if path.as_os_str().len() <= LONGEST_ADDRESS {
        return use_path(path);
    }
    let dir = File::options().read(true).custom_flags(libc::O_PATH).open(state_dir)?;
    use_path(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()).into())
}
