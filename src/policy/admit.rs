//! The gates that stand between wanting to start and starting.

use std::time::Duration;

use super::process::Process;
use super::record::{Cause, Gate, Phase};
use super::time::Time;
use super::{Core, Outcome};
use crate::spec::{Name, Profile, duration};

impl Core {
    pub(super) fn admit(&mut self) {
        self.end_trial();
        while !self.index.woken.is_empty() {
            let mut woken = Vec::from_iter(std::mem::take(&mut self.index.woken));
            woken.sort_by_key(|name| self.process(name).map(|process| process.record.tally.trial_group));
            for name in woken {
                self.consider(&name, false);
            }
        }
        while let Some((_, name)) = self.index.throttled.first().filter(|_| self.next_token() <= self.now.time).cloned()
        {
            self.consider(&name, true);
        }
    }

    /// Starts a pending process, or notes the gate that holds it. One that needs a token always joins the queue
    /// for them first, and gets its turn from there.
    fn consider(&mut self, name: &Name, its_turn: bool) {
        let Some(process) = self.process(name).filter(|process| process.record.removed.is_none()) else { return };
        let Phase::Pending { cause, since, .. } = process.record.phase else { return };
        let needs_token = self.needs_token(process, cause);
        let has_token = its_turn || (self.index.throttled.is_empty() && self.next_token() <= self.now.time);
        match self.closed_gate(process, cause).or((needs_token && !has_token).then_some(Gate::Budget)) {
            Some(gate) => self.update(name, |process, _| process.record.phase = Phase::Pending { cause, since, gate }),
            None => {
                if needs_token {
                    self.node.budget_full_at = self.node.budget_full_at.max(self.now.time) + self.token_interval();
                }
                self.update(name, |process, step| process.start(cause, step));
                self.extend_trial(name);
            }
        }
    }

    fn closed_gate(&self, process: &Process, cause: Cause) -> Option<Gate> {
        if self.node.shutdown.is_some() {
            Some(Gate::Shutdown)
        } else if cause == Cause::Added && self.index.retiring > 0 {
            Some(Gate::Removals)
        } else if self.awaits_trial(process) {
            Some(Gate::Trial)
        } else {
            None
        }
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
