//! The evictions of all agents, against which each new one is checked.
//!
//! The log is kept in one object, and an eviction is entered before it is made. So the API's optimistic locking makes the
//! limits hold across the cluster. Agents of different releases share it: a field may be added but not removed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cluster::pods::{Owner, Pod};
use crate::spec::duration::show;
use crate::spec::{Eviction, EvictionPolicy};

const ANNOTATION: &str = "dacapo/ledger";
/// An earlier release drops the fields that it does not know, and keeps other annotations. So the nodes are apart.
const NODES_ANNOTATION: &str = "dacapo/ledger-nodes";

const MOST_ENTRIES: usize = 600;
/// Together these are under the 256 KiB that the API server allows for an object's annotations.
const MOST_RECENT_BYTES: usize = 100 << 10;
const MOST_OWNER_BYTES: usize = 64 << 10;
const MOST_NODE_BYTES: usize = 80 << 10;
/// The author of a pod chooses its owner's uid, which is 36 bytes if it is true.
const LONGEST_UID: usize = 40;
/// A time that is further ahead than this was written by a clock that is wrong, and would never expire.
const MOST_CLOCK_SKEW: Duration = Duration::from_secs(86_400);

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

/// The nodes that an owner's pods were evicted from for a fault.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OwnerEvictions {
    count: u32,
    /// The time is that of the first eviction from the last node.
    last: Timestamp,
    /// The last node is unknown if an agent of an earlier release made the eviction.
    #[serde(skip)]
    node: Option<String>,
}

/// An owner's last node. It holds only as long as `last` is also the owner's.
#[derive(Serialize, Deserialize)]
struct LastNode {
    name: String,
    last: Timestamp,
}

/// An eviction that is about to be made.
#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub pod: &'a Pod,
    pub node: &'a str,
    pub is_fault: bool,
}

/// What an eviction has changed of its owner's record.
pub struct Counted {
    owner: String,
    before: Option<OwnerEvictions>,
}

/// Why an eviction may not be made now.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} has been reached")]
    Limit(Limit),
    #[error("pods of {kind} {name} have been evicted from {}, which is the limit", nodes(*count))]
    OwnerLimit { kind: String, name: String, count: u32 },
    #[error("pods of {kind} {name} have been evicted from {}, so the next waits for {}", nodes(*count), show(*wait))]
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

fn nodes(count: u32) -> String {
    if count == 1 { "1 node".to_owned() } else { format!("{count} nodes") }
}

impl EvictionLog {
    /// Reads the log, without whatever has expired or is too much to write back.
    pub fn read(annotations: &BTreeMap<String, String>, settings: &Eviction, now: Timestamp) -> Self {
        let text = |key| annotations.get(key).map_or("{}", String::as_str);
        let mut log: Self = serde_json::from_str(text(ANNOTATION)).unwrap_or_else(|error| {
            tracing::warn!("cannot read the ledger of evictions, so it begins again: {error}");
            Self::default()
        });
        let mut nodes: BTreeMap<String, LastNode> = serde_json::from_str(text(NODES_ANNOTATION)).unwrap_or_default();
        for (uid, evictions) in &mut log.owners {
            evictions.node = nodes.remove(uid).filter(|node| node.last == evictions.last).map(|node| node.name);
        }
        let latest_end = settings.interval.saturating_add(MOST_CLOCK_SKEW);
        log.recent.retain(|_, entry| entry.until > now && elapsed(now, entry.until) <= latest_end);
        log.owners.retain(|_, OwnerEvictions { last, .. }| {
            elapsed(*last, now) < settings.owner.reset_after && elapsed(now, *last) <= MOST_CLOCK_SKEW
        });
        // No agent writes more than fit. Cut only to what fits, such a log would be full, and hold every eviction.
        if log.recent.len() > MOST_ENTRIES {
            keep_latest(&mut log.recent, MOST_ENTRIES / 2, MOST_RECENT_BYTES, |entry| entry.until);
        }
        log.trim();
        log
    }

    pub fn write(mut self, annotations: &mut BTreeMap<String, String>) {
        self.trim();
        let last_node = |(uid, evictions): (&String, &OwnerEvictions)| {
            Some((uid.clone(), LastNode { name: evictions.node.clone()?, last: evictions.last }))
        };
        let mut nodes = self.owners.iter().filter_map(last_node).collect();
        keep_latest(&mut nodes, MOST_ENTRIES, MOST_NODE_BYTES, |node| node.last);
        annotations.insert(ANNOTATION.to_owned(), json!(self).to_string());
        annotations.insert(NODES_ANNOTATION.to_owned(), json!(nodes).to_string());
    }

