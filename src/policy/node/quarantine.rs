//! Finding the process that takes the keeper or the node down each time it starts.
//!
//! Everything that was young at a loss gets a strike, bystanders too. So those with strikes enough are started in
//! groups, a window apart. A group that lives is cleared; one that is lost is split further at the next start.
//! With `quarantine.retry`, the one that was found is later put on trial again, in a group of its own.

use std::cmp::Reverse;

use super::core::Core;
use crate::policy::model::{Phase, Time, Trial};
use crate::policy::process::Process;
use crate::spec::Name;

const GROUPS: usize = 8;
/// No other suspect is ever in this group.
const RETRY_GROUP: u8 = GROUPS as u8;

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
        let most_struck = strikes.iter().filter(|count| Some(*count) == strikes.first()).count();
        let groups = if most_struck == suspects.len() { GROUPS } else { GROUPS - 1 };
        for (place, name) in suspects.iter().enumerate() {
            let group = if place < most_struck { place * groups / most_struck } else { GROUPS - 1 };
            self.update(name, |process, _| process.record.tally.trial_group = group as u8);
        }
    }

    pub(super) fn awaits_trial(&self, process: &Process) -> bool {
        if process.is_retried() {
            return self.node.trial.is_some();
        }
        let tally = &process.record.tally;
        // Going ahead of them would mix the rest back in with the few that the search has narrowed to.
        let is_outranked = self.most_strikes_backing_off() > tally.strikes;
        process.is_suspect() && (self.node.trial.is_some_and(|trial| trial.group != tally.trial_group) || is_outranked)
    }

    pub(super) fn most_strikes_backing_off(&self) -> u32 {
        self.index.struck.last().map_or(0, |(strikes, _)| *strikes)
    }

    pub(super) fn wake_untried(&mut self) {
        self.index.woken.extend(self.index.untried.iter().cloned());
    }

    /// Makes the trial last until this process, if it is a running suspect, has outlived its window.
    pub(super) fn extend_trial(&mut self, name: &Name) {
        let Some(process) = self.process(name).filter(|process| process.is_suspect()) else { return };
        let Some(cleared) = process.run().map(|run| run.started + process.spec.quarantine.window) else { return };
        let own_group = if process.is_retried() { RETRY_GROUP } else { process.record.tally.trial_group };
        let trial = self.node.trial.get_or_insert(Trial { group: own_group, until: cleared });
        trial.until = trial.until.max(cleared);
    }

    pub(super) fn end_trial(&mut self) {
        if self.node.trial.take_if(|trial| trial.until <= self.now.time).is_some() {
            self.wake_untried();
        }
    }
}
