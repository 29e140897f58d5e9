//! The steps by which a child gives up what its program may not have. They make only system calls.

use std::ffi::CString;
use std::os::fd::OwnedFd;

use rustix::io::Result;
use rustix::process::geteuid;
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use super::landlock;
use super::mounts::Mounts;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    pub files: Option<FileRules>,
    pub no_new_privileges: bool,
    pub capabilities: CapabilityChanges,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FileRules {
    Mounts(Mounts),
    /// Only these paths, and what is below them, may be written.
    Landlock(Vec<CString>),
}

/// Each field has one bit for each capability, by its number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CapabilityChanges {
    pub dropped: u64,
    pub ambient: u64,
}

impl Confinement {
    /// The child may not allocate, so it is given room for the descriptors of its mounts.
    pub(super) fn room_for_trees(&self) -> Vec<Option<OwnedFd>> {
        match &self.files {
            Some(FileRules::Mounts(mounts)) => Vec::with_capacity(mounts.mounts.len()),
            Some(FileRules::Landlock(_)) | None => Vec::new(),
        }
    }

    /// These steps take the daemon's rights, so they come before the change of user.
    pub(super) fn begin(&self, trees: &mut Vec<Option<OwnedFd>>) -> Result<()> {
        // The kernel lets no unprivileged process use Landlock without this flag.
        if self.no_new_privileges || matches!(self.files, Some(FileRules::Landlock(_))) {
            thread::set_no_new_privs(true)?;
        }
        match &self.files {
            Some(FileRules::Mounts(mounts)) => mounts.enter(trees)?,
            Some(FileRules::Landlock(writable)) => landlock::restrict_writes(writable)?,
            None => {}
        }
        for capability in each(self.capabilities.dropped) {
            thread::remove_capability_from_bounding_set(capability)?;
        }
        if self.capabilities.ambient != 0 {
            thread::set_keep_capabilities(true)?;
        }
        Ok(())
    }

    /// A change of user clears the ambient set, so this comes after it.
    pub(super) fn finish(&self) -> Result<()> {
        let CapabilityChanges { dropped, ambient } = self.capabilities;
        if dropped | ambient == 0 {
            return Ok(());
        }
        let (kept, added) = (CapabilitySet::from_bits_retain(!dropped), CapabilitySet::from_bits_retain(ambient));
        let now = thread::capabilities(None)?;
        // What root had is still permitted to its successor, and `no_new_privs` would let a file's capabilities use it.
        let permitted = if geteuid().is_root() { now.permitted } else { now.effective };
        let sets = CapabilitySets {
            effective: (now.effective & kept) | added,
            permitted: (permitted & kept) | added,
            inheritable: (now.inheritable & kept) | added,
        };
        thread::set_capabilities(None, sets)?;
        each(ambient).try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))
    }
}

/// The capabilities that this process, or any program that it starts, could ever have.
pub fn bounding_set() -> CapabilitySet {
    each(u64::MAX).filter(|capability| thread::capability_is_in_bounding_set(*capability) == Ok(true)).collect()
}

fn each(bits: u64) -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS).map(|number| 1 << number).filter(move |bit| bits & bit != 0).map(CapabilitySet::from_bits_retain)
}
