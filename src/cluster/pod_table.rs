//! What is known of this node's pods. The agent's thread writes it, and the controller reads and stores it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Notify;

use super::pod::{Pod, parse};
use super::restarts::Tally;
use crate::policy::node_pods::{PodRow, PodSummary, Restarts};
use crate::spec::Name;

/// No pod's key is like it, since those have a `/`.
const DECISIONS: &str = "decisions";

/// It is stored, so a field may be added but not removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub uid: String,
    pub containers: BTreeMap<String, Tally>,
    /// What was last decided about evicting it.
    pub decision: Option<String>,
}

#[derive(Default)]
pub struct PodTable {
    inner: Mutex<Inner>,
    /// There is something to store.
    pub changed: Notify,
}

#[derive(Default)]
struct Inner {
    /// By namespace and name. One that is only in the store has no pod yet.
    entries: BTreeMap<Name, (Counts, Option<Pod>)>,
    decisions: BTreeMap<[String; 3], u64>,
    unsaved: BTreeSet<Name>,
    is_synced: bool,
}

impl PodTable {
    pub fn restore(mut stored: BTreeMap<Name, Value>) -> Self {
        let decisions = parse::<Vec<_>>(&stored.remove(DECISIONS).unwrap_or_default()).into_iter().collect();
        let entries = stored.into_iter().map(|(key, counts)| (key, (parse(&counts), None))).collect();
        Self { inner: Mutex::new(Inner { entries, decisions, ..Inner::default() }), changed: Notify::new() }
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A pod that has replaced one of the same name starts from nothing.
    pub fn counts(&self, pod: &Pod) -> Counts {
        let known = self.lock().entries.get(&*pod.key()).map(|(counts, _)| counts.clone());
        known
            .filter(|counts| counts.uid == pod.uid)
            .unwrap_or_else(|| Counts { uid: pod.uid.clone(), ..Counts::default() })
    }

    pub fn put(&self, pod: Pod, counts: Counts) {
        let (mut inner, key) = (self.lock(), Name::from(pod.key()));
        if inner.entries.get(&key).is_none_or(|(before, _)| *before != counts) {
            inner.unsaved.insert(key.clone());
            self.changed.notify_one();
        }
        inner.entries.insert(key, (counts, Some(pod)));
    }

    pub fn keep_only(&self, is_wanted: impl Fn(&str) -> bool) {
        let inner = &mut *self.lock();
        inner.unsaved.extend(inner.entries.extract_if(.., |key, _| !is_wanted(key)).map(|(key, _)| key));
        self.changed.notify_one();
    }

    /// Returns whether it was so before.
    pub fn set_synced(&self, is_synced: bool) -> bool {
        std::mem::replace(&mut self.lock().is_synced, is_synced)
    }

    pub fn is_synced(&self) -> bool {
        self.lock().is_synced
    }

    /// What `pick` makes of each pod.
    pub fn pods<T>(&self, mut pick: impl FnMut(&Pod, &Counts) -> Option<T>) -> Vec<T> {
        self.lock().entries.values().filter_map(|(counts, pod)| pick(pod.as_ref()?, counts)).collect()
    }

    /// Counts a decision, unless it is what was last decided about this pod. Returns whether it did.
    pub fn decide(&self, pod: &Pod, strategy: &str, result: &str) -> bool {
        let (inner, key) = (&mut *self.lock(), Name::from(pod.key()));
        let counts = inner.entries.get_mut(&key).map(|(counts, _)| counts).filter(|counts| counts.uid == pod.uid);
        if counts.is_some_and(|counts| counts.decision.replace(result.to_owned()).as_deref() == Some(result)) {
            return false;
        }
        *inner.decisions.entry([&pod.namespace, strategy, result].map(str::to_owned)).or_default() += 1;
        inner.unsaved.extend([key, DECISIONS.into()]);
        self.changed.notify_one();
        true
    }

    /// `None` is for what is gone.
    pub fn take_unsaved(&self) -> Vec<(Name, Option<Value>)> {
        let inner = &mut *self.lock();
        let value = |key: &str| match key {
            DECISIONS => serde_json::to_value(Vec::from_iter(&inner.decisions)).ok(),
            key => serde_json::to_value(&inner.entries.get(key)?.0).ok(),
        };
        std::mem::take(&mut inner.unsaved).into_iter().map(|key| (key.clone(), value(&key))).collect()
    }

    pub fn summary(&self) -> PodSummary {
        let rows = self.pods(|pod, counts| Some(rows(pod, counts))).into_iter().flatten().collect();
        let inner = self.lock();
        PodSummary { rows, decisions: inner.decisions.clone().into_iter().collect(), is_synced: Some(inner.is_synced) }
    }
}

fn rows(pod: &Pod, counts: &Counts) -> Vec<PodRow> {
    let row = |container: &super::pod::Container| {
        let tally = counts.containers.get(&container.name)?;
        let [clean, crash, lost, unknown] = tally.restarts;
        Some(PodRow {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            container: container.name.clone(),
            state: tally.state(container, pod),
            restarts: Restarts { clean, crash, lost, unknown },
            eviction: counts.decision.clone(),
        })
    };
    pod.containers.iter().filter_map(row).collect()
}
