//! When event hooks may run, so that a crash loop cannot become a storm of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::Serialize;

use crate::policy::model::{Change, Time};
use crate::spec::words::Word;
use crate::spec::{HookKind, Name};

/// One hook of one process runs this many times in a burst, and then once in each [`INTERVAL`].
const BURST: u32 = 10;
const INTERVAL: Duration = Duration::from_secs(6);
const MOST_AT_ONCE: usize = 16;

/// One hook of one process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    process: Name,
    hook: HookKind,
}

/// The events that hooks have yet to be run for. It is not stored.
#[derive(Debug, Default)]
pub struct HookQueues {
    queues: BTreeMap<Key, Queue>,
    /// The hooks that are to run next, each with the time from which it may.
    waiting: BTreeSet<(Time, Key)>,
    running: BTreeSet<Key>,
}

#[derive(Debug, Default)]
struct Queue {
    events: VecDeque<Change>,
    skipped: u64,
    /// A whole burst is allowed again from this time.
    burst_full_at: Time,
    /// The field is set while the hook is among those that wait.
    due: Option<Time>,
    /// Its burst is spent, so its next run is for the latest event alone.
    is_limited: bool,
}

/// What a hook reads on its stdin.
#[derive(Debug, Serialize)]
pub struct HookEvent {
    #[serde(flatten)]
    pub change: Change,
    pub hook: HookKind,
    /// The number of events before this one that the hook was not run for.
    pub skipped: u64,
}

impl HookQueues {
    pub fn push(&mut self, hook: HookKind, change: Change, now: Time) {
        let key = Key { process: change.process.clone(), hook };
        let queue = self.queues.entry(key.clone()).or_default();
        queue.events.push_back(change);
        queue.keep_latest(BURST as usize);
        self.schedule(key, now);
    }

    /// Returns an event whose hook may run now. The caller owes a call of [`Self::finished`] for it.
    pub fn take_due(&mut self, now: Time) -> Option<HookEvent> {
        self.deadline().filter(|due| *due <= now)?;
        let (_, key) = self.waiting.pop_first()?;
        let queue = self.queues.get_mut(&key)?;
        queue.due = None;
        if queue.is_limited {
            queue.keep_latest(1);
        }
        let event = HookEvent {
            change: queue.events.pop_front()?,
            hook: key.hook,
            skipped: std::mem::take(&mut queue.skipped),
        };
        self.running.insert(key);
        Some(event)
    }

    pub fn finished(&mut self, process: Name, hook: HookKind, now: Time) {
        let key = Key { process, hook };
        self.running.remove(&key);
        self.schedule(key, now);
    }

    pub fn forget(&mut self, process: &Name) {
        for &hook in HookKind::ALL {
            let key = Key { process: process.clone(), hook };
            if let Some(due) = self.queues.remove(&key).and_then(|queue| queue.due) {
                self.waiting.remove(&(due, key));
            }
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.waiting.first().filter(|_| self.running.len() < MOST_AT_ONCE).map(|(due, _)| *due)
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    fn schedule(&mut self, key: Key, now: Time) {
        let Some(queue) = self.queues.get_mut(&key) else { return };
        if queue.events.is_empty() || queue.due.is_some() || self.running.contains(&key) {
            return;
        }
        queue.burst_full_at = queue.burst_full_at.max(now) + INTERVAL;
        let wait = queue.burst_full_at.since(now).saturating_sub(INTERVAL * BURST);
        queue.due = Some(now + wait);
        queue.is_limited = !wait.is_zero();
        self.waiting.insert((now + wait, key));
    }
}

impl Queue {
    fn keep_latest(&mut self, count: usize) {
        let excess = self.events.len().saturating_sub(count);
        self.events.drain(..excess);
        self.skipped += excess as u64;
    }
}
