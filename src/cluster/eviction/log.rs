//! The evictions of all agents, against which each new one is checked.
//!
//! The log is kept in one object, and an eviction is entered before it is made. So the API's optimistic locking makes the
//! limits hold across the cluster. Agents of different releases share it: a field may be added but not removed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::pods::{Owner, Pod};
use crate::spec::duration::show;
use crate::spec::{Eviction, EvictionPolicy};

/// Each map has at most this many entries, which keeps the whole inside an annotation.
const MOST_ENTRIES: usize = 600;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EvictionLog {
    /// These evictions are still inside their agent's interval. The key is the pod's uid.
    recent: BTreeMap<String, Entry>,
    /// The key is the owner's uid.
    owners: BTreeMap<String, OwnerEvictions>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    namespace: String,
    until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnerEvictions {
    count: u32,
    last: Timestamp,
}

/// Why an eviction may not be made now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} has been reached")]
    Limit(Limit),
    #[error("{count} of the pods of {kind} {name} have been evicted, which is the limit; the fault is not in a node")]
    OwnerLimit { kind: String, name: String, count: u32 },
    #[error("{count} of the pods of {kind} {name} have been evicted, so the next waits for {}", show(*wait))]
    OwnerBackoff { kind: String, name: String, count: u32, wait: Duration },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Limit {
    #[error("maxNoOfPodsToEvictPerNode")]
    PerNode,
    #[error("maxNoOfPodsToEvictPerNamespace")]
    PerNamespace,
    #[error("maxNoOfPodsToEvictTotal")]
    Total,
    #[error("the size of the ledger")]
    LogSize,
}

/// A finished pod is not made again elsewhere because it was evicted.
fn owner(pod: &Pod) -> Option<&Owner> {
    pod.owners.first().filter(|_| !pod.is_finished())
}

impl EvictionLog {
    /// Enters an eviction if the limits allow it. Returns what [`Self::take_back`] needs.
    pub fn enter(
        &mut self,
        pod: &Pod,
        policy: &EvictionPolicy,
        settings: &Eviction,
        now: Timestamp,
    ) -> Result<Option<OwnerEvictions>, Refusal> {
        let since = |time: Timestamp| Duration::try_from(now.duration_since(time)).unwrap_or_default();
        self.recent.retain(|_, entry| entry.until > now);
        self.owners.retain(|_, evictions| since(evictions.last) < settings.owner.reset_after);

        let in_namespace = self.recent.values().filter(|entry| entry.namespace == pod.namespace).count();
        let limits = [
            (Limit::Total, policy.total, self.recent.len()),
            (Limit::PerNamespace, policy.per_namespace, in_namespace),
            (Limit::LogSize, Some(MOST_ENTRIES as u32), self.recent.len()),
        ];
        if let Some((reached, ..)) =
            limits.into_iter().find(|(_, limit, count)| limit.is_some_and(|limit| *count >= limit as usize))
        {
            return Err(Refusal::Limit(reached));
        }
        let before = owner(pod).and_then(|owner| self.owners.get(&owner.uid)).cloned();
        if let Some((owner, OwnerEvictions { count, last })) = owner(pod).zip(before.as_ref()) {
            let wait = settings.owner.wait.saturating_mul(1 << count.saturating_sub(1).min(20));
            let (kind, name, count) = (owner.kind.clone(), owner.name.clone(), *count);
            if count >= settings.owner.limit {
                return Err(Refusal::OwnerLimit { kind, name, count });
            } else if since(*last) < wait {
                return Err(Refusal::OwnerBackoff { kind, name, count, wait });
            }
        }

        let until = now.checked_add(settings.interval).unwrap_or(Timestamp::MAX);
        self.recent.insert(pod.uid.clone(), Entry { namespace: pod.namespace.clone(), until });
        let count = before.as_ref().map_or(1, |evictions| evictions.count + 1);
        if let Some(owner) = owner(pod) {
            self.owners.insert(owner.uid.clone(), OwnerEvictions { count, last: now });
        }
        if self.owners.len() > MOST_ENTRIES {
            let oldest = self.owners.iter().min_by_key(|(_, evictions)| evictions.last).map(|(uid, _)| uid.clone());
            self.owners.remove(&oldest.unwrap_or_default());
        }
        Ok(before)
    }

    /// Takes back an eviction that was refused.
    pub fn take_back(&mut self, pod: &Pod, before: Option<OwnerEvictions>) {
        self.recent.remove(&pod.uid);
        let Some(owner) = owner(pod) else { return };
        let entered = before.as_ref().map_or(1, |evictions| evictions.count + 1);
        let restored = match self.owners.remove(&owner.uid) {
            // Another agent has entered an eviction since.
            Some(OwnerEvictions { count, last }) if count > entered => Some(OwnerEvictions { count: count - 1, last }),
            Some(_) | None => before,
        };
        if let Some(evictions) = restored {
            self.owners.insert(owner.uid.clone(), evictions);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owners_evictions_slow_down_stop_and_are_forgotten() {
        let (mut log, settings) = (EvictionLog::default(), Eviction::default());
        let mut allowed = Vec::new();
        for minute in 0..1600 {
            let pod = Pod { uid: minute.to_string(), owners: vec![Default::default()], ..Pod::default() };
            let now = Timestamp::from_second(minute * 60).unwrap();
            let mut refused = log.clone();
            if let Ok(before) = refused.enter(&pod, &EvictionPolicy::default(), &settings, now) {
                refused.take_back(&pod, before);
                log = refused;
                allowed.extend(log.enter(&pod, &EvictionPolicy::default(), &settings, now).map(|_| minute));
            }
        }
        assert_eq!(allowed[..6], [0, 5, 15, 35, 75, 75 + 1440]);
    }
}
