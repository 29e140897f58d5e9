//! Getting a container's image before it starts. A failed pull has a back-off of its own, and is no run.

use std::time::Duration;

use super::machine::{Context, Process};
use super::transient::PullState;
use super::verdict::backoff;
use crate::policy::model::{
    Action, AfterStop, Effect, Ending, Gate, Phase, PullError, Reason, RunEnd, StopStep, Termination, Time,
};
use crate::spec::Pull;
use crate::spec::duration::show;

/// What the pull policy makes of a process that needs its image.
#[derive(Debug, PartialEq)]
pub enum PullStep {
    UseWhatIsHere,
    Pull,
    Refuse,
}

impl PullStep {
    pub fn new(policy: Pull, is_here: bool) -> Self {
        match (policy, is_here) {
            (Pull::IfNotPresent | Pull::Never, true) => PullStep::UseWhatIsHere,
            (Pull::Always, _) | (Pull::IfNotPresent, false) => PullStep::Pull,
            (Pull::Never, false) => PullStep::Refuse,
        }
    }
}

impl Process {
    pub(crate) fn image_gate(&self) -> Option<Gate> {
        (self.spec.image().is_some() && !self.pulls.is_present)
            .then_some(Gate::Image { failed: self.pulls.failures > 0 })
    }

    fn awaits_image(&self) -> bool {
        matches!(self.record.phase, Phase::Pending { gate: Gate::Image { .. }, .. })
    }

    pub(crate) fn wants_pull(&self) -> bool {
        self.awaits_image() && !self.pulls.is_under_way && self.pulls.retry.is_none()
    }

    pub(crate) fn pull(&mut self, context: &mut Context<'_>) {
        self.pulls.began.get_or_insert(context.now.time);
        self.pulls.is_under_way = true;
        context.effects.push(Effect::Act(Action::Pull(self.name.clone())));
    }

    /// Pulls while the last run goes on. That time is not the next run's, so `startup_timeout` does not count it.
    pub(super) fn pull_next_image(&mut self, context: &mut Context<'_>) {
        let is_due = !self.pulls.is_under_way && self.pulls.retry.is_none_or(|retry| retry <= context.now.time);
        if is_due && self.awaits_next_image() && !self.awaits_image() {
            (self.pulls.is_under_way, self.pulls.retry) = (true, None);
            context.effects.push(Effect::Act(Action::Pull(self.name.clone())));
        }
    }

    pub(crate) fn pulled(&mut self, image: &str, result: Result<(), PullError>, now: Time) {
        if self.spec.image() != Some(image) || !std::mem::take(&mut self.pulls.is_under_way) {
            return;
        }
        match result {
            Ok(()) => self.pulls = PullState { is_present: true, began: self.pulls.began, ..PullState::default() },
            Err(cause) => {
                self.pulls.failures = self.pulls.failures.saturating_add(1);
                // A registry is never asked flat out, whatever the process's own waits are.
                let wait = backoff(&self.spec.backoff, self.pulls.failures).max(Duration::from_millis(100));
                self.pulls.retry = Some(now + wait);
                self.pulls.error = Some(cause);
            }
        }
        self.recheck_image_gate();
    }

    /// Has the next pull tried at once.
    pub(crate) fn forget_failed_pulls(&mut self) {
        (self.pulls.failures, self.pulls.retry, self.pulls.error) = (0, None, None);
        self.pulls.began.take_if(|_| !self.pulls.is_under_way);
        self.recheck_image_gate();
    }

    fn recheck_image_gate(&mut self) {
        if let Phase::Pending { gate: gate @ Gate::Image { .. }, .. } = &mut self.record.phase {
            *gate = Gate::Open;
        }
    }

    fn pull_deadline(&self) -> Option<Time> {
        Some(self.pulls.began? + self.spec.startup_timeout?)
    }

    pub(super) fn image_deadline(&self) -> Option<Time> {
        self.pulls.retry.into_iter().chain(self.pull_deadline()).min().filter(|_| self.awaits_image())
    }

    pub(super) fn tick_image(&mut self, context: &mut Context<'_>) {
        let now = context.now.time;
        if self.awaits_image() && self.pull_deadline().is_some_and(|deadline| deadline <= now) {
            let limit = show(self.spec.startup_timeout.unwrap_or_default());
            let cause = self.pulls.error.as_ref().map_or_else(String::new, |cause| format!(": {cause}"));
            let (reason, message) =
                (Reason::StartupTimeout, Some(format!("its image did not come within {limit}{cause}")));
            self.pulls.began = None;
            self.begin_run(self.record.runs + 1, now, context.now);
            let ending = Ending { reason, then: AfterStop::Policy, deadline: now, step: StopStep::Signalled, message };
            if let Some(run) = self.run_mut() {
                run.ending = Some(Box::new(ending));
            }
            let end = Termination::Unknown(reason);
            self.count_end(RunEnd { end, caused: Some(reason), length: Duration::ZERO, at: now }, context);
        } else if self.awaits_image() && self.pulls.retry.take_if(|retry| *retry <= now).is_some() {
            self.pull(context);
        }
    }

    /// Returns how long the run that is starting has waited for its image.
    pub(super) fn use_image(&mut self, now: Time) -> Duration {
        self.pulls.is_present &= self.spec.pull != Pull::Always;
        self.pulls.began.take().map_or(Duration::ZERO, |began| now.since(began))
    }
}
