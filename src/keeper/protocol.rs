//! What the controller asks of the keeper, and what the keeper reports.
//!
//! Times are readings of the monotonic clock. Every request about a run may be repeated without harm.

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::Pid;
use crate::sys::cgroup::limits::OomWatch;
use crate::sys::cgroup::meter::{Meter, Totals};
use crate::sys::process::own::WaitStatus;
use crate::sys::spawn::{Program, SpawnError};

/// Where there is no cgroup, a run's descendants are recognised by this variable.
pub const RUN_ID_VARIABLE: &str = "DACAPO_RUN_ID";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId {
    pub slot: Slot,
    pub run: u64,
}

/// The process or helper that a run belongs to. A slot has one run at a time, and its run numbers only rise.
///
/// In the hand-over record and in `DACAPO_RUN_ID` it is text: a helper's has a `/`, which no process's name has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Slot {
    Process(Arc<str>),
    /// A helper is a probe or a hook of a process, or a pull or an upgrade's check, which belong to none.
    Helper {
        process: Option<Arc<str>>,
        purpose: Arc<str>,
    },
}

impl RunId {
    pub fn of_process(name: &Arc<str>, run: u64) -> Self {
        Self { slot: Slot::Process(name.clone()), run }
    }

    /// The value of [`RUN_ID_VARIABLE`] under the keeper with this token.
    pub fn tag(&self, keeper: &str) -> String {
        format!("{keeper}/{}/{}", self.slot, self.run)
    }
}

impl Slot {
    pub fn helper(process: Option<&Arc<str>>, purpose: &str) -> Self {
        Slot::Helper { process: process.cloned(), purpose: purpose.into() }
    }

    pub fn process(&self) -> Option<&Arc<str>> {
        match self {
            Slot::Process(name) => Some(name),
            Slot::Helper { process, .. } => process.as_ref(),
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Slot::Process(name) => f.write_str(name),
            Slot::Helper { process, purpose } => write!(f, "{}/{purpose}", process.as_deref().unwrap_or_default()),
        }
    }
}

impl From<Slot> for String {
    fn from(slot: Slot) -> Self {
        slot.to_string()
    }
}

impl From<String> for Slot {
    fn from(text: String) -> Self {
        match text.split_once('/') {
            None => Slot::Process(text.into()),
            Some(("", purpose)) => Slot::helper(None, purpose),
            Some((process, purpose)) => Slot::helper(Some(&process.into()), purpose),
        }
    }
}

/// What a descriptor that comes with a spawn is for. Streams and sockets go to the child, and the keeper keeps the rest
/// with the run, so that what is sent to them can wait there for another controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Descriptor {
    Stdin,
    Stdout,
    Stderr,
    StdoutReader,
    StderrReader,
    NotifySocket,
    /// The child gets its sockets in the order of these numbers.
    Socket(u8),
    /// A container's shim gets its pod's namespaces after the sockets, in the same way.
    Namespace(u8),
}

pub type Descriptors = BTreeMap<Descriptor, OwnedFd>;

impl Descriptor {
    pub fn is_kept(self) -> bool {
        match self {
            Descriptor::Stdin | Descriptor::Stdout | Descriptor::Stderr => false,
            Descriptor::Socket(_) | Descriptor::Namespace(_) => false,
            Descriptor::StdoutReader | Descriptor::StderrReader | Descriptor::NotifySocket => true,
        }
    }
}

/// What a descriptor that the keeper holds for the whole daemon is for. In the hand-over record it is text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Held {
    Setup,
    Lock,
    Control,
    Http,
    /// The descriptor is a workload's socket, and the text tells a controller which.
    Socket(String),
    /// The descriptor is a namespace of one launch of a pod, and the text tells a controller which.
    Pod(String),
    /// The descriptor is a part of the private network, and the text tells a controller which.
    Network(String),
    /// The descriptor is the connection of the `dacapo exec` that waits for this helper.
    Exec(RunId),
    /// The descriptor is only kept open, and nobody asks for it again.
    Other(String),
}

impl From<Held> for String {
    fn from(held: Held) -> Self {
        match held {
            Held::Setup => "setup".to_owned(),
            Held::Lock => "lock".to_owned(),
            Held::Control => "control".to_owned(),
            Held::Http => "http".to_owned(),
            Held::Socket(label) => format!("socket {label}"),
            Held::Pod(label) => format!("pod {label}"),
            Held::Network(label) => format!("network {label}"),
            Held::Exec(RunId { slot, run }) => format!("exec {run} {slot}"),
            Held::Other(key) => key,
        }
    }
}

