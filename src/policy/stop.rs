//! Ending a run: its turn, `pre_stop`, the signal, and the grace period.

use std::time::Duration;

use super::Core;
use super::event::{Action, Effect};
use super::exit::Reason;
use super::process::{Process, Step};
use super::record::{Ending, StopStep, Then};
use crate::spec::{HookKind, Name, instances};

/// What is left of the grace period however long `pre_stop` took, as on the kubelet.
const LAST_GRACE: Duration = Duration::from_secs(2);

impl Process {
    /// Ends the live run, if there is one. If it is ending already, only an operator can change what follows.
    pub(super) fn stop(&mut self, reason: Reason, then: Then, step: &mut Step<'_>) {
        let Some(run) = self.run_mut() else { return };
        match &mut run.ending {
            Some(ending) if reason == Reason::Requested => ending.then = then,
            Some(_) => {}
            None => {
                let deadline = step.now.time + run.stop.2;
                run.ending = Some(Ending { reason, then, deadline, step: StopStep::Queued(None), message: None });
            }
        }
    }

    /// Ends the live run as a crash, without waiting for anyone. `grace` is in place of the usual.
    pub(super) fn fault(&mut self, reason: Reason, message: String, grace: Option<Duration>, step: &mut Step<'_>) {
        let Some(run) = self.run_mut().filter(|run| run.ending.is_none()) else { return };
        let (deadline, message) = (step.now.time, Some(message));
        run.ending = Some(Ending { reason, then: Then::Policy, deadline, step: StopStep::Queued(None), message });
        self.begin_grace(grace, step);
    }

    pub(super) fn ending(&self) -> Option<&Ending> {
        self.run()?.ending.as_ref()
    }

    fn begin_grace(&mut self, grace: Option<Duration>, step: &mut Step<'_>) {
        let has_hook = self.spec.hooks.contains_key(&HookKind::PreStop);
        let Some(run) = self.run_mut() else { return };
        let Some(ending) = &mut run.ending else { return };
        let grace = grace.unwrap_or(run.stop.2);
        ending.deadline = step.now.time + grace;
        match has_hook && run.birth.is_some() && !grace.is_zero() {
            true => ending.step = StopStep::PreStop,
            false => self.send_signal(step),
        }
    }

    pub(super) fn send_signal(&mut self, step: &mut Step<'_>) {
        let Some(ending) = self.run_mut().and_then(|run| run.ending.as_mut()) else { return };
        if std::mem::replace(&mut ending.step, StopStep::Signalled) == StopStep::PreStop {
            ending.deadline = ending.deadline.max(step.now.time + LAST_GRACE);
        }
        step.effects.extend(self.stop_action().map(Effect::Act));
    }

    pub(super) fn stop_action(&self) -> Option<Action> {
        let (signal, target, _) = self.run()?.stop;
        let deadline = self.ending().filter(|ending| ending.step == StopStep::Signalled)?.deadline;
        Some(Action::Stop { name: self.name.clone(), run: self.record.runs, signal, target, deadline })
    }
}

impl Core {
    /// Begins a queued stop, unless something that depends on the process is ending too.
    pub(super) fn consider_stop(&mut self, name: &Name) {
        let Some(process) = self.process(name) else { return };
        // Those that have left the config keep its order among themselves.
        let is_removed = process.record.removed.is_some();
        let order = if is_removed { &self.last_order } else { &self.spec.order };
        let goes_first = |other: &&Process| {
            other.run().is_some_and(|run| run.ending.is_some() && !run.unkillable)
                && other.record.removed.is_some() == is_removed
                && !self.spec.are_apart(name, &other.name)
        };
        let mut followers = order.followers(name).flat_map(|follower| instances(&self.processes, follower));
        let first = followers.find(|(_, other)| goes_first(&&***other)).map(|(other, _)| other.clone());
        drop(followers);
        self.update(name, |process, step| match (first, process.run_mut().and_then(|run| run.ending.as_mut())) {
            (Some(first), Some(ending)) => ending.step = StopStep::Queued(Some(first)),
            _ => process.begin_grace(None, step),
        });
    }
}
