//! What a reload would do, without doing it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::policy::model::{Cause, Phase};
use crate::policy::node::core::Core;
use crate::policy::process::{Context, Process, Reconfiguration, Reconfigured};
use crate::spec::{Name, Spec, base_name};

/// What a reload does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReloadPlan {
    pub start: Vec<Name>,
    pub stop: Vec<Name>,
    pub restart: Vec<Name>,
    /// The settings of these processes change in place.
    pub update: Vec<Name>,
    /// These pods or processes have changed, and will not run because they run once and have finished.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub finished: BTreeSet<Name>,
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
            let reconfigured = after.configure(settings.clone(), how, context);
            let starts = reconfigured == Reconfigured::Starts;
            if reconfigured == Reconfigured::Changed && settings.run_once && after.record.phase.finished().is_some() {
                plan.finished.insert(base_name(after.pod_name().unwrap_or(name)).into());
            }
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
}