    fn trim(&mut self) {
        keep_latest(&mut self.recent, MOST_ENTRIES, MOST_RECENT_BYTES, |entry| entry.until);
        keep_latest(&mut self.owners, MOST_ENTRIES, MOST_OWNER_BYTES, |evictions| evictions.last);
    }

    /// Checks an eviction against the limits. Returns the owner's uid, if the eviction counts against it.
    pub fn check<'a>(
        &self,
        Proposal { pod, node, is_fault }: Proposal<'a>,
        policy: &EvictionPolicy,
        settings: &Eviction,
        now: Timestamp,
    ) -> Result<Option<&'a str>, Refusal> {
        let in_namespace = self.recent.values().filter(|entry| entry.namespace == pod.namespace).count();
        // A full log forgets its oldest entries, which matters only to a limit that counts them.
        let size = policy.total.or(policy.per_namespace).and(Some(MOST_ENTRIES as u32));
        let limits = [
            (Limit::Total, policy.total, self.recent.len()),
            (Limit::PerNamespace, policy.per_namespace, in_namespace),
            (Limit::LogSize, size, self.recent.len()),
        ];
        if let Some((reached, ..)) =
            limits.into_iter().find(|(_, limit, count)| limit.is_some_and(|limit| *count >= limit as usize))
        {
            return Err(Refusal::Limit(reached));
        }

        let Some(owner) = pod.owners.first().filter(|_| is_fault) else { return Ok(None) };
        let uid = key_of(owner);
        let Some(evictions) = self.owners.get(uid) else { return Ok(Some(uid)) };
        let (kind, name, count) = (owner.kind.clone(), owner.name.clone(), evictions.count);
        let wait = settings.owner.wait.saturating_mul(1 << count.saturating_sub(1).min(20));
        // Once the fault has shown on several nodes, a new pod that has it is no sign of a bad node.
        if evictions.node.as_deref() == Some(node) && (count == 1 || pod.created <= evictions.last) {
            Ok(None)
        } else if count >= settings.owner.limit {
            Err(Refusal::OwnerLimit { kind, name, count })
        } else if elapsed(evictions.last, now) < wait {
            Err(Refusal::OwnerBackoff { kind, name, count, wait })
        } else {
            Ok(Some(uid))
        }
    }

    /// Enters an eviction if the limits allow it. Returns what [`Self::take_back`] needs.
    pub fn enter(
        &mut self,
        proposal: Proposal<'_>,
        policy: &EvictionPolicy,
        settings: &Eviction,
        now: Timestamp,
    ) -> Result<Option<Counted>, Refusal> {
        let owner = self.check(proposal, policy, settings, now)?;
        let Proposal { pod, node, .. } = proposal;
        let until = now.checked_add(settings.interval).unwrap_or(Timestamp::MAX);
        self.recent.insert(pod.uid.clone(), Entry { namespace: pod.namespace.clone(), until });
        Ok(owner.map(|owner| {
            let count = self.owners.get(owner).map_or(1, |evictions| evictions.count + 1);
            let evictions = OwnerEvictions { count, last: now, node: Some(node.to_owned()) };
            Counted { owner: owner.to_owned(), before: self.owners.insert(owner.to_owned(), evictions) }
        }))
    }

    /// Takes back an eviction that was refused.
    pub fn take_back(&mut self, pod: &Pod, counted: Option<&Counted>) {
        self.recent.remove(&pod.uid);
        let Some(Counted { owner, before }) = counted else { return };
        let entered = before.as_ref().map_or(1, |evictions| evictions.count + 1);
        let restored = match self.owners.remove(owner) {
            // Another agent has entered an eviction since.
            Some(since) if since.count > entered => Some(OwnerEvictions { count: since.count - 1, ..since }),
            Some(_) | None => before.clone(),
        };
        if let Some(evictions) = restored {
            self.owners.insert(owner.clone(), evictions);
        }
    }
}

fn key_of(owner: &Owner) -> &str {
    &owner.uid[..owner.uid.floor_char_boundary(LONGEST_UID)]
}

/// Returns zero if `to` is the earlier time.
fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    Duration::try_from(to.duration_since(from)).unwrap_or_default()
}

/// Keeps the latest entries, up to `most` of them and to `room` bytes of JSON.
fn keep_latest<T: Serialize>(
    map: &mut BTreeMap<String, T>,
    most: usize,
    mut room: usize,
    time: impl Fn(&T) -> Timestamp,
) {
    let mut entries = Vec::from_iter(std::mem::take(map));
    entries.sort_by_key(|(_, value)| std::cmp::Reverse(time(value)));
    let fits = |entry: &(String, T)| {
        let left = room.checked_sub(json!(entry).to_string().len());
        room = left.unwrap_or(room);
        left.is_some()
    };
    map.extend(entries.into_iter().filter(fits).take(most));
}

