//! Taking on a new spec, and touching only what it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::core::Core;
use super::relations::Relations;
use super::rollout::Participant;
use super::target::base_name;
use crate::policy::model::{
    AfterStop, Cause, Effect, Gate, OnHalt, Phase, Reason, Reload, ReloadMode, RolloutCause, Stage,
};
use crate::policy::process::{Context, OutdatedRun, Process, Reconfiguration, Reconfigured};
use crate::spec::{Name, ProcessSpec, Role, Spec, instances, split_replica};

/// What a reload does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReloadPlan {
    pub start: Vec<Name>,
    pub stop: Vec<Name>,
    pub restart: Vec<Name>,
    /// The settings of these processes change in place.
    pub update: Vec<Name>,
}

impl Core {
    /// What a reload would do with this spec, found by trying it on copies.
    pub fn plan(&self, spec: &Spec) -> ReloadPlan {
        let gone = self.processes().filter(|process| !spec.processes.contains_key(&process.name));
        let mut plan = ReloadPlan { stop: gone.map(|process| process.name.clone()).collect(), ..ReloadPlan::default() };
        let same_pods: BTreeSet<&Name> = spec
            .pods
            .iter()
            .filter(|(name, pod)| self.spec.pods.get(*name) == Some(*pod))
            .map(|(name, _)| name)
            .collect();
        let has_same_pod =
            |process: &Process| process.spec.pod.as_ref().is_none_or(|member| same_pods.contains(&member.pod));
        let outdated_pods = self.outdated_pods(spec);
        for (name, settings) in &spec.processes {
            let before = self.process(name);
            let mut after = before
                .cloned()
                .unwrap_or_else(|| Process::new(name.clone(), settings.clone(), Cause::Added, self.now.time));
            let how = Reconfiguration {
                outdated: OutdatedRun::Restart,
                is_rollback: false,
                is_pod_up: self.is_pod_up(settings),
            };
            let context = &mut Context { now: self.now, seed: 0, effects: &mut Vec::new() };
            let starts = after.configure(settings.clone(), how, context) == Reconfigured::Starts;
            let before = before.filter(|process| process.record.removed.is_none());
            let state_changes = before.is_none_or(|before| before.state() != after.state());
            let is_relaunched =
                after.pod_name().is_some_and(|pod| outdated_pods.contains(pod)) && !after.is_set_aside();
            let list = if before.is_some_and(|before| is_relaunched || (starts && before.goes_on())) {
                &mut plan.restart
            } else if state_changes && matches!(after.record.phase, Phase::Pending { .. }) {
                &mut plan.start
            } else if before.is_some_and(|before| before.spec == after.spec && has_same_pod(before)) {
                continue;
            } else {
                &mut plan.update
            };
            list.push(name.clone());
        }
        plan
    }

    fn outdated_pods(&self, spec: &Spec) -> BTreeSet<Name> {
        spec.pods.keys().filter(|name| self.would_outdate(spec, name)).cloned().collect()
    }

    fn is_pod_up(&self, member: &ProcessSpec) -> bool {
        member.pod.as_ref().and_then(|member| self.pod(&member.pod)).is_some_and(|pod| pod.record.stage == Stage::Up)
    }

    /// Without a reload, a new controller is giving the records the spec that they have had already.
    pub(super) fn reload(&mut self, spec: Arc<Spec>, reload: Option<Reload>) {
        let changes_nothing = |mode: &ReloadMode| *mode == ReloadMode::Hangup && *spec == *self.spec;
        let mode = reload.map(|reload| reload.mode).filter(|mode| !changes_nothing(mode));
        if let Some(reload) = reload {
            self.node.last_reload = reload.number;
            self.effects.push(Effect::StoreNode);
        }
        let is_rollback = mode == Some(ReloadMode::Rollback);
        let unproven = self.unproven_processes();
        if mode.is_some() && !is_rollback && !self.has_unfinished_reload() {
            for name in self.names_where(|process| process.record.finished_before_reload.is_some()) {
                self.update(&name, |process, _| process.record.finished_before_reload = None);
            }
        }
        let rolled_back = if is_rollback { self.begin_rollback() } else { None };
        if mode.is_some() {
            self.close_rollouts_for_reload();
        }

        let outdated = match mode {
            None | Some(ReloadMode::Hangup) => OutdatedRun::AsBefore,
            Some(ReloadMode::AtOnce | ReloadMode::Wait) => OutdatedRun::Restart,
            Some(ReloadMode::Rolling { .. } | ReloadMode::Rollback) => OutdatedRun::Spare,
        };
        let touched = self.take_on(spec, Reconfiguration { outdated, is_rollback, is_pod_up: false });
        if mode.is_some() {
            for name in touched.keys() {
                self.supersede(name, "reload");
            }
        }
        let mut add = |at_a_time, on_halt| self.add_rollout(RolloutCause::Reload, at_a_time, on_halt);
        let id = match mode {
            None | Some(ReloadMode::AtOnce | ReloadMode::Hangup) => return,
            Some(ReloadMode::Wait) => add(NonZeroUsize::MAX, OnHalt::Stay),
            Some(ReloadMode::Rolling { at_a_time, on_halt }) => add(at_a_time, on_halt),
            // The halt may have been lost with a controller that could not write.
            Some(ReloadMode::Rollback) => rolled_back.unwrap_or_else(|| add(NonZeroUsize::MIN, OnHalt::Stay)),
        };
        let participants = self.participants(&touched, &unproven);
        for name in participants.keys() {
            self.supersede(name, "reload");
        }
        self.enrol(id, participants, &unproven);
    }

