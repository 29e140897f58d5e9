//! Write before acting: what must be stored, and what waits until it has been.
//!
//! This is pure, like the core, so that the crash simulation drives the same code as the controller does.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::policy::{Action, Change, Core, Effect, Outcome, Time};
use crate::spec::Name;
use crate::store::Batch;

/// A change that nothing waits for may go unwritten for this long, so that several share a commit.
const SOON: Duration = Duration::from_millis(20);
/// The same goes for a clean loop, which would otherwise keep the disk busy.
const LAZILY: Duration = Duration::from_millis(500);
/// A commit that takes longer than this is not waited for: workloads matter more than their counts.
const STALL: Duration = Duration::from_secs(10);

/// What is let go once the changes before it are on disk. `W` is whoever else wants to know when they are.
#[derive(Debug)]
pub enum Released<W> {
    Act(Action),
    Acknowledge(Name, u64),
    Forget(Name),
    Waiter(W),
}

pub struct Journal<W> {
    /// This is the next commit. Its records are copied from the core when it is taken.
    batch: Batch,
    changed: BTreeSet<Name>,
    ended: BTreeMap<Name, u64>,
    held: Vec<Released<W>>,
    due: Option<Time>,
    /// A commit has been under way since then, and these wait for it.
    writing: Option<(Time, Vec<Released<W>>)>,
    released: Vec<Released<W>>,
}

impl<W> Journal<W> {
    pub fn new(now: Time) -> Self {
        Self {
            batch: Batch::default(),
            changed: BTreeSet::new(),
            ended: BTreeMap::new(),
            held: Vec::new(),
            // Even with no process to store, the new keeper has to be.
            due: Some(now),
            writing: None,
            released: Vec::new(),
        }
    }

    /// Takes in the effects of one event. Returns those that are only announcements.
    pub fn absorb(&mut self, effects: Vec<Effect>, core: &Core, now: Time) -> Vec<Change> {
        self.batch.history = core.spec().daemon.history;
        let mut changes = Vec::new();
        for effect in effects {
            match effect {
                Effect::Store(name) => {
                    let looping = core.process(&name).is_some_and(|process| {
                        process.last_outcome() == Some(Outcome::Clean) && !process.state().is_final()
                    });
                    self.write_by(now + if looping { LAZILY } else { SOON });
                    self.changed.insert(name);
                }
                Effect::StorePod(name) => {
                    self.write_by(now + SOON);
                    self.batch.pods.insert(name.clone(), core.pod(&name).map(|pod| pod.record.clone()));
                }
                Effect::Archive(name, exit) => self.batch.archive(name, exit),
                Effect::Forget(name) => {
                    self.batch.forget(name.clone());
                    self.ended.remove(&name);
                    self.hold(Released::Forget(name), now);
                }
                Effect::Act(Action::Start(start)) if start.at_once => {
                    self.released.push(Released::Act(Action::Start(start)))
                }
                Effect::Act(action) => self.hold(Released::Act(action), now),
                Effect::Announce(change) => changes.push(change),
            }
        }
        changes
    }

    /// The core has been told of this run's end, so the keeper may forget it after the next commit.
    pub fn acknowledge(&mut self, name: Name, run: u64, now: Time) {
        self.ended.insert(name, run);
        self.write_by(now + LAZILY);
    }

    pub fn note_cluster(&mut self, key: Name, value: Option<serde_json::Value>, now: Time) {
        self.batch.cluster.insert(key, value);
        self.write_by(now + SOON);
    }

    /// Releases `waiter` once all that has been absorbed is on disk.
    pub fn notify(&mut self, waiter: W, now: Time) {
        match (self.due, &mut self.writing) {
            (Some(_), _) => self.hold(Released::Waiter(waiter), now),
            (None, Some((_, waiting))) => waiting.push(Released::Waiter(waiter)),
            (None, None) => self.released.push(Released::Waiter(waiter)),
        }
    }

    fn hold(&mut self, item: Released<W>, now: Time) {
        self.held.push(item);
        self.write_by(now);
    }

    /// Has a commit begin by then, if only to note the time.
    pub fn write_by(&mut self, time: Time) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    /// The batch to write now, if one is due and none is under way. The caller fills in its clock and keeper.
    pub fn take_batch(&mut self, core: &Core, now: Time) -> Option<Batch> {
        self.due.take_if(|due| *due <= now && self.writing.is_none())?;
        let mut batch = std::mem::take(&mut self.batch);
        (batch.node, batch.history) = (core.node().clone(), core.spec().daemon.history);
        let record = |name: Name| core.process(&name).map(|process| (name.clone(), process.record.clone()));
        batch.records = std::mem::take(&mut self.changed).into_iter().filter_map(record).collect();
        self.writing = Some((now, self.take_held()));
        Some(batch)
    }

    fn take_held(&mut self) -> Vec<Released<W>> {
        let ended = std::mem::take(&mut self.ended).into_iter().map(|(name, run)| Released::Acknowledge(name, run));
        self.held.drain(..).chain(ended).collect()
    }

    /// The commit is over. If it failed, we go on all the same, and the store keeps trying.
    pub fn written(&mut self) {
        self.released.extend(self.writing.take().into_iter().flat_map(|(_, waiting)| waiting));
    }

    pub fn is_stalled(&self, now: Time) -> bool {
        self.writing.as_ref().is_some_and(|(since, _)| now >= *since + STALL)
    }

    /// What may be done now, in order.
    pub fn take_released(&mut self, now: Time) -> Vec<Released<W>> {
        if self.is_stalled(now) {
            let held = self.take_held();
            self.released.extend(self.writing.iter_mut().flat_map(|(_, waiting)| waiting.drain(..)).chain(held));
        }
        std::mem::take(&mut self.released)
    }

    pub fn has_released(&self) -> bool {
        !self.released.is_empty()
    }

    pub fn deadline(&self, now: Time) -> Option<Time> {
        match &self.writing {
            Some((since, _)) => Some(*since + STALL).filter(|stall| now < *stall),
            None => self.due,
        }
    }
}
