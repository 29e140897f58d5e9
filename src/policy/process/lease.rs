//! Running a process only while this node holds its Lease.

use super::machine::{Context, Process};
use crate::policy::model::{AfterStop, Cause, Effect, Ending, Gate, LeaseStatus, Phase, Reason, StopStep, Wait};
use crate::spec::Signal;

/// What a process wants done about its Lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseIntent {
    Acquire,
    /// Renew the Lease if this node holds it.
    Keep,
    Release,
}

impl Process {
    pub fn lease_intent(&self) -> LeaseIntent {
        if self.record.removed.is_some() && self.run().is_none() {
            return LeaseIntent::Release;
        }
        match &self.record.phase {
            Phase::Live(_) => LeaseIntent::Keep,
            Phase::Pending { gate: Gate::Lease, .. } => LeaseIntent::Acquire,
            Phase::Pending { gate: Gate::Schedule | Gate::Image { failed: true }, .. } => LeaseIntent::Release,
            Phase::Pending { .. } | Phase::Waiting { wait: Wait::Pace | Wait::Backoff, .. } if !self.is_stuck() => {
                LeaseIntent::Keep
            }
            Phase::Pending { .. }
            | Phase::Waiting { .. }
            | Phase::Held
            | Phase::Quarantined
            | Phase::Stopped
            | Phase::Dormant
            | Phase::Done { .. } => LeaseIntent::Release,
        }
    }

    pub(crate) fn lease_gate(&self) -> Option<Gate> {
        let lease = &self.spec.exec.singleton.as_ref()?.lease;
        (!matches!(&self.lease, LeaseStatus::Held(held) if held == lease)).then_some(Gate::Lease)
    }

    pub fn lease_holder(&self) -> Option<&str> {
        if let LeaseStatus::Standby(holder) = &self.lease { holder.as_deref() } else { None }
    }

    /// Without the Lease a run is killed at once, with no hook and no grace.
    pub(crate) fn set_lease_status(&mut self, status: LeaseStatus, context: &mut Context<'_>) {
        let is_held = matches!(status, LeaseStatus::Held(_));
        self.lease = status;
        match &mut self.record.phase {
            Phase::Pending { gate: gate @ Gate::Lease, .. } if is_held => *gate = Gate::Open,
            Phase::Live(run) if !is_held => {
                let (deadline, then) = (context.now.time, AfterStop::Start(Cause::Launch));
                let ending = run.ending.get_or_insert(Box::new(Ending {
                    reason: Reason::Fenced,
                    then,
                    deadline,
                    step: StopStep::Signalled,
                    message: None,
                }));
                ending.deadline = deadline;
                ending.step = StopStep::Signalled;
                run.stop.signal = Signal::KILL;
                context.effects.extend(self.stop_action().map(Effect::Act));
            }
            Phase::Live(_)
            | Phase::Pending { .. }
            | Phase::Waiting { .. }
            | Phase::Held
            | Phase::Quarantined
            | Phase::Stopped
            | Phase::Dormant
            | Phase::Done { .. } => {}
        }
    }
}
