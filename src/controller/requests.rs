//! Answering the control socket's requests.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::oneshot;

use super::watchers::{Goal, Verdict, Verdicts};
use super::{Controller, Daemon};
use crate::control::server::{Hangup, Replies};
use crate::control::{self, Failure, Glance, Overview, Past, Request, Targets};
use crate::keeper::protocol::{self, RunId};
use crate::logs::reader::Location;
use crate::policy::{ChangeKind, Command, Counter, Event, Outcome, State};
use crate::spec::words::Word;
use crate::spec::{Name, Signal, split_replica};

/// How long an answer waits for output to reach its files.
const LOG_PATIENCE: Duration = Duration::from_millis(1500);

impl Daemon {
    pub(super) async fn answer(self, request: Request, hangup: Hangup, mut replies: Replies) {
        // The controller does not leave while an answer is under way, for a moment at least.
        let _answering = self.answering.subscribe();
        let is_shutdown = matches!(request, Request::Shutdown);
        // What only watches is dropped when its client goes. What changes things is seen through.
        let only_watches = matches!(request, Request::Wait { .. } | Request::Events { .. } | Request::Operate { .. });
        let result = tokio::select! {
            biased;
            result = self.carry_out(request, &mut replies) => result,
            () = hangup.wait(), if only_watches => return,
        };
        replies.conclude(result).await;
        // The keeper holds the connection, so the client sees it close when the daemon is really gone.
        if is_shutdown && let Ok(connection) = replies.into_fd() {
            let key = format!("shutdown-{}", crate::sys::clock::monotonic().as_nanos());
            self.with(|controller| controller.keeper.send(&protocol::Request::Hold(key), vec![connection]));
        }
    }

    async fn carry_out(&self, request: Request, replies: &mut Replies) -> Result<(), Failure> {
        match request {
            Request::Status { targets } => {
                let overview = self.with(|controller| controller.overview(&targets))?;
                self.sync_logs().await;
                replies.item(&overview).await?;
                if let Some(notice) = self.with(|controller| controller.setup.fallback_notice()) {
                    replies.warn(format!("warning: {notice}")).await?;
                }
            }
            Request::History { targets } => self.history(&targets, replies).await?,
            Request::Explain { targets } => {
                let stories = self.each(&targets, |controller, name| {
                    Some((controller.core.explain(name, controller.clock.now())?, controller.log_location(name)))
                })?;
                self.sync_logs().await;
                for story in stories {
                    replies.item(&story).await?;
                }
            }
            Request::Logs { targets } => {
                let locations = self.each(&targets, |controller, name| controller.log_location(name))?;
                if locations.is_empty() {
                    let help = r#"help: set log.to = "file" or "both""#;
                    return Err(Failure::new(format!(
                        "cannot show the logs of {}: its output does not go to a file\n{help}",
                        targets.patterns.join(" ")
                    )));
                }
                self.sync_logs().await;
                for location in locations {
                    replies.item(&location).await?;
                }
            }
            Request::Images => {
                let spec = self.with(|controller| controller.core.spec().clone());
                for image in spec.processes.values().filter_map(|process| process.image()).collect::<BTreeSet<_>>() {
                    replies.item(&image).await?;
                }
            }
            Request::Pods => {
                let summary = self.with(|controller| controller.cluster_summary());
                summary.is_synced.ok_or_else(|| Failure::new("the daemon does not watch pods"))?;
                if summary.is_synced == Some(false) {
                    replies.warn("warning: the daemon is not in touch with the API server".to_owned()).await?;
                }
                for row in summary.rows {
                    replies.item(&row).await?;
                }
            }
            Request::Glance => replies.item(&self.with(|controller| controller.glance())?).await?,
            Request::Events { follow } => self.events(follow, replies).await?,
            Request::Operate { command, targets, rolling: Some(at_a_time), .. } => {
                let names = self.with(|controller| controller.accept(command, &targets))?;
                let failures = self.roll(&names, at_a_time.get(), |names| Event::Operator { command, names }).await;
                self.conclude(&names, failures, replies).await?;
            }
            Request::Operate { command, targets, wait, rolling: None } => {
                self.operate(command, &targets, wait, replies).await?
            }
            Request::Signal { targets, signal } => self.signal(&targets, signal, replies).await?,
            Request::Wait { targets, state } => self.wait(&targets, state).await?,
            Request::Reload { dry_run, rolling } => {
                let (plan, warnings) = self.reload(dry_run, rolling.is_some()).await?;
                if !warnings.is_empty() {
                    replies.warn(warnings).await?;
                }
                replies.item(&plan).await?;
                if let Some(at_a_time) = rolling.filter(|_| !dry_run) {
                    let mut outdated = plan.restart;
                    outdated.sort_by(|left, right| split_replica(left).cmp(&split_replica(right)));
                    all_or(self.roll(&outdated, at_a_time.get(), Event::Roll).await)?;
                }
            }
            Request::Upgrade => self.upgrade().await?,
            Request::Shutdown => self.with(|controller| controller.apply(Event::Shutdown)),
        }
        match self.with(|controller| controller.store_trouble()) {
            Some(trouble) => {
                replies.warn(format!("warning: {trouble}; counts and stops are kept only in memory")).await
            }
            None => Ok(()),
        }
    }

