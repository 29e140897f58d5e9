//! Giving every process and pod the settings of a new spec.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::policy::model::{AfterStop, Cause, Gate, Phase, Reason, Stage};
use crate::policy::node::core::Core;
use crate::policy::node::relations::Relations;
use crate::policy::process::{OutdatedRun, Process, Reconfiguration, Reconfigured};
use crate::spec::{Name, ProcessSpec, Spec, instances, split_replica};

impl Core {
    /// Returns what that has done to each process that it has touched.
    pub(super) fn take_on(&mut self, spec: Arc<Spec>, how: Reconfiguration) -> BTreeMap<Name, Reconfigured> {
        if spec.daemon.restart_budget != self.spec.daemon.restart_budget {
            self.node.budget_full_at = self.now.time;
        }
        let finished = if how.is_rollback { self.finish_pods_again() } else { self.finished_members() };
        let outdated_pods = self.outdated_pods(&spec);
        let is_job = |process: &Process| self.is_awaited_job(process) || finished.contains_key(&process.name);
        let jobs = BTreeSet::from_iter(self.names_where(is_job));
        let last_spec = std::mem::replace(&mut self.spec, spec.clone());
        // The relations fit neither spec until every process and pod has its new settings.
        self.relations = Relations::default();
        self.retire_removed_processes();

        let mut touched = BTreeMap::new();
        for (name, settings) in &spec.processes {
            // The members of a pod that is to be launched afresh are stopped together, and not each for itself.
            let goes_with_pod = settings.pod.as_ref().is_some_and(|member| outdated_pods.contains(&member.pod));
            let outdated = if goes_with_pod { OutdatedRun::Spare } else { how.outdated };
            let how =
                Reconfiguration { outdated, is_pod_up: self.is_pod_up(settings), is_job: jobs.contains(name), ..how };
            let result = self.configure_process(name, settings, how);
            if result != Reconfigured::Untouched && !goes_with_pod {
                touched.insert(name.clone(), result);
            }
        }
        if !how.is_rollback {
            self.remember_finished_pods(&finished, &touched);
        }
        self.configure_pods();
        self.relations = Relations::new(&spec, &last_spec, &self.processes, &mut self.pods);
        for (name, pod) in spec.pods.iter().filter(|_| !cfg!(run_only)) {
            let result =
                if outdated_pods.contains(name) { self.outdate_pod(name, how.outdated) } else { self.keep_pod(name) };
            for member in pod.members().filter(|_| result != Reconfigured::Untouched) {
                touched.entry(member.clone()).or_insert(result);
            }
        }
        let waits = |process: &Process| {
            matches!(process.record.phase, Phase::Pending { .. })
                || process.is_queued_to_stop()
                || process.has_pending_restart()
        };
        self.index.woken.extend(self.names_where(waits));
        touched
    }

    fn configure_process(&mut self, name: &Name, settings: &Arc<ProcessSpec>, how: Reconfiguration) -> Reconfigured {
        if !self.processes.contains_key(name) {
            self.insert(Process::new(name.clone(), settings.clone(), Cause::Added, self.now.time));
        }
        let mut result = Reconfigured::Untouched;
        self.update(name, |process, context| {
            let is_new = matches!(process.record.phase, Phase::Pending { cause: Cause::Added, gate: Gate::Open, .. });
            result = process.configure(settings.clone(), how, context);
            if is_new {
                result = Reconfigured::Starts;
            }
        });
        result
    }

    pub(super) fn outdated_pods(&self, spec: &Spec) -> BTreeSet<Name> {
        spec.pods.keys().filter(|name| self.would_outdate(spec, name)).cloned().collect()
    }

    pub(super) fn is_pod_up(&self, member: &ProcessSpec) -> bool {
        member.pod.as_ref().and_then(|member| self.pod(&member.pod)).is_some_and(|pod| pod.record.stage == Stage::Up)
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
}
