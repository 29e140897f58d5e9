//! Restarting a few at a time, and halting at the first crash.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroUsize;

use super::goal::{Goal, Goals, Obstacle};
use crate::policy::model::{Change, Command, Effect, Event, Now};
use crate::policy::node::Core;
use crate::spec::Name;

#[derive(Debug)]
pub(super) struct Rollout {
    cause: RolloutCause,
    at_a_time: NonZeroUsize,
    /// Each step is a process, or the members of one pod.
    steps_to_come: VecDeque<Vec<Name>>,
    /// The steps that have been begun are numbered from 0.
    steps_begun: usize,
    under_way: BTreeMap<usize, Goals>,
    step_of: BTreeMap<Name, usize>,
    /// These steps have had a goal decided since they were last looked at.
    changed: BTreeSet<usize>,
    missed: Vec<(Name, Obstacle)>,
}

#[derive(Clone, Copy, Debug)]
pub enum RolloutCause {
    Command(Command),
    /// A reload has left the runs that it outdates to this rollout.
    Reload,
}

impl Rollout {
    pub fn new(core: &Core, cause: RolloutCause, names: &[Name], at_a_time: NonZeroUsize) -> Self {
        let mut steps: Vec<Vec<Name>> = Vec::new();
        let mut step_of_pod = BTreeMap::new();
        for name in names {
            let member = core.process(name).and_then(|process| process.spec.pod.as_ref());
            let step = member.map_or(steps.len(), |member| *step_of_pod.entry(&member.pod).or_insert(steps.len()));
            if step == steps.len() {
                steps.push(Vec::new());
            }
            steps[step].push(name.clone());
        }
        steps.sort_by_key(|step| step.iter().map(|name| core.spec().order.depth(name)).max());
        Self {
            cause,
            at_a_time,
            steps_to_come: steps.into(),
            steps_begun: 0,
            under_way: BTreeMap::new(),
            step_of: BTreeMap::new(),
            changed: BTreeSet::new(),
            missed: Vec::new(),
        }
    }

    pub fn observe(&mut self, change: &Change) {
        if let Some(&step) = self.step_of.get(&change.process)
            && self.under_way.get_mut(&step).is_some_and(|goals| goals.observe(change))
        {
            self.changed.insert(step);
        }
    }

    /// Begins the next step, if there is room for one and nothing has failed. Returns the effects of that.
    pub fn advance(&mut self, core: &mut Core, now: Now) -> Option<Vec<Effect>> {
        self.end_settled_steps(core);
        if self.under_way.len() >= self.at_a_time.get() || !self.missed.is_empty() {
            return None;
        }
        let names = self.steps_to_come.pop_front()?;
        let runs_before: Vec<_> =
            names.iter().filter_map(|name| Some((name.clone(), core.process(name)?.record.runs))).collect();
        let event = match self.cause {
            RolloutCause::Command(command) => Event::Operator { command, names },
            RolloutCause::Reload => Event::Roll(names),
        };
        let effects = core.handle(now, event);

        let (step, mut goals) = (self.steps_begun, Goals::default());
        for (name, runs) in runs_before {
            let Some(process) = core.process(&name) else { continue };
            // A process that was left alone has moved on by itself, and has only to be up.
            let was_left_alone = process.record.runs == runs && process.run().is_some_and(|run| run.ending.is_none());
            goals.add(process, Goal::UpAfter(runs - u64::from(was_left_alone)), now);
            self.step_of.insert(name, step);
        }
        self.steps_begun += 1;
        self.under_way.insert(step, goals);
        self.changed.insert(step);
        Some(effects)
    }

    fn end_settled_steps(&mut self, core: &Core) {
        for step in std::mem::take(&mut self.changed) {
            if self.under_way.get_mut(&step).is_some_and(|goals| goals.are_settled(core)) {
                self.missed.extend(self.under_way.remove(&step).into_iter().flat_map(|goals| goals.missed));
            }
        }
    }

    /// This is true only after [`Self::advance`] has found nothing to begin.
    pub fn is_over(&self) -> bool {
        self.under_way.is_empty() && (self.steps_to_come.is_empty() || !self.missed.is_empty())
    }

    pub fn missed(&self) -> &[(Name, Obstacle)] {
        &self.missed
    }

    /// How many processes the rollout has not come to.
    pub fn untouched(&self) -> usize {
        self.steps_to_come.iter().map(Vec::len).sum()
    }
}
