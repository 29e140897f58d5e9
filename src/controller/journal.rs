//! Write before acting: what must be stored, and what waits until it has been.
//!
//! This is pure, like the core, so that the crash simulation drives the same code as the controller does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::policy::{Action, Change, Core, Effect, Now, NumberedChange, Outcome, Reason, RolloutStep, Time};
use crate::spec::Name;
use crate::store::Batch;

/// A change that nothing waits for may go unwritten for this long, so that several share a commit.
const SOON: Duration = Duration::from_millis(20);
/// The same goes for a clean loop, which would otherwise keep the disk busy.
const LAZILY: Duration = Duration::from_millis(500);
/// A commit that takes longer than this is not waited for: workloads matter more than their counts.
const STALL: Duration = Duration::from_secs(10);

/// While nothing can be written, the keeper remembers this many runs of each process.
const MOST_UNSAVED_RUNS: u64 = 1000;

/// The store keeps a batch that it cannot write, and tries again by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteResult {
    Committed,
    CommitFailed,
    Retried,
    RetryFailed,
}

/// What is let go once the changes before it are on disk. `W` is whoever else wants to know when they are.
#[derive(Debug)]
pub enum Released<W> {
    Act(Action),
    /// The ends of the runs up to this one are on disk, and the keeper may forget them.
    Acknowledge(Name, u64),
    /// The runs' ends are not on disk, so the keeper must remember them. It has no more need of their pipes.
    ClosePipes(Name, u64),
    Forget(Name),
    Waiter(W),
}

/// What the core has announced, which waits for nothing.
#[derive(Default)]
pub struct Announced {
    pub changes: Vec<Change>,
    pub steps: Vec<RolloutStep>,
}

pub struct Journal<W> {
    /// The next commit's records are copied from the core when it is taken.
    batch: Batch,
    changed: BTreeSet<Name>,
    /// Each of these three has the latest run of each process whose end is in the next commit, the one that is under
    /// way, and those that have failed.
    ended: BTreeMap<Name, u64>,
    ended_in_writing: BTreeMap<Name, u64>,
    ended_unsaved: BTreeMap<Name, u64>,
    /// The runs that have ended since the keeper was last told to close any pipes.
    with_pipes: BTreeMap<Name, u64>,
    held: Vec<Released<W>>,
    due: Option<Time>,
    /// A commit has been under way since then, and these wait for it.
    writing: Option<(Time, Vec<Released<W>>)>,
    released: Vec<Released<W>>,
    last_event: i64,
    /// The number of this controller's first event is above this.
    event_floor: i64,
    /// The events that followers have not been given. The first are settled, and the next are in the commit under way.
    events: Vec<Arc<NumberedChange>>,
    events_settled: usize,
    events_taken: usize,
}

impl<W> Journal<W> {
    /// The last controller may have shown events that it could not store, so numbers go on from the wall time if they can.
    pub fn new(Now { time: now, wall }: Now, last_event: i64) -> Self {
        Self {
            batch: Batch::default(),
            changed: BTreeSet::new(),
            ended: BTreeMap::new(),
            ended_in_writing: BTreeMap::new(),
            ended_unsaved: BTreeMap::new(),
            with_pipes: BTreeMap::new(),
            held: Vec::new(),
            // Even with no process to store, the new keeper has to be.
            due: Some(now),
            writing: None,
            released: Vec::new(),
            last_event,
            event_floor: wall.as_microsecond(),
            events: Vec::new(),
            events_settled: 0,
            events_taken: 0,
        }
    }

