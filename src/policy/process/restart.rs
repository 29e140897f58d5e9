//! Restarting a live run, which is not stopped until the next can start.

use super::machine::{Context, Process};
use crate::policy::model::{AfterStop, Cause, Gate, Outcome, PendingRestart, Phase, Reason, StepProgress};

impl Process {
    pub(crate) fn restart(&mut self, reason: Reason, cause: Cause, context: &mut Context<'_>) {
        self.record.pending_restart = Some(PendingRestart { reason, cause });
        self.carry_out_pending_restart(context);
    }

    /// Whether all that a pending restart waits for is its `after`, which only the node can judge.
    pub(crate) fn restart_awaits_dependencies(&self) -> bool {
        self.record.pending_restart.is_some() && self.goes_on() && self.image_gate().is_none()
    }

    pub(crate) fn restart_now(&mut self, context: &mut Context<'_>) {
        if let Some(PendingRestart { reason, cause }) = self.record.pending_restart.take() {
            self.stop(reason, AfterStop::Start(cause), context);
            if reason == Reason::MemoryReached {
                self.note_memory_stop();
            }
        }
    }

    /// Whether the process has a run that nobody has asked to end.
    pub(crate) fn goes_on(&self) -> bool {
        self.run().is_some_and(|run| run.ending.is_none())
    }

    /// The number of the latest run that is over or ending. A wait for the process to be up looks at later ones.
    pub(crate) fn last_ended_run(&self) -> u64 {
        self.record.runs - u64::from(self.goes_on() && !self.has_pending_restart())
    }

    /// The restart that is pending for the process alone, or with its pod.
    pub(crate) fn pending_restart(&self) -> Option<PendingRestart> {
        self.record.pending_restart.or(self.record.in_launch.pending_relaunch)
    }

    pub(crate) fn has_pending_restart(&self) -> bool {
        self.pending_restart().is_some()
    }

    pub(crate) fn awaits_restart_for_reload(&self) -> bool {
        self.goes_on() && self.pending_restart().is_some_and(|pending| pending.reason == Reason::Reloaded)
    }

    pub(crate) fn cancel_pending_restart(&mut self) {
        (self.record.pending_restart, self.record.in_launch.pending_relaunch) = (None, None);
    }

    /// Whether a restart is coming, and its image is not here yet.
    pub(crate) fn awaits_next_image(&self) -> bool {
        (self.has_pending_restart() || self.awaits_rollout()) && self.image_gate().is_some()
    }

    pub(super) fn carry_out_pending_restart(&mut self, context: &mut Context<'_>) {
        let Some(PendingRestart { reason, cause }) = self.record.pending_restart else { return };
        if self.run().is_some() {
            // An operator waits for nobody.
            let can_start = self.image_gate().is_none() && (reason == Reason::Requested || self.spec.after.is_empty());
            if can_start || !self.goes_on() {
                self.restart_now(context);
            }
            return;
        }
        // The run has ended by itself meanwhile, and the next one is still owed to whoever asked for it.
        self.record.pending_restart = None;
        let would_wait = matches!(self.record.phase, Phase::Waiting { .. } | Phase::Held | Phase::Done { .. });
        if would_wait && !matches!(reason, Reason::LifetimeReached | Reason::MemoryReached) {
            self.record.phase = Phase::pending(cause, context.now.time);
        }
    }

    /// Whether the run has reached `max_lifetime` or `max_memory`, and nothing is being done about it yet.
    pub(crate) fn awaits_renewal(&self) -> bool {
        self.run().is_some_and(|run| run.is_spent()) && self.goes_on() && !self.is_being_replaced()
    }

    /// Whether `max_lifetime`, `max_memory` or a rollout has taken the process, and it is not back yet.
    pub(crate) fn is_being_replaced(&self) -> bool {
        let is_rolling = self.rollout_progress().is_some_and(|it| matches!(it, StepProgress::Begun { .. }));
        is_rolling || self.record.renews_run.is_some() || self.has_pending_restart()
    }

    pub(crate) fn renew(&mut self, context: &mut Context<'_>) {
        self.record.renews_run = Some(self.record.runs);
        let is_expired = self.run().is_some_and(|run| run.is_expired);
        self.restart(if is_expired { Reason::LifetimeReached } else { Reason::MemoryReached }, Cause::Launch, context);
    }

    pub(super) fn end_renewal(&mut self) {
        let Some(old_run) = self.record.renews_run else { return };
        let exited_clean = self.exit_after(old_run).is_some_and(|exit| exit.outcome == Outcome::Clean);
        // A run that lives out its own lifetime without ever being ready must not hold up the others for good.
        let is_up = self.record.runs > old_run && (self.is_ready() || self.run().is_some_and(|run| run.is_expired));
        let is_idle = matches!(self.record.phase, Phase::Done { .. } | Phase::Pending { gate: Gate::Lease, .. });
        let is_called_off = self.record.runs == old_run && self.goes_on() && !self.has_pending_restart();
        if exited_clean || is_up || is_idle || is_called_off || self.is_set_aside() || self.record.removed.is_some() {
            self.record.renews_run = None;
        }
    }
}
