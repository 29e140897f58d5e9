//! The evictions of all agents, against which each new one is checked.
//!
//! It is kept in one object, and an eviction is entered before it is made. So the API's optimistic locking makes the
//! limits hold across the cluster. Agents of different releases share it: a field may be added but not removed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::pod::Pod;
use crate::spec::duration::show;
use crate::spec::{Eviction, EvictionPolicy};

/// Each list's most, which keeps the whole inside an annotation.
const MOST_ENTRIES: usize = 600;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// Those inside their agent's interval, by the pod's uid.
    recent: BTreeMap<String, Entry>,
    /// By the owner's uid.
    owners: BTreeMap<String, Strikes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    namespace: String,
    until: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strikes {
    count: u32,
    last: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Limit(String),
    Owner(String),
}

/// A finished pod is not made again elsewhere because it was evicted.
fn owner(pod: &Pod) -> Option<&super::pod::Owner> {
    pod.owners.first().filter(|_| !pod.is_finished())
}

impl Ledger {
    /// Enters an eviction if the limits allow it. Returns what [`Self::strike_out`] needs.
    pub fn enter(
        &mut self,
        pod: &Pod,
        policy: &EvictionPolicy,
        settings: &Eviction,
        now: Timestamp,
    ) -> Result<Option<Strikes>, Refusal> {
        let since = |time: Timestamp| Duration::try_from(now.duration_since(time)).unwrap_or_default();
        self.recent.retain(|_, entry| entry.until > now);
        self.owners.retain(|_, strikes| since(strikes.last) < settings.owner.reset_after);

        let in_namespace = self.recent.values().filter(|entry| entry.namespace == pod.namespace).count();
        let limits = [
            ("maxNoOfPodsToEvictTotal", policy.total, self.recent.len()),
            ("maxNoOfPodsToEvictPerNamespace", policy.per_namespace, in_namespace),
            ("the size of the ledger", Some(MOST_ENTRIES as u32), self.recent.len()),
        ];
        if let Some((name, ..)) =
            limits.into_iter().find(|(_, limit, count)| limit.is_some_and(|limit| *count >= limit as usize))
        {
            return Err(Refusal::Limit(format!("{name} has been reached")));
        }
        let before = owner(pod).and_then(|owner| self.owners.get(&owner.uid)).cloned();
        if let Some((owner, Strikes { count, last })) = owner(pod).zip(before.as_ref()) {
            let wait = settings.owner.wait.saturating_mul(1 << count.saturating_sub(1).min(20));
            let whose = format!("{count} of the pods of {} {} have been evicted", owner.kind, owner.name);
            if *count >= settings.owner.limit {
                return Err(Refusal::Owner(format!("{whose}, which is the limit; the fault is not in a node")));
            } else if since(*last) < wait {
                return Err(Refusal::Owner(format!("{whose}, so the next waits for {}", show(wait))));
            }
        }

        let until = now.checked_add(settings.interval).unwrap_or(Timestamp::MAX);
        self.recent.insert(pod.uid.clone(), Entry { namespace: pod.namespace.clone(), until });
        let count = before.as_ref().map_or(1, |strikes| strikes.count + 1);
        self.owners.extend(owner(pod).map(|owner| (owner.uid.clone(), Strikes { count, last: now })));
        if self.owners.len() > MOST_ENTRIES {
            let oldest = self.owners.iter().min_by_key(|(_, strikes)| strikes.last).map(|(uid, _)| uid.clone());
            self.owners.remove(&oldest.unwrap_or_default());
        }
        Ok(before)
    }

    /// Takes back an eviction that was refused.
    pub fn strike_out(&mut self, pod: &Pod, before: Option<Strikes>) {
        self.recent.remove(&pod.uid);
        let Some(owner) = owner(pod) else { return };
        let entered = before.as_ref().map_or(1, |strikes| strikes.count + 1);
        match self.owners.remove(&owner.uid) {
            // Another agent has entered one since.
            Some(Strikes { count, last }) if count > entered => {
                _ = self.owners.insert(owner.uid.clone(), Strikes { count: count - 1, last })
            }
            _ => self.owners.extend(before.map(|before| (owner.uid.clone(), before))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owners_evictions_slow_down_stop_and_are_forgotten() {
        let (mut ledger, settings) = (Ledger::default(), Eviction::default());
        let mut allowed = Vec::new();
        for minute in 0..1600 {
            let pod = Pod { uid: minute.to_string(), owners: vec![Default::default()], ..Pod::default() };
            let now = Timestamp::from_second(minute * 60).unwrap();
            let mut refused = ledger.clone();
            if let Ok(before) = refused.enter(&pod, &EvictionPolicy::default(), &settings, now) {
                refused.strike_out(&pod, before);
                ledger = refused;
                allowed.extend(ledger.enter(&pod, &EvictionPolicy::default(), &settings, now).map(|_| minute));
            }
        }
        assert_eq!(allowed[..6], [0, 5, 15, 35, 75, 75 + 1440]);
    }
}
