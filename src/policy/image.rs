//! Getting a container's image before it starts. A failed pull has a back-off of its own, and is no run.

use std::time::Duration;

use super::event::{Action, Effect};
use super::exit::{Reason, Termination};
use super::process::{Process, Step};
use super::record::{Ending, Gate, Phase, StopStep, Then};
use super::time::Time;
use super::verdict::backoff;
use crate::spec::Pull;
use crate::spec::duration::show;

/// It is not stored: a new controller looks for the image again.
#[derive(Clone, Debug, Default)]
pub struct Pulls {
    is_present: bool,
    is_under_way: bool,
    /// When the next run began to wait for it.
    began: Option<Time>,
    failures: u32,
    pub retry: Option<Time>,
    pub error: Option<PullError>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum PullError {
    #[error("{0} is not here, and pull = \"Never\"")]
    Forbidden(String),
    /// This is what `dacapo image pull` said.
    #[error("{0}")]
    Failed(String),
}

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
    pub(super) fn image_gate(&self) -> Option<Gate> {
        (self.spec.image().is_some() && !self.pulls.is_present)
            .then_some(Gate::Image { failed: self.pulls.failures > 0 })
    }

    fn awaits_image(&self) -> bool {
        matches!(self.record.phase, Phase::Pending { gate: Gate::Image { .. }, .. })
    }

    pub(super) fn wants_pull(&self) -> bool {
        self.awaits_image() && !self.pulls.is_under_way && self.pulls.retry.is_none()
    }

    pub(super) fn pull(&mut self, step: &mut Step<'_>) {
        self.pulls.began.get_or_insert(step.now.time);
        self.pulls.is_under_way = true;
        step.effects.push(Effect::Act(Action::Pull(self.name.clone())));
    }

    pub(super) fn pulled(&mut self, image: &str, result: Result<(), PullError>, now: Time) {
        if self.spec.image() != Some(image) || !std::mem::take(&mut self.pulls.is_under_way) {
            return;
        }
        match result {
            Ok(()) => self.pulls = Pulls { is_present: true, began: self.pulls.began, ..Pulls::default() },
            Err(cause) => {
                self.pulls.failures = self.pulls.failures.saturating_add(1);
                // A registry is never asked flat out, whatever the process's own waits are.
                let wait = backoff(&self.spec.backoff, self.pulls.failures).max(Duration::from_millis(100));
                (self.pulls.retry, self.pulls.error) = (Some(now + wait), Some(cause));
            }
        }
        self.look_again();
    }

    fn look_again(&mut self) {
        if let Phase::Pending { gate: gate @ Gate::Image { .. }, .. } = &mut self.record.phase {
            *gate = Gate::Open;
        }
    }

    fn gives_up(&self) -> Option<Time> {
        Some(self.pulls.began? + self.spec.startup_timeout?)
    }

    pub(super) fn image_deadline(&self) -> Option<Time> {
        self.pulls.retry.into_iter().chain(self.gives_up()).min().filter(|_| self.awaits_image())
    }

    pub(super) fn tick_image(&mut self, step: &mut Step<'_>) {
        let now = step.now.time;
        if self.awaits_image() && self.gives_up().is_some_and(|deadline| deadline <= now) {
            let limit = show(self.spec.startup_timeout.unwrap_or_default());
            let cause = self.pulls.error.as_ref().map_or_else(String::new, |cause| format!(": {cause}"));
            let (reason, message) =
                (Reason::StartupTimeout, Some(format!("its image did not come within {limit}{cause}")));
            self.pulls.began = None;
            self.begin_run(self.record.runs + 1, now, step.now);
            let ending = Ending { reason, then: Then::Policy, deadline: now, step: StopStep::Signalled, message };
            self.run_mut().into_iter().for_each(|run| run.ending = Some(ending.clone()));
            self.finish(Termination::Unknown(reason), Duration::ZERO, now, step);
        } else if self.awaits_image() && self.pulls.retry.take_if(|retry| *retry <= now).is_some() {
            self.pull(step);
        }
    }

    /// Returns how long the run that is starting has waited for its image.
    pub(super) fn use_image(&mut self, now: Time) -> Duration {
        self.pulls.is_present &= self.spec.pull != Pull::Always;
        self.pulls.began.take().map_or(Duration::ZERO, |began| now.since(began))
    }
}
