//! Giving a process new settings.

use std::sync::Arc;

use super::machine::{Context, Process};
use super::transient::PullState;
use crate::policy::model::{Action, AfterStop, Cause, Effect, Phase, Reason, StopSettings, Time};
use crate::spec::ProcessSpec;

/// What becomes of a run whose process is to run something else now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outdated {
    Restart,
    /// The run is left for a rollout to restart.
    Spare,
    /// The run restarts, unless a rolling reload has spared it already.
    AsBefore,
}

impl Process {
    pub(crate) fn configure(&mut self, spec: Arc<ProcessSpec>, outdated: Outdated, context: &mut Context<'_>) {
        let (cause, now) = (Cause::Added, context.now.time);
        let fingerprint = spec.exec.fingerprint();
        if let Some(run) = self.run_mut() {
            let keeps_image_signal = spec.stop.defers_to_image && spec.image().is_some();
            let signal = if keeps_image_signal { run.stop.signal } else { spec.stop.signal };
            run.stop = StopSettings { signal, target: spec.stop.target, grace: spec.stop.grace };
        }
        let was_scheduled = std::mem::replace(&mut self.spec, spec).is_scheduled();
        // The process's probes may have changed, and a new controller has begun none.
        if !self.checks().is_empty() {
            context.effects.push(Effect::Act(Action::SyncChecks(self.name.clone())));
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
            self.pulls = PullState::default();
            self.record.in_launch.passed = false;
        }
        if let Some(run) = self.run_mut() {
            let is_spared =
                outdated == Outdated::Spare || (outdated == Outdated::AsBefore && run.spared == Some(fingerprint));
            run.spared = (is_spared && run.fingerprint != fingerprint).then_some(fingerprint);
        }
        let starts = match &self.record.phase {
            Phase::Live(run) if run.fingerprint != fingerprint && run.spared.is_none() => {
                return self.stop(Reason::Reloaded, AfterStop::Start(Cause::Launch), context);
            }
            // A time limit may have become shorter than the run's age.
            Phase::Live(_) => return self.tick(context),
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

    pub(crate) fn roll(&mut self, context: &mut Context<'_>) {
        if self.run().is_some_and(|run| run.spared.is_some()) {
            self.stop(Reason::Reloaded, AfterStop::Start(Cause::Launch), context);
        }
    }

    pub(crate) fn runs_again(&self) -> bool {
        self.spec.autostart && !self.spec.run_once
    }

    /// Makes a finished process run again, as in a new daemon. A limit once reached stays reached.
    fn rerun(&mut self, cause: Cause, now: Time) {
        let Phase::Done { by, .. } = self.record.phase else { return };
        if self.runs_again() && (self.spec.essential || !by.is_limit()) {
            self.record.phase = Phase::pending(cause, now);
        }
    }

    /// Prepares a process that has no live run for a new daemon.
    pub(crate) fn start_afresh(&mut self, now: Time) {
        if self.spec.essential {
            self.record.tally.restarts = 0;
            self.record.tally.failures = 0;
            self.record.tally.pod_failures = 0;
        }
        if self.spec.pod.is_none() || self.spec.essential {
            self.rerun(Cause::Launch, now);
        }
    }
}
