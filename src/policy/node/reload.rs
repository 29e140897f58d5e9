//! Taking on a new spec, and touching only what it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::core::Core;
use super::relations::Relations;
use super::rollout::Participant;
use crate::policy::model::{
    AfterStop, Cause, Decider, Effect, Finished, Gate, OnHalt, Phase, Reason, Reload, ReloadMode, RolloutCause, Stage,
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
            let how = Reconfiguration { is_pod_up: self.is_pod_up(settings), ..Reconfiguration::AT_ONCE };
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
        let unproven = self.index.unproven.clone();
        let mut carried_over: BTreeSet<Name> = self.unproven_by_reload().map(|process| process.name.clone()).collect();
        if mode.is_some() && !is_rollback && !self.has_unfinished_reload() {
            for name in self.names_where(|process| process.record.finished_before_reload.is_some()) {
                self.update(&name, |process, _| process.record.finished_before_reload = None);
            }
        }
        let rolled_back = if is_rollback { self.begin_rollback() } else { None };
        if mode.is_some() {
            self.close_rollouts_for_reload();
        }
        // A reload that waits for nothing takes the config as it is, and a rollback answers only for what it changes.
        if matches!(mode, Some(ReloadMode::AtOnce | ReloadMode::Hangup | ReloadMode::Rollback)) {
            for name in std::mem::take(&mut carried_over) {
                self.update(&name, |process, _| process.record.unproven = None);
            }
        }

        let outdated = match mode {
            None | Some(ReloadMode::Hangup) => OutdatedRun::AsBefore,
            Some(ReloadMode::AtOnce | ReloadMode::Wait) => OutdatedRun::Restart,
            Some(ReloadMode::Rolling { .. } | ReloadMode::Rollback) => OutdatedRun::Spare,
        };
        let touched = self.take_on(spec, Reconfiguration { outdated, is_rollback, ..Reconfiguration::AT_ONCE });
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
        let participants = self.participants(&touched, &carried_over);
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
        let finished_pods = if how.is_rollback { self.finish_pods_again() } else { self.finished_members() };
        let outdated_pods = self.outdated_pods(&spec);
        let jobs = BTreeSet::from_iter(self.names_where(|process| how.is_rollback && self.is_awaited_job(process)));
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
            let how = Reconfiguration {
                outdated,
                is_pod_up: self.is_pod_up(settings),
                is_job: jobs.contains(name) || finished_pods.contains_key(name),
                ..how
            };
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
        let is_started = |name: &&Name| touched.get(*name) == Some(&Reconfigured::Starts);
        let rerun: BTreeSet<Name> = finished_pods
            .keys()
            .filter(is_started)
            .filter_map(|name| self.process(name)?.pod_name().cloned())
            .collect();
        for (name, finished) in &finished_pods {
            if !how.is_rollback && self.process(name).and_then(Process::pod_name).is_some_and(|pod| rerun.contains(pod))
            {
                self.update(name, |process, _| {
                    process.record.finished_before_reload = process.record.finished_before_reload.or(Some(*finished))
                });
            }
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
        // Those that stop together must all be ending before the first stop is looked at, or the order would be lost.
        let mut restarts = self.names_where(Process::has_pending_restart);
        restarts.sort_by_key(|name| spec.order.depth(name));
        for name in restarts {
            self.consider_restart(&name);
            if let Some(pod) = self.process(&name).and_then(Process::pod_name).cloned() {
                self.carry_out_pending_relaunch(&pod);
            }
        }
        touched
    }

    /// How each member of a pod that is over has finished.
    fn finished_members(&self) -> BTreeMap<Name, Finished> {
        let resting =
            self.pods.values().filter(|pod| pod.record.stage == Stage::Resting && pod.spec.schedule.is_none());
        let members = resting.flat_map(|pod| self.members(&pod.spec));
        members.filter_map(|member| Some((member.name.clone(), member.record.phase.finished()?))).collect()
    }

    /// Ends the pods that were over before the reload that is being rolled back. Returns how their members had finished.
    fn finish_pods_again(&mut self) -> BTreeMap<Name, Finished> {
        let mut restored = BTreeMap::new();
        for (name, pod) in self.spec.pods.clone() {
            let as_before = |member: &Process| Some((member.name.clone(), member.record.finished_before_reload?));
            let Some(members) = self.members(&pod).map(as_before).collect::<Option<Vec<_>>>() else { continue };
            for (member, _) in &members {
                self.update(member, |member, context| member.finish_as_before(context));
            }
            let succeeded = members.iter().all(|(_, finished)| finished.succeeded);
            self.update_pod(&name, |record| record.stage = Stage::Finishing { succeeded, by: Decider::Pod });
            restored.extend(members);
        }
        restored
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
        let members = launched_pods.into_iter().filter_map(|pod| self.pod(pod)).flat_map(|pod| pod.spec.members());
        for process in members.filter_map(|name| self.process(name)) {
            participants.entry(process.name.clone()).or_insert(Participant::awaited(process));
        }
        // If what halted the last reload is still broken, this one must neither go past it nor be called a success.
        for process in unproven.iter().filter_map(|name| self.process(name)) {
            participants.entry(process.name.clone()).or_insert(Participant::unproven(process));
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
