//! Driving the core: what it is told, what is stored, and in which order.
//!
//! This is all of the event loop that does no input or output, so the simulation runs the same code as the daemon.

use std::sync::Arc;
use std::time::Duration;

use super::clock::Clocks;
use super::journal::{Announced, Journal, Released, WriteResult};
use crate::keeper::protocol::{Progress, RunEnd, RunState};
use crate::policy::{
    Anchor, Attributions, Change, ChangeKind, Command, Core, Effect, Event, Given, LostKeeper, MainPid, Mode, Now,
    NumberedChange, Operation, OperationError, OperationId, Operations, Reason, Reload, ReloadMode, Resume, RunUpdate,
    Termination, Time, Usage,
};
use crate::spec::{Name, Signal, Spec};
use crate::store::{Batch, KeeperRecord, Stored};
use crate::sys::cgroup::meter::Totals;
use crate::sys::process::own::WaitStatus;
use crate::sys::spawn::SpawnError;

/// `W` is whoever waits for a commit.
pub struct Driver<W> {
    core: Core,
    operations: Operations,
    attributions: Attributions,
    /// A rollback is the doing of whoever asked for the latest reload.
    reloaded_by: Option<Name>,
    journal: Journal<W>,
    anchor: Anchor,
    keeper: KeeperRecord,
    announced: Announced,
}

/// What a controller starts from.
pub struct Remembered {
    pub spec: Arc<Spec>,
    /// The reload that put `spec` in force, if one did.
    pub reload: Option<Reload>,
    pub mode: Mode,
    pub seed: u64,
    /// If this names another keeper, none of that one's runs may be alive any more.
    pub stored: Stored,
    pub keeper: KeeperRecord,
    /// All the runs of processes that the keeper remembers, oldest first.
    pub runs: Vec<RunReport>,
}

/// The keeper's word on a run of a process.
#[derive(Clone, Debug)]
pub struct RunReport {
    pub name: Name,
    pub run: u64,
    pub state: RunState,
}

