//! Ending a run: its turn, `pre_stop`, the signal, and the grace period.

use std::time::Duration;

use super::machine::{Context, Process};
use crate::policy::model::{
    Action, AfterStop, Counter, Effect, Ending, Reason, StopSettings, StopStep, Termination, Time,
};
use crate::spec::{HookKind, Signal, StopTarget};

/// What is left of the grace period however long `pre_stop` took, as on the kubelet.
const LAST_GRACE: Duration = Duration::from_secs(2);

impl Process {
    /// Ends the live run, if there is one. If it is ending already, only an operator can change what follows.
    pub(crate) fn stop(&mut self, reason: Reason, then: AfterStop, context: &mut Context<'_>) {
        let Some(run) = self.run_mut() else { return };
        match run.ending.as_deref_mut() {
            Some(ending) if reason == Reason::Requested => ending.then = then,
            // The end was of what the process ran before, so it does not decide on what it is to run now.
            Some(ending)
                if reason == Reason::Reloaded && run.post_stop.is_some() && ending.then == AfterStop::Policy =>
            {
                ending.then = then
            }
            Some(_) => {}
            None => {
                let deadline = context.now.time + run.stop.grace;
                run.ending =
                    Some(Box::new(Ending { reason, then, deadline, step: StopStep::Queued(None), message: None }));
            }
        }
    }

    /// Ends the live run as a crash, without waiting for its dependants. `grace` replaces the usual grace period.
    pub(super) fn stop_as_crash(
        &mut self,
        reason: Reason,
        message: String,
        grace: Option<Duration>,
        context: &mut Context<'_>,
    ) {
        let Some(run) = self.run_mut().filter(|run| run.ending.is_none()) else { return };
        let (deadline, message) = (context.now.time, Some(message));
        let ending = Ending { reason, then: AfterStop::Policy, deadline, step: StopStep::Queued(None), message };
        run.ending = Some(Box::new(ending));
        self.begin_grace(grace, context);
    }

    pub(crate) fn ending(&self) -> Option<&Ending> {
        self.run()?.ending.as_deref()
    }

    pub(crate) fn begin_grace(&mut self, grace: Option<Duration>, context: &mut Context<'_>) {
        let has_hook = self.spec.hooks.contains_key(&HookKind::PreStop);
        let Some(run) = self.run_mut() else { return };
        let Some(ending) = &mut run.ending else { return };
        let grace = grace.unwrap_or(run.stop.grace);
        ending.deadline = context.now.time + grace;
        if has_hook && run.main.is_some() && !grace.is_zero() {
            ending.step = StopStep::PreStop;
        } else {
            self.send_signal(context);
        }
    }

    pub(super) fn send_signal(&mut self, context: &mut Context<'_>) {
        let Some(ending) = self.run_mut().and_then(|run| run.ending.as_deref_mut()) else { return };
        if std::mem::replace(&mut ending.step, StopStep::Signalled) == StopStep::PreStop {
            ending.deadline = ending.deadline.max(context.now.time + LAST_GRACE);
        }
        context.effects.extend(self.stop_action().map(Effect::Act));
    }

    /// Counts the end of the live run, and says so in its message, if the SIGKILL after its grace period caused it.
    pub(super) fn note_kill_after_grace(&mut self, end: &Termination, at: Time) {
        let Some(run) = self.run_mut() else { return };
        let StopSettings { signal, target, grace } = run.stop;
        let is_asked_for = signal == Signal::KILL || grace.is_zero();
        // A group may outlast its main process, whose code then says nothing of the kill.
        let is_killed = !is_asked_for
            && end.code().is_some_and(|code| code == Signal::KILL.exit_code() || target == StopTarget::Group);
        let is_over = |ending: &&mut Ending| ending.step == StopStep::Signalled && at >= ending.deadline;
        let Some(ending) = run.ending.as_deref_mut().filter(is_over).filter(|_| is_killed) else { return };
        let fault = ending.message.take().map_or_else(String::new, |fault| format!("{fault}; "));
        ending.message = Some(format!("{fault}killed by SIGKILL, as it outlasted its grace period after {signal}"));
        self.record.killed_after_grace_in = Some(self.record.runs);
        self.record.counters.add(Counter::GraceKills, 1);
    }

    pub(crate) fn stop_action(&self) -> Option<Action> {
        let StopSettings { signal, target, .. } = self.run().filter(|_| self.check_around_run().is_none())?.stop;
        let deadline = self.ending().filter(|ending| ending.step == StopStep::Signalled)?.deadline;
        Some(Action::Stop { name: self.name.clone(), run: self.record.runs, signal, target, deadline })
    }
}
