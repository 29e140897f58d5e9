//! Starts that the controller has granted ahead of time. They last no longer than that controller.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::protocol::{Descriptor, Progress, RunEnd, Slot, Spawn};
use crate::sys::files::folder::OwnFolder;

pub(super) struct Grant {
    pub spawn: Box<Spawn>,
    pub names: Vec<Descriptor>,
    pub fds: Vec<OwnedFd>,
    pub tmpdir: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Grants(BTreeMap<Slot, Grant>);

impl Grants {
    pub fn add(&mut self, grant: Grant) {
        self.0.insert(grant.spawn.id.slot.clone(), grant);
    }

    pub fn revoke(&mut self) {
        self.0.clear();
    }

    /// Any end of a run takes its slot's grant away. Returns the grant if it is to be used.
    pub fn take(&mut self, slot: &Slot, end: &Progress) -> Option<Grant> {
        let is_clean = matches!(end, Progress::Ended { end: RunEnd::Code(0), .. });
        let mut grant = self.0.remove(slot).filter(|it| is_clean && it.tmpdir.as_deref().is_none_or(is_fresh))?;
        // The last run has used the same cgroup since the grant was made.
        if let Some(meter) = &mut grant.spawn.meter {
            meter.zero();
        }
        Some(grant)
    }
}

fn is_fresh(tmpdir: &Path) -> bool {
    OwnFolder::open_temporary(tmpdir).and_then(|it| it.is_fresh(None)).unwrap_or(false)
}
