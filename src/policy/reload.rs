//! Taking on a new spec, and touching only what it changes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Core;
use super::event::{Action, Effect};
use super::exit::Reason;
use super::process::{Process, Step};
use super::record::{Cause, Phase, Then};
use super::time::Time;
use crate::spec::{Name, ProcessSpec, Spec};

/// What a reload does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReloadPlan {
    pub start: Vec<Name>,
    pub stop: Vec<Name>,
    pub restart: Vec<Name>,
    /// Their settings change in place.
    pub update: Vec<Name>,
}

/// What becomes of a run whose process is to run something else now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outdated {
    Restart,
    /// It is left for [`super::Event::Roll`].
    Spare,
    /// It restarts, unless a rolling reload has spared it already.
    AsBefore,
}

impl Core {
    /// What [`super::Event::Reload`] would do with this spec, found by trying it on copies.
    pub fn plan(&self, spec: &Spec) -> ReloadPlan {
        let gone = self.processes().filter(|process| !spec.processes.contains_key(&process.name));
        let mut plan = ReloadPlan { stop: gone.map(|process| process.name.clone()).collect(), ..ReloadPlan::default() };
        for (name, settings) in &spec.processes {
            let before = self.process(name);
            let mut after = before
                .cloned()
                .unwrap_or_else(|| Process::new(name.clone(), settings.clone(), Cause::Added, self.now.time));
            after.configure(
                settings.clone(),
                Outdated::Restart,
                &mut Step { now: self.now, seed: 0, effects: &mut Vec::new() },
            );
            let before = before.filter(|process| process.record.removed.is_none());
            let list = match (before, &after.record.phase) {
                (Some(before), Phase::Live(run)) if run.ending.is_some() && before.state() != after.state() => {
                    &mut plan.restart
                }
                (_, Phase::Pending { .. }) if before.is_none_or(|before| before.state() != after.state()) => {
                    &mut plan.start
                }
                (Some(before), _) if before.spec == after.spec && self.has_same_pod(before, spec) => continue,
                _ => &mut plan.update,
            };
            list.push(name.clone());
        }
        plan
    }

    fn has_same_pod(&self, process: &Process, spec: &Spec) -> bool {
        process.spec.pod.as_ref().is_none_or(|member| self.spec.pods.get(&member.pod) == spec.pods.get(&member.pod))
    }

    pub(super) fn reload(&mut self, spec: Arc<Spec>, outdated: Outdated) {
        if spec.daemon.restart_budget != self.spec.daemon.restart_budget {
            self.node.budget_full_at = self.now.time;
        }
        self.last_order = std::mem::replace(&mut self.spec, spec.clone()).order.clone();
        for name in
            self.names_where(|process| process.record.removed.is_none() && !spec.processes.contains_key(&process.name))
        {
            self.update(&name, |process, step| {
                process.record.removed = Some(step.now.time);
                process.stop(Reason::Reloaded, Then::Start(Cause::Launch), step);
            });
        }
        for (name, settings) in &spec.processes {
            if !self.processes.contains_key(name) {
                self.insert(Process::new(name.clone(), settings.clone(), Cause::Added, self.now.time));
            }
            self.update(name, |process, step| process.configure(settings.clone(), outdated, step));
        }
        self.configure_pods();
        self.index.woken.extend(self.names_where(|process| matches!(process.record.phase, Phase::Pending { .. })));
    }
}

impl Process {
    fn configure(&mut self, spec: Arc<ProcessSpec>, outdated: Outdated, step: &mut Step<'_>) {
        let (cause, now) = (Cause::Added, step.now.time);
        let fingerprint = spec.exec.fingerprint();
        if let Some(run) = self.run_mut() {
            let is_the_images = spec.stop.defers_to_image && spec.image().is_some();
            run.stop = (if is_the_images { run.stop.0 } else { spec.stop.signal }, spec.stop.target, spec.stop.grace);
        }
        let was_scheduled = std::mem::replace(&mut self.spec, spec).is_scheduled();
        // Its probes may be others now, and a new controller has begun none.
        if !self.checks().is_empty() {
            step.effects.push(Effect::Act(Action::SyncChecks(self.name.clone())));
        }

        if self.record.phase == Phase::Quarantined {
            // Release 0.1.0 does not store since when, so its quarantines count from now.
            self.record.tally.quarantined_at.get_or_insert(now);
        }
        let returned = self.record.removed.take().is_some();
        if returned || (was_scheduled && !self.spec.is_scheduled()) {
            self.rerun(cause, now);
        }
        let changed = std::mem::replace(&mut self.record.fingerprint, fingerprint) != fingerprint;
        if changed {
            self.record.tally.clear_counts();
            self.pulls = Default::default();
            self.record.in_launch.passed = false;
        }
        if let Some(run) = self.run_mut() {
            let is_spared =
                outdated == Outdated::Spare || (outdated == Outdated::AsBefore && run.spared == Some(fingerprint));
            run.spared = (is_spared && run.fingerprint != fingerprint).then_some(fingerprint);
        }
        let starts = match &self.record.phase {
            Phase::Live(run) if run.fingerprint != fingerprint && run.spared.is_none() => {
                return self.stop(Reason::Reloaded, Then::Start(Cause::Launch), step);
            }
            // A time limit may have become shorter than the run's age.
            Phase::Live(_) => return self.tick(step),
            Phase::Dormant => self.spec.autostart,
            Phase::Pending { .. } => changed || returned,
            Phase::Waiting { .. } | Phase::Held => changed,
            Phase::Done { .. } => changed && self.runs_again(),
            Phase::Quarantined | Phase::Stopped => false,
        };
        if starts {
            self.record.phase = Phase::pending(cause, now);
        }
    }

    pub(super) fn roll(&mut self, step: &mut Step<'_>) {
        if self.run().is_some_and(|run| run.spared.is_some()) {
            self.stop(Reason::Reloaded, Then::Start(Cause::Launch), step);
        }
    }

    pub(super) fn runs_again(&self) -> bool {
        self.spec.autostart && !self.spec.run_once
    }

    /// Has a finished process run again, as in a new daemon. A limit once reached stays reached.
    pub(super) fn rerun(&mut self, cause: Cause, now: Time) {
        let Phase::Done { by, .. } = self.record.phase else { return };
        if self.runs_again() && (self.spec.essential || !by.is_limit()) {
            self.record.phase = Phase::pending(cause, now);
        }
    }
}
