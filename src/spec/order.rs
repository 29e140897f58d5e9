//! Which processes come before which, by `after` and by their places in pods. Replicas share one entry.

use std::collections::{BTreeMap, BTreeSet};

use super::name::{Name, base_name};
use super::words::words;

words! {
    /// What a process waits for another to be.
    pub enum Condition {
        Started = "started",
        Ready = "ready",
        Succeeded = "succeeded",
        /// The other has had its turn at start-up, whatever came of it.
        Ordered = "ordered",
    }
}

/// The order in which processes start, as a graph with no cycles.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    /// The length of the longest chain that leads to each process.
    depths: BTreeMap<Name, usize>,
}

/// No process's name begins with this prefix.
const GROUP_MARK: char = '@';

fn is_group(name: &str) -> bool {
    name.starts_with(GROUP_MARK)
}

impl Order {
    /// Returns a name that stands, in pairs, for the main processes of a pod: it is after each of them, and before each
    /// process that waits for the pod. The pairs then number the sum of the two, and not the product.
    pub fn group(pod: &str) -> Name {
        format!("{GROUP_MARK}{pod}").into()
    }

    /// Each pair is an earlier process and a later one. The error is a cycle, in which each waits for the next.
    pub fn new(pairs: impl IntoIterator<Item = (Name, Name)>) -> Result<Self, Vec<Name>> {
        let mut order = Self::default();
        let mut followers: BTreeMap<Name, BTreeSet<Name>> = BTreeMap::new();
        let mut awaited: BTreeMap<Name, BTreeSet<Name>> = BTreeMap::new();
        for (earlier, later) in pairs {
            followers.entry(earlier.clone()).or_default().insert(later.clone());
            awaited.entry(later).or_default().insert(earlier);
        }
        let mut free: Vec<Name> = followers.keys().filter(|name| !awaited.contains_key(*name)).cloned().collect();
        while let Some(name) = free.pop() {
            let depth = order.depth(&name) + usize::from(!is_group(&name));
            for follower in followers.get(&name).into_iter().flatten() {
                order.depths.entry(follower.clone()).and_modify(|known| *known = depth.max(*known)).or_insert(depth);
                if awaited.get_mut(follower).is_some_and(|rest| rest.remove(&name) && rest.is_empty()) {
                    awaited.remove(follower);
                    free.push(follower.clone());
                }
            }
        }
        // Whatever is left waits for something else that is left, so walking back from it must come round.
        let mut walk = Vec::from_iter(awaited.keys().next().cloned());
        let mut seen = BTreeSet::from_iter(walk.clone());
        while let Some(next) = walk.last().and_then(|name| awaited.get_mut(name)?.pop_first()) {
            if !seen.insert(next.clone()) {
                let cycle = walk.into_iter().skip_while(|name| *name != next);
                let mut cycle: Vec<Name> = cycle.filter(|name| !is_group(name)).collect();
                // The cycle begins at its first name, wherever the walk came into it.
                let first = (0..cycle.len()).min_by_key(|index| &cycle[*index]).unwrap_or_default();
                cycle.rotate_left(first);
                cycle.extend(cycle.first().cloned());
                return Err(cycle);
            }
            walk.push(next);
        }
        Ok(order)
    }

    pub fn depth(&self, name: &str) -> usize {
        self.depths.get(base_name(name)).copied().unwrap_or_default()
    }
}
