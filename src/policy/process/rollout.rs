//! A process's part in a rollout: when its step is done, and when it halts the rollout.

use super::machine::{Context, Process};
use crate::policy::model::{
    Effect, Exit, InRollout, Obstacle, Outcome, RolloutCause, RolloutStep, Run, State, StateReason, StepProgress, Time,
    Unproven,
};
use crate::spec::duration::show;
use crate::spec::{ProbeKind, Role};

impl Process {
    pub(crate) fn rollout_progress(&self) -> Option<&StepProgress> {
        Some(&self.record.rollout.as_ref()?.progress)
    }

    /// Whether a rollout has yet to restart the process. One that has halted for its image still wants that.
    pub(crate) fn awaits_rollout(&self) -> bool {
        self.record.rollout.as_ref().is_some_and(|part| match &part.progress {
            StepProgress::Queued | StepProgress::Next { .. } => part.restarts,
            StepProgress::Halted(obstacle) => part.restarts && matches!(obstacle, Obstacle::NoImage(_)),
            StepProgress::Begun { .. } | StepProgress::Done => false,
        })
    }

    pub(crate) fn set_rollout_progress(&mut self, progress: StepProgress) {
        if let Some(part) = &mut self.record.rollout {
            part.progress = progress;
        }
    }

    pub(crate) fn announce_step(&self, text: String, context: &mut Context<'_>) {
        if let Some(part) = &self.record.rollout {
            context.effects.push(Effect::AnnounceStep(RolloutStep { id: part.id, text }));
        }
    }

    pub(super) fn exit_after(&self, run: u64) -> Option<&Exit> {
        self.record.last_exit.as_ref().filter(|exit| exit.run > run)
    }

    pub(super) fn rollout_deadline(&self) -> Option<Time> {
        match *self.rollout_progress()? {
            StepProgress::Next { since } | StepProgress::Begun { since, ready_since: None } => {
                Some(since + self.spec.rollout.timeout)
            }
            StepProgress::Begun { ready_since: Some(since), .. } => Some(since + self.spec.rollout.pause),
            StepProgress::Queued | StepProgress::Done | StepProgress::Halted(_) => None,
        }
    }

    pub(super) fn follow_rollout(&mut self, context: &mut Context<'_>) {
        let Some(part) = self.record.rollout.as_deref() else { return };
        let (now, name) = (context.now.time, &self.name);
        let failure = self.failure_in_rollout(part).map(StepProgress::Halted);
        let progress = match part.progress {
            StepProgress::Halted(_) => return,
            StepProgress::Queued => failure,
            StepProgress::Done => {
                let has_lost_readiness =
                    !part.until_done && !self.is_ready() && self.result_without_readiness(part).is_none();
                if has_lost_readiness && failure.is_none() {
                    self.announce_step(format!("{name} is no longer ready"), context);
                }
                let reopened = || self.dead_end().unwrap_or(StepProgress::Begun { since: now, ready_since: None });
                failure.or(has_lost_readiness.then(reopened))
            }
            StepProgress::Next { since } => failure.or_else(|| self.timeout(since, now)),
            StepProgress::Begun { .. } if failure.is_some() => failure,
            StepProgress::Begun { since, ready_since } => {
                let is_ready = self.is_ready() && !part.until_done && Some(self.record.runs) > part.after_run;
                let (was_ready, pause) = (ready_since.is_some(), self.spec.rollout.pause);
                let ready_since = is_ready.then(|| ready_since.unwrap_or(now));
                if let Some(result) = self.result_without_readiness(part) {
                    self.announce_step(format!("{name} {result}"), context);
                    Some(StepProgress::Done)
                } else if ready_since.is_some_and(|since| now >= since + pause) {
                    self.announce_step(format!("{name} is ready"), context);
                    Some(StepProgress::Done)
                } else if is_ready {
                    if !was_ready {
                        self.announce_step(format!("{name} is up, and must stay ready for {}", show(pause)), context);
                    }
                    Some(StepProgress::Begun { since, ready_since })
                } else {
                    let waits = StepProgress::Begun { since, ready_since };
                    self.dead_end().or_else(|| self.timeout(since, now)).or(Some(waits))
                }
            }
        };
        if let Some(progress) = progress {
            self.set_rollout_progress(progress);
        }
    }

    /// The mark outlasts the rollout, so that a later one does not go past a process that this one has broken.
    pub(super) fn note_proof(&mut self) {
        let earlier = self.record.unproven;
        self.record.unproven = match self.record.rollout.as_deref() {
            Some(part) if part.progress == StepProgress::Done => None,
            Some(part) if !self.awaits_rollout() && !self.was_spared_by_halt(part) => {
                // A rolling restart does not make a reload's config any better.
                let cause = earlier.map(|it| it.cause).filter(|it| *it == RolloutCause::Reload).unwrap_or(part.cause);
                let unproven = Unproven { cause, until_done: part.until_done };
                let has_healed = matches!(part.progress, StepProgress::Halted(_)) && self.is_well(unproven);
                (!has_healed).then_some(unproven)
            }
            Some(_) => earlier,
            None => earlier.filter(|unproven| !self.is_well(*unproven) && self.record.removed.is_none()),
        };
    }

