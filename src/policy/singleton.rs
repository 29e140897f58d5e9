//! Running a process only while this node holds its Lease.

use super::event::Effect;
use super::exit::Reason;
use super::process::{Process, Step};
use super::record::{Cause, Ending, Gate, Phase, StopStep, Then, Wait};

/// What is known of a process's Lease. It is not stored: a new controller asks again.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Standing {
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
pub enum Wish {
    Acquire,
    /// Renew it if it is ours.
    Keep,
    Release,
}

impl Process {
    pub fn wish(&self) -> Wish {
        match &self.record.phase {
            Phase::Live(_) => Wish::Keep,
            _ if self.record.removed.is_some() => Wish::Release,
            Phase::Pending { gate: Gate::Lease, .. } => Wish::Acquire,
            Phase::Pending { gate: Gate::Schedule | Gate::Image { failed: true }, .. } => Wish::Release,
            Phase::Pending { .. } | Phase::Waiting { wait: Wait::Pace | Wait::Backoff, .. } if !self.is_stuck() => {
                Wish::Keep
            }
            _ => Wish::Release,
        }
    }

    pub(super) fn lease_gate(&self) -> Option<Gate> {
        let lease = &self.spec.exec.singleton.as_ref()?.lease;
        (!matches!(&self.standing, Standing::Held(held) if held == lease)).then_some(Gate::Lease)
    }

    pub fn lease_holder(&self) -> Option<&str> {
        if let Standing::Standby(holder) = &self.standing { holder.as_deref() } else { None }
    }

    /// Without the Lease a run is killed at once, with no hook and no grace.
    pub(super) fn stand(&mut self, standing: Standing, step: &mut Step<'_>) {
        let is_held = matches!(standing, Standing::Held(_));
        self.standing = standing;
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
