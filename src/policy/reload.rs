//! Taking on a new spec, and touching only what it changes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Core;
use super::exit::Reason;
use super::process::{Process, Step};
use super::record::{Cause, Decider, Phase, Tally, Then};
use super::time::Time;
use crate::spec::{Name, ProcessSpec, Spec};

/// What a reload does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub start: Vec<Name>,
    pub stop: Vec<Name>,
    pub restart: Vec<Name>,
    /// Their settings change in place.
    pub update: Vec<Name>,
}

impl Core {
    /// What [`super::Event::Reload`] would do with this spec, found by trying it on copies.
    pub fn plan(&self, spec: &Spec) -> Plan {
        let gone = self.processes().filter(|process| !spec.processes.contains_key(&process.name));
        let mut plan = Plan { stop: gone.map(|process| process.name.clone()).collect(), ..Plan::default() };
        for (name, settings) in &spec.processes {
            let before = self.process(name);
            let mut after = before
                .cloned()
                .unwrap_or_else(|| Process::new(name.clone(), settings.clone(), Cause::Added, self.now.time));
            after.configure(
                settings.clone(),
                Cause::Added,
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
                (Some(before), _) if before.spec == after.spec => continue,
                _ => &mut plan.update,
            };
            list.push(name.clone());
        }
        plan
    }

    /// `cause` is what a process that is new to the config starts with.
    pub(super) fn reload(&mut self, spec: Arc<Spec>, cause: Cause) {
        if spec.daemon.restart_budget != self.spec.daemon.restart_budget {
            self.node.budget_full_at = self.now.time;
        }
        self.spec = spec.clone();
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
                self.insert(Process::new(name.clone(), settings.clone(), cause, self.now.time));
            }
            self.update(name, |process, step| process.configure(settings.clone(), cause, step));
        }
        self.index.woken.extend(self.names_where(|process| matches!(process.record.phase, Phase::Pending { .. })));
    }
}

impl Process {
    fn configure(&mut self, spec: Arc<ProcessSpec>, cause: Cause, step: &mut Step<'_>) {
        let now = step.now.time;
        let fingerprint = spec.exec.fingerprint();
        if let Some(run) = self.run_mut() {
            run.stop = (spec.stop.signal, spec.stop.target, spec.stop.grace);
        }
        self.spec = spec;

        let returned = self.record.removed.take().is_some();
        if returned {
            self.rerun(cause, now);
        }
        let changed = std::mem::replace(&mut self.record.fingerprint, fingerprint) != fingerprint;
        if changed {
            let Tally { strikes, trial_group, .. } = self.record.tally;
            self.record.tally = Tally { strikes, trial_group, ..Tally::default() };
        }
        let starts = match &self.record.phase {
            Phase::Live(run) if run.fingerprint != fingerprint => {
                return self.stop(Reason::Reloaded, Then::Start(Cause::Launch), step);
            }
            // `ready_after` may have become shorter than the run's age.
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

    fn runs_again(&self) -> bool {
        self.spec.autostart && !self.spec.run_once
    }

    /// Has a finished process run again, as in a new daemon. A limit once reached stays reached.
    pub(super) fn rerun(&mut self, cause: Cause, now: Time) {
        let again = match self.record.phase {
            Phase::Done { by: Decider::Policy | Decider::Rule, .. } => self.runs_again(),
            Phase::Done { by: Decider::MaxRestarts | Decider::BackoffLimit, .. } => {
                self.spec.essential && self.runs_again()
            }
            _ => false,
        };
        if again {
            self.record.phase = Phase::pending(cause, now);
        }
    }
}
