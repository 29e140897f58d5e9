//! The keeper's memory of runs, which makes each happen once and each exit reach the store.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::{Progress, RunId, RunState, Slot};
use crate::sys::cgroup::meter::{Meter, Totals};

/// For each slot the ledger has the runs that are not acknowledged, oldest first, and always the latest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<Slot, VecDeque<Entry>>);

/// One run of a slot. The hand-over record has it as an array of its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredEntry", into = "StoredEntry")]
struct Entry {
    run: u64,
    state: RunState,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry(u64, #[serde(with = "StoredRunState")] RunState);

/// The hand-over record leaves out what is empty, which the channel's format cannot do.
#[derive(Serialize, Deserialize)]
#[serde(remote = "RunState")]
struct StoredRunState {
    started: Duration,
    progress: Progress,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    meter: Option<Box<Meter>>,
    #[serde(default, skip_serializing_if = "is_nothing")]
    used: Totals,
}

fn is_nothing(used: &Totals) -> bool {
    *used == Totals::default()
}

impl From<StoredEntry> for Entry {
    fn from(StoredEntry(run, state): StoredEntry) -> Self {
        Self { run, state }
    }
}

impl From<Entry> for StoredEntry {
    fn from(Entry { run, state }: Entry) -> Self {
        Self(run, state)
    }
}

impl Ledger {
    /// Enters a new run. Returns false if it has been here before, or if its slot is busy: then it must not be executed.
    pub fn begin(&mut self, id: &RunId, now: Duration) -> bool {
        let runs = self.0.entry(id.slot.clone()).or_insert_with(|| VecDeque::with_capacity(1));
        let is_next = runs.back().is_none_or(|latest| latest.run < id.run && latest.state.has_ended());
        if is_next {
            runs.push_back(Entry { run: id.run, state: RunState::new(now, Progress::Spawning) });
        }
        is_next
    }

    /// Notes what has become of a slot's latest run.
    pub fn advance(&mut self, slot: &Slot, progress: Progress) -> Option<RunState> {
        let Entry { state, .. } = self.0.get_mut(slot)?.back_mut()?;
        state.progress = progress;
        Some(state.clone())
    }

    pub fn latest_mut(&mut self, slot: &Slot) -> Option<&mut RunState> {
        Some(&mut self.0.get_mut(slot)?.back_mut()?.state)
    }

    pub fn latest(&self, slot: Slot) -> Option<(RunId, RunState)> {
        let Entry { run, state } = self.0.get(&slot)?.back()?.clone();
        Some((RunId { slot, run }, state))
    }

    pub fn acknowledge(&mut self, id: &RunId) {
        let Some(runs) = self.0.get_mut(&id.slot) else { return };
        while runs.len() > 1 && runs.front().is_some_and(|oldest| oldest.run <= id.run) {
            runs.pop_front();
        }
    }

    pub fn forget(&mut self, slot: &Slot) {
        if self.0.get(slot).is_some_and(|runs| runs.iter().all(|entry| entry.state.has_ended())) {
            self.0.remove(slot);
        }
    }

    /// Leaves out what an older release could not read, and what the keeper's children tell again.
    pub fn for_handover(&self) -> Self {
        let mut ledger = self.clone();
        for Entry { state, .. } in ledger.0.values_mut().flatten() {
            if let Progress::AwaitsMain { pid, born, .. } = state.progress {
                state.progress = Progress::Executed { pid, born };
            }
        }
        ledger
    }

    pub fn runs(&self) -> impl Iterator<Item = (RunId, RunState)> {
        self.0.iter().flat_map(|(slot, runs)| {
            runs.iter().map(|Entry { run, state }| (RunId { slot: slot.clone(), run: *run }, state.clone()))
        })
    }
}

impl RunState {
    pub fn has_ended(&self) -> bool {
        matches!(self.progress, Progress::Ended { .. })
    }
}
