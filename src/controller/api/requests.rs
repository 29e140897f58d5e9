//! Answering one request on the control socket. Each command that needs the daemon has its arm here.

use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Serialize;

use super::env_files::EnvFiles;
use super::events;
use super::exec::Execs;
use super::operations::{Follower, Outcome, Steps};
use super::process_reloads::ProcessReloads;
use super::users::Users;
use crate::control::server::{Hangup, Replies};
use crate::control::{Failure, HistoryEntry, Progress, Request, Targets};
use crate::controller::calls::{Call, Caller, Configured, Query};
use crate::controller::keeper::KeeperClient;
use crate::controller::lifecycle::Lifecycle;
use crate::controller::sender::EventSender;
use crate::controller::thread::await_all;
use crate::keeper::protocol::Held;
use crate::logs::reader::Location;
use crate::policy::{Command, OnHalt, Operation, OperationError, ReloadMode, ReloadPlan, RolloutId, Until};
use crate::spec::{Name, Signal};

/// An answer waits this long at most for output to reach its files.
const LOG_PATIENCE: Duration = Duration::from_millis(1500);

/// All that a request is answered with.
#[derive(Clone)]
pub struct Session {
    caller: Caller,
    keeper: KeeperClient,
    events: EventSender,
    lifecycle: Lifecycle,
    steps: Steps,
    env_files: EnvFiles,
    pub(super) execs: Execs,
    process_reloads: ProcessReloads,
    users: Users,
    /// The user who has sent the request that is being answered, if it may cause events.
    by: Option<Name>,
}

impl Session {
    pub fn new(
        caller: Caller,
        keeper: KeeperClient,
        events: EventSender,
        lifecycle: Lifecycle,
        steps: Steps,
        execs: Execs,
        process_reloads: ProcessReloads,
    ) -> Self {
        Self {
            caller,
            keeper,
            events,
            lifecycle,
            steps,
            env_files: EnvFiles::default(),
            execs,
            process_reloads,
            users: Users::default(),
            by: None,
        }
    }

