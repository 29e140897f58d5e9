//! Giving a process new settings.

use std::sync::Arc;

use super::machine::{Context, Process};
use super::transient::PullState;
use crate::policy::model::{
    Action, AfterStop, Cause, Effect, Finished, Outcome, Phase, Reason, State, StopSettings, Time,
};
use crate::spec::{ProcessSpec, Restart, Role};

/// What becomes of a run whose process is to run something else now.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OutdatedRun {
    Restart,
    /// The run is left for a rollout to restart.
    Spare,
    /// The run restarts, unless a rolling reload has spared it already.
    AsBefore,
}

/// What a process has to know of a reload, besides its own settings.
#[derive(Clone, Copy)]
pub(crate) struct Reconfiguration {
    pub outdated: OutdatedRun,
    pub is_rollback: bool,
    pub is_pod_up: bool,
    /// The process is known to be a job, and not a service that has happened to exit clean.
    pub is_job: bool,
}

impl Reconfiguration {
    pub const AT_ONCE: Self =
        Self { outdated: OutdatedRun::Restart, is_rollback: false, is_pod_up: false, is_job: false };
}

/// What a reload has done to a process.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reconfigured {
    Untouched,
    /// A new run is on its way.
    Starts,
    Spared,
    /// What the process runs has changed, and that calls for no new run.
    Changed,
}

impl Process {
    pub(crate) fn configure(
        &mut self,
        spec: Arc<ProcessSpec>,
        how: Reconfiguration,
        context: &mut Context<'_>,
    ) -> Reconfigured {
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
        let (returned, finished) = (self.record.removed.take().is_some(), self.record.phase.finished());
        let changed = std::mem::replace(&mut self.record.fingerprint, fingerprint) != fingerprint;
        if changed {
            self.record.tally.clear_counts();
            self.pulls = PullState::default();
        }
        // An init step runs once in a launch. If it has changed, it is the whole pod that is launched afresh.
        let is_init_step = self.role() == Some(Role::Init);
        let is_passed_step = is_init_step && how.is_pod_up && self.record.in_launch.passed && finished.is_some();
        let is_finished_job = self.record.finished_before_reload.is_some()
            || (finished.is_some() && returned)
            || (self.state() == State::Succeeded && (how.is_job || self.spec.restart == Restart::Never));
        let stays_finished =
            how.is_rollback && (changed || returned) && is_finished_job && !(is_init_step && how.is_pod_up);
        if stays_finished {
            self.finish_as_before(context);
        }
        if is_passed_step || stays_finished {
            return if changed { Reconfigured::Changed } else { Reconfigured::Untouched };
        }
        self.record.in_launch.passed &= !changed;
        if returned || (was_scheduled && !self.spec.is_scheduled()) {
            self.rerun(cause, now);
        }
        let starts = match &self.record.phase {
            Phase::Live(_) => return self.configure_run(how.outdated, changed || returned, context),
            Phase::Dormant => self.spec.autostart,
            Phase::Pending { .. } => changed || returned || finished.is_some(),
            Phase::Waiting { .. } | Phase::Held => changed,
            Phase::Done { .. } => changed && self.runs_again(),
            Phase::Quarantined | Phase::Stopped => false,
        };
        if !starts {
            return if changed { Reconfigured::Changed } else { Reconfigured::Untouched };
        }
        if !is_init_step && !how.is_rollback {
            self.record.finished_before_reload = self.record.finished_before_reload.or(finished);
        }
        self.record.phase = Phase::pending(cause, now);
        Reconfigured::Starts
    }

    fn configure_run(&mut self, outdated: OutdatedRun, changed: bool, context: &mut Context<'_>) -> Reconfigured {
        let (fingerprint, was_pending) = (self.record.fingerprint, self.has_pending_restart());
        let Some(run) = self.run_mut() else { return Reconfigured::Untouched };
        let (is_outdated, was_spared) = (run.fingerprint != fingerprint, run.spared == Some(fingerprint));
        let is_spared =
            is_outdated && (outdated == OutdatedRun::Spare || (outdated == OutdatedRun::AsBefore && was_spared));
        run.spared = is_spared.then_some(fingerprint);
        if is_spared || !is_outdated {
            self.record.pending_restart.take_if(|pending| pending.reason == Reason::Reloaded);
        } else if self.record.pending_restart.is_none() {
            self.restart(Reason::Reloaded, Cause::Launch, context);
        }
        // A time limit may have become shorter than the run's age.
        self.tick(context);

        let will_start = self.ending().is_none_or(|it| matches!(it.then, AfterStop::Start(_) | AfterStop::Policy));
        let is_new_to_it = changed || outdated != OutdatedRun::AsBefore;
        if !will_start {
            if changed { Reconfigured::Changed } else { Reconfigured::Untouched }
        } else if is_outdated && is_new_to_it && is_spared {
            Reconfigured::Spared
        } else if (is_outdated && is_new_to_it) || (changed && !self.goes_on()) {
            Reconfigured::Starts
        } else if changed || (was_pending && !self.has_pending_restart()) {
            Reconfigured::Changed
        } else {
            Reconfigured::Untouched
        }
    }

    /// Puts back how a job had finished before the reload that is being rolled back, unless it has succeeded since.
    pub(crate) fn finish_as_before(&mut self, context: &mut Context<'_>) {
        let earlier =
            self.record.finished_before_reload.filter(|_| self.state() != State::Succeeded && !self.is_set_aside());
        let Some(finished @ Finished { succeeded, by }) = earlier else { return };
        self.stop(Reason::Reloaded, AfterStop::Finish { succeeded, by }, context);
        self.cancel_pending_restart();
        let fingerprint = self.record.fingerprint;
        match self.run_mut() {
            Some(run) => {
                run.spared = Some(fingerprint);
                if let Some(ending) = run.ending.as_deref_mut().filter(|ending| ending.then != AfterStop::StayStopped) {
                    ending.then = AfterStop::Finish { succeeded, by };
                }
            }
            None => self.record.phase = finished.into(),
        }
        self.record.is_rolled_back =
            self.record.phase.finished().is_none() || self.last_outcome() != Some(Outcome::Clean);
    }

    /// Starts what a rolling reload has changed the process to, unless that has happened by itself.
    pub(crate) fn roll(&mut self, context: &mut Context<'_>) {
        let has_run_since = self.record.rollout.as_ref().is_none_or(|part| part.after_run != Some(self.record.runs));
        if self.run().is_some_and(|run| run.spared.is_some()) {
            self.restart(Reason::Reloaded, Cause::Launch, context);
        } else if self.record.phase.finished().is_some() && !has_run_since && self.runs_again() {
            self.record.phase = Phase::pending(Cause::Launch, context.now.time);
        }
    }

    /// Whether the live run was started with something other than what the config now says.
    pub fn has_outdated_run(&self) -> bool {
        self.goes_on() && self.run().is_some_and(|run| run.fingerprint != self.record.fingerprint)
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
        if self.resets_limits() {
            self.reset_limits(now);
        }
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
