//! CheckResult the process that takes the keeper or the node down each time it starts.
//!
//! Everything that was young at a loss gets a strike, bystanders too. So those with strikes enough are started in
//! groups, a window apart. A group that lives is cleared; one that is lost is split further at the next start.
//! With `quarantine.retry`, the one that was found is later put on trial again, in a group of its own.

use std::cmp::Reverse;

use super::Core;
use super::process::Process;
use super::record::{Gate, Phase};
use super::time::Time;
use super::verdict::grown;
use crate::spec::{Name, Profile, duration};

const GROUPS: usize = 8;
/// No other suspect is ever in this group.
const RETRY_GROUP: u8 = GROUPS as u8;

impl Process {
    pub(super) fn can_be_quarantined(&self) -> bool {
        self.spec.quarantine.strikes > 0 && self.spec.profile == Profile::Dacapo
    }

    fn is_one_strike_short(&self) -> bool {
        self.can_be_quarantined() && self.record.tally.strikes + 1 >= self.spec.quarantine.strikes
    }

    fn is_suspect(&self) -> bool {
        self.is_retried() || (self.record.tally.strikes > 0 && self.is_one_strike_short())
    }

    /// Whether it has been let out of quarantine, and has yet to outlive its window.
    pub(super) fn is_retried(&self) -> bool {
        self.can_be_quarantined()
            && self.record.tally.quarantined_at.is_some()
            && self.record.phase != Phase::Quarantined
    }

    pub(super) fn quarantine(&mut self, now: Time) {
        let tally = &mut self.record.tally;
        if tally.quarantined_at.replace(now).is_some() {
            tally.failed_retries = tally.failed_retries.saturating_add(1);
        }
        self.record.phase = Phase::Quarantined;
    }

    /// When it is to be tried again, if it is in quarantine and does not wait for an operator.
    pub(super) fn retry_at(&self) -> Option<Time> {
        let (tally, retry) = (&self.record.tally, self.spec.quarantine.retry);
        let since = tally.quarantined_at.filter(|_| self.record.phase == Phase::Quarantined && !retry.is_zero())?;
        Some(since + grown(retry, 2.0, tally.failed_retries, duration::LONGEST))
    }

    /// Whether it was still inside its window when the node was last seen.
    pub(super) fn was_young(&self, last_seen: Time) -> bool {
        self.can_be_quarantined()
            && self.run().is_some_and(|run| last_seen.since(run.started) < self.spec.quarantine.window)
    }
}

impl Core {
    /// The process to quarantine for a loss: a suspect that was on trial alone.
    pub(super) fn culprit(&self, last_seen: Time) -> Option<Name> {
        let mut retried = self.names_where(|process| process.was_young(last_seen) && process.is_retried());
        let mut tried = self.names_where(|process| process.was_young(last_seen) && process.is_one_strike_short());
        retried.pop().or_else(|| tried.pop().filter(|_| tried.is_empty()))
    }

    /// Divides the suspects into groups. Those with the most strikes were in the trial that was lost, so they are
    /// spread the thinnest, and the rest share the last group.
    pub(super) fn plan_trials(&mut self) {
        let will_start =
            |process: &Process| matches!(process.record.phase, Phase::Pending { .. } | Phase::Waiting { .. });
        let mut suspects =
            self.names_where(|process| process.is_suspect() && !process.is_retried() && will_start(process));
        let strikes: Vec<u32> = {
            let strikes = |name: &Name| self.processes[name].record.tally.strikes;
            suspects.sort_by_key(|name| (Reverse(strikes(name)), self.spec.order.depth(name)));
            suspects.iter().map(strikes).collect()
        };
        let prime = strikes.iter().filter(|count| **count == strikes[0]).count();
        let groups = if prime == suspects.len() { GROUPS } else { GROUPS - 1 };
        for (place, name) in suspects.iter().enumerate() {
            let group = if place < prime { place * groups / prime } else { GROUPS - 1 };
            self.update(name, |process, _| process.record.tally.trial_group = group as u8);
        }
    }

    pub(super) fn awaits_trial(&self, process: &Process) -> bool {
        if process.is_retried() {
            return self.node.trial.is_some();
        }
        let tally = &process.record.tally;
        // Going ahead of them would mix the rest back in with the few that the search has narrowed to.
        let goes_first = |other: &Process| {
            other.record.tally.strikes > tally.strikes && matches!(other.record.phase, Phase::Waiting { .. })
        };
        process.is_suspect()
            && (self.node.trial.is_some_and(|(group, _)| group != tally.trial_group)
                || self.processes().any(goes_first))
    }

    /// Makes the trial last until this process, if it is a running suspect, has outlived its window.
    pub(super) fn extend_trial(&mut self, name: &Name) {
        let Some(process) = self.process(name).filter(|process| process.is_suspect()) else { return };
        let Some(cleared) = process.run().map(|run| run.started + process.spec.quarantine.window) else { return };
        let own_group = if process.is_retried() { RETRY_GROUP } else { process.record.tally.trial_group };
        let (group, until) = self.node.trial.unwrap_or((own_group, cleared));
        self.node.trial = Some((group, until.max(cleared)));
    }

    pub(super) fn end_trial(&mut self) {
        if self.node.trial.take_if(|(_, until)| *until <= self.now.time).is_some() {
            self.wake_all_at(&Gate::Trial);
        }
    }
}