    pub(super) async fn answer(&self, request: &Request, hangup: Hangup, replies: &mut Replies) {
        // What only waits is dropped when its client goes. Anything else is seen through.
        let only_waits = matches!(
            request,
            Request::Wait { .. }
                | Request::Events(_)
                | Request::SelectedEvents(_)
                | Request::Operate { .. }
                | Request::OperateUntilDone { .. }
                | Request::Follow { .. }
        );
        replies.wants_progress = request.wants_progress();
        let mut session = self.clone();
        if let Some(uid) = replies.peer_uid().filter(|_| request.causes_events()) {
            session.by = Some(self.users.name_of(uid).await);
        }
        let result = tokio::select! {
            biased;
            result = session.carry_out(request.clone(), replies) => result,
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
                let (mut overview, mut warnings) = caller.query(|reply| Query::Overview(targets, reply)).await?;
                warnings.extend(self.env_files.mark(caller, overview.processes.iter_mut().collect()).await);
                self.settle().await;
                replies.item(&overview).await?;
                for warning in warnings {
                    replies.warn(format!("warning: {warning}")).await?;
                }
            }
            Request::History { targets } => self.history(targets, replies).await?,
            Request::Explain { targets } => {
                let mut explanations = caller.query(|reply| Query::Explanations(targets, reply)).await?;
                let statuses = explanations.iter_mut().map(|(explanation, _)| &mut explanation.status).collect();
                if let Some(warning) = self.env_files.mark(caller, statuses).await {
                    replies.warn(format!("warning: {warning}")).await?;
                }
                self.settle().await;
                send_each(explanations, replies).await?;
            }
            Request::Logs { targets } => self.logs(targets, replies).await?,
            Request::Images => send_each(caller.query(Query::ImagesToKeep).await, replies).await?,
            Request::ImagesInUse => send_each(caller.query(Query::ImagesInUse).await, replies).await?,
            Request::Claims => {
                let spec = caller.query(Query::Spec).await;
                send_each(crate::container::claims::uses_in(&spec), replies).await?;
            }
            Request::Network => {
                let network = caller.query(Query::Network).await;
                network.settle().await;
                replies.item(&network.overview()).await?;
            }
            Request::Pods => {
                let summary = caller.query(Query::Pods).await;
                if !summary.is_synced.ok_or_else(|| Failure::new("the daemon does not watch pods"))? {
                    replies.warn("warning: the daemon is not in touch with the API server".to_owned()).await?;
                }
                send_each(summary.rows, replies).await?;
            }
            Request::Top => replies.item(&caller.query(Query::TopRows).await).await?,
            Request::Events(request) | Request::SelectedEvents(request) => {
                // Boxing keeps this large future out of every other request.
                Box::pin(events::answer(request, caller, &self.events, replies)).await?
            }
            Request::Operate { command, targets, wait, rolling, .. } => {
                let until = if wait { Until::InEffect } else { Until::Given };
                self.operate(command, targets, until, rolling, replies).await?;
            }
            Request::OperateUntilDone { command, targets, rolling } => {
                self.operate(command, targets, Until::Done, rolling, replies).await?
            }
            Request::Follow { rollout } => self.follow(self.follower(), rollout, replies).await?,
            Request::Signal { targets, signal } => self.signal(targets, signal, replies).await?,
            // It goes to `Execs` before it gets here, since that has to keep the connection.
            Request::Exec(_) => return Err(Failure::new("cannot run a command on this connection")),
            Request::Wait { targets, state } => {
                let Outcome { result, .. } = self.follower().run(Operation::Wait(state), targets, replies).await?;
                self.conclude(result, replies).await?;
            }
            Request::Reload { dry_run: true, .. } => {
                let (plan, warnings) = self.lifecycle.dry_run().await?;
                send_plan(&plan, warnings, replies).await?;
            }
            Request::Reload { dry_run: false, rolling, .. } => {
                let rolling = rolling.map(|at_a_time| ReloadMode::Rolling { at_a_time, on_halt: OnHalt::Stay });
                self.reload(rolling.unwrap_or(ReloadMode::AtOnce), replies).await?;
            }
            Request::ReloadAndWait { rolling, on_halt } => {
                let rolling = rolling.map(|at_a_time| ReloadMode::Rolling { at_a_time, on_halt });
                self.reload(rolling.unwrap_or(ReloadMode::Wait), replies).await?;
            }
            Request::ReloadProcesses { targets } => {
                self.process_reloads.answer(targets, self.by.clone(), replies).await?
            }
            Request::Upgrade => self.lifecycle.upgrade().await?,
            Request::Shutdown => caller.send(Call::Shutdown { by: self.by.clone() }),
        }
        match caller.query(Query::StoreTrouble).await {
            Some(trouble) => {
                replies.warn(format!("warning: {trouble}; counts and stops are kept only in memory")).await
            }
            None => Ok(()),
        }
    }

    fn follower(&self) -> Follower<'_> {
        Follower::new(&self.caller, &self.events, &self.steps, self.by.clone())
    }

    async fn operate(
        &self,
        command: Command,
        targets: Targets,
        until: Until,
        rolling: Option<NonZeroUsize>,
        replies: &mut Replies,
    ) -> Result<(), Failure> {
        let operation = match rolling {
            Some(at_a_time) => Operation::RollingRestart { at_a_time, until },
            None => Operation::Command { command, until },
        };
        let Outcome { selection, result } = self.follower().run(operation, targets, replies).await?;
        self.events.committed().await;
        send_each(self.caller.query(|reply| Query::Statuses(selection.names, reply)).await, replies).await?;
        self.conclude(result, replies).await
    }

    async fn reload(&self, mode: ReloadMode, replies: &mut Replies) -> Result<(), Failure> {
        let follower = self.follower();
        let (Configured { plan, rollout }, warnings) = self.lifecycle.reload(mode, self.by.clone()).await?;
        send_plan(&plan, warnings, replies).await?;
        match rollout {
            Some(rollout) => self.follow(follower, rollout, replies).await,
            None => Ok(()),
        }
    }

    async fn follow(&self, follower: Follower<'_>, rollout: RolloutId, replies: &mut Replies) -> Result<(), Failure> {
        let Outcome { result, .. } = follower.run(Operation::Follow(rollout), Targets::default(), replies).await?;
        self.events.committed().await;
        self.conclude(result, replies).await
    }

    /// Tells the client where the output of a run that has failed is.
    async fn conclude(&self, result: Result<(), OperationError>, replies: &mut Replies) -> Result<(), Failure> {
        self.settle().await;
        let Err(error) = result else { return Ok(()) };
        if let Some((name, run)) = error.failed_run()
            && let Some(location) = self.caller.query(|reply| Query::LogLocation(name.clone(), reply)).await
        {
            replies.progress(Progress::FailedRun(Location { last_run: Some(run), ..location })).await?;
        }
        Err(Failure::new(error.to_string()))
    }

    /// Whoever is told of an exit must be able to read all that was written before it, and whoever is told that a pod
    /// is ready must be able to reach it.
    async fn settle(&self) {
        await_all(self.caller.query(Query::SyncLogs).await, LOG_PATIENCE).await;
        self.caller.query(Query::Network).await.settle().await;
    }

    async fn history(&self, targets: Targets, replies: &mut Replies) -> Result<(), Failure> {
        let names = self.caller.query(|reply| Query::Names(targets, reply)).await?;
        self.events.committed().await;
        self.settle().await;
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
        let (locations, notes) = self.caller.query(|reply| Query::LogLocations(targets, reply)).await?;
        if locations.is_empty() {
            let help = r#"help: set log.to = "file" or "both""#;
            return Err(Failure::new(format!(
                "cannot show the logs of {named}: its output does not go to a file\n{help}"
            )));
        }
        for note in notes {
            replies.warn(note).await?;
        }
        self.settle().await;
        send_each(locations, replies).await
    }

    async fn signal(&self, targets: Targets, signal: Signal, replies: &mut Replies) -> Result<(), Failure> {
        let outcomes = self.caller.call(|reply| Call::Signal { targets, signal, by: self.by.clone(), reply }).await?;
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

async fn send_plan(plan: &ReloadPlan, warnings: String, replies: &mut Replies) -> Result<(), Failure> {
    if !warnings.is_empty() {
        replies.warn(warnings).await?;
    }
    replies.item(plan).await
}

async fn send_each(items: impl IntoIterator<Item: Serialize>, replies: &mut Replies) -> Result<(), Failure> {
    for item in items {
        replies.item(&item).await?;
    }
    Ok(())
}
