//! The Nodes that are said to be off, as the watch last saw them. The controller reads it for the metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use tokio::sync::Notify;

use super::lease_reading::LeaseReading;
use super::marks::{FailoverStep, KubeletLease, MarkedNode};
use crate::policy::failover::FailoverSummary;

#[derive(Default)]
pub struct NodeTable {
    inner: Mutex<Inner>,
    pub(super) changed: Notify,
}

#[derive(Default)]
struct Inner {
    entries: BTreeMap<String, Entry>,
    /// While a list is under way, this set has the names that it has shown so far.
    listed: Option<BTreeSet<String>>,
    /// The taints in the first list were added before we looked, so they are not counted.
    has_listed: bool,
    is_synced: bool,
    taints_added: u64,
    taints_removed: u64,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub node: MarkedNode,
    pub progress: Progress,
}

/// What this agent has done about a node so far.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    /// This is the first reading that had the Lease's latest renewal.
    pub first_reading: Option<LeaseReading>,
    pub not_before: Instant,
}

impl Entry {
    /// Returns when the node next needs a request, if it does.
    fn due(&self) -> Option<Instant> {
        let Progress { first_reading, not_before } = self.progress;
        match self.node.step(KubeletLease::default()) {
            FailoverStep::Silent | FailoverStep::Tainted => None,
            FailoverStep::Clear | FailoverStep::Taint => Some(not_before),
            FailoverStep::Wait => Some(first_reading.map_or(not_before, |first| first.lapses_at().max(not_before))),
        }
    }
}

impl NodeTable {
    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin_list(&self) {
        self.lock().listed = Some(BTreeSet::new());
    }

    pub(super) fn end_list(&self) {
        let mut inner = self.lock();
        let listed = inner.listed.take().unwrap_or_default();
        inner.keep_only(|name| listed.contains(name));
        (inner.has_listed, inner.is_synced) = (true, true);
    }

    pub(super) fn mark_behind(&self) {
        self.lock().is_synced = false;
    }

    pub(super) fn put(&self, node: MarkedNode) {
        let (inner, name) = (&mut *self.lock(), node.name().to_owned());
        if let Some(listed) = &mut inner.listed {
            listed.insert(name.clone());
        }
        let before = inner.entries.remove(&name);
        let had_taint = before.as_ref().is_some_and(|entry| entry.node.has_own_taint());
        inner.taints_added += u64::from(inner.has_listed && !had_taint && node.has_own_taint());
        inner.taints_removed += u64::from(had_taint && !node.has_own_taint());
        let progress = before.map_or(Progress { first_reading: None, not_before: Instant::now() }, |it| it.progress);
        inner.entries.insert(name, Entry { node, progress });
        self.changed.notify_one();
    }

    pub(super) fn remove(&self, gone: &str) {
        self.lock().keep_only(|name| name != gone);
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.lock().entries.values().filter_map(Entry::due).min()
    }

    /// Picks at random, so that the agents share the work when many nodes go down together.
    pub(super) fn pick_due(&self) -> Option<Entry> {
        let (inner, now, random) = (self.lock(), Instant::now(), RandomState::new());
        let due = inner.entries.values().filter(|entry| entry.due().is_some_and(|due| due <= now));
        due.min_by_key(|entry| random.hash_one(entry.node.name())).cloned()
    }

    pub(super) fn set_progress(&self, name: &str, progress: Progress) {
        if let Some(entry) = self.lock().entries.get_mut(name) {
            entry.progress = progress;
        }
    }

    pub fn summary(&self) -> FailoverSummary {
        let Inner { entries, is_synced, taints_added, taints_removed, .. } = &*self.lock();
        FailoverSummary {
            is_out_of_service: entries.iter().map(|(name, entry)| (name.clone(), entry.node.is_tainted())).collect(),
            taints_added: *taints_added,
            taints_removed: *taints_removed,
            is_synced: *is_synced,
        }
    }
}

impl Inner {
    fn keep_only(&mut self, is_wanted: impl Fn(&str) -> bool) {
        let gone = self.entries.extract_if(.., |name, _| !is_wanted(name));
        self.taints_removed += gone.filter(|(_, entry)| entry.node.has_own_taint()).count() as u64;
    }
}
