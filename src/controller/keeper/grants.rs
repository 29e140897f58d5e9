//! The starts that the keeper has been granted ahead of time, and what waits until they are revoked.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use super::client::KeeperClient;
use crate::keeper::protocol::Request;
use crate::spec::Name;

/// Each grant holds descriptors, and with more loops than this the processors are busy whatever is done.
const MOST_GRANTS: usize = 32;

/// The read ends of a run's stdout and stderr, if they are logged.
type Pipes = Option<[OwnedFd; 2]>;

/// `T` is something that may change the core's mind.
pub struct Grants<T> {
    keeper: KeeperClient,
    /// The keeper may start the next run of these processes at any moment.
    open: BTreeMap<Name, Pipes>,
    /// The keeper has started these runs, and the core has yet to ask for them.
    used: BTreeMap<Name, u64>,
    /// While any wait, a revocation is under way.
    waiting: Vec<T>,
}

impl<T> Grants<T> {
    pub fn new(keeper: KeeperClient) -> Self {
        Self { keeper, open: BTreeMap::new(), used: BTreeMap::new(), waiting: Vec::new() }
    }

    pub fn has_room(&self) -> bool {
        self.waiting.is_empty() && self.open.len() < MOST_GRANTS
    }

    pub fn add(&mut self, name: Name, pipes: Pipes) {
        self.open.insert(name, pipes);
    }

    /// Returns the pipes of the run that the keeper has started.
    pub fn mark_used(&mut self, name: &Name, run: u64) -> Pipes {
        self.used.insert(name.clone(), run);
        self.open.remove(name).flatten()
    }

    /// Returns whether the keeper has started this run already.
    pub fn take_used(&mut self, name: &Name, run: u64) -> bool {
        self.used.remove(name) == Some(run)
    }

    /// The keeper has dropped the grant that followed this run, unless it has said that it has used it.
    pub fn run_has_ended(&mut self, name: &Name) {
        self.open.remove(name);
    }

    /// Gives `item` back if no grant is open. Otherwise it comes from [`Self::revoked`].
    pub fn revoke_before(&mut self, item: T) -> Option<T> {
        if self.waiting.is_empty() {
            if self.open.is_empty() {
                return Some(item);
            }
            self.keeper.send(Request::RevokeGrants);
        }
        self.waiting.push(item);
        None
    }

    /// The keeper has revoked every grant, and has reported each run that it has started. Returns what has waited.
    pub fn revoked(&mut self) -> Vec<T> {
        self.open.clear();
        std::mem::take(&mut self.waiting)
    }
}