    /// Takes in the effects of one event. Those that are only announcements are added to `announced`.
    pub fn absorb(&mut self, effects: Vec<Effect>, core: &Core, now: Time, announced: &mut Announced) {
        self.batch.history = core.spec().daemon.history;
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
                Effect::StoreNode => self.write_by(now + SOON),
                Effect::Archive(name, exit) => self.batch.archive(name, exit),
                Effect::Forget(name) => {
                    self.batch.forget(name.clone());
                    for ended in
                        [&mut self.ended, &mut self.ended_in_writing, &mut self.ended_unsaved, &mut self.with_pipes]
                    {
                        ended.remove(&name);
                    }
                    self.hold(Released::Forget(name), now);
                }
                Effect::Act(Action::Start(start)) if start.at_once => {
                    self.released.push(Released::Act(Action::Start(start)))
                }
                Effect::Act(action) => self.hold(Released::Act(action), now),
                Effect::Announce(change) => {
                    self.add_event(change.clone(), now + LAZILY);
                    announced.changes.push(change);
                }
                Effect::AnnounceStep(step) => announced.steps.push(step),
            }
        }
    }

    /// Has the event stored by `due`. It goes with the commit of the change that it tells of, and asks for no earlier one.
    pub fn add_event(&mut self, mut change: Change, due: Time) {
        // A message may quote a command, or what a probe printed. The one about memory has only sizes.
        if let Some(exit) = change.last_exit.as_mut().filter(|exit| exit.reason != Reason::MemoryReached) {
            exit.message = None;
        }
        self.last_event = self.last_event.max(self.event_floor) + 1;
        let event = Arc::new(NumberedChange { id: self.last_event, change });
        self.batch.events.add(event.clone());
        self.events.push(event);
        self.write_by(due);
    }

    /// The events that are on disk, or have failed to get there.
    pub fn take_events(&mut self, now: Time) -> Vec<Arc<NumberedChange>> {
        let count = if self.is_stalled(now) { self.events.len() } else { self.events_settled };
        (self.events_settled, self.events_taken) = (0, self.events_taken.saturating_sub(count));
        self.events.drain(..count).collect()
    }

    /// The core has been told of this run's end, so the keeper may forget it after the next commit.
    pub fn acknowledge(&mut self, name: Name, run: u64, now: Time) {
        self.ended.insert(name.clone(), run);
        self.with_pipes.insert(name, run);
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
        (batch.last_event, self.events_taken) = (self.last_event, self.events.len());
        self.writing = Some((now, std::mem::take(&mut self.held)));
        self.ended_in_writing = std::mem::take(&mut self.ended);
        Some(batch)
    }

    /// If a commit has failed we go on all the same, but the keeper's memory is then the only other copy of the counts.
    pub fn written(&mut self, result: WriteResult) {
        if let WriteResult::Committed | WriteResult::CommitFailed = result {
            self.released.extend(self.writing.take().into_iter().flat_map(|(_, waiting)| waiting));
            self.events_settled = self.events_taken;
            self.ended_unsaved.extend(std::mem::take(&mut self.ended_in_writing));
        }
        match result {
            WriteResult::Committed | WriteResult::Retried => {
                for (name, run) in std::mem::take(&mut self.ended_unsaved) {
                    if self.with_pipes.get(&name).is_some_and(|latest| *latest <= run) {
                        self.with_pipes.remove(&name);
                    }
                    self.released.push(Released::Acknowledge(name, run));
                }
            }
            WriteResult::CommitFailed => self.relieve_keeper(),
            WriteResult::RetryFailed => {}
        }
    }

    /// Keeps the keeper's descriptors and memory within bounds while nothing is stored.
    fn relieve_keeper(&mut self) {
        for (name, run) in std::mem::take(&mut self.with_pipes) {
            let too_old = run.checked_sub(MOST_UNSAVED_RUNS);
            self.released.extend(too_old.map(|run| Released::Acknowledge(name.clone(), run)));
            self.released.push(Released::ClosePipes(name, run));
        }
    }

    pub fn is_stalled(&self, now: Time) -> bool {
        self.writing.as_ref().is_some_and(|(since, _)| now >= *since + STALL)
    }

    /// What may be done now, in order.
    pub fn take_released(&mut self, now: Time) -> Vec<Released<W>> {
        if self.is_stalled(now) {
            let waiting = self.writing.iter_mut().flat_map(|(_, waiting)| waiting.drain(..));
            self.released.extend(waiting.chain(self.held.drain(..)));
            self.relieve_keeper();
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
