//! The changes that `dacapo events` shows: the latest ones, and each new one as it happens.

use std::collections::VecDeque;
use std::rc::Rc;

use tokio::sync::broadcast;

use crate::policy::Change;

const REMEMBERED: usize = 1000;
/// A follower that falls further behind than this misses some changes.
const BACKLOG: usize = 8192;

#[derive(Default)]
pub struct RecentEvents {
    recent: VecDeque<Rc<Change>>,
    /// The channel exists only while someone follows.
    live: Option<broadcast::Sender<Rc<Change>>>,
}

impl RecentEvents {
    pub fn publish(&mut self, mut change: Change) {
        // A message may quote a command, or what a probe printed. The one about memory has only sizes.
        if let Some(exit) = change.last_exit.as_mut().filter(|exit| exit.reason != crate::policy::Reason::MemoryReached)
        {
            exit.message = None;
        }
        let change = Rc::new(change);
        let has_followers = self.live.as_ref().is_some_and(|live| live.send(change.clone()).is_ok());
        if !has_followers {
            self.live = None;
        }
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.push_back(change);
    }

    pub fn recent(&self) -> Vec<Rc<Change>> {
        self.recent.iter().cloned().collect()
    }

    pub fn subscribe(&mut self) -> broadcast::Receiver<Rc<Change>> {
        self.live.get_or_insert_with(|| broadcast::Sender::new(BACKLOG)).subscribe()
    }

    /// Lets followers finish.
    pub fn close(&mut self) {
        self.live = None;
    }
}
