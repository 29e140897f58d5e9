//! Beginning a rollout: which processes take part, and in which order.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use crate::policy::model::{
    Command, Effect, InRollout, OnHalt, RolloutCause, RolloutId, RolloutRecord, RolloutStage, State, StepProgress,
};
use crate::policy::node::core::Core;
use crate::policy::process::Process;
use crate::spec::{Name, base_name, instances, split_replica};

/// A process that is to take part. [`InRollout`] says what the fields mean.
#[derive(Clone, Copy)]
pub(crate) struct Participant {
    pub restarts: bool,
    pub until_done: bool,
    pub after_run: Option<u64>,
}

impl Participant {
    /// A process that starts without the rollout, which only waits for it.
    pub fn awaited(process: &Process) -> Self {
        Self { restarts: false, until_done: false, after_run: Some(process.last_ended_run()) }
    }

    /// A process that an earlier rollout has started. If it is backing off, its last crash counts against this one too.
    pub fn unproven(process: &Process) -> Self {
        let backs_off = matches!(process.state(), State::CrashLoopBackOff | State::Flapping | State::Throttled);
        Self { after_run: Some(process.last_ended_run().saturating_sub(backs_off.into())), ..Self::awaited(process) }
    }
}

impl Core {
    pub(crate) fn restart_rolling(&mut self, names: &[Name], at_a_time: NonZeroUsize, until_done: bool) {
        let unproven = self.index.unproven.clone();
        self.supersede_by_command(Command::Restart, names);
        let id = self.add_rollout(RolloutCause::Restart, at_a_time, OnHalt::Stay);
        let participant = Participant { restarts: true, until_done, after_run: None };
        self.enrol(id, names.iter().map(|name| (name.clone(), participant)).collect(), &unproven);
    }

    pub(crate) fn add_rollout(&mut self, cause: RolloutCause, at_a_time: NonZeroUsize, on_halt: OnHalt) -> RolloutId {
        self.forget_old_rollouts();
        self.node.last_rollout.0 += 1;
        let record = RolloutRecord { cause, at_a_time, on_halt, stage: RolloutStage::UnderWay, superseded: None };
        self.node.rollouts.insert(self.node.last_rollout, record);
        self.effects.push(Effect::StoreNode);
        self.node.last_rollout
    }

    /// The names, without indices, of the jobs among these that others need as `succeeded`, and of all that they need.
    fn gating_names<'a>(&'a self, names: impl Iterator<Item = &'a Name>) -> BTreeSet<&'a str> {
        let mut found = BTreeSet::new();
        let mut to_visit: Vec<&Name> = names.filter(|name| self.relations.dependencies.must_succeed(name)).collect();
        while let Some(name) = to_visit.pop() {
            let Some(settings) = self.spec.processes.get(name).filter(|_| found.insert(base_name(name))) else {
                continue;
            };
            for target in settings.after.keys() {
                to_visit.extend(instances(&self.spec.processes, target).next().map(|(name, _)| name));
                to_visit.extend(instances(&self.spec.pods, target).take(1).flat_map(|(_, pod)| pod.members()));
            }
            // Each member of a pod comes after the one before it, which leads through them all.
            let pod = settings.pod.as_ref().and_then(|member| self.spec.pods.get(&member.pod));
            let earlier =
                pod.zip(self.relations.place(name)).map(|(pod, place)| &pod.steps[..place.min(pod.steps.len())]);
            to_visit.extend(earlier.and_then(<[Name]>::last));
        }
        found
    }

    /// Gives each process its step. A pod is one step, and takes along the init steps that it has yet to pass.
    pub(crate) fn enrol(
        &mut self,
        id: RolloutId,
        mut participants: BTreeMap<Name, Participant>,
        unproven: &BTreeMap<Name, RolloutCause>,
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
        let gating = self.gating_names(participants.keys());
        let with_gating = |names: Vec<Name>| (names.iter().any(|name| gating.contains(base_name(name))), names);
        let mut steps: Vec<(bool, Vec<Name>)> = groups.into_values().map(with_gating).collect();
        let Some(rollout) = self.node.rollouts.get(&id) else { return };
        let (cause, is_rollback) = (rollout.cause, rollout.stage.halt().is_some());
        let may_roll_back = rollout.on_halt == OnHalt::RollBack;
        steps.sort_by_cached_key(|(gates, names)| {
            let depth = names.iter().map(|name| self.spec.order.depth(name)).max();
            // What is down already comes first, so that nothing that serves is stopped before it is back.
            let restarts = names.iter().any(|name| participants[name].restarts);
            let is_down = |name: &Name| {
                (is_rollback || unproven.contains_key(name)) && !self.process(name).is_some_and(Process::is_ready)
            };
            let serves = !names.iter().all(is_down);
            // A replica that waits for the one before it may be waiting for the very restart that mends that one.
            let is_behind = self.process(&names[0]).is_some_and(|process| self.replica_gate(process).is_some());
            let (base, replica) = split_replica(&names[0]);
            (!gates, depth, is_behind, restarts, serves, base.to_owned(), replica)
        });
        for (step, (gates, names)) in steps.into_iter().enumerate() {
            for name in names {
                let Participant { restarts, until_done, after_run } = participants[&name];
                let until_done =
                    until_done || self.process(&name).is_some_and(|it| self.is_awaited_job(it) || it.spec.run_once);
                let part = InRollout {
                    id,
                    cause,
                    gates,
                    step,
                    restarts,
                    until_done,
                    after_run,
                    progress: StepProgress::Queued,
                };
                self.update(&name, |process, _| {
                    process.record.rollout = Some(Box::new(part));
                    process.forget_failed_pulls();
                    process.record.keeps_sockets = may_roll_back && !process.spec.exec.sockets.is_empty();
                });
            }
        }
    }
}
