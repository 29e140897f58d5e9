//! Running event hooks, few enough that a crash loop cannot become a storm of them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use super::check::Attempt;
use super::{Controller, Daemon, errand};
use crate::policy::Change;
use crate::spec::{HookKind, Name};

/// One hook of one process runs this many times in a burst, and then once in each [`INTERVAL`].
const BURST: u32 = 10;
const INTERVAL: Duration = Duration::from_secs(6);
const MOST_AT_ONCE: usize = 16;
/// How long a daemon that is about to exit waits for them.
const LAST_WAIT: Duration = Duration::from_secs(10);

pub type Queues = BTreeMap<(Name, HookKind), Queue>;

#[derive(Default)]
pub struct Queue {
    events: VecDeque<Change>,
    skipped: u64,
    /// When a whole burst will be allowed again.
    rested_at: Option<Instant>,
    is_served: bool,
}

pub struct Room {
    places: Semaphore,
    /// Has a receiver for each queue that is being served.
    busy: watch::Sender<()>,
}

impl Default for Room {
    fn default() -> Self {
        Self { places: Semaphore::new(MOST_AT_ONCE), busy: watch::Sender::new(()) }
    }
}

impl Room {
    /// The daemon waits a while for this to be dropped before it exits.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.busy.subscribe()
    }
}

#[derive(Serialize)]
struct Notice {
    #[serde(flatten)]
    change: Change,
    hook: HookKind,
    /// Events before this one that the hook was not run for.
    skipped: u64,
}

impl Queue {
    fn keep_latest(&mut self, count: usize) {
        self.skipped += self.events.drain(..self.events.len().saturating_sub(count)).count() as u64;
    }
}

impl Controller {
    pub(super) fn alert(&mut self, hook: HookKind, change: Change) {
        let key = (change.process.clone(), hook);
        let queue = self.alerts.entry(key.clone()).or_default();
        queue.events.push_back(change);
        queue.keep_latest(BURST as usize);
        if !std::mem::replace(&mut queue.is_served, true) {
            let busy = self.daemon().hook_room.subscribe();
            self.spawn_task(async move |daemon| {
                while daemon.run_next_hook(&key).await.is_some() {}
                daemon.with(|controller| controller.alerts.get_mut(&key).map(|queue| queue.is_served = false));
                drop(busy);
            });
        }
    }
}

impl Daemon {
    async fn run_next_hook(&self, key @ (name, hook): &(Name, HookKind)) -> Option<()> {
        let wait = self.with(|controller| {
            let queue = controller.alerts.get_mut(key).filter(|queue| !queue.events.is_empty())?;
            let now = Instant::now();
            let rested_at = queue.rested_at.insert(queue.rested_at.unwrap_or(now).max(now) + INTERVAL);
            Some((*rested_at - now).saturating_sub(INTERVAL * BURST))
        })?;
        tokio::time::sleep(wait).await;
        let _place = self.hook_room.places.acquire().await;
        let (spec, notice) = self.with(|controller| {
            let queue = controller.alerts.get_mut(key)?;
            if !wait.is_zero() {
                queue.keep_latest(1);
            }
            let notice =
                Notice { change: queue.events.pop_front()?, hook: *hook, skipped: std::mem::take(&mut queue.skipped) };
            Some((controller.core.process(name)?.spec.clone(), notice))
        })?;
        let Some(command) = spec.hooks.get(hook) else { return Some(()) };
        let event = serde_json::to_string(&notice).ok().map(|json| (json + "\n").into_bytes());
        let id = errand::new_id(&format!("{name}/{hook}"));
        let attempt = Attempt { name, spec: &spec, check: &command.check, timeout: command.timeout, id, event };
        if let Err(cause) = self.attempt(attempt).await.flatten() {
            self.with(|controller| controller.narrator.warn_once(name, format!("{hook} failed: {cause}")));
        }
        Some(())
    }

    pub(super) async fn await_hooks(&self) {
        let _ = tokio::time::timeout(LAST_WAIT, self.hook_room.busy.closed()).await;
    }
}
