//! The requests and replies of the control socket.
//!
//! A client may be newer or older than the daemon, so fields are only ever added, and have defaults.

use std::num::NonZeroUsize;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::exec::ExecRequest;
use super::failure::Failure;
use super::targets::Targets;
use crate::logs::reader::Location;
use crate::network::LiveService;
use crate::policy::{Command, Exit, OnHalt, RolloutId, RolloutStatus, State, Status};
use crate::spec::{Name, PublishedPort, Signal, Subnet};

/// What a command asks of the daemon. The daemon answers with the items that each comment names.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The answer is one [`Overview`].
    Status { targets: Targets },
    /// The answer is a [`HistoryEntry`] for each run.
    History { targets: Targets },
    /// The answer is an explanation for each process, with the location of its log.
    Explain { targets: Targets },
    /// The answer is the location of each log.
    Logs { targets: Targets },
    /// The answer is the name of each image that the config has.
    Images,
    /// The images that may not be removed even by name.
    ImagesInUse,
    /// The answer is each claim that the config has, once for each process that mounts it.
    Claims,
    /// The answer is one [`NetworkOverview`].
    Network,
    /// The answer is a row for each container of the pods on this node.
    Pods,
    /// The answer is one list, with a [`TopRow`] for each process.
    #[serde(rename = "glance")]
    Top,
    /// The answer is each change of state, with its number.
    Events(EventsRequest),
    /// The same, with names or `--since`, which an older daemon would ignore.
    SelectedEvents(EventsRequest),
    /// The answer is the status of each process, once the command has done its work there.
    Operate {
        command: Command,
        targets: Targets,
        wait: bool,
        rolling: Option<NonZeroUsize>,
        #[serde(default)]
        progress: bool,
    },
    /// The same, for `--until-done`. An older daemon would ignore a field, and it refuses a request that it does not know.
    OperateUntilDone { command: Command, targets: Targets, rolling: Option<NonZeroUsize> },
    /// The answer has no items, and ends as the rollout does.
    Follow { rollout: RolloutId },
    /// The answer is the name of each process that was sent the signal.
    Signal { targets: Targets, signal: Signal },
    /// The answer is each [`super::exec::ExecItem`].
    Exec(ExecRequest),
    /// The answer has no items. The goal is a state, or readiness if there is none.
    Wait { targets: Targets, state: Option<State> },
    /// The answer is one plan.
    Reload {
        dry_run: bool,
        rolling: Option<NonZeroUsize>,
        #[serde(default)]
        progress: bool,
    },
    /// The same, for `--wait` and `--rollback`.
    ReloadAndWait { rolling: Option<NonZeroUsize>, on_halt: OnHalt },
    /// The answer is the name of each process whose `reload.signal` was sent, or whose `reload.command` has passed.
    ReloadProcesses { targets: Targets },
    /// The answer has no items. When it is done, the next request goes to the new controller.
    Upgrade,
    /// The answer has no items. The connection closes when the daemon has exited.
    Shutdown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EventsRequest {
    pub follow: bool,
    /// An empty list means every process.
    pub patterns: Vec<String>,
    pub since: Option<Timestamp>,
    /// The number of the last event that the client has had from an earlier controller, or 0 if it has had none.
    pub after: Option<i64>,
}

impl From<EventsRequest> for Request {
    fn from(request: EventsRequest) -> Self {
        let is_plain = request.patterns.is_empty() && request.since.is_none();
        if is_plain { Request::Events(request) } else { Request::SelectedEvents(request) }
    }
}

impl Request {
    pub fn follows_events(&self) -> bool {
        matches!(self, Request::Events(request) | Request::SelectedEvents(request) if request.follow)
    }

    /// Whether the request may cause events, which then name its user.
    pub fn causes_events(&self) -> bool {
        matches!(
            self,
            Request::Operate { .. }
                | Request::OperateUntilDone { .. }
                | Request::Signal { .. }
                | Request::Reload { dry_run: false, .. }
                | Request::ReloadAndWait { .. }
                | Request::ReloadProcesses { .. }
                | Request::Shutdown
        )
    }

    /// Whether the client can read a [`Reply::Progress`], which release 0.1.0 cannot.
    pub fn wants_progress(&self) -> bool {
        matches!(
            self,
            Request::Operate { progress: true, .. }
                | Request::Reload { progress: true, .. }
                | Request::OperateUntilDone { .. }
                | Request::ReloadAndWait { .. }
                | Request::Follow { .. }
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// The request has become this rollout, which a client that loses its controller can follow.
    Rollout(RolloutId),
    Step(String),
    /// The request is about to fail because of a run, which is the location's `last_run`.
    FailedRun(Location),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    Item(T),
    Progress(Progress),
    Warning(String),
    Failed(Failure),
    Done,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub daemon: Daemon,
    pub processes: Vec<Status>,
    /// The rollouts that are under way, or have halted.
    #[serde(default)]
    pub rollouts: Vec<RolloutStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Daemon {
    pub version: String,
    pub keeper_pid: i32,
    pub controller_pid: i32,
    /// The reason why the last upgrade left the old binary running.
    pub upgrade_error: Option<String>,
    /// Whether the daemon runs on the last config that it accepted, because its own did not load when it started.
    #[serde(default)]
    pub config_fallback: bool,
    /// Why the config on disk is not in force, from a rollback until the next reload.
    #[serde(default)]
    pub config_rolled_back: Option<String>,
}

/// What `dacapo network` shows.
#[derive(Debug, Serialize, Deserialize)]
pub struct NetworkOverview {
    /// There is none until a container has been started on the private network.
    pub subnet: Option<Subnet>,
    pub pods: Vec<PodAddress>,
    pub services: Vec<LiveService>,
    pub troubles: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PodAddress {
    pub name: Name,
    pub address: std::net::Ipv4Addr,
    pub ports: Vec<PublishedPort>,
}

/// A row of `dacapo top`.
#[derive(Debug, Serialize, Deserialize)]
pub struct TopRow {
    pub status: Status,
    /// The counts of restarts after clean exits, after crashes, and after anything else.
    pub restarts: [u64; 3],
    /// Each character is the mark of the outcome of a recent run.
    pub recent: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub process: Name,
    pub exit: Exit,
}
