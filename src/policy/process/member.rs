//! A process's part in the launches of its pod.

use super::machine::Process;
use super::verdict::{EndedRun, policy_restarts};
use crate::policy::model::{AfterStop, Cause, Decider, InLaunch, Outcome, Phase, Record, State, Time};
use crate::spec::{Name, Role, RuleAction};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Launch {
    /// The launch begins a new job, with new limits.
    Fresh,
    /// Back-off and limits carry over.
    Again,
    /// A new daemon launches the pod again. Back-off and limits carry over, and a slot's work that is done stays done.
    Resumed,
}

impl Process {
    pub(crate) fn role(&self) -> Option<Role> {
        self.spec.pod.as_ref().map(|member| member.role)
    }

    pub(crate) fn pod_name(&self) -> Option<&Name> {
        self.spec.pod.as_ref().map(|member| &member.pod)
    }

    /// Counts an exit for the pod. An exit that calls for a relaunch restarts the process under any policy.
    pub(super) fn count_for_pod(&mut self, exit: &mut EndedRun) {
        let Some(member) = &self.spec.pod else { return };
        let Record { in_launch, tally, .. } = &mut *self.record;
        let failed =
            exit.outcome != Outcome::Clean && !matches!(exit.rule, Some(RuleAction::Succeed | RuleAction::Fail));
        in_launch.crashes = in_launch.crashes.saturating_add(u32::from(failed && exit.outcome == Outcome::Crash));
        let is_final =
            matches!(exit.rule, None | Some(RuleAction::Crash)) && !policy_restarts(&self.spec, exit.outcome);
        let is_retried = member.retries_whole && (is_final || exit.rule == Some(RuleAction::RestartUncounted));
        in_launch.wants_relaunch = exit.rule == Some(RuleAction::RestartPod)
            || (failed && (is_retried || member.relaunch_after.is_some_and(|limit| in_launch.crashes >= limit)));
        let is_counted = failed && !matches!(exit.rule, Some(RuleAction::RestartUncounted | RuleAction::RestartAfresh));
        if is_counted && (member.role != Role::Sidecar || in_launch.wants_relaunch) {
            tally.pod_failures = tally.pod_failures.saturating_add(1);
        }
        if in_launch.wants_relaunch && is_final {
            exit.rule = Some(RuleAction::RestartPod);
        }
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.state() == State::Succeeded || (self.role() == Some(Role::Sidecar) && self.state() == State::Running)
    }

    /// A job or a loop may end each run before it counts as ready.
    pub(crate) fn works_without_readiness(&self) -> bool {
        !self.must_be_ready() && self.last_outcome() == Some(Outcome::Clean)
    }

    /// Whether an operator, or quarantine, keeps the process out of any launch.
    pub(crate) fn is_set_aside(&self) -> bool {
        matches!(self.record.phase, Phase::Stopped | Phase::Dormant | Phase::Quarantined)
    }

    /// Whether an operator has stopped the process, or is stopping it, or has never started it.
    pub(crate) fn is_kept_stopped(&self) -> bool {
        matches!(self.record.phase, Phase::Stopped | Phase::Dormant)
            || self.ending().is_some_and(|ending| ending.then == AfterStop::StayStopped)
    }

    /// Whether a slot that goes by with no run of the process is a miss. A standby leaves its slots to another node.
    pub(crate) fn is_expected_in_slots(&self) -> bool {
        !self.is_kept_stopped() && self.lease_holder().is_none()
    }

    pub(crate) fn join_launch(&mut self, launch: Launch, now: Time) {
        self.record.in_launch = InLaunch::default();
        if launch == Launch::Fresh {
            self.record.tally.clear_counts();
        }
        let is_slots_work = self.spec.is_scheduled() && self.role() == Some(Role::Main);
        let cause = match self.record.phase {
            Phase::Pending { cause, .. } if launch != Launch::Fresh || cause == Cause::Operator => cause,
            Phase::Done { by, .. } if by.is_limit() && launch == Launch::Again => return,
            Phase::Done { .. } if launch == Launch::Resumed && self.stays_at_limit() => return,
            Phase::Done { by, .. } if self.spec.run_once && by != Decider::Pod => return,
            Phase::Done { .. } if launch == Launch::Resumed && is_slots_work => return,
            Phase::Waiting { .. } | Phase::Held if launch != Launch::Fresh => return,
            Phase::Done { .. } | Phase::Pending { .. } | Phase::Waiting { .. } | Phase::Held => Cause::Launch,
            Phase::Live(_) | Phase::Stopped | Phase::Dormant | Phase::Quarantined => return,
        };
        self.record.phase = Phase::pending(cause, now);
    }
}
