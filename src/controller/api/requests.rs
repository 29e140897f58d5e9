//! Answering one request on the control socket. Each command that needs the daemon has its arm here.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::broadcast::error::RecvError;

use crate::control::server::{Hangup, Replies};
use crate::control::{Failure, HistoryEntry, Request, Targets};
use crate::controller::calls::{Begun, Call, Caller, EventStream, Query, Selection};
use crate::controller::keeper::KeeperClient;
use crate::controller::lifecycle::{Lifecycle, ReloadMode};
use crate::controller::sender::EventSender;
use crate::controller::thread::await_all;
use crate::keeper::protocol::Held;
use crate::policy::{Event, Operation, OperationId, RolloutCause};
use crate::spec::{Name, Signal, split_replica};

/// An answer waits this long at most for output to reach its files.
const LOG_PATIENCE: Duration = Duration::from_millis(1500);

/// All that a request is answered with.
#[derive(Clone)]
pub struct Session {
    caller: Caller,
    keeper: KeeperClient,
    events: EventSender,
    lifecycle: Lifecycle,
}

impl Session {
    pub fn new(caller: Caller, keeper: KeeperClient, events: EventSender, lifecycle: Lifecycle) -> Self {
        Self { caller, keeper, events, lifecycle }
    }

    pub(super) async fn answer(&self, request: &Request, hangup: Hangup, replies: &mut Replies) {
        // What only waits is dropped when its client goes. Anything else is seen through.
        let only_waits = matches!(request, Request::Wait { .. } | Request::Events { .. } | Request::Operate { .. });
        let result = tokio::select! {
            biased;
            result = self.carry_out(request.clone(), replies) => result,
            () = hangup.wait(), if only_waits => return,
        };
        replies.conclude(result).await;
    }

    pub(super) fn dismiss(&self, request: &Request, replies: Replies) {
        // The keeper holds the connection, so the client sees it close when the daemon is really gone.
        if matches!(request, Request::Shutdown)
            && let Ok(connection) = replies.into_fd()
        {
            let key = format!("shutdown-{}", crate::sys::clock::monotonic().as_nanos());
            self.keeper.hold(Held::Other(key), Some(connection));
        }
    }

    async fn carry_out(&self, request: Request, replies: &mut Replies) -> Result<(), Failure> {
        let caller = &self.caller;
        match request {
            Request::Status { targets } => {
                let (overview, warnings) = caller.query(|reply| Query::Overview(targets, reply)).await?;
                self.sync_logs().await;
                replies.item(&overview).await?;
                for warning in warnings {
                    replies.warn(format!("warning: {warning}")).await?;
                }
            }
            Request::History { targets } => self.history(targets, replies).await?,
            Request::Explain { targets } => {
                let explanations = caller.query(|reply| Query::Explanations(targets, reply)).await?;
                self.sync_logs().await;
                send_each(explanations, replies).await?;
            }
            Request::Logs { targets } => self.logs(targets, replies).await?,
            Request::Images => {
                let spec = caller.query(Query::Spec).await;
                let images: BTreeSet<_> = spec.processes.values().filter_map(|process| process.image()).collect();
                send_each(images, replies).await?;
            }
            Request::Pods => {
                let summary = caller.query(Query::Pods).await;
                if !summary.is_synced.ok_or_else(|| Failure::new("the daemon does not watch pods"))? {
                    replies.warn("warning: the daemon is not in touch with the API server".to_owned()).await?;
                }
                send_each(summary.rows, replies).await?;
            }
            Request::Top => replies.item(&caller.query(Query::TopRows).await).await?,
            Request::Events { follow } => self.events(follow, replies).await?,
            Request::Operate { command, targets, wait, rolling } => {
                let operation = match rolling {
                    Some(at_a_time) => Operation::Rollout { cause: RolloutCause::Command(command), at_a_time },
                    None => Operation::Command { command, wait },
                };
                let (names, result) = self.operate(operation, Selection::Targets(targets)).await?;
                self.events.committed().await;
                self.sync_logs().await;
                send_each(caller.query(|reply| Query::Statuses(names, reply)).await, replies).await?;
                result?;
            }
            Request::Signal { targets, signal } => self.signal(targets, signal, replies).await?,
            Request::Wait { targets, state } => {
                let (_, result) = self.operate(Operation::Wait(state), Selection::Targets(targets)).await?;
                result?;
                self.sync_logs().await;
            }
            Request::Reload { dry_run, rolling } => {
                let mode = match (dry_run, rolling) {
                    (true, _) => ReloadMode::DryRun,
                    (false, Some(_)) => ReloadMode::Rolling,
                    (false, None) => ReloadMode::AtOnce,
                };
                let (plan, warnings) = self.lifecycle.reload(mode).await?;
                if !warnings.is_empty() {
                    replies.warn(warnings).await?;
                }
                replies.item(&plan).await?;
                if let Some(at_a_time) = rolling.filter(|_| !dry_run) {
                    let mut outdated = plan.restart;
                    outdated.sort_by(|left, right| split_replica(left).cmp(&split_replica(right)));
                    let rollout = Operation::Rollout { cause: RolloutCause::Reload, at_a_time };
                    let (_, result) = self.operate(rollout, Selection::Names(outdated)).await?;
                    result?;
                }
            }
            Request::Upgrade => self.lifecycle.upgrade().await?,
            Request::Shutdown => self.events.send(Event::Shutdown),
        }
        match caller.query(Query::StoreTrouble).await {
            Some(trouble) => {
                replies.warn(format!("warning: {trouble}; counts and stops are kept only in memory")).await
            }
            None => Ok(()),
        }
    }

