//! The work around a run: `clean` and `pre_start` before it goes to the keeper, and `post_stop` before its end counts.
//!
//! The process is live during each, so whatever waits for a run's end waits for them too.

use std::time::Duration;

use super::health::Check;
use super::machine::{Context, Process};
use crate::policy::model::{
    Action, AfterStop, Cause, Effect, Ending, Outcome, Reason, Run, RunEnd, StopStep, Termination,
};
use crate::spec::{HookKind, Signal};

/// What `post_stop` is told of a run.
#[derive(Clone, Copy, Debug)]
pub struct HowItEnded {
    pub run: u64,
    pub reason: Reason,
    pub code: Option<i32>,
    pub signal: Option<Signal>,
}

impl Process {
    /// The check that the live run waits for while the keeper has nothing of it to run.
    pub(crate) fn check_around_run(&self) -> Option<Check> {
        let run = self.run()?;
        if run.post_stop.is_some() {
            return Some(Check::PostStop);
        }
        run.awaits.pre_start.then_some(if run.ending.is_none() { Check::PreStart } else { Check::KillPreStart })
    }

    /// The run whose `post_stop` is due. That of a lost run is made up for before the next run's `pre_start`.
    pub fn owed_post_stop(&self) -> Option<HowItEnded> {
        let run = self.run()?;
        if let Some((RunEnd { end, .. }, ending)) = run.post_stop.as_deref().zip(run.ending.as_ref()) {
            let (code, signal) = (end.code(), end.signal());
            return Some(HowItEnded { run: self.record.runs, reason: ending.reason, code, signal });
        }
        let lost =
            self.record.last_exit.as_ref().filter(|exit| run.awaits.pre_start && exit.outcome == Outcome::Lost)?;
        Some(HowItEnded { run: lost.run, reason: lost.reason, code: None, signal: None })
    }

    pub(super) fn has_hooks_before_run(&self) -> bool {
        let has = |kind| self.spec.hooks.contains_key(&kind);
        has(HookKind::PreStart) || (has(HookKind::PostStop) && self.last_outcome() == Some(Outcome::Lost))
    }

    pub(super) fn pass_clean(&mut self) {
        self.record.is_dirty = false;
        if let Some(run) = self.run_mut() {
            run.awaits.clean = false;
        }
    }

    pub(super) fn fail_clean(&mut self, cause: String, context: &mut Context<'_>) {
        self.finish(Termination::StartError(cause), Duration::ZERO, context.now.time, context);
    }

    /// A run that ends with nothing executed does not count, so a mistyped command costs no files.
    pub(super) fn note_use_of_folders(&mut self, reason: Reason) {
        let has_executed = self.run().is_some_and(|run| !run.awaits.clean)
            && (reason != Reason::StartError || self.spec.hooks.contains_key(&HookKind::PreStart));
        self.record.is_dirty = !self.spec.clean.is_empty() && (self.record.is_dirty || has_executed);
    }

    pub(super) fn pass_pre_start(&mut self, context: &mut Context<'_>) {
        // The program is executed with the settings of this moment, which a reload may have changed during the hook.
        let afresh = self.new_run(context.now.time);
        let Some(run) = self.run_mut() else { return };
        *run = Run { fingerprint: run.fingerprint, spared: run.spared, pulled_for: run.pulled_for, ..afresh };
        context.effects.push(Effect::Act(Action::Start(self.start_request())));
    }

    pub(super) fn fail_pre_start(&mut self, cause: &str, context: &mut Context<'_>) {
        self.stop_as_crash(Reason::HookFailed, format!("pre_start failed: {cause}"), None, context);
        self.end_unstarted(context);
    }

    /// The run has no length, so that a slow `pre_start` earns it nothing against the back-off.
    pub(super) fn end_unstarted(&mut self, context: &mut Context<'_>) {
        let Some(reason) = self.ending().map(|ending| ending.reason) else { return };
        self.finish(Termination::Unknown(reason), Duration::ZERO, context.now.time, context);
    }

    /// Returns whether the run's end has to wait. A new daemon counts a lost run at once, to decide on quarantine.
    pub(super) fn begin_post_stop(&mut self, ended: &RunEnd) -> bool {
        if !self.spec.hooks.contains_key(&HookKind::PostStop) {
            return false;
        }
        let (reason, _) = ended.end.classify(&self.spec, ended.caused, ended.length);
        let then = match reason.outcome() {
            Outcome::Lost => return false,
            Outcome::Stopped => AfterStop::Start(Cause::Launch),
            Outcome::Clean | Outcome::Crash => AfterStop::Policy,
        };
        let Some(run) = self.run_mut() else { return false };
        // Even a run that has ended by itself gets an ending, in which an operator can change what follows.
        let ending = Ending { reason, then, deadline: ended.at, step: StopStep::Signalled, message: None };
        run.ending.get_or_insert(Box::new(ending)).step = StopStep::Signalled;
        (run.main, run.ready, run.unkillable, run.awaits.pre_start) = (None, false, false, false);
        run.post_stop = Some(Box::new(ended.clone()));
        true
    }

    /// Counts the end that has waited for `post_stop`, if one has.
    pub(crate) fn end_post_stop(&mut self, context: &mut Context<'_>) {
        if let Some(ended) = self.run_mut().and_then(|run| run.post_stop.take()) {
            self.count_end(*ended, context);
        }
    }
}
