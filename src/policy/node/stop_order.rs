//! Finding out whether anything that comes after a process is ending, without a search for each stop.
//!
//! The order is a graph whose nodes are targets. A node is *clear* if no run is ending in it or after it. A follower that
//! was found clear is not looked at again until a run ends there, and one that was not tells its watchers when it is.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use super::replica_order::neighbour;
use super::target::Target;
use crate::spec::{Name, Replication, Spec, base_name};

#[derive(Default)]
pub(super) struct StopOrder {
    replicas: Replicas,
    /// The members of replicas that have an order among themselves, and so never share a node.
    ordered: BTreeSet<Name>,
    numbers: BTreeMap<Target, usize>,
    nodes: Vec<Node>,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Replicas {
    #[default]
    Apart,
    /// A process's replicas share a node, so that one which the spec does not have still has a place.
    Together,
}

#[derive(Default)]
struct Node {
    ending: BTreeSet<Name>,
    /// The stops that wait for this node's followers.
    queued: BTreeSet<Name>,
    /// The direct followers that are not known to be clear.
    unchecked: Vec<usize>,
    /// The nodes that have found this one clear.
    checked_by: Vec<usize>,
    /// The follower that this node waits for.
    watched: Option<usize>,
    watchers: Vec<usize>,
    /// The node after this one in which a run was last found ending, so that the way there is not walked again.
    last_awaited: Cell<Option<usize>>,
}

impl StopOrder {
    pub fn new(spec: &Spec, replicas: Replicas) -> Self {
        let ordered = spec.pods.values().filter(|pod| pod.replication == Replication::Ordered);
        let ordered = ordered.flat_map(|pod| pod.members().cloned()).collect();
        let mut order = Self { replicas, ordered, ..Self::default() };
        let process = |name: &Name| Target::Process(name.clone());
        for pod in spec.pods.values() {
            let mains = pod.main.iter().filter_map(|main| Some((pod.steps.last()?, main)));
            for (earlier, later) in pod.steps.iter().zip(pod.steps.iter().skip(1)).chain(mains) {
                order.link(process(earlier), process(later));
            }
        }
        for (name, pod) in &spec.pods {
            let Some(next) = neighbour(name, pod, 1).and_then(|next| spec.pods.get(&next)) else { continue };
            for main in &pod.main {
                order.link(process(main), Target::Mains(name.clone()));
            }
            for member in next.members() {
                order.link(Target::Mains(name.clone()), process(member));
            }
        }
        for (name, settings) in &spec.processes {
            for (target, _) in Target::awaited_by(settings, spec) {
                order.link(target, process(name));
            }
        }
        for (name, settings) in &spec.processes {
            for group in Target::containing(name, settings) {
                if group != process(name) && order.numbers.contains_key(&group) {
                    order.link(process(name), group);
                }
            }
        }
        order
    }

    /// Takes in whether a process has a run that is ending, and wakes the stops that need wait no longer.
    pub fn note(&mut self, name: &Name, is_ending: bool, woken: &mut BTreeSet<Name>) {
        let Some(number) = self.number_of(name) else { return };
        let node = &mut self.nodes[number];
        if is_ending {
            node.ending.insert(name.clone());
            self.uncheck(number);
        } else if node.ending.remove(name) && node.ending.is_empty() && !node.watchers.is_empty() {
            self.check(number, woken);
        }
    }

    /// Returns a process that has to end before this one. If there is any, this one is woken when none is left.
    pub fn queue(&mut self, name: &Name, woken: &mut BTreeSet<Name>) -> Option<Name> {
        let number = self.number_of(name)?;
        self.check(number, woken);
        let first = self.awaited_by(name)?.clone();
        self.nodes[number].queued.insert(name.clone());
        Some(first)
    }

    /// One of the processes that a queued stop waits for.
    pub fn awaited_by(&self, name: &Name) -> Option<&Name> {
        let own = &self.nodes[self.number_of(name)?];
        let way = || std::iter::successors(Some(own), |node| Some(&self.nodes[node.watched?]));
        let is_ending = |number: &usize| !self.nodes[*number].ending.is_empty();
        let awaited_by = |node: &Node| node.watched.filter(is_ending).or(node.last_awaited.get().filter(is_ending));
        let (walked, awaited) = way().enumerate().find_map(|(walked, node)| Some((walked, awaited_by(node)?)))?;
        for node in way().take(walked) {
            node.last_awaited.set(Some(awaited));
        }
        self.nodes[awaited].ending.first()
    }

    /// Goes through a node's followers until one is not clear. It does not recurse, since a chain may be long.
    fn check(&mut self, start: usize, woken: &mut BTreeSet<Name>) {
        let mut to_check = vec![start];
        while let Some(number) = to_check.pop() {
            if self.nodes[number].watched.is_some() {
                continue;
            }
            while let Some(&follower) = self.nodes[number].unchecked.last()
                && self.nodes[follower].is_known_clear()
            {
                self.nodes[number].unchecked.pop();
                self.nodes[follower].checked_by.push(number);
            }
            let node = &mut self.nodes[number];
            node.watched = node.unchecked.last().copied();
            if let Some(follower) = node.watched {
                self.nodes[follower].watchers.push(number);
                to_check.extend(self.nodes[follower].ending.is_empty().then_some(follower));
                continue;
            }
            woken.extend(take(&mut node.queued));
            if node.ending.is_empty() {
                for watcher in take(&mut node.watchers) {
                    self.nodes[watcher].watched = None;
                    to_check.push(watcher);
                }
            }
        }
    }

    /// Takes back every finding that this node is clear, and those that rest on them.
    fn uncheck(&mut self, start: usize) {
        let mut to_uncheck = vec![start];
        while let Some(number) = to_uncheck.pop() {
            for earlier in take(&mut self.nodes[number].checked_by) {
                self.nodes[earlier].unchecked.push(number);
                to_uncheck.push(earlier);
            }
        }
    }

    fn link(&mut self, earlier: Target, later: Target) {
        let [earlier, later] = [earlier, later].map(|target| {
            let key = self.key(target);
            *self.numbers.entry(key).or_insert_with(|| {
                self.nodes.push(Node::default());
                self.nodes.len() - 1
            })
        });
        self.nodes[earlier].unchecked.push(later);
    }

    fn number_of(&self, name: &Name) -> Option<usize> {
        self.numbers.get(&self.key(Target::Process(name.clone()))).copied()
    }

    fn key(&self, target: Target) -> Target {
        match (self.replicas, target) {
            (Replicas::Together, Target::Process(name)) if self.ordered.contains(&name) => Target::Process(name),
            (Replicas::Together, Target::Process(name)) => Target::Process(base_name(&name).into()),
            (Replicas::Together, group @ (Target::Replicas(_) | Target::Mains(_))) => group,
            (Replicas::Apart, target) => target,
        }
    }
}

impl Node {
    fn is_known_clear(&self) -> bool {
        self.ending.is_empty() && self.unchecked.is_empty()
    }
}
