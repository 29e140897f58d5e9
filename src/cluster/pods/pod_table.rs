//! What is known of this node's pods. The agent's thread writes it, and the controller reads and stores it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Notify;

use super::pod::{Container, Pod};
use super::restarts::RestartCounts;
use crate::cluster::json::parse;
use crate::policy::node_pods::{PodRow, PodSummary, Restarts};
use crate::spec::Name;

/// The totals of decisions are stored under this key. No pod's key is like it, since those have a `/`.
const DECISIONS: &str = "decisions";

/// What has been counted for one pod. It is stored, so a field may be added but not removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodCounts {
    pub uid: String,
    pub containers: BTreeMap<String, RestartCounts>,
    /// The last decision about evicting the pod is kept as text, since a later release may store others.
    pub decision: Option<String>,
}

#[derive(Default)]
pub struct PodTable {
    inner: Mutex<Inner>,
    /// The controller is notified when there is something to store.
    pub changed: Notify,
}

#[derive(Default)]
struct Inner {
    /// The keys are those of [`Pod::key`].
    entries: BTreeMap<Name, Entry>,
    /// Each key is a namespace, a strategy and a result, as they are stored.
    decisions: BTreeMap<[String; 3], u64>,
    /// The reasons for which the last cycle of eviction spared pods, by their uids.
    protections: BTreeMap<String, String>,
    unsaved: BTreeSet<Name>,
    is_synced: bool,
}

struct Entry {
    counts: PodCounts,
    /// An entry that came from the store has no pod until the watch reports it.
    pod: Option<Pod>,
}

impl PodTable {
    pub fn restore(mut stored: BTreeMap<Name, Value>) -> Self {
        let decisions = parse::<Vec<_>>(&stored.remove(DECISIONS).unwrap_or_default()).into_iter().collect();
        let entries =
            stored.into_iter().map(|(key, counts)| (key, Entry { counts: parse(&counts), pod: None })).collect();
        Self { inner: Mutex::new(Inner { entries, decisions, ..Inner::default() }), changed: Notify::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A pod that has replaced one of the same name starts from nothing.
    pub fn counts(&self, pod: &Pod) -> PodCounts {
        let known = self.lock().entries.get(&*pod.key()).map(|entry| entry.counts.clone());
        known
            .filter(|counts| counts.uid == pod.uid)
            .unwrap_or_else(|| PodCounts { uid: pod.uid.clone(), ..PodCounts::default() })
    }

    pub(super) fn put(&self, pod: Pod, counts: PodCounts) {
        let (mut inner, key) = (self.lock(), Name::from(pod.key()));
        if inner.entries.get(&key).is_none_or(|entry| entry.counts != counts) {
            inner.unsaved.insert(key.clone());
            self.changed.notify_one();
        }
        inner.entries.insert(key, Entry { counts, pod: Some(pod) });
    }

    pub fn keep_only(&self, is_wanted: impl Fn(&str) -> bool) {
        let inner = &mut *self.lock();
        inner.unsaved.extend(inner.entries.extract_if(.., |key, _| !is_wanted(key)).map(|(key, _)| key));
        self.changed.notify_one();
    }

    /// Notes that the watch is up to date, and returns whether it was before.
    pub(super) fn mark_synced(&self) -> bool {
        std::mem::replace(&mut self.lock().is_synced, true)
    }

    pub(super) fn mark_behind(&self) {
        self.lock().is_synced = false;
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.lock().is_synced
    }

    /// Returns what `pick` makes of each pod.
    pub(crate) fn pods<T>(&self, mut pick: impl FnMut(&Pod, &PodCounts) -> Option<T>) -> Vec<T> {
        self.lock().entries.values().filter_map(|entry| pick(entry.pod.as_ref()?, &entry.counts)).collect()
    }

    pub(crate) fn set_protections(&self, protections: BTreeMap<String, String>) {
        self.lock().protections = protections;
    }

    /// Counts a decision, and keeps it as the last about this pod.
    pub(crate) fn count_decision(&self, pod: &Pod, strategy: &str, result: &str) {
        let (inner, key) = (&mut *self.lock(), Name::from(pod.key()));
        let counts = inner.entries.get_mut(&key).map(|entry| &mut entry.counts).filter(|counts| counts.uid == pod.uid);
        if let Some(counts) = counts {
            counts.decision = Some(result.to_owned());
        }
        *inner.decisions.entry([&pod.namespace, strategy, result].map(str::to_owned)).or_default() += 1;
        inner.unsaved.extend([key, DECISIONS.into()]);
        self.changed.notify_one();
    }

    /// Returns each key that has changed since the last call, with `None` for a pod that is gone.
    pub fn take_unsaved(&self) -> Vec<(Name, Option<Value>)> {
        let inner = &mut *self.lock();
        let value = |key: &str| match key {
            DECISIONS => serde_json::to_value(Vec::from_iter(&inner.decisions)).ok(),
            key => serde_json::to_value(&inner.entries.get(key)?.counts).ok(),
        };
        std::mem::take(&mut inner.unsaved).into_iter().map(|key| (key.clone(), value(&key))).collect()
    }

    pub fn summary(&self) -> PodSummary {
        let protections = self.lock().protections.clone();
        let rows =
            self.pods(|pod, counts| Some(rows(pod, counts, protections.get(&pod.uid)))).into_iter().flatten().collect();
        let inner = self.lock();
        PodSummary { rows, decisions: inner.decisions.clone().into_iter().collect(), is_synced: Some(inner.is_synced) }
    }
}

fn rows(pod: &Pod, counts: &PodCounts, protection: Option<&String>) -> Vec<PodRow> {
    let row = |container: &Container| {
        let restarts = counts.containers.get(&container.name)?;
        let [clean, crash, lost, unknown] = restarts.restarts;
        Some(PodRow {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            container: container.name.clone(),
            state: restarts.state(container, pod),
            restarts: Restarts { clean, crash, lost, unknown },
            eviction: counts.decision.clone(),
            protected: protection.cloned(),
        })
    };
    pod.containers.iter().filter_map(row).collect()
}
