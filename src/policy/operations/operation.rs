//! Operators' commands, each followed from when it is given until it has a result.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use super::error::OperationError;
use super::goal::{Goal, Goals};
use crate::policy::model::{Command, Effect, Event, Now, Obstacle, RolloutId, RolloutStage, State};
use crate::policy::node::Core;
use crate::policy::process::Process;
use crate::spec::{Name, Role};

/// Every event goes to the core through this, so that no operation misses a change. It is not stored.
#[derive(Debug, Default)]
pub struct Operations {
    under_way: BTreeMap<OperationId, Progress>,
    /// The commands and waits that have a goal for each process, so that a change is not shown to them all.
    watchers: BTreeMap<Name, BTreeSet<OperationId>>,
    /// The operations that follow a rollout, whose result the core has.
    followers: BTreeSet<OperationId>,
    /// The operations that may have come to a result.
    changed: BTreeSet<OperationId>,
    last_id: u64,
    results: Vec<(OperationId, Result<(), OperationError>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OperationId(u64);

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Command {
        command: Command,
        until: Until,
    },
    /// The operation waits for a rollout, which goes on whether or not anybody does.
    Follow(RolloutId),
    /// The operation begins a rollout, and follows it.
    RollingRestart {
        at_a_time: NonZeroUsize,
        until: Until,
    },
    /// The operation waits for this state, or for readiness if there is none.
    Wait(Option<State>),
}

/// When a command has succeeded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Until {
    Given,
    /// The command has had its effect: each new run is ready, or has exited clean if others wait for that.
    InEffect,
    /// Each new run has exited clean.
    Done,
}

#[derive(Debug)]
enum Progress {
    Command { command: Command, goals: Goals },
    Follow(RolloutId),
    Wait { state: Option<State>, goals: Goals },
}

impl Operations {
    pub fn handle(&mut self, core: &mut Core, now: Now, event: Event) -> Vec<Effect> {
        let effects = core.handle(now, event);
        self.observe(&effects);
        self.collect_results(core);
        effects
    }

    /// Begins an operation. Its result comes from [`Self::take_results`], perhaps at once.
    pub fn begin(
        &mut self,
        core: &mut Core,
        now: Now,
        operation: Operation,
        names: &[Name],
    ) -> Result<(OperationId, Vec<Effect>), OperationError> {
        let mut effects = Vec::new();
        let progress = match operation {
            Operation::Command { command, until } => {
                check_command(core, command, names)?;
                let wanted = goals_before(core, command, until, names);
                effects = self.handle(core, now, Event::Operator { command, names: names.to_vec() });
                Progress::Command { command, goals: goals_after(core, command, wanted, now) }
            }
            Operation::RollingRestart { at_a_time, until } => {
                check_command(core, Command::Restart, names)?;
                let event =
                    Event::RollingRestart { names: names.to_vec(), at_a_time, until_done: until == Until::Done };
                effects = self.handle(core, now, event);
                Progress::Follow(core.node().last_rollout)
            }
            Operation::Follow(rollout) => Progress::Follow(rollout),
            Operation::Wait(state) => {
                let mut goals = Goals::default();
                for process in names.iter().filter_map(|name| core.process(name)) {
                    goals.add(process, state.map_or(Goal::Ready, Goal::State), now);
                    if state == Some(State::Succeeded) && !process.spec.can_succeed() {
                        goals.miss(&process.name, Obstacle::AlwaysRestarts);
                    }
                }
                Progress::Wait { state, goals }
            }
        };
        self.last_id += 1;
        let id = OperationId(self.last_id);
        for name in progress.awaited() {
            self.watchers.entry(name.clone()).or_default().insert(id);
        }
        if let Progress::Follow(_) = progress {
            self.followers.insert(id);
        }
        self.changed.insert(id);
        self.under_way.insert(id, progress);
        self.collect_results(core);
        Ok((id, effects))
    }

    /// Drops an operation that nobody waits for any more. What it has done stays done.
    pub fn abandon(&mut self, id: OperationId) {
        self.followers.remove(&id);
        let Some(progress) = self.under_way.remove(&id) else { return };
        for name in progress.awaited() {
            let watchers = self.watchers.entry(name.clone()).or_default();
            watchers.remove(&id);
            if watchers.is_empty() {
                self.watchers.remove(name);
            }
        }
    }

    pub fn take_results(&mut self) -> Vec<(OperationId, Result<(), OperationError>)> {
        std::mem::take(&mut self.results)
    }

