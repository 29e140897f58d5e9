//! Which processes come before which, by `after` and by their places in pods. Replicas share one entry.

use std::collections::{BTreeMap, BTreeSet};

use super::name::{Name, base_name};
use super::words::words;

words! {
    /// What a process waits for another to be.
    pub enum Condition { Started = "started", Ready = "ready", Succeeded = "succeeded" }
}

/// The order in which processes start, as a graph with no cycles.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Order {
    /// The processes that wait directly for each process.
    followers: BTreeMap<Name, BTreeSet<Name>>,
    /// The length of the longest chain that leads to each process.
    depths: BTreeMap<Name, usize>,
}

impl Order {
    /// Each pair is an earlier process and a later one. The error is a cycle, in which each waits for the next.
    pub fn new(pairs: impl IntoIterator<Item = (Name, Name)>) -> Result<Self, Vec<Name>> {
        let mut order = Self::default();
        let mut awaited: BTreeMap<Name, BTreeSet<Name>> = BTreeMap::new();
        for (earlier, later) in pairs {
            order.followers.entry(earlier.clone()).or_default().insert(later.clone());
            awaited.entry(later).or_default().insert(earlier);
        }
        let mut free: Vec<Name> = order.followers.keys().filter(|name| !awaited.contains_key(*name)).cloned().collect();
        while let Some(name) = free.pop() {
            let depth = order.depth(&name) + 1;
            for follower in order.followers.get(&name).into_iter().flatten() {
                order.depths.entry(follower.clone()).and_modify(|known| *known = depth.max(*known)).or_insert(depth);
                if awaited.get_mut(follower).is_some_and(|rest| rest.remove(&name) && rest.is_empty()) {
                    awaited.remove(follower);
                    free.push(follower.clone());
                }
            }
        }
        // Whatever is left waits for something else that is left, so walking back from it must come round.
        let mut walk = Vec::from_iter(awaited.keys().next().cloned());
        while let Some(next) = walk.last().and_then(|name| awaited.get_mut(name)?.pop_first()) {
            let start = walk.iter().position(|name| *name == next);
            walk.push(next);
            if let Some(start) = start {
                return Err(walk.split_off(start));
            }
        }
        Ok(order)
    }

    pub fn depth(&self, name: &str) -> usize {
        self.depths.get(base_name(name)).copied().unwrap_or_default()
    }

    /// Returns all the processes that come after `name`, directly or not, nearest first.
    pub fn followers<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Name> + use<'a> {
        let direct = |name: &str| self.followers.get(name).into_iter().flatten();
        let (mut seen, mut to_visit) = (BTreeSet::new(), Vec::from_iter(direct(base_name(name))));
        std::iter::from_fn(move || {
            let next = std::iter::from_fn(|| to_visit.pop()).find(|name| seen.insert(*name))?;
            to_visit.extend(direct(next));
            Some(next)
        })
    }
}
