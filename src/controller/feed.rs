//! The changes that `dacapo events` shows: the latest ones, and each new one as it happens.

use std::collections::VecDeque;
use std::rc::Rc;

use tokio::sync::broadcast;

use crate::policy::Change;

const REMEMBERED: usize = 1000;
/// How far a follower may fall behind before it misses some.
const BACKLOG: usize = 8192;

#[derive(Default)]
pub struct Feed {
    recent: VecDeque<Rc<Change>>,
    /// There is one only while someone follows.
    live: Option<broadcast::Sender<Rc<Change>>>,
}

impl Feed {
    pub fn publish(&mut self, mut change: Change) {
        // A message may quote a command, or what a probe printed.
        change.last_exit.iter_mut().for_each(|exit| exit.message = None);
        let change = Rc::new(change);
        self.live.take_if(|live| live.send(change.clone()).is_err());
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