    fn each<T>(
        &self,
        targets: &Targets,
        mut make: impl FnMut(&mut Controller, &Name) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        self.with(|controller| {
            Ok(targets.resolve(&controller.core)?.iter().filter_map(|name| make(controller, name)).collect())
        })
    }

    /// Waits until all that has happened so far is on disk, or has failed to get there.
    pub(super) async fn stored(&self) {
        let (stored, wait) = oneshot::channel();
        self.with(|controller| controller.journal.notify(stored, controller.clock.now().time));
        let _ = wait.await;
    }

    /// So that whoever is told of an exit can read all that was written before it.
    async fn sync_logs(&self) {
        await_all(self.with(|controller| controller.logs.sync()), LOG_PATIENCE).await;
    }

    async fn history(&self, targets: &Targets, replies: &mut Replies) -> Result<(), Failure> {
        let names = self.each(targets, |_, name| Some(name.clone()))?;
        self.stored().await;
        self.sync_logs().await;
        for process in names {
            let (answer, most) = self.with(|it| {
                (it.store.as_ref().map(|store| store.history(process.clone())), it.core.spec().daemon.history)
            });
            let exits = if let Some(answer) = answer { answer.await.unwrap_or_default() } else { Vec::new() };
            let too_many = exits.len().saturating_sub(most as usize);
            for exit in exits.into_iter().skip(too_many) {
                replies.item(&Past { process: process.clone(), exit }).await?;
            }
        }
        Ok(())
    }

    async fn events(&self, follow: bool, replies: &mut Replies) -> Result<(), Failure> {
        let (recent, live) =
            self.with(|controller| (controller.feed.recent(), follow.then(|| controller.feed.subscribe())));
        for change in recent {
            replies.item(&*change).await?;
        }
        let Some(mut live) = live else { return Ok(()) };
        loop {
            match live.recv().await {
                Ok(change) => replies.item(&*change).await?,
                Err(RecvError::Lagged(missed)) => {
                    replies.warn(format!("warning: {missed} events came too fast to be shown")).await?
                }
                Err(RecvError::Closed) => return Ok(()),
            }
        }
    }

    async fn operate(
        &self,
        command: Command,
        targets: &Targets,
        wait: bool,
        replies: &mut Replies,
    ) -> Result<(), Failure> {
        let (names, watched) = self.with(|controller| {
            let names = controller.accept(command, targets)?;
            let mut goals: Vec<_> = names
                .iter()
                .filter(|_| wait)
                .filter_map(|name| Some((name, controller.goal(command, name)?)))
                .collect();
            controller.apply(Event::Operator { command, names: names.clone() });
            // An init step that is done is left so by a start of its pod.

            goals.retain(|(name, _)| controller.core.process(name).is_some_and(|it| it.state() != State::Succeeded));
            let watched = goals.into_iter().filter_map(|(name, goal)| controller.watch(name, goal)).collect();
            Ok::<_, Failure>((names, watched))
        })?;
        let failures = self.failures(command.as_str(), watched).await;
        self.conclude(&names, failures, replies).await
    }

    /// Awaits each verdict. Once one has failed, those that may be held up by it are not: any that have
    /// yet to start, or are in a pod.
    pub(super) async fn failures(&self, verb: &str, verdicts: Verdicts) -> Vec<String> {
        let mut open: BTreeSet<Name> = verdicts.iter().map(|(name, _)| name.clone()).collect();
        let (mut tasks, mut failures) = (tokio::task::JoinSet::new(), Vec::new());
        for (name, verdict) in verdicts {
            tasks.spawn_local(async move { (name, verdict.await.unwrap_or(Ok(()))) });
        }
        while let Some(Ok((name, verdict))) = tasks.join_next().await {
            open.remove(&name);
            failures.extend(
                verdict.err().map(|cause| format!("cannot {verb} {name}: {cause}\nhelp: see `dacapo explain {name}`")),
            );
            let is_pending = |name: &Name| {
                self.with(|it| {
                    it.core.process(name).is_none_or(|it| it.state() == State::Pending || it.spec.pod.is_some())
                })
            };
            if !failures.is_empty() && open.iter().all(is_pending) {
                break;
            }
        }
        failures
    }

    async fn conclude(&self, names: &[Name], failures: Vec<String>, replies: &mut Replies) -> Result<(), Failure> {
        self.stored().await;
        self.sync_logs().await;
        for status in self.with(|controller| controller.core.statuses(names, controller.clock.now())) {
            replies.item(&status).await?;
        }
        all_or(failures)
    }

    async fn signal(&self, targets: &Targets, signal: Signal, replies: &mut Replies) -> Result<(), Failure> {
        let sent = self.each(targets, |controller, name| Some((name.clone(), controller.signal(name, signal.0))))?;
        // The keeper takes requests in order, so when it answers this one it has sent the signals.
        let _ = self.with(Controller::ping).await;
        for (name, _) in sent.iter().filter(|(_, sent)| *sent) {
            replies.item(name).await?;
        }
        all_or(
            sent.iter()
                .filter(|(_, sent)| !sent)
                .map(|(name, _)| format!("cannot signal {name}: it is not running"))
                .collect(),
        )
    }