impl From<String> for Held {
    fn from(key: String) -> Self {
        match key.split_once(' ') {
            Some(("socket", label)) => return Held::Socket(label.to_owned()),
            Some(("pod", label)) => return Held::Pod(label.to_owned()),
            Some(("network", label)) => return Held::Network(label.to_owned()),
            Some(_) | None => {}
        }
        if let Some((run, slot)) = key.strip_prefix("exec ").and_then(|id| id.split_once(' '))
            && let Ok(run) = run.parse()
        {
            return Held::Exec(RunId { slot: slot.to_owned().into(), run });
        }
        let known = [Held::Setup, Held::Lock, Held::Control, Held::Http];
        known.into_iter().find(|held| String::from(held.clone()) == key).unwrap_or(Held::Other(key))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// The list names the descriptors that come with the request, in their order.
    Spawn(Box<Spawn>, Vec<Descriptor>),
    /// Spawn this run as soon as the one before it, which must be live, has exited with 0 and its tree is dead.
    Grant {
        spawn: Box<Spawn>,
        names: Vec<Descriptor>,
        /// The two runs share this folder, so the first must have left it as it found it.
        tmpdir: Option<PathBuf>,
    },
    /// Drop every grant, and answer with [`Report::GrantsRevoked`].
    RevokeGrants,
    /// Send the signal, once, and SIGKILL to the whole tree at the deadline.
    Stop {
        id: RunId,
        signal: i32,
        group: bool,
        deadline: Duration,
    },
    /// Put off the SIGKILL of a run that has been sent its stop signal.
    ExtendGrace {
        id: RunId,
        deadline: Duration,
    },
    /// Make this pid the main process, if it is in the run's tree.
    NameMain {
        id: RunId,
        pid: Option<Pid>,
        /// This is all that names a successor to that main process, which had ended before it was read.
        after: Option<Pid>,
    },
    /// Put off the fence of this slot's run.
    Renew {
        slot: Slot,
        fence: Duration,
    },
    /// Send a signal to the main process.
    Signal {
        id: RunId,
        signal: i32,
    },
    /// Send a signal to the process group that the main process leads, as a terminal would.
    SignalGroup {
        id: RunId,
        signal: i32,
    },
    /// This run's end, and those before it in its slot, are stored.
    Acknowledge(RunId),
    /// Close what is kept for this run and those before it in its slot, but remember their ends.
    ClosePipes(RunId),
    /// The controller has acted on a signal, so no later one needs to hear of it.
    SignalHandled(i32),
    /// The slot's run numbers may start again.
    Forget(Slot),
    /// Keep the descriptor that comes with this request for later controllers. With none, drop the one that is kept.
    Hold(Held),
    /// The controller has started, or has finished a reload.
    Ready,
    Reloading,
    Stopping,
    /// A shutdown may last until this time.
    ExtendShutdown(Duration),
    /// Once the controller has exited, do this in place of starting another.
    AfterExit(AfterExit),
    Ping,
    Pong,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum AfterExit {
    Exit(i32),
    Upgrade,
}

impl Request {
    /// Returns the request, and the descriptors to send with it.
    pub fn spawn(spawn: Box<Spawn>, descriptors: Descriptors) -> (Self, Vec<OwnedFd>) {
        let (names, fds) = descriptors.into_iter().unzip();
        (Request::Spawn(spawn, names), fds)
    }
}

/// The one way to start anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub id: RunId,
    pub program: Program,
    pub stdio: [Stream; 3],
    pub last_resort: StopPlan,
    /// The run is killed this long after the keeper has started it, if it is still there.
    pub time_limit: Option<Duration>,
    pub oom: Option<OomWatch>,
    pub meter: Option<Box<Meter>>,
    /// The program only starts another, and leaves its pid in this file. That one is then the main process.
    pub pid_file: Option<PathBuf>,
    pub named_by: Option<NamedBy>,
    /// The run is killed at this reading of `CLOCK_BOOTTIME`, which counts suspends, unless that is put off.
    pub fence: Option<Duration>,
}

/// What may name another process of a run as its main one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NamedBy {
    /// The program is taken for a parent until it is named itself. `MAINPID` counts too.
    PidFile,
    Notify,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Inherit,
    Null,
    /// The stream is this one of the descriptors that came with the request.
    Given(Descriptor),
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
    /// This run starts by its grant. The end of the one before it is reported next.
    GrantUsed(RunId),
    GrantsRevoked,
    /// The daemon has been told to end.
    Shutdown,
    /// The daemon has been sent some other signal.
    Signal(i32),
    /// This run's main process has exited by itself, and has left others behind.
    LeftProcesses(RunId),
    /// The members of this run that the keeper has reaped so far have used this much, which no cgroup has counted.
    Reaped {
        id: RunId,
        cpu_micros: u64,
    },
    /// This process belongs to no run that can be named.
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
    /// A process's run has this until it has ended.
    pub meter: Option<Box<Meter>>,
    /// Until the run has ended, this has only what [`Report::Reaped`] tells.
    pub used: Totals,
}

impl RunState {
    pub fn new(started: Duration, progress: Progress) -> Self {
        Self { started, progress, meter: None, used: Totals::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Progress {
    Spawning,
    Executed {
        pid: Pid,
        born: u64,
    },
    /// The keeper waits for [`Request::NameMain`]. The hand-over record has this as `Executed`.
    AwaitsMain {
        /// The main process so far.
        pid: Pid,
        born: u64,
        has_ended: bool,
    },
    Unkillable,
    /// The main process ended at that time, or its group was killed after its grace. By now its whole tree is dead.
    Ended {
        at: Duration,
        end: RunEnd,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunEnd {
    Code(i32),
    Signal(i32),
    NotStarted(SpawnError),
    /// The kernel had killed a process in the run's cgroup for want of memory.
    OutOfMemory(WaitStatus),
    /// The run's fence came, before it started or while it ran.
    Fenced,
}
