//! Rendering `/metrics`, one page at a time, for all who are waiting for one.

use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use crate::controller::calls::{Caller, Query, Reply, reply};
use crate::controller::thread::off_thread;
use crate::metrics::http::MOST_CONNECTIONS;
use crate::metrics::{Page, PageHandle};

/// Pages that slow clients are still reading are kept up to this number, and then the oldest is withdrawn.
const MOST_PAGES: usize = 4;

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
    while requests.recv_many(&mut waiting, MOST_CONNECTIONS).await > 0 {
        waiting.retain(|client| !client.is_closed());
        if waiting.is_empty() {
            continue;
        }
        let snapshot = caller.query(Query::Metrics).await;
        let page = Page::from(off_thread(move || snapshot.render()).await);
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
