//! What the controller asks of the keeper, and what the keeper reports.
//!
//! Times are readings of the monotonic clock. Every request about a run may be repeated without harm.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::Pid;
use crate::sys::limits::OomWatch;
use crate::sys::own::Status;
use crate::sys::spawn::{Failure, Program};

/// The variable by which a run's descendants are recognised where there is no cgroup.
pub const RUN_ID_VARIABLE: &str = "DACAPO_RUN_ID";

/// A slot has one run at a time, and its run numbers only rise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    pub slot: Arc<str>,
    pub run: u64,
}

impl RunId {
    /// The value of [`RUN_ID_VARIABLE`] under the keeper with this token.
    pub fn tag(&self, keeper: &str) -> String {
        format!("{keeper}/{}/{}", self.slot, self.run)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Spawn(Box<Spawn>),
    /// Send the signal, once, and SIGKILL to the whole tree at the deadline.
    Stop {
        id: RunId,
        signal: i32,
        group: bool,
        deadline: Duration,
    },
    /// Put off the fence of this slot's run.
    Renew {
        slot: Arc<str>,
        fence: Duration,
    },
    /// Send a signal to the main process.
    Signal {
        id: RunId,
        signal: i32,
    },
    /// This run's end, and those before it in its slot, are stored.
    Acknowledge(RunId),
    /// The slot's run numbers may start again.
    Forget(Arc<str>),
    /// Keep the descriptor that comes with this for later controllers. With none, drop the one that is kept.
    Hold(String),
    /// The controller has started, or has finished a reload.
    Ready,
    Reloading,
    Stopping,
    /// A shutdown may last until then.
    Linger(Duration),
    /// Once the controller has exited, do this in place of starting another.
    Finally(Finale),
    Ping,
    Pong,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Finale {
    Exit(i32),
    Upgrade,
}

/// The one way to start anything. Descriptors that come with it and are not its streams are kept with the run,
/// so that its output can wait in the pipe for another controller.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub id: RunId,
    pub program: Program,
    pub stdio: [Stream; 3],
    /// How many descriptors should come with it.
    pub fds: usize,
    pub last_resort: StopPlan,
    /// When to kill it, if it is still there.
    pub deadline: Option<Duration>,
    pub oom: Option<OomWatch>,
    /// The program only starts another, and leaves its pid in this file. That one is then the main process.
    pub pid_file: Option<PathBuf>,
    /// When to kill it by `CLOCK_BOOTTIME`, which counts suspends, unless that is put off.
    pub fence: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Inherit,
    Null,
    /// This one of the descriptors that came with the request.
    Given(usize),
}

/// How the keeper stops a run when no controller will.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StopPlan {
    pub signal: i32,
    pub group: bool,
    pub grace: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    Run(RunId, RunState),
    /// The daemon has been told to end.
    Shutdown,
    /// It has been sent some other signal.
    Signal(i32),
    /// A process that belongs to no run that can be named.
    Orphan {
        pid: Pid,
        name: String,
    },
    Ping,
    Pong,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunState {
    pub started: Duration,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Spawning,
    Executed {
        pid: Pid,
        born: u64,
    },
    Unkillable,
    /// The main process ended then, and by now its whole tree is dead.
    Ended {
        at: Duration,
        end: Fate,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fate {
    Code(i32),
    Signal(i32),
    NotStarted(Failure),
    /// The kernel had killed in its cgroup for want of memory.
    OutOfMemory(Status),
    /// Its fence came, before it started or while it ran.
    Fenced,
}
