//! Beginning a rollout: which processes take part, and in which order.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use crate::policy::model::{
    Command, Effect, InRollout, OnHalt, RolloutCause, RolloutId, RolloutRecord, RolloutStage, StepProgress,
};
use crate::policy::node::core::Core;
use crate::policy::process::Process;
use crate::spec::{Name, split_replica};

/// A process that is to take part. [`InRollout`] says what the fields mean.
#[derive(Clone, Copy)]
pub(in crate::policy::node) struct Participant {
    pub restarts: bool,
    pub until_done: bool,
    pub after_run: Option<u64>,
}

impl Participant {
    /// A process that starts without the rollout, which only waits for it.
    pub fn awaited(process: &Process) -> Self {
        Self { restarts: false, until_done: false, after_run: Some(process.last_ended_run()) }
    }
}

impl Core {
    pub(in crate::policy::node) fn restart_rolling(
        &mut self,
        names: &[Name],
        at_a_time: NonZeroUsize,
        until_done: bool,
    ) {
        let unproven = self.unproven_processes();
        self.supersede_by_command(Command::Restart, names);
        let id = self.add_rollout(RolloutCause::Restart, at_a_time, OnHalt::Stay);
        let participant = Participant { restarts: true, until_done, after_run: None };
        for name in names {
            self.update(name, |process, _| process.forget_failed_pulls());
        }
        self.enrol(id, names.iter().map(|name| (name.clone(), participant)).collect(), &unproven);
    }

    pub(in crate::policy::node) fn add_rollout(
        &mut self,
        cause: RolloutCause,
        at_a_time: NonZeroUsize,
        on_halt: OnHalt,
    ) -> RolloutId {
        self.forget_old_rollouts();
        self.node.last_rollout.0 += 1;
        let record = RolloutRecord { cause, at_a_time, on_halt, stage: RolloutStage::UnderWay, superseded: None };
        self.node.rollouts.insert(self.node.last_rollout, record);
        self.effects.push(Effect::StoreNode);
        self.node.last_rollout
    }

    /// The processes that a rollout has started, and has not seen to be well.
    pub(in crate::policy::node) fn unproven_processes(&self) -> BTreeSet<Name> {
        let members =
            self.index.rollouts.ids().filter_map(|id| self.rollout_members(id)).flat_map(|members| &members.all);
        let is_unproven =
            |process: &Process| process.rollout_progress() != Some(&StepProgress::Done) && !process.awaits_rollout();
        members.filter(|name| self.process(name).is_some_and(is_unproven)).cloned().collect()
    }

    /// Gives each process its step. A pod is one step, and takes along the init steps that it has yet to pass.
    pub(in crate::policy::node) fn enrol(
        &mut self,
        id: RolloutId,
        mut participants: BTreeMap<Name, Participant>,
        unproven: &BTreeSet<Name>,
    ) {
        participants.retain(|name, _| self.process(name).is_some_and(|process| process.record.removed.is_none()));
        let pod_of = |name: &Name| self.process(name).and_then(Process::pod_name);
        let pods: BTreeSet<&Name> = participants.keys().filter_map(pod_of).collect();
        let unpassed: Vec<Name> = pods.into_iter().flat_map(|pod| self.unpassed_init_steps(pod)).collect();
        for step in unpassed.iter().filter_map(|name| self.process(name)).filter(|it| it.record.rollout.is_none()) {
            participants.entry(step.name.clone()).or_insert(Participant::awaited(step));
        }

        let mut groups: BTreeMap<(Option<&Name>, Option<&Name>), Vec<Name>> = BTreeMap::new();
        for name in participants.keys() {
            let pod = pod_of(name);
            groups.entry((pod, pod.is_none().then_some(name))).or_default().push(name.clone());
        }
        let mut steps: Vec<Vec<Name>> = groups.into_values().collect();
        let is_rollback = self.node.rollouts.get(&id).is_some_and(|rollout| rollout.stage.halt().is_some());
        steps.sort_by_cached_key(|names| {
            let depth = names.iter().map(|name| self.spec.order.depth(name)).max();
            // What is down already comes first, so that nothing that serves is stopped before it is back.
            let restarts = names.iter().any(|name| participants[name].restarts);
            let is_down = |name: &Name| {
                (is_rollback || unproven.contains(name)) && !self.process(name).is_some_and(Process::is_ready)
            };
            let serves = !names.iter().all(is_down);
            let (base, replica) = split_replica(&names[0]);
            (depth, restarts, serves, base.to_owned(), replica)
        });
        for (step, names) in steps.into_iter().enumerate() {
            for name in names {
                let Participant { restarts, until_done, after_run } = participants[&name];
                let until_done = until_done || self.process(&name).is_some_and(|it| self.is_awaited_job(it));
                let part = InRollout { id, step, restarts, until_done, after_run, progress: StepProgress::Queued };
                self.update(&name, |process, _| process.record.rollout = Some(Box::new(part)));
            }
        }
    }
}