    async fn wait(&self, targets: &Targets, state: Option<State>) -> Result<(), Failure> {
        let goal = state.map_or_else(|| "ready".to_owned(), |state| state.to_string());
        let mut verdicts = tokio::task::JoinSet::new();
        let watched = self.each(targets, |controller, name| {
            let can_succeed = controller.core.process(name)?.spec.can_succeed();
            Some((can_succeed, controller.watch(name, state.map_or(Goal::Ready, Goal::State))?))
        })?;
        for (can_succeed, (name, mut verdict)) in watched {
            verdicts.spawn_local(async move {
                let verdict = match state {
                    Some(State::Succeeded) if !can_succeed => {
                        verdict.try_recv().unwrap_or(Err(r#"it has restart = "Always""#.to_owned()))
                    }
                    _ => verdict.await.unwrap_or(Ok(())),
                };
                verdict.map_err(|cause| (name, cause))
            });
        }
        while let Some(Ok(verdict)) = verdicts.join_next().await {
            verdict
                .map_err(|(name, cause)| Failure::new(format!("{name} will not become {goal} by itself: {cause}")))?;
        }
        self.sync_logs().await;
        Ok(())
    }
}

pub(super) async fn await_all(answers: Vec<oneshot::Receiver<()>>, patience: Duration) {
    let all = async {
        for answer in answers {
            let _ = answer.await;
        }
    };
    let _ = tokio::time::timeout(patience, all).await;
}

fn all_or(failures: Vec<String>) -> Result<(), Failure> {
    if failures.is_empty() { Ok(()) } else { Err(Failure::new(failures.join("\n"))) }
}

impl Controller {
    fn overview(&self, targets: &Targets) -> Result<Overview, Failure> {
        let daemon = control::Daemon {
            version: crate::VERSION.to_owned(),
            keeper_pid: self.facts.identity.pid,
            controller_pid: crate::sys::own::pid(),
            upgrade_error: self.facts.upgrade_error.clone(),
            config_fallback: self.setup.is_fallback,
        };
        Ok(Overview { daemon, processes: self.core.statuses(&targets.resolve(&self.core)?, self.clock.now()) })
    }

    fn glance(&self) -> Result<Vec<Glance>, Failure> {
        let glance = |status: crate::policy::Status| {
            let record = &self.core.process(&status.name)?.record;
            let [clean, crash] =
                [Outcome::Clean, Outcome::Crash].map(|outcome| record.counters.get(Counter::Restarts(outcome)));
            Some(Glance {
                restarts: [clean, crash, status.restarts.saturating_sub(clean + crash)],
                recent: record.recent.clone(),
                status,
            })
        };
        Ok(self.overview(&Targets::default())?.processes.into_iter().filter_map(glance).collect())
    }

    fn accept(&self, command: Command, targets: &Targets) -> Result<Vec<Name>, Failure> {
        if self.core.node().shutdown.is_some() && command != Command::Stop {
            return Err(Failure::new(format!("cannot {command}: the daemon is shutting down")));
        }
        targets.resolve(&self.core)
    }

    fn log_location(&self, name: &Name) -> Option<Location> {
        let process = self.core.process(name)?;
        let path = crate::logs::path(&process.spec.log, Some(Path::new("")), name)?;
        let last_run = process.record.last_exit.as_ref().map(|exit| exit.run);
        Some(Location { name: name.clone(), path, format: process.spec.log.format, last_run })
    }

    /// What a command that is about to be given will have to wait for.
    fn goal(&self, command: Command, name: &Name) -> Option<Goal> {
        let process = self.core.process(name)?;
        let runs = process.record.runs;
        match command {
            Command::Start if process.run().is_some_and(|run| run.ending.is_none()) => Some(Goal::UpAfter(runs - 1)),
            Command::Start | Command::Restart => Some(Goal::UpAfter(runs)),
            Command::Stop => process.run().map(|_| Goal::Ended(runs)),
            Command::Reset => None,
        }
    }

    pub(super) fn watch(&mut self, name: &Name, goal: Goal) -> Option<(Name, oneshot::Receiver<Verdict>)> {
        let present = self.core.process(name)?.as_change(ChangeKind::Changed, self.clock.now());
        Some((name.clone(), self.watchers.watch(goal, &present)))
    }

    /// Returns whether the process has a run to signal.
    pub(super) fn signal(&mut self, name: &Name, signal: i32) -> bool {
        let running = self.core.process(name).filter(|process| process.run().is_some_and(|run| run.birth.is_some()));
        let id = running.map(|process| RunId { slot: name.clone(), run: process.record.runs });
        id.map(|id| self.ask(&protocol::Request::Signal { id, signal })).is_some()
    }

    /// Answered once the keeper has done all that it was asked before.
    pub(super) fn ping(&mut self) -> oneshot::Receiver<()> {
        let (answered, answer) = oneshot::channel();
        self.pings.push_back(answered);
        self.ask(&protocol::Request::Ping);
        answer
    }
}