#[cfg(test)]
mod tests {
    use super::*;

    type Annotations = BTreeMap<String, String>;

    fn at(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    fn pod(owner: &str, created: i64) -> Pod {
        let owners = vec![Owner { uid: owner.to_owned(), ..Owner::default() }];
        Pod { uid: format!("{created:036}"), created: at(created), owners, ..Pod::default() }
    }

    /// Returns whether an eviction for a fault is allowed. Each is first entered and taken back, which must leave no trace.
    fn evict(annotations: &mut Annotations, pod: &Pod, node: &str, minute: i64) -> bool {
        let (policy, settings) = (EvictionPolicy::default(), Eviction::default());
        let proposal = Proposal { pod, node, is_fault: true };
        let mut log = EvictionLog::read(annotations, &settings, at(minute));
        let owners = log.owners.clone();
        let Ok(counted) = log.enter(proposal, &policy, &settings, at(minute)) else { return false };
        log.take_back(pod, counted.as_ref());
        assert_eq!(log.owners, owners);
        log.enter(proposal, &policy, &settings, at(minute)).unwrap();
        log.write(annotations);
        true
    }

    #[test]
    fn a_fault_that_follows_an_owners_pods_slows_down_stops_and_is_forgotten() {
        let mut lease = Annotations::new();
        let allowed = (0..1600).filter(|&minute| evict(&mut lease, &pod("a", minute), &format!("n{minute}"), minute));
        assert_eq!(Vec::from_iter(allowed)[..6], [0, 5, 15, 35, 75, 75 + 1440]);
    }

    #[test]
    fn a_node_drains_but_of_new_pods_only_while_it_is_the_only_one() {
        let mut lease = Annotations::new();
        for (minute, node, created, is_allowed) in [
            (1, "bad", 0, true),
            (1, "bad", 0, true),
            (3, "bad", 2, true),
            (3, "other", 2, false),
            (6, "other", 2, true),
            (7, "other", 2, true),
            (8, "other", 7, false),
            (8, "bad", 2, false),
        ] {
            assert_eq!(evict(&mut lease, &pod("a", created), node, minute), is_allowed, "{node} at {minute}");
        }
    }

    #[test]
    fn a_node_is_remembered_until_an_earlier_release_evicts_a_pod_of_that_owner() {
        let mut lease = Annotations::new();
        assert!(evict(&mut lease, &pod("a", 0), "bad", 1));
        for (count, last, is_allowed) in [(1, at(1), true), (2, at(6), false)] {
            let owners = json!({ "a": { "count": count, "last": last }, "b": { "count": 1, "last": at(6) } });
            lease.insert(ANNOTATION.to_owned(), json!({ "recent": {}, "owners": owners }).to_string());
            assert_eq!(evict(&mut lease, &pod("a", 0), "bad", 7), is_allowed);
        }
    }

    #[test]
    fn a_log_that_is_too_long_has_room_once_it_is_read_and_a_full_one_has_none() {
        let (policy, settings) = (EvictionPolicy { per_namespace: Some(1), ..Default::default() }, Eviction::default());
        let proposal = Proposal { pod: &pod("a", 0), node: "bad", is_fault: false };
        for (entries, expected) in [(2000, Ok(None)), (MOST_ENTRIES, Err(Refusal::Limit(Limit::LogSize)))] {
            let entry = |number| (format!("{number:036}"), json!({ "namespace": "other", "until": at(60) }));
            let ledger = json!({ "recent": BTreeMap::from_iter((0..entries).map(entry)) });
            let log = EvictionLog::read(&[(ANNOTATION.to_owned(), ledger.to_string())].into(), &settings, at(0));
            assert_eq!(log.check(proposal, &policy, &settings, at(0)), expected);
        }
    }

    #[test]
    fn the_longest_names_fit_in_a_lease() {
        let (mut log, policy, settings) = (EvictionLog::default(), EvictionPolicy::default(), Eviction::default());
        for number in 0..2000 {
            let pod = Pod { namespace: "n".repeat(63), ..pod(&format!("{number:<1000}"), number) };
            let proposal = Proposal { pod: &pod, node: &"n".repeat(253), is_fault: true };
            log.enter(proposal, &policy, &settings, Timestamp::new(number, 123_456_789).unwrap()).unwrap();
        }
        let mut lease = Annotations::new();
        log.write(&mut lease);
        assert!(lease.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() < 256 << 10);
        let log: EvictionLog = serde_json::from_str(&lease[ANNOTATION]).unwrap();
        assert_eq!([log.recent.len(), log.owners.len()], [MOST_ENTRIES; 2]);
        assert!(log.owners.contains_key(&format!("{:<40}", 1999)));
    }
}
