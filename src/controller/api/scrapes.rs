//! Rendering `/metrics`, one page at a time, for all who are waiting for one.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::controller::calls::{Call, Caller, Query, Reply, reply};
use crate::controller::checks::Measurer;
use crate::controller::driver::usage_from;
use crate::controller::meters::Wanted;
use crate::controller::thread::off_thread;
use crate::metrics::http::MOST_CONNECTIONS;
use crate::metrics::{Page, PageHandle};
use crate::policy::{CheckResult, Event};
use crate::spec::Name;

/// Pages that slow clients are still reading are kept up to this number, and then the oldest is withdrawn.
const MOST_PAGES: usize = 4;
/// A scrape waits no longer than this for the disk.
const COMMIT_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Scrapes(mpsc::Sender<Reply<Page>>);

impl Scrapes {
    pub fn start(caller: Caller) -> Self {
        let (sender, requests) = mpsc::channel(MOST_CONNECTIONS);
        spawn_local(render_forever(requests, caller));
        Self(sender)
    }

    /// The page is never older than the request.
    pub async fn page(&self) -> Option<Page> {
        let (reply, page) = oneshot::channel();
        self.0.send(reply).await.ok()?;
        page.await.ok()
    }
}

async fn render_forever(mut requests: mpsc::Receiver<Reply<Page>>, caller: Caller) {
    let (mut waiting, mut pages) = (Vec::new(), VecDeque::<PageHandle>::new());
    let measurer = Measurer::new(caller.clone());
    while requests.recv_many(&mut waiting, MOST_CONNECTIONS).await > 0 {
        waiting.retain(|client| !client.is_closed());
        if waiting.is_empty() {
            continue;
        }
        let memory = measure(&measurer, &caller).await;
        let mut snapshot = caller.query(Query::Metrics).await;
        for sample in &mut snapshot.processes {
            sample.memory = memory.get(sample.name()).copied().unwrap_or(0);
        }
        let page = Page::from(off_thread(move || snapshot.into_text()).await);
        pages.retain(PageHandle::is_being_read);
        if pages.len() == MOST_PAGES
            && let Some(oldest) = pages.pop_front()
        {
            oldest.withdraw();
        }
        pages.push_back(page.handle());
        for client in waiting.drain(..) {
            reply(client, page.clone());
        }
    }
}

/// Brings the counters up to date, and returns the memory of each process that has a run.
async fn measure(measurer: &Measurer, caller: &Caller) -> BTreeMap<Name, u64> {
    let (mut memory, mut events) = (BTreeMap::new(), Vec::new());
    for ((name, run), reading) in measurer.read(Wanted::All).await {
        memory.insert(name.clone(), reading.memory.bytes);
        events.push(Event::Checked { name, run, result: CheckResult::Used(usage_from(reading.totals)) });
    }
    // A count that has been shown is on disk, so that it does not fall if the keeper or the machine dies.
    let _ = timeout(COMMIT_PATIENCE, caller.call(|stored| Call::Count(events, stored))).await;
    memory
}