impl<W> Driver<W> {
    /// `explain` puts a process's failure to start into words.
    pub fn resume(clocks: Clocks, from: Remembered, explain: impl Fn(&Name, SpawnError) -> String) -> Self {
        let Remembered { spec, reload, mode, seed, stored, keeper, runs } = from;
        let last_seen = stored.clock.as_ref().map(|clock| clock.seen.time).unwrap_or_default();
        let lost_keeper = stored.keeper.filter(|last| last.identity != keeper.identity).map(|last| {
            let reason = if last.identity.boot == keeper.identity.boot { Reason::KeeperLost } else { Reason::NodeLost };
            LostKeeper { reason, last_seen }
        });
        let mut attributions = Attributions::restored(stored.attributions);
        if lost_keeper.is_some() {
            attributions.clear();
        }
        let anchor = Anchor::resume(stored.clock, &keeper.identity.boot, clocks.monotonic, clocks.wall);
        let now = Now { time: anchor.time(clocks.monotonic), wall: clocks.wall };
        let run_events = runs.iter().map(|report| report.to_event(&anchor, &explain)).collect();
        let (core, effects) =
            Core::resume(now, Resume { spec, mode, seed, saved: stored.saved, reload, lost_keeper, run_events });

        let (operations, journal) = (Operations::default(), Journal::new(now, stored.last_event));
        let mut driver = Self {
            core,
            operations,
            attributions,
            reloaded_by: None,
            journal,
            anchor,
            keeper,
            announced: Announced::default(),
        };
        driver.absorb(effects, now);
        for report in runs {
            driver.acknowledge_if_ended(report, now);
        }
        driver
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub fn keeper(&self) -> &KeeperRecord {
        &self.keeper
    }

    pub fn now(&self, clocks: Clocks) -> Now {
        Now { time: self.anchor.time(clocks.monotonic), wall: clocks.wall }
    }

    /// What the monotonic clock reads at a time on the core's timeline.
    pub fn monotonic(&self, time: Time) -> Duration {
        self.anchor.monotonic(time)
    }

    pub fn apply(&mut self, now: Now, event: Event) {
        self.apply_by(now, event, None);
    }

    /// `by` is the user who has asked for a reload or a shutdown.
    pub fn apply_by(&mut self, now: Now, event: Event, mut by: Option<Name>) {
        match &event {
            Event::Reload { reload, .. } if reload.mode == ReloadMode::Rollback => by = self.reloaded_by.clone(),
            Event::Reload { .. } => self.reloaded_by = by.clone(),
            Event::Shutdown => {}
            _ => {
                let effects = self.operations.handle(&mut self.core, now, event);
                return self.absorb(effects, now);
            }
        }
        let given = self.prepare_for_command(now, by.as_ref(), &[]);
        let effects = self.operations.handle(&mut self.core, now, event);
        self.absorb_command(given, effects, now);
    }

    /// Records a command that changes no state by itself, with the signal that it has sent, if any.
    pub fn note_command(&mut self, now: Now, name: &Name, command: &str, signal: Option<Signal>, by: &Name) {
        let Some(process) = self.core.process(name) else { return };
        if let Some(signal) = signal {
            self.attributions.signalled(process, signal, by, now.time);
        }
        let change = process.as_change(ChangeKind::Changed, now);
        self.journal.add_event(Change { by: Some(by.clone()), command: Some(command.into()), ..change }, now.time);
    }

    pub fn hear_of_run(&mut self, now: Now, report: RunReport, explain: impl Fn(&Name, SpawnError) -> String) {
        self.apply(now, report.to_event(&self.anchor, explain));
        self.acknowledge_if_ended(report, now);
    }

    /// Ends a run that never reached the keeper.
    pub fn end_unspawned(&mut self, now: Now, name: Name, run: u64, end: Termination) {
        let update = RunUpdate::Ended { end, at: now.time, used: Usage::default() };
        self.apply(now, Event::Run { name, run, started: now.time, update });
    }

    pub fn begin(&mut self, now: Now, operation: Operation, names: &[Name]) -> Result<OperationId, OperationError> {
        self.begin_by(now, operation, names, None)
    }

    pub fn begin_by(
        &mut self,
        now: Now,
        operation: Operation,
        names: &[Name],
        by: Option<&Name>,
    ) -> Result<OperationId, OperationError> {
        let moves =
            matches!(operation, Operation::Command { command: Command::Start | Command::Stop | Command::Restart, .. });
        let given = self.prepare_for_command(now, by, if moves { names } else { &[] });
        let (id, effects) = self.operations.begin(&mut self.core, now, operation, names)?;
        self.absorb_command(given, effects, now);
        Ok(id)
    }

    pub fn abandon(&mut self, id: OperationId) {
        self.operations.abandon(id);
    }

    pub fn take_results(&mut self) -> Vec<(OperationId, Result<(), OperationError>)> {
        self.operations.take_results()
    }

    /// What the core has announced since this was last called.
    pub fn take_announced(&mut self) -> Announced {
        std::mem::take(&mut self.announced)
    }

    /// The events that may be shown now, in order.
    pub fn take_events(&mut self, now: Now) -> Vec<Arc<NumberedChange>> {
        self.journal.take_events(now.time)
    }

    /// Tells the core the time, if its deadline has come.
    pub fn tick(&mut self, now: Now) {
        if self.core.deadline().is_some_and(|deadline| deadline <= now.time) {
            self.apply(now, Event::Tick);
        }
    }

    /// The batch to commit now, if one is due and none is under way. The caller owes a call of [`Self::written`].
    pub fn take_batch(&mut self, now: Now) -> Option<Batch> {
        let batch = self.journal.take_batch(&self.core, now.time)?;
        self.anchor.seen = now;
        Some(Batch {
            clock: self.anchor.clone(),
            keeper: self.keeper.clone(),
            attributions: self.attributions.take_unsaved(),
            ..batch
        })
    }

    pub fn written(&mut self, result: WriteResult) {
        self.journal.written(result);
    }

    /// What may be done now, in order.
    pub fn take_released(&mut self, now: Now) -> Vec<Released<W>> {
        self.journal.take_released(now.time)
    }

    /// Releases `waiter` once all that has happened so far is on disk, or has failed to get there.
    pub fn after_commit(&mut self, now: Now, waiter: W) {
        self.journal.notify(waiter, now.time);
    }

    /// Has the time stored, even if nothing else has changed.
    pub fn commit_now(&mut self, now: Now) {
        self.journal.write_by(now.time);
    }

    pub fn store_cluster(&mut self, now: Now, key: Name, value: Option<serde_json::Value>) {
        self.journal.note_cluster(key, value, now.time);
    }

    pub fn is_stalled(&self, now: Now) -> bool {
        self.journal.is_stalled(now.time)
    }

    /// When there is next a batch to take or something to release. That is now if there is already.
    pub fn store_deadline(&self, now: Now) -> Option<Time> {
        if self.journal.has_released() { Some(now.time) } else { self.journal.deadline(now.time) }
    }

    /// What is due anyway is done first, so that it is not put down to the user.
    fn prepare_for_command<'a>(&mut self, now: Now, by: Option<&'a Name>, names: &'a [Name]) -> Given<'a> {
        if by.is_some() {
            self.tick(now);
        }
        Given { by, names, last_rollout: self.core.node().last_rollout }
    }

    fn absorb_command(&mut self, given: Given<'_>, mut effects: Vec<Effect>, now: Now) {
        self.attributions.begin(given, &mut effects, &self.core);
        self.journal.absorb(effects, &self.core, now.time, &mut self.announced);
    }

    fn absorb(&mut self, mut effects: Vec<Effect>, now: Now) {
        self.attributions.follow(&mut effects, &self.core, now.time);
        self.journal.absorb(effects, &self.core, now.time, &mut self.announced);
    }

    fn acknowledge_if_ended(&mut self, RunReport { name, run, state }: RunReport, now: Now) {
        if state.has_ended() {
            self.journal.acknowledge(name, run, now.time);
        }
    }
}

pub(super) fn usage_from(Totals { cpu_micros, throttled_micros, oom_kills }: Totals) -> Usage {
    Usage { cpu_micros, throttled_micros, oom_kills }
}

impl RunReport {
    fn to_event(&self, anchor: &Anchor, explain: impl Fn(&Name, SpawnError) -> String) -> Event {
        let termination = |status| match status {
            WaitStatus::Code(code) => Termination::Code(code),
            WaitStatus::Signal(signal) => Termination::Signal(Signal(signal)),
        };
        let update = match self.state.progress {
            Progress::Spawning => RunUpdate::Spawning,
            Progress::Executed { pid, born } => RunUpdate::Executed(MainPid { pid, born }),
            Progress::AwaitsMain { pid, born, has_ended } => {
                RunUpdate::AwaitsMain { so_far: MainPid { pid, born }, has_ended }
            }
            Progress::Unkillable => RunUpdate::Unkillable,
            Progress::Ended { at, end } => RunUpdate::Ended {
                at: anchor.time(at),
                used: usage_from(self.state.used),
                end: match end {
                    RunEnd::Code(code) => Termination::Code(code),
                    RunEnd::Signal(signal) => Termination::Signal(Signal(signal)),
                    RunEnd::OutOfMemory(status) => Termination::OutOfMemory(termination(status).into()),
                    RunEnd::Fenced => Termination::Unknown(Reason::Fenced),
                    RunEnd::NotStarted(error) => Termination::StartError(explain(&self.name, error)),
                },
            },
        };
        Event::Run { name: self.name.clone(), run: self.run, started: anchor.time(self.state.started), update }
    }
}
