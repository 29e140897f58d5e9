//! Finding the processes of a rollout, by how far each has got.

use std::collections::{BTreeMap, BTreeSet};

use crate::policy::model::{RolloutId, StepProgress};
use crate::policy::process::Process;
use crate::spec::Name;

#[derive(Default)]
pub(crate) struct RolloutIndex(BTreeMap<RolloutId, RolloutMembers>);

/// The processes of each step, by the step's number.
type Steps = BTreeMap<usize, BTreeSet<Name>>;

#[derive(Default)]
pub(crate) struct RolloutMembers {
    pub all: BTreeSet<Name>,
    pub queued: Steps,
    pub under_way: Steps,
    pub done: usize,
    pub halted: BTreeSet<Name>,
    pub awaiting_images: BTreeSet<Name>,
}

impl RolloutIndex {
    pub fn get(&self, id: RolloutId) -> Option<&RolloutMembers> {
        self.0.get(&id)
    }

    /// The rollouts that have any process.
    pub fn ids(&self) -> impl Iterator<Item = RolloutId> {
        self.0.keys().copied()
    }

    pub fn add(&mut self, process: &Process) {
        let Some(part) = &process.record.rollout else { return };
        let (members, name) = (self.0.entry(part.id).or_default(), &process.name);
        members.all.insert(name.clone());
        if process.awaits_next_image() && part.restarts {
            members.awaiting_images.insert(name.clone());
        }
        let names = match part.progress {
            StepProgress::Queued | StepProgress::Next { .. } => members.queued.entry(part.step).or_default(),
            StepProgress::Begun { .. } => members.under_way.entry(part.step).or_default(),
            StepProgress::Halted(_) => &mut members.halted,
            StepProgress::Done => return members.done += 1,
        };
        names.insert(name.clone());
    }

    pub fn remove(&mut self, process: &Process) {
        let Some(part) = &process.record.rollout else { return };
        let Some(members) = self.0.get_mut(&part.id) else { return };
        for names in [&mut members.all, &mut members.halted, &mut members.awaiting_images] {
            names.remove(&process.name);
        }
        members.done -= usize::from(part.progress == StepProgress::Done);
        for steps in [&mut members.queued, &mut members.under_way] {
            if steps.get_mut(&part.step).is_some_and(|names| names.remove(&process.name) && names.is_empty()) {
                steps.remove(&part.step);
            }
        }
        if members.all.is_empty() {
            self.0.remove(&part.id);
        }
    }
}
