//! The gates that stand between wanting to start and starting.

use std::time::Duration;

use super::process::Process;
use super::record::{Cause, Ending, Gate, Phase, Stage, StopStep, Wait};
use super::time::Time;
use super::{Core, Outcome, State};
use crate::spec::{Condition, Name, Profile, Role, duration};

impl Core {
    pub(super) fn admit(&mut self) {
        self.end_trial();
        loop {
            // Pods go first, because what becomes of one decides for its members.
            if let Some(pod) = self.index.woken_pods.pop_first() {
                self.tend(&pod);
            } else if !self.index.woken.is_empty() {
                let mut woken = Vec::from_iter(std::mem::take(&mut self.index.woken));
                woken.sort_by_key(|name| self.process(name).map(|process| process.record.tally.trial_group));
                for name in woken {
                    match self.process(&name).and_then(Process::ending) {
                        Some(Ending { step: StopStep::Queued(_), .. }) => self.consider_stop(&name),
                        _ => self.consider(&name, false),
                    }
                }
            } else if let Some((_, name)) = self.index.throttled.first().filter(|_| self.next_token() <= self.now.time)
            {
                self.consider(&name.clone(), true);
            } else {
                return;
            }
        }
    }

    /// Starts a pending process, or notes the gate that holds it. One that needs a token always joins the queue
    /// for them first, and gets its turn from there.
    fn consider(&mut self, name: &Name, its_turn: bool) {
        let Some(process) = self.process(name).filter(|process| process.record.removed.is_none()) else { return };
        let Phase::Pending { cause, since, gate: ref before } = process.record.phase else { return };
        let needs_token = self.needs_token(process, cause);
        let has_token = its_turn || (self.index.throttled.is_empty() && self.next_token() <= self.now.time);
        match self.closed_gate(process, cause).or((needs_token && !has_token).then_some(Gate::Budget)) {
            Some(gate) if gate == *before => {}
            Some(gate) => self.update(name, |process, _| process.record.phase = Phase::Pending { cause, since, gate }),
            None => {
                if needs_token {
                    self.node.budget_full_at = self.node.budget_full_at.max(self.now.time) + self.token_interval();
                }
                self.update(name, |process, step| process.start(cause, step));
                self.extend_trial(name);
            }
        }
        if self.process(name).is_some_and(Process::wants_pull) {
            self.update(name, Process::pull);
        }
    }

    fn closed_gate(&self, process: &Process, cause: Cause) -> Option<Gate> {
        if self.node.shutdown.is_some() {
            Some(Gate::Shutdown)
        } else if cause == Cause::Added && self.index.retiring > 0 {
            Some(Gate::Removals)
        } else if let Some(gate) = self.pod_gate(process, cause).or_else(|| self.dependency_gate(process, cause)) {
            Some(gate)
        } else if self.awaits_trial(process) {
            Some(Gate::Trial)
        } else {
            process.image_gate().or_else(|| process.lease_gate())
        }
    }

    fn pod_gate(&self, process: &Process, cause: Cause) -> Option<Gate> {
        let pod = self.pod_of(process)?;
        match pod.record.stage {
            Stage::Resting if pod.spec.schedule.is_some() => Some(Gate::Schedule),
            Stage::Relaunching { fresh: true } if pod.spec.parallelism.is_some() => Some(Gate::Turn),
            Stage::Resting | Stage::Relaunching { .. } | Stage::Finishing { .. } => Some(Gate::Relaunch),
            Stage::Up if cause == Cause::Operator => None,
            Stage::Up => {
                let earlier = pod.spec.steps.iter().take_while(|step| **step != process.name);
                let step = earlier.filter_map(|step| self.process(step)).find(|step| !step.record.in_launch.passed)?;
                let condition = if step.role() == Some(Role::Init) { Condition::Succeeded } else { Condition::Started };
                Some(Gate::Behind { other: step.name.clone(), condition, is_step: true, stuck: step.is_stuck() })
            }
        }
    }

    /// Of several that it waits for, the last is named: replicas come up in order, so that wakes it least often.
    fn dependency_gate(&self, process: &Process, cause: Cause) -> Option<Gate> {
        let prerequisites = self.spec.prerequisites(&process.name).filter(|_| cause != Cause::Operator);
        let unmet = prerequisites.filter_map(|(name, condition)| Some((self.process(name)?, condition)));
        let (other, condition) =
            unmet.filter(|(other, condition)| !other.is(*condition)).max_by_key(|(other, _)| other.is_stuck())?;
        Some(Gate::Behind { other: other.name.clone(), condition, is_step: false, stuck: other.is_stuck() })
    }

    /// Has the gates look again at all who wait at this one.
    pub(super) fn wake_all_at(&mut self, at: &Gate) {
        let waiting =
            self.names_where(|process| matches!(&process.record.phase, Phase::Pending { gate, .. } if gate == at));
        self.index.woken.extend(waiting);
    }

    fn needs_token(&self, process: &Process, cause: Cause) -> bool {
        cause == Cause::Policy
            && process.last_outcome() == Some(Outcome::Crash)
            && process.spec.profile == Profile::Dacapo
            && !self.token_interval().is_zero()
    }

    /// The time that the budget takes to gain a token; zero when there is no budget.
    pub(super) fn token_interval(&self) -> Duration {
        match self.spec.daemon.restart_budget.per_second {
            0.0 => Duration::ZERO,
            rate => duration::from_seconds(1.0 / rate).unwrap_or(duration::LONGEST),
        }
    }

    /// When the budget next has a token, which may be now.
    pub(super) fn next_token(&self) -> Time {
        let spare = self.token_interval().saturating_mul(self.spec.daemon.restart_budget.burst.saturating_sub(1));
        self.now.time + self.node.budget_full_at.since(self.now.time).saturating_sub(spare)
    }
}

impl Process {
    fn is(&self, condition: Condition) -> bool {
        match condition {
            Condition::Started => {
                matches!(self.state(), State::Running | State::Succeeded)
                    || matches!(self.record.phase, Phase::Waiting { wait: Wait::Pace, .. })
            }
            Condition::Ready => self.is_ready(),
            Condition::Succeeded => self.state() == State::Succeeded,
        }
    }
}