    fn is_well(&self, Unproven { until_done, .. }: Unproven) -> bool {
        let has_ended_clean = matches!(self.state(), State::Succeeded | State::CleanLoop);
        // A run that crashes some time after it is ready looks well for that long.
        let has_lasted = |run: &Run| run.seen.since(run.started) > self.spec.backoff.reset_after;
        let is_steady = self.record.tally.series == 0 || self.run().is_some_and(has_lasted);
        (has_ended_clean && (until_done || !self.must_be_ready())) || (!until_done && self.is_ready() && is_steady)
    }

    /// Whether the rollout has halted at the process before it stopped the old run.
    pub(crate) fn was_spared_by_halt(&self, part: &InRollout) -> bool {
        let has_new_run = part.after_run.is_some_and(|old| self.record.runs > old);
        matches!(part.progress, StepProgress::Halted(_)) && part.restarts && !has_new_run && self.goes_on()
    }

    /// A server that exits 0 at once is no job and no loop: it has said how to tell that it works.
    pub(super) fn must_be_ready(&self) -> bool {
        self.spec.notify || self.spec.probes.contains_key(&ProbeKind::Readiness)
    }

    /// A crash of a new run, or a failed pull, halts the rollout whether or not it has come to the process.
    fn failure_in_rollout(&self, part: &InRollout) -> Option<Obstacle> {
        let has_failed = |exit: &&Exit| matches!(exit.outcome, Outcome::Crash | Outcome::Lost);
        let crash = part.after_run.and_then(|run| self.exit_after(run)).filter(has_failed);
        if let Some(exit) = crash.filter(|_| self.state() != State::Succeeded) {
            return Some(Obstacle::Crashed(Box::new(exit.clone())));
        }
        let (_, reason) = self.state_and_reason();
        let wants_image = self.awaits_next_image() || reason == Some(StateReason::ImagePullBackOff);
        let error = self.pulls.error.as_ref().filter(|_| wants_image && part.progress != StepProgress::Done)?;
        Some(Obstacle::NoImage(error.to_string()))
    }

    /// The words for a step that is done although no run of it is ready.
    fn result_without_readiness(&self, part: &InRollout) -> Option<&'static str> {
        let is_clean = |exit: &Exit| exit.outcome == Outcome::Clean;
        let exited_clean = part.after_run.and_then(|run| self.exit_after(run)).is_some_and(is_clean);
        let may_end = part.until_done || !self.must_be_ready() || self.role() == Some(Role::Sidecar);
        match self.state_and_reason() {
            _ if self.has_pending_restart() => None,
            (State::Succeeded, _) if may_end => Some("has succeeded"),
            _ if exited_clean && may_end => Some("has exited clean"),
            (_, Some(StateReason::Scheduled)) => Some("waits for its schedule"),
            (_, Some(StateReason::Standby)) if !part.restarts => Some("is a standby"),
            _ => None,
        }
    }

    fn dead_end(&self) -> Option<StepProgress> {
        let (state, reason) = self.state_and_reason();
        let is_dead_end = (self.is_stuck() && !self.has_pending_restart()) || reason == Some(StateReason::Standby);
        let reason = reason.filter(|_| is_dead_end)?.to_string();
        Some(StepProgress::Halted(Obstacle::Stuck { state, reason }))
    }

    fn timeout(&self, since: Time, now: Time) -> Option<StepProgress> {
        let limit = self.spec.rollout.timeout;
        (now >= since + limit).then(|| StepProgress::Halted(Obstacle::TimedOut { limit, detail: self.delay() }))
    }

    /// What a step that has timed out was waiting for.
    fn delay(&self) -> String {
        let has_begun = matches!(self.rollout_progress(), Some(StepProgress::Begun { .. }));
        let failing = self.check_history.probes.iter().find_map(|(kind, it)| Some((kind, it.last.as_ref().err()?)));
        match (self.state_and_reason(), failing) {
            _ if self.awaits_next_image() => "its image is still being pulled".to_owned(),
            _ if !has_begun => "it still waits for an image, another replica, or what its `after` asks".to_owned(),
            ((State::Running | State::Starting, _), Some((kind, cause))) => {
                format!("it is not ready; its {kind} probe said: {cause}")
            }
            ((state, Some(reason)), _) => format!("it is {state} ({reason})"),
            ((state, None), _) => format!("it is still {state}, and its step is not done"),
        }
    }
}
