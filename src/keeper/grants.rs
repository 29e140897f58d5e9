//! Starts that the controller has granted ahead of time. They last no longer than that controller.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use super::protocol::{Descriptor, Progress, Report, RunEnd, RunId, Spawn};
use super::runs::{Runs, have_room};
use crate::sys::files::folder::OwnFolder;

pub(super) struct Grant {
    pub spawn: Box<Spawn>,
    pub names: Vec<Descriptor>,
    pub fds: Vec<OwnedFd>,
    pub tmpdir: Option<PathBuf>,
}

impl Runs {
    /// A grant that comes after the end of its run is dropped, since the controller is about to hear of that end.
    pub(super) fn add_grant(&mut self, grant: Grant) {
        let RunId { slot, run } = &grant.spawn.id;
        if self.children.get(slot).is_some_and(|child| child.run + 1 == *run) && have_room(&grant.names, &grant.fds) {
            self.grants.insert(slot.clone(), grant);
        }
    }

    /// Any end of a run takes its grant away. Returns the grant if it is to be used.
    pub(super) fn take_grant(&mut self, ended: &RunId, progress: &Progress) -> Option<Grant> {
        let is_clean = matches!(progress, Progress::Ended { end: RunEnd::Code(0), .. });
        let grant =
            self.grants.remove(&ended.slot).filter(|it| is_clean && it.tmpdir.as_deref().is_none_or(is_fresh))?;
        self.reports.push(Report::GrantUsed(grant.spawn.id.clone()));
        Some(grant)
    }

    pub(super) fn use_grant(&mut self, Grant { mut spawn, names, fds, .. }: Grant, poller: BorrowedFd<'_>) {
        // The last run has used the same cgroup since the grant was made.
        spawn.meter = spawn.meter.map(|meter| Box::new(meter.zeroed()));
        self.spawn(*spawn, &names, fds, poller);
    }
}

fn is_fresh(tmpdir: &Path) -> bool {
    OwnFolder::open_temporary(tmpdir).and_then(|it| it.is_fresh(rustix::process::geteuid().as_raw())).unwrap_or(false)
}