    /// Fails if the operation could not be begun. Otherwise it returns the processes that it was about, and its result.
    async fn operate(
        &self,
        operation: Operation,
        names: Selection,
    ) -> Result<(Vec<Name>, Result<(), Failure>), Failure> {
        let Begun { id, names, result } = self.caller.call(|reply| Call::Begin { operation, names, reply }).await?;
        let _abandon = AbandonOnDrop { caller: &self.caller, id };
        let result = match result.await {
            Ok(result) => result.map_err(|error| Failure::new(error.to_string())),
            Err(_) => Err(Failure::new("the controller has ended before the command had a result")),
        };
        Ok((names, result))
    }

    /// Whoever is told of an exit must be able to read all that was written before it.
    async fn sync_logs(&self) {
        await_all(self.caller.query(Query::SyncLogs).await, LOG_PATIENCE).await;
    }

    async fn history(&self, targets: Targets, replies: &mut Replies) -> Result<(), Failure> {
        let names = self.caller.query(|reply| Query::Names(targets, reply)).await?;
        self.events.committed().await;
        self.sync_logs().await;
        let most = self.caller.query(Query::Spec).await.daemon.history as usize;
        for process in names {
            let Some(exits) = self.caller.query(|reply| Query::History(process.clone(), reply)).await else { continue };
            let exits = exits.await.unwrap_or_default();
            let too_many = exits.len().saturating_sub(most);
            let entries = exits.into_iter().skip(too_many).map(|exit| HistoryEntry { process: process.clone(), exit });
            send_each(entries, replies).await?;
        }
        Ok(())
    }

    async fn logs(&self, targets: Targets, replies: &mut Replies) -> Result<(), Failure> {
        let named = targets.patterns.join(" ");
        let locations = self.caller.query(|reply| Query::LogLocations(targets, reply)).await?;
        if locations.is_empty() {
            let help = r#"help: set log.to = "file" or "both""#;
            return Err(Failure::new(format!(
                "cannot show the logs of {named}: its output does not go to a file\n{help}"
            )));
        }
        self.sync_logs().await;
        send_each(locations, replies).await
    }

    async fn events(&self, follow: bool, replies: &mut Replies) -> Result<(), Failure> {
        let EventStream { recent, live } = self.caller.query(|reply| Query::Events { follow, reply }).await;
        send_each(recent, replies).await?;
        let Some(mut live) = live else { return Ok(()) };
        loop {
            match live.recv().await {
                Ok(change) => replies.item(&change).await?,
                Err(RecvError::Lagged(missed)) => {
                    replies.warn(format!("warning: {missed} events came too fast to be shown")).await?
                }
                Err(RecvError::Closed) => return Ok(()),
            }
        }
    }

    async fn signal(&self, targets: Targets, signal: Signal, replies: &mut Replies) -> Result<(), Failure> {
        let outcomes = self.caller.call(|reply| Call::Signal { targets, signal, reply }).await?;
        // The keeper takes requests in order, so when it answers this one it has sent the signals.
        self.keeper.ping().await;
        let mut failures = Vec::new();
        for (name, was_sent) in outcomes {
            if was_sent {
                replies.item(&name).await?;
            } else {
                failures.push(format!("cannot signal {name}: it is not running"));
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(Failure::new(failures.join("\n"))) }
    }
}

async fn send_each(items: impl IntoIterator<Item: Serialize>, replies: &mut Replies) -> Result<(), Failure> {
    for item in items {
        replies.item(&item).await?;
    }
    Ok(())
}

/// Abandoning an operation that is over does no harm.
struct AbandonOnDrop<'a> {
    caller: &'a Caller,
    id: OperationId,
}

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.caller.send(Call::Abandon(self.id));
    }
}
