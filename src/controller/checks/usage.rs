//! Measuring runs off the controller's thread: all at a scrape, and those with `max_memory` every few seconds.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::spawn_local;

use crate::controller::calls::{Caller, Query};
use crate::controller::meters::{Survey, Wanted};
use crate::controller::sender::EventSender;
use crate::controller::thread::{JobQueue, off_thread};
use crate::policy::{CheckResult, Event};
use crate::spec::Name;
use crate::sys::usage::{Depth, Reading, measure};

const WATCH_PERIOD: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(3);
/// A scrape spends this much CPU time on finding the pages that forked workers share.
const SCRAPE_DEPTH: Depth = Depth::Deep(Duration::from_millis(30));

/// Measures, and does without what may hang for as long as an earlier reading does.
pub struct Measurer {
    caller: Caller,
    queue: JobQueue,
}

impl Measurer {
    pub fn new(caller: Caller) -> Self {
        Self { caller, queue: JobQueue::default() }
    }

    /// Returns the name and number of each run, with its reading.
    pub async fn read(&self, wanted: Wanted) -> Vec<((Name, u64), Reading)> {
        let Survey { runs, trees, orphans } = self.caller.query(|reply| Query::Survey(wanted, reply)).await;
        if runs.is_empty() {
            return Vec::new();
        }
        let depth = if wanted == Wanted::All { SCRAPE_DEPTH } else { Depth::Deep(Duration::MAX) };
        let same_trees = trees.clone();
        let readings = match self.queue.run(PATIENCE, move || measure(&trees, Some(&orphans), depth)).await {
            Ok(readings) => readings,
            Err(_) => off_thread(move || measure(&same_trees, None, Depth::Shallow)).await,
        };
        runs.into_iter().zip(readings).collect()
    }
}

/// The task that looks at the runs with `max_memory`. While there is none, it has no timer.
pub struct MemoryWatch(Rc<Notify>);

impl MemoryWatch {
    pub fn start(caller: Caller, events: EventSender) -> Self {
        let woken = Rc::new(Notify::new());
        spawn_local(watch(woken.clone(), Measurer::new(caller), events));
        Self(woken)
    }

    /// There may be a run to look at.
    pub fn wake(&self) {
        self.0.notify_one();
    }
}

async fn watch(woken: Rc<Notify>, measurer: Measurer, events: EventSender) {
    loop {
        let readings = measurer.read(Wanted::WithMaxMemory).await;
        if readings.is_empty() {
            woken.notified().await;
            continue;
        }
        for ((name, run), Reading { memory, .. }) in readings {
            // Nothing is restarted for pages that may have been counted twice.
            events.send(Event::Checked { name, run, result: CheckResult::Memory(memory.at_least) });
        }
        tokio::time::sleep(WATCH_PERIOD).await;
    }
}
