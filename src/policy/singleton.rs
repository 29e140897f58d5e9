//! Running a process only while this node holds its Lease.

use super::Core;
use super::event::Effect;
use super::exit::Reason;
use super::process::{Process, Step};
use super::record::{Cause, Ending, Gate, Phase, StopStep, Then, Wait};
use crate::spec::{Name, Singleton};

/// What is known of a process's Lease. It is not stored: a new controller asks again.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum LeaseStatus {
    #[default]
    Unknown,
    /// With the Lease's name.
    Held(String),
    /// With its holder, if it has one.
    Standby(Option<String>),
    Unreachable(String),
}

/// What a process would have done about its Lease.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseIntent {
    Acquire,
    /// Renew it if it is ours.
    Keep,
    Release,
}

impl Core {
    /// What to do about a Lease that a process has, or had before a reload. It is kept for as long as a run lives.
    pub fn lease_intent(&self, name: &Name, lease: &Singleton) -> LeaseIntent {
        match self.process(name) {
            Some(process) if process.run().is_some() => LeaseIntent::Keep,
            Some(process) if process.spec.exec.singleton.as_ref() == Some(lease) && self.node.shutdown.is_none() => {
                process.lease_intent()
            }
            Some(_) | None => LeaseIntent::Release,
        }
    }

    /// Whether a process that has released a Lease is to ask for one again.
    pub fn wants_lease(&self, name: &Name) -> bool {
        self.node.shutdown.is_none() && self.process(name).is_some_and(|it| it.lease_intent() != LeaseIntent::Release)
    }
}

impl Process {
    pub fn lease_intent(&self) -> LeaseIntent {
        match &self.record.phase {
            Phase::Live(_) => LeaseIntent::Keep,
            _ if self.record.removed.is_some() => LeaseIntent::Release,
            Phase::Pending { gate: Gate::Lease, .. } => LeaseIntent::Acquire,
            Phase::Pending { gate: Gate::Schedule | Gate::Image { failed: true }, .. } => LeaseIntent::Release,
            Phase::Pending { .. } | Phase::Waiting { wait: Wait::Pace | Wait::Backoff, .. } if !self.is_stuck() => {
                LeaseIntent::Keep
            }
            _ => LeaseIntent::Release,
        }
    }

    pub(super) fn lease_gate(&self) -> Option<Gate> {
        let lease = &self.spec.exec.singleton.as_ref()?.lease;
        (!matches!(&self.lease, LeaseStatus::Held(held) if held == lease)).then_some(Gate::Lease)
    }

    pub fn lease_holder(&self) -> Option<&str> {
        if let LeaseStatus::Standby(holder) = &self.lease { holder.as_deref() } else { None }
    }

    /// Without the Lease a run is killed at once, with no hook and no grace.
    pub(super) fn stand(&mut self, standing: LeaseStatus, step: &mut Step<'_>) {
        let is_held = matches!(standing, LeaseStatus::Held(_));
        self.lease = standing;
        match &mut self.record.phase {
            Phase::Pending { gate: gate @ Gate::Lease, .. } if is_held => *gate = Gate::Open,
            Phase::Live(run) if !is_held => {
                let (deadline, then) = (step.now.time, Then::Start(Cause::Launch));
                let ending = run.ending.get_or_insert(Ending {
                    reason: Reason::Fenced,
                    then,
                    deadline,
                    step: StopStep::Signalled,
                    message: None,
                });
                (ending.deadline, ending.step, run.stop.0) = (deadline, StopStep::Signalled, crate::spec::Signal::KILL);
                step.effects.extend(self.stop_action().map(Effect::Act));
            }
            _ => {}
        }
    }
}
