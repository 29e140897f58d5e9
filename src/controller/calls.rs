//! What the control and HTTP interfaces ask of the event loop. Each call carries the channel for its reply.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{broadcast, oneshot};

use super::launch::RunInfo;
use super::network::Network;
use super::setup::Setup;
use super::sockets::SocketChanges;
use super::state_dir::Published;
use crate::config::Input;
use crate::control::{Failure, Overview, Selection, Targets, TopRow};
use crate::controller::meters::{Survey, Wanted};
use crate::logs::reader::Location;
use crate::metrics::Snapshot;
use crate::policy::node_pods::PodSummary;
use crate::policy::{
    Event, Exit, Explanation, NumberedChange, Operation, OperationError, OperationId, ReloadMode, ReloadPlan,
    RolloutId, Status,
};
use crate::spec::{Name, Signal, Spec};
use crate::store::{EventNames, EventQuery, Found};

pub type Reply<T> = oneshot::Sender<T>;

#[derive(Clone)]
pub struct Caller(UnboundedSender<Call>);

pub enum Call {
    Query(Query),
    Begin {
        operation: Operation,
        targets: Targets,
        by: Option<Name>,
        reply: Reply<Result<Begun, Failure>>,
    },
    /// The client has gone.
    Abandon(OperationId),
    /// The reply says of each process whether it had a run to signal.
    Signal {
        targets: Targets,
        signal: Signal,
        by: Option<Name>,
        reply: Reply<Result<Vec<(Name, bool)>, Failure>>,
    },
    /// A config that has loaded is to be put in force.
    Configure(Box<NewConfig>, Reply<Result<Configured, Failure>>),
    ReloadRefused,
    /// These events have what a scrape has measured. The reply comes once the counters are stored.
    Count(Vec<Event>, Reply<()>),
    /// A user has had this process read its own config again.
    ProcessReloaded {
        name: Name,
        by: Name,
    },
    Shutdown {
        by: Option<Name>,
    },
    /// The new binary has agreed to take over.
    Upgrade(Reply<Result<(), Failure>>),
}

impl Call {
    /// Whether the call may signal or end a run, or change what follows it.
    pub fn acts_on_runs(&self) -> bool {
        match self {
            Call::Begin { .. }
            | Call::Signal { .. }
            | Call::Configure(..)
            | Call::Shutdown { .. }
            | Call::Upgrade(_) => true,
            Call::Query(_)
            | Call::Abandon(_)
            | Call::ReloadRefused
            | Call::Count(..)
            | Call::ProcessReloaded { .. } => false,
        }
    }
}

/// Something from outside that may change what follows a run, and so waits until no grant is open.
pub enum Intervention {
    Call(Call),
    Signal(i32),
}

pub struct NewConfig {
    pub spec: Spec,
    pub input: Input,
    pub mode: ReloadMode,
    pub by: Option<Name>,
    /// The socket is there if the config listens somewhere new.
    pub http_socket: Option<OwnedFd>,
}

pub struct Configured {
    pub plan: ReloadPlan,
    pub rollout: Option<RolloutId>,
}

pub struct Begun {
    pub id: OperationId,
    pub selection: Selection,
    /// The rollout that the operation follows.
    pub rollout: Option<RolloutId>,
    pub result: oneshot::Receiver<Result<(), OperationError>>,
}

/// A call that changes nothing.
pub enum Query {
    Names(Targets, Reply<Result<Vec<Name>, Failure>>),
    /// The reply also has any warnings about the daemon itself.
    Overview(Targets, Reply<Result<(Overview, Vec<String>), Failure>>),
    Statuses(Vec<Name>, Reply<Vec<Status>>),
    Explanations(Targets, Reply<Result<Vec<ExplanationWithLog>, Failure>>),
    LogLocations(Targets, Reply<Result<LogsWithNotes, Failure>>),
    /// The reply is the log of a process, which need not be in the config any more.
    LogLocation(Name, Reply<Option<Location>>),
    /// The reply has those of these processes whose runs have read env files.
    EnvFileUsers(Vec<Name>, Reply<Vec<EnvFileUser>>),
    /// The reply is the run of the one process that the pattern names.
    RunForExec(String, Reply<Result<RunInfo, Failure>>),
    /// The reply is the number of a process's run, if it has one now.
    LiveRun(Name, Reply<Option<u64>>),
    /// The reply is the run of a process that is `Running`.
    RunningRun(Name, Reply<Option<RunInfo>>),
    AwaitsRollback(Reply<bool>),
    TopRows(Reply<Vec<TopRow>>),
    History(Name, Reply<Option<oneshot::Receiver<Vec<Exit>>>>),
    FollowEvents(Reply<EventStream>),
    StoredEvents(EventQuery, Reply<Option<oneshot::Receiver<Found<Vec<NumberedChange>>>>>),
    EventNames(Reply<Option<oneshot::Receiver<Found<EventNames>>>>),
    Network(Reply<Network>),
    Pods(Reply<PodSummary>),
    Spec(Reply<Arc<Spec>>),
    Setup(Reply<Setup>),
    ImagesToKeep(Reply<BTreeSet<String>>),
    ImagesInUse(Reply<BTreeSet<String>>),
    Published(Reply<Option<Published>>),
    ReloadPlan(Box<Spec>, Reply<ReloadPlan>),
    SocketChanges(Box<Spec>, Reply<SocketChanges>),
    StoreTrouble(Reply<Option<String>>),
    /// Each receiver in the reply is answered once one log thread has put all that was written so far in its files.
    SyncLogs(Reply<Vec<oneshot::Receiver<()>>>),
    Metrics(Reply<Snapshot>),
    Survey(Wanted, Reply<Survey>),
    /// The reply names an essential process that is not ready.
    Unready(Reply<Option<Name>>),
}

pub struct EnvFileUser {
    pub name: Name,
    pub paths: Vec<PathBuf>,
    /// The digest of the variables that its run has from them.
    pub digest: u64,
}

pub type ExplanationWithLog = (Explanation, Option<Location>);
/// The notes are about the processes whose output goes to no file.
pub type LogsWithNotes = (Vec<Location>, Vec<String>);

pub struct EventStream {
    /// These are all the events whose numbers are above `recent_after`, up to the first that is live.
    pub recent: Vec<Arc<NumberedChange>>,
    pub recent_after: i64,
    pub live: broadcast::Receiver<Arc<NumberedChange>>,
}

impl Caller {
    pub fn new() -> (Self, UnboundedReceiver<Call>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, call: Call) {
        // The event loop outlives every task.
        let _ = self.0.send(call);
    }

    /// If the controller exits first this never returns, and the client finds its connection closed.
    pub async fn call<T>(&self, call: impl FnOnce(Reply<T>) -> Call) -> T {
        let (reply, answer) = oneshot::channel();
        self.send(call(reply));
        match answer.await {
            Ok(answer) => answer,
            Err(_) => std::future::pending().await,
        }
    }

    pub async fn query<T>(&self, query: impl FnOnce(Reply<T>) -> Query) -> T {
        self.call(|reply| Call::Query(query(reply))).await
    }
}

/// A reply that nobody waits for any more is dropped.
pub fn reply<T>(to: Reply<T>, answer: T) {
    let _ = to.send(answer);
}
