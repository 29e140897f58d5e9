//! Operators' commands, each followed from when it is given until it has a result.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroUsize;

use super::goal::{Goal, Goals, Obstacle};
use super::rollout::{Rollout, RolloutCause};
use crate::policy::model::{Command, Effect, Event, Now, State};
use crate::policy::node::Core;
use crate::spec::Name;

/// Every event goes to the core through this, so that no operation misses a change. It is not stored.
#[derive(Debug, Default)]
pub struct Operations {
    under_way: BTreeMap<OperationId, Progress>,
    /// The commands and waits that have a goal for each process, so that a change is not shown to them all.
    watchers: BTreeMap<Name, BTreeSet<OperationId>>,
    rollouts: BTreeSet<OperationId>,
    /// The operations that may have come to a result.
    changed: BTreeSet<OperationId>,
    last_id: u64,
    results: Vec<(OperationId, Result<(), OperationError>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OperationId(u64);

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// Without `wait`, the command has succeeded once it has been given.
    Command {
        command: Command,
        wait: bool,
    },
    Rollout {
        cause: RolloutCause,
        at_a_time: NonZeroUsize,
    },
    /// The operation waits for this state, or for readiness if there is none.
    Wait(Option<State>),
}

#[derive(Debug)]
enum Progress {
    Command { command: Command, goals: Goals },
    Rollout(Rollout),
    Wait { state: Option<State>, goals: Goals },
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum OperationError {
    ShuttingDown(Command),
    /// `untouched` counts the processes that a rollout has not come to.
    Failed {
        command: Command,
        missed: Vec<(Name, Obstacle)>,
        untouched: usize,
    },
    WillNotBecome {
        name: Name,
        state: Option<State>,
        obstacle: Obstacle,
    },
}

impl Operations {
    pub fn handle(&mut self, core: &mut Core, now: Now, event: Event) -> Vec<Effect> {
        let mut effects = core.handle(now, event);
        self.observe(&effects);
        effects.extend(self.advance(core, now));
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
        if let Operation::Command { command, .. } | Operation::Rollout { cause: RolloutCause::Command(command), .. } =
            operation
            && command != Command::Stop
            && core.node().shutdown.is_some()
        {
            return Err(OperationError::ShuttingDown(command));
        }
        let mut effects = Vec::new();
        let progress = match operation {
            Operation::Command { command, wait } => {
                let awaited = if wait { names } else { &[] };
                let wanted: Vec<(&Name, Goal)> =
                    awaited.iter().filter_map(|name| Some((name, Goal::of(command, core.process(name)?)?))).collect();
                effects = self.handle(core, now, Event::Operator { command, names: names.to_vec() });
                let mut goals = Goals::default();
                for (name, goal) in wanted {
                    // An init step that is done is left so by a start of its pod.
                    if let Some(process) = core.process(name).filter(|process| process.state() != State::Succeeded) {
                        goals.add(process, goal, now);
                    }
                }
                Progress::Command { command, goals }
            }
            Operation::Rollout { cause, at_a_time } => Progress::Rollout(Rollout::new(core, cause, names, at_a_time)),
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
        self.rollouts.extend(matches!(progress, Progress::Rollout(_)).then_some(id));
        self.changed.insert(id);
        self.under_way.insert(id, progress);
        effects.extend(self.advance(core, now));
        Ok((id, effects))
    }

    /// Drops an operation that nobody waits for any more. What it has done stays done, and a rollout takes no further
    /// step.
    pub fn abandon(&mut self, id: OperationId) {
        self.rollouts.remove(&id);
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
            let watchers = self.watchers.remove(&change.process).unwrap_or_default();
            for id in watchers.into_iter().chain(self.rollouts.iter().copied()) {
                match self.under_way.get_mut(&id) {
                    Some(Progress::Command { goals, .. } | Progress::Wait { goals, .. }) => {
                        if goals.observe(change) {
                            self.changed.insert(id);
                        } else {
                            self.watchers.entry(change.process.clone()).or_default().insert(id);
                        }
                    }
                    Some(Progress::Rollout(rollout)) => rollout.observe(change),
                    None => {}
                }
            }
        }
    }

    /// Takes every step that a rollout can take now, and then ends the operations that have a result.
    fn advance(&mut self, core: &mut Core, now: Now) -> Vec<Effect> {
        let mut effects = Vec::new();
        while let Some(step) = self.rollouts.iter().find_map(|id| self.under_way.get_mut(id)?.advance(core, now)) {
            self.observe(&step);
            effects.extend(step);
        }
        self.changed.extend(&self.rollouts);
        for id in std::mem::take(&mut self.changed) {
            if let Some(result) = self.under_way.get_mut(&id).and_then(|progress| progress.result(core)) {
                self.results.push((id, result));
                self.abandon(id);
            }
        }
        effects
    }
}

impl Progress {
    fn awaited(&self) -> impl Iterator<Item = &Name> {
        let goals = match self {
            Progress::Command { goals, .. } | Progress::Wait { goals, .. } => Some(goals),
            Progress::Rollout(_) => None,
        };
        goals.into_iter().flat_map(Goals::awaited)
    }

    fn advance(&mut self, core: &mut Core, now: Now) -> Option<Vec<Effect>> {
        match self {
            Progress::Rollout(rollout) => rollout.advance(core, now),
            Progress::Command { .. } | Progress::Wait { .. } => None,
        }
    }

    fn result(&mut self, core: &Core) -> Option<Result<(), OperationError>> {
        let conclude = |command, missed: &[_], untouched| match missed {
            [] => Ok(()),
            missed => Err(OperationError::Failed { command, missed: missed.to_vec(), untouched }),
        };
        match self {
            Progress::Command { command, goals } => {
                goals.are_settled(core).then(|| conclude(*command, &goals.missed, 0))
            }
            Progress::Rollout(rollout) => {
                rollout.is_over().then(|| conclude(Command::Restart, rollout.missed(), rollout.untouched()))
            }
            Progress::Wait { state, goals } => match goals.missed.first().cloned() {
                Some((name, obstacle)) => Some(Err(OperationError::WillNotBecome { name, state: *state, obstacle })),
                None => goals.are_settled(core).then_some(Ok(())),
            },
        }
    }
}

impl fmt::Display for OperationError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            OperationError::ShuttingDown(command) => write!(f, "cannot {command}: the daemon is shutting down"),
            OperationError::Failed { command, missed, untouched } => {
                let describe = |(name, obstacle): &(Name, Obstacle)| {
                    format!("cannot {command} {name}: {obstacle}\nhelp: see `dacapo explain {name}`")
                };
                let mut lines: Vec<String> = missed.iter().map(describe).collect();
                if *untouched > 0 {
                    lines.push(format!("the rolling restart has halted, and left {untouched} as they were"));
                }
                f.write_str(&lines.join("\n"))
            }
            OperationError::WillNotBecome { name, state, obstacle } => {
                let goal = state.map_or_else(|| "ready".to_owned(), |state| state.to_string());
                write!(f, "{name} will not become {goal} by itself: {obstacle}")
            }
        }
    }
}