    /// Gives every process and pod its settings. Returns what that has done to each process that it has touched.
    fn take_on(&mut self, spec: Arc<Spec>, how: Reconfiguration) -> BTreeMap<Name, Reconfigured> {
        if spec.daemon.restart_budget != self.spec.daemon.restart_budget {
            self.node.budget_full_at = self.now.time;
        }
        let outdated_pods = self.outdated_pods(&spec);
        let last_spec = std::mem::replace(&mut self.spec, spec.clone());
        // The relations fit neither spec until every process and pod has its new settings.
        self.relations = Relations::default();
        self.retire_removed_processes();
        let mut touched = BTreeMap::new();
        for (name, settings) in &spec.processes {
            if !self.processes.contains_key(name) {
                self.insert(Process::new(name.clone(), settings.clone(), Cause::Added, self.now.time));
            }
            // The members of a pod that is to be launched afresh are stopped together, and not each for itself.
            let goes_with_pod = settings.pod.as_ref().is_some_and(|member| outdated_pods.contains(&member.pod));
            let outdated = if goes_with_pod { OutdatedRun::Spare } else { how.outdated };
            let how = Reconfiguration { outdated, is_pod_up: self.is_pod_up(settings), ..how };
            self.update(name, |process, context| {
                let is_new =
                    matches!(process.record.phase, Phase::Pending { cause: Cause::Added, gate: Gate::Open, .. });
                match process.configure(settings.clone(), how, context) {
                    _ if goes_with_pod => None,
                    Reconfigured::Untouched if is_new => touched.insert(name.clone(), Reconfigured::Starts),
                    Reconfigured::Untouched => None,
                    result => touched.insert(name.clone(), result),
                };
            });
        }
        self.configure_pods();
        self.relations = Relations::new(&spec, &last_spec, &self.processes, &mut self.pods);
        for (name, pod) in &spec.pods {
            let result = if outdated_pods.contains(name) {
                let result =
                    if how.outdated == OutdatedRun::Spare { Reconfigured::Spared } else { Reconfigured::Starts };
                self.outdate_pod(name, how.outdated).then_some(result)
            } else if self.pod(name).is_some_and(|pod| pod.is_outdated || pod.record.spared.is_some()) {
                self.keep_pod(name);
                Some(Reconfigured::Changed)
            } else {
                None
            };
            for (member, result) in pod.members().zip(result.into_iter().cycle()) {
                touched.entry(member.clone()).or_insert(result);
            }
        }
        let waits =
            |process: &Process| matches!(process.record.phase, Phase::Pending { .. }) || process.is_queued_to_stop();
        self.index.woken.extend(self.names_where(waits));
        touched
    }

    fn retire_removed_processes(&mut self) {
        let spec = self.spec.clone();
        let is_due = |process: &Process| process.record.removed.is_none() || process.run().is_some();
        for name in self.names_where(|process| is_due(process) && !spec.processes.contains_key(&process.name)) {
            let (base, replica) = split_replica(&name);
            let has_replicas = instances(&spec.processes, base).any(|(other, _)| **other != *base);
            self.supersede(&name, "reload");
            self.update(&name, |process, context| {
                process.is_surplus = replica.is_some() && has_replicas;
                process.record.removed.get_or_insert(context.now.time);
                process.cancel_pending_restart();
                process.stop(Reason::Reloaded, AfterStop::Start(Cause::Launch), context);
            });
        }
    }

    /// The processes that a reload's rollout restarts or waits for.
    fn participants(
        &self,
        touched: &BTreeMap<Name, Reconfigured>,
        unproven: &BTreeSet<Name>,
    ) -> BTreeMap<Name, Participant> {
        let mut participants = BTreeMap::new();
        let mut launched_pods = BTreeSet::new();
        for (process, result) in touched.iter().filter_map(|(name, result)| Some((self.process(name)?, result))) {
            let participant = match result {
                Reconfigured::Spared => {
                    Participant { restarts: true, until_done: false, after_run: Some(process.record.runs) }
                }
                Reconfigured::Starts => Participant::awaited(process),
                Reconfigured::Changed | Reconfigured::Untouched => continue,
            };
            participants.insert(process.name.clone(), participant);
            let is_launched = process.role() == Some(Role::Init) || !self.is_pod_up(&process.spec);
            launched_pods.extend(process.pod_name().filter(|_| is_launched));
        }
        // If the replica that halted the last rollout is still broken, the next one must not be taken down as well.
        let spared: BTreeSet<&str> =
            touched.iter().filter(|(_, it)| **it == Reconfigured::Spared).map(|(name, _)| base_name(name)).collect();
        let siblings = unproven.iter().filter(|name| spared.contains(base_name(name)));
        let members = launched_pods.into_iter().filter_map(|pod| self.pod(pod)).flat_map(|pod| pod.spec.members());
        for process in siblings.chain(members).filter_map(|name| self.process(name)) {
            participants.entry(process.name.clone()).or_insert(Participant::awaited(process));
        }
        let will_run = |process: &Process| {
            let has_run_its_once = process.spec.run_once && process.state().is_final();
            !(process.is_set_aside()
                || process.is_being_stopped()
                || has_run_its_once
                || self.idleness(process).is_some())
        };
        participants.retain(|name, _| self.process(name).is_some_and(will_run));
        participants
    }
}
