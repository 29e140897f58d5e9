//! The starts that the keeper has been granted ahead of time, and what waits until they are revoked.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use super::client::KeeperClient;
use crate::host_check::spare_descriptors;
use crate::keeper::protocol::Request;
use crate::spec::{Name, Spec};

/// With more loops than this, the processors are busy whatever is done.
const MOST_GRANTS: u64 = 32;
/// A grant holds four descriptors in the keeper, and grants take at most a quarter of those that are spare.
const SPARE_DESCRIPTORS_FOR_EACH: u64 = 16;

/// The read ends of a run's stdout and stderr, if they are logged.
type Pipes = Option<[OwnedFd; 2]>;

/// `T` is something that may change the core's mind.
pub struct Grants<T> {
    keeper: KeeperClient,
    most_open: usize,
    /// The keeper may start the next run of these processes at any moment, or has done so and the core has not heard.
    open: BTreeMap<Name, Pipes>,
    /// The keeper has started these runs, and the core has yet to ask for them.
    used: BTreeMap<Name, u64>,
    /// While any wait, a revocation is under way.
    waiting: Vec<T>,
}

impl<T> Grants<T> {
    pub fn new(keeper: KeeperClient, spec: &Spec) -> Self {
        Self { keeper, most_open: most_open(spec), open: BTreeMap::new(), used: BTreeMap::new(), waiting: Vec::new() }
    }

    pub fn configure(&mut self, spec: &Spec) {
        self.most_open = most_open(spec);
    }

    pub fn has_room(&self) -> bool {
        self.waiting.is_empty() && self.open.len() < self.most_open
    }

    pub fn add(&mut self, name: Name, pipes: Pipes) {
        self.open.insert(name, pipes);
    }

    /// Returns the pipes of the run that the keeper has started. The grant stays open until the report of the last run's
    /// end, since a command that came between the two would act on that run.
    pub fn mark_used(&mut self, name: &Name, run: u64) -> Pipes {
        self.used.insert(name.clone(), run);
        self.open.get_mut(name)?.take()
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

fn most_open(spec: &Spec) -> usize {
    // The keeper reads a `TMPDIR` before it uses a grant, and no disk may keep it from fencing a singleton.
    if spec.processes.values().any(|process| process.exec.singleton.is_some()) {
        return 0;
    }
    (spare_descriptors(spec) / SPARE_DESCRIPTORS_FOR_EACH).min(MOST_GRANTS) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_waits_until_the_core_has_heard_why_a_grant_was_used() {
        let (keeper, _queue) = KeeperClient::new();
        let (mut grants, name) = (Grants::new(keeper, &Spec::default()), Name::from("work"));
        grants.add(name.clone(), None);
        grants.mark_used(&name, 2);
        assert_eq!(grants.revoke_before("stop"), None);
        grants.run_has_ended(&name);
        assert_eq!(grants.revoke_before("start"), None);
        assert_eq!(grants.revoked(), ["stop", "start"]);
        assert_eq!(grants.revoke_before("reset"), Some("reset"));
    }
}
