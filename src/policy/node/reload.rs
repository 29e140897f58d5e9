//! Taking on a new spec, and touching only what it changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::core::Core;
use super::relations::Relations;
use crate::policy::model::{AfterStop, Cause, Phase, Reason};
use crate::policy::process::{Context, Outdated, Process};
use crate::spec::{Name, Spec};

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
        for (name, settings) in &spec.processes {
            let before = self.process(name);
            let mut after = before
                .cloned()
                .unwrap_or_else(|| Process::new(name.clone(), settings.clone(), Cause::Added, self.now.time));
            after.configure(
                settings.clone(),
                Outdated::Restart,
                &mut Context { now: self.now, seed: 0, effects: &mut Vec::new() },
            );
            let before = before.filter(|process| process.record.removed.is_none());
            let state_changes = before.is_none_or(|before| before.state() != after.state());
            let list = if before.is_some() && state_changes && after.ending().is_some() {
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

    pub(super) fn reload(&mut self, spec: Arc<Spec>, outdated: Outdated) {
        if spec.daemon.restart_budget != self.spec.daemon.restart_budget {
            self.node.budget_full_at = self.now.time;
        }
        let last_spec = std::mem::replace(&mut self.spec, spec.clone());
        // The relations fit neither spec until every process and pod has its new settings.
        self.relations = Relations::default();
        for name in
            self.names_where(|process| process.record.removed.is_none() && !spec.processes.contains_key(&process.name))
        {
            self.update(&name, |process, context| {
                process.record.removed = Some(context.now.time);
                process.stop(Reason::Reloaded, AfterStop::Start(Cause::Launch), context);
            });
        }
        for (name, settings) in &spec.processes {
            if !self.processes.contains_key(name) {
                self.insert(Process::new(name.clone(), settings.clone(), Cause::Added, self.now.time));
            }
            self.update(name, |process, context| process.configure(settings.clone(), outdated, context));
        }
        self.configure_pods();
        self.relations = Relations::new(&spec, &last_spec, &self.processes, &mut self.pods);
        let waits =
            |process: &Process| matches!(process.record.phase, Phase::Pending { .. }) || process.is_queued_to_stop();
        self.index.woken.extend(self.names_where(waits));
    }
}
