//! A process's strikes, and its time in quarantine.

use super::machine::Process;
use super::verdict::exponential;
use crate::policy::model::{Phase, Time};
use crate::spec::{Profile, duration};

impl Process {
    pub(super) fn can_be_quarantined(&self) -> bool {
        self.spec.quarantine.strikes > 0 && self.spec.profile == Profile::Dacapo
    }

    pub(crate) fn is_one_strike_short(&self) -> bool {
        self.can_be_quarantined() && self.record.tally.strikes + 1 >= self.spec.quarantine.strikes
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.is_retried() || (self.record.tally.strikes > 0 && self.is_one_strike_short())
    }

    /// Whether the process has been let out of quarantine, and has yet to outlive its window.
    pub(crate) fn is_retried(&self) -> bool {
        self.can_be_quarantined()
            && self.record.tally.quarantined_at.is_some()
            && self.record.phase != Phase::Quarantined
    }

    pub(crate) fn quarantine(&mut self, now: Time) {
        let tally = &mut self.record.tally;
        if tally.quarantined_at.replace(now).is_some() {
            tally.failed_retries = tally.failed_retries.saturating_add(1);
        }
        self.record.phase = Phase::Quarantined;
    }

    /// When the process is to be tried again, if it is in quarantine and does not wait for an operator.
    pub(crate) fn retry_at(&self) -> Option<Time> {
        let (tally, retry) = (&self.record.tally, self.spec.quarantine.retry);
        let since = tally.quarantined_at.filter(|_| self.record.phase == Phase::Quarantined && !retry.is_zero())?;
        Some(since + exponential(retry, 2.0, tally.failed_retries, duration::LONGEST))
    }

    /// Whether the live run was still inside its quarantine window when the node was last seen.
    pub(crate) fn was_young(&self, last_seen: Time) -> bool {
        self.can_be_quarantined()
            && self.run().is_some_and(|run| last_seen.since(run.started) < self.spec.quarantine.window)
    }
}