    fn observe(&mut self, effects: &[Effect]) {
        for effect in effects {
            let Effect::Announce(change) = effect else { continue };
            for id in self.watchers.remove(&change.process).unwrap_or_default() {
                let Some(Progress::Command { goals, .. } | Progress::Wait { goals, .. }) = self.under_way.get_mut(&id)
                else {
                    continue;
                };
                if goals.observe(change) {
                    self.changed.insert(id);
                } else {
                    self.watchers.entry(change.process.clone()).or_default().insert(id);
                }
            }
        }
    }

    fn collect_results(&mut self, core: &Core) {
        self.changed.extend(&self.followers);
        for id in std::mem::take(&mut self.changed) {
            if let Some(result) = self.under_way.get_mut(&id).and_then(|progress| progress.result(core)) {
                self.results.push((id, result));
                self.abandon(id);
            }
        }
    }
}

fn check_command(core: &Core, command: Command, names: &[Name]) -> Result<(), OperationError> {
    if command != Command::Stop && core.node().shutdown.is_some() {
        return Err(OperationError::ShuttingDown(command));
    }
    let is_stopping_job =
        |name: &&Name| core.process(name).is_some_and(|it| it.spec.is_scheduled() && it.is_being_stopped());
    match names.iter().find(is_stopping_job) {
        Some(name) if command == Command::Resume => Err(OperationError::StillStopping(name.clone())),
        Some(_) | None => Ok(()),
    }
}

/// The goals of a command that is about to be given.
fn goals_before(core: &Core, command: Command, until: Until, names: &[Name]) -> BTreeMap<Name, Goal> {
    let awaited = names.iter().filter(|_| until != Until::Given).filter_map(|name| core.process(name));
    let with_goal = |process: &Process| {
        let is_job = until == Until::Done || core.is_awaited_job(process);
        Some((process.name.clone(), Goal::of(command, process, is_job)?))
    };
    awaited.filter_map(with_goal).collect()
}

/// The goals that are left once the command has been given.
fn goals_after(core: &Core, command: Command, mut wanted: BTreeMap<Name, Goal>, now: Now) -> Goals {
    // A member cannot start before its pod's init steps have succeeded, so a crash of one of those is its result.
    let members = wanted.keys().filter(|_| command != Command::Stop).filter_map(|name| core.process(name));
    let pods: BTreeSet<&Name> =
        members.filter(|member| member.role() == Some(Role::Main)).filter_map(Process::pod_name).collect();
    for step in pods.into_iter().flat_map(|pod| core.unpassed_init_steps(pod)) {
        if let Some(goal) = core.process(&step).map(|step| Goal::DoneAfter(step.last_ended_run())) {
            wanted.entry(step).or_insert(goal);
        }
    }
    let mut goals = Goals::default();
    for (name, goal) in wanted {
        // An init step that is done is left so by a start of its pod.
        let will_run = |process: &&Process| process.state() != State::Succeeded || process.has_pending_restart();
        if let Some(process) = core.process(&name).filter(will_run) {
            goals.add(process, goal, now);
        }
    }
    goals
}

impl Progress {
    fn awaited(&self) -> impl Iterator<Item = &Name> {
        let goals = match self {
            Progress::Command { goals, .. } | Progress::Wait { goals, .. } => Some(goals),
            Progress::Follow(_) => None,
        };
        goals.into_iter().flat_map(Goals::awaited)
    }

    fn result(&mut self, core: &Core) -> Option<Result<(), OperationError>> {
        match self {
            Progress::Command { command, goals } => goals.are_settled(core).then(|| match &goals.missed[..] {
                [] => Ok(()),
                missed => Err(OperationError::Failed { command: *command, missed: missed.to_vec() }),
            }),
            Progress::Follow(id) => match core.node().rollouts.get(id) {
                None => Some(Err(OperationError::UnknownRollout(*id))),
                Some(rollout) if rollout.superseded.is_none() && !rollout.stage.is_over() => None,
                Some(rollout) if rollout.superseded.is_none() && rollout.stage == RolloutStage::Finished => {
                    Some(Ok(()))
                }
                Some(rollout) => Some(Err(OperationError::Rollout(Box::new(rollout.clone())))),
            },
            Progress::Wait { state, goals } => match goals.missed.first().cloned() {
                Some((name, obstacle)) => Some(Err(OperationError::WillNotBecome { name, state: *state, obstacle })),
                None => goals.are_settled(core).then_some(Ok(())),
            },
        }
    }
}
