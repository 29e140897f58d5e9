//! The claims' folders. Each has its files in a folder below it, so that no workload can reach its lock.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FlockOperation, flock, fstat};
use rustix::io::Errno;

use super::runs::{self, Use, if_there};
use crate::sys::files::folder::OwnFolder;
use crate::sys::files::mount::{self, path_of};

/// This folder in the state directory has the claims.
pub const FOLDER: &str = "volumes";
const DATA: &str = "data";
/// A claim is renamed before it is deleted, so that no run finds half of it. No claim's name begins with a dot.
const REMOVED_PREFIX: &str = ".removed-";
/// A removal has the lock while it asks the daemon, for which it waits 45 s at most.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);
const LOCK_RETRY: Duration = Duration::from_millis(10);

pub struct Claims {
    state_dir: OwnFolder,
    folder: OwnFolder,
}

/// One claim, which nobody else can open or remove until this is dropped.
pub struct Claim<'a> {
    store: &'a Claims,
    name: &'a str,
    folder: OwnFolder,
}

/// Returns the folder to mount, which is made if it is missing. The run must have been marked as using the claim.
/// `set_owner` is called under the lock, because runs that start together may ask for different owners.
pub fn open_for_run(
    state_dir: &Path,
    name: &str,
    set_owner: impl FnOnce(&OwnedFd) -> io::Result<()>,
) -> io::Result<OwnedFd> {
    let state_dir = OwnFolder::open(state_dir)?;
    // A workload may leave set-user-id programs in a claim, which the host's users must not reach.
    make_durably(&state_dir, FOLDER, 0o700)?;
    let store = Claims::in_state_dir(state_dir)?;
    loop {
        make_durably(&store.folder, name, 0o700)?;
        if let Some(claim) = store.lock(name)? {
            make_durably(&claim.folder, DATA, 0o755)?;
            let data = claim.folder.folder(DATA)?.as_fd().try_clone_to_owned()?;
            set_owner(&data)?;
            return Ok(data);
        }
    }
}

/// Returns the claim that a path on the host leads into. The end of the path need not exist yet.
pub fn claim_at(state_dir: &Path, path: &Path) -> Option<String> {
    let store = state_dir.join(FOLDER).canonicalize().ok()?;
    let path = path.ancestors().find_map(|part| part.canonicalize().ok())?;
    let name = path.strip_prefix(store).ok()?.iter().next()?.to_str()?;
    is_claim_name(name).then(|| name.to_owned())
}

/// A removal that began before the run was marked as using the claim has not seen the run, and so has to end first.
pub fn wait_for_removal(state_dir: &Path, name: &str) -> io::Result<()> {
    if let Some(store) = Claims::open(state_dir)? {
        if_there(store.lock(name))?;
    }
    Ok(())
}

fn make_durably(parent: &OwnFolder, name: &str, mode: u32) -> io::Result<()> {
    match parent.make_folder(name, mode) {
        Ok(_) => parent.sync(),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// The store may be a file system of its own, which has a `lost+found`.
fn is_claim_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains('/') && name != "lost+found"
}

impl Claims {
    /// Opens the store if there is one, and refuses one in which another user has a hand.
    pub fn open(state_dir: &Path) -> io::Result<Option<Self>> {
        if_there(OwnFolder::open(state_dir).and_then(Self::in_state_dir))
    }

    fn in_state_dir(state_dir: OwnFolder) -> io::Result<Self> {
        state_dir.check_entry(FOLDER)?;
        Ok(Self { folder: OwnFolder::open(&path_of(&state_dir).join(FOLDER))?, state_dir })
    }

    pub fn names(&self) -> io::Result<Vec<String>> {
        let names = self.folder.names()?.filter_map(|name| name.into_string().ok());
        let mut names: Vec<_> = names.filter(|name| is_claim_name(name) && self.folder.folder(name).is_ok()).collect();
        names.sort();
        Ok(names)
    }

    /// Where a claim's files are on the host.
    pub fn path(&self, name: &str) -> PathBuf {
        self.state_dir.path().join(FOLDER).join(name).join(DATA)
    }

    pub fn uses_by_runs(&self) -> io::Result<Vec<Use>> {
        runs::uses(&self.state_dir)
    }

    /// Returns nothing if there is no such claim, or if it was removed during the wait.
    pub fn lock<'a>(&'a self, name: &'a str) -> io::Result<Option<Claim<'a>>> {
        if !is_claim_name(name) || if_there(self.folder.stat(name))?.is_none() {
            return Ok(None);
        }
        let folder = match self.folder.folder(name) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        let give_up = Instant::now() + LOCK_PATIENCE;
        loop {
            match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => return Ok(self.folder.has(name, &folder).then_some(Claim { store: self, name, folder })),
                Err(Errno::WOULDBLOCK) if Instant::now() < give_up => std::thread::sleep(LOCK_RETRY),
                Err(Errno::WOULDBLOCK) => return Err(io::Error::other("another process keeps it locked")),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Deletes what removals that were killed have left.
    pub fn finish_removals(&self) -> io::Result<()> {
        let names = self.folder.names()?.filter_map(|name| name.into_string().ok());
        for name in names.filter(|name| name.starts_with(REMOVED_PREFIX)) {
            self.folder.remove_tree(&name);
        }
        Ok(())
    }
}

impl Claim<'_> {
    pub fn remove(self) -> io::Result<()> {
        // A mount cannot be deleted, and after the rename the next run would get an empty claim in its place.
        let path = fs::read_link(path_of(&self.folder))?;
        if let Some(mount) = mount::all()?.into_iter().find(|mount| mount.point.starts_with(&path)) {
            return Err(io::Error::other(format!("{} is a mount point; unmount it first", mount.point.display())));
        }
        let store = &self.store.folder;
        let removed = format!("{REMOVED_PREFIX}{}", fstat(&self.folder)?.st_ino);
        match store.rename(self.name, &removed) {
            // A full disk may have no room for the new name, and deleting is how to make some.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                self.folder.remove_tree(DATA);
                store.rename(self.name, &removed)?;
            }
            result => result?,
        }
        store.sync()?;
        // A run that waits for the lock must not have to wait for a large tree to be deleted.
        drop(self.folder);
        store.remove_tree(&removed);
        match if_there(store.stat(&removed))? {
            None => Ok(()),
            Some(_) => {
                let left = self.store.state_dir.path().join(FOLDER).join(removed);
                Err(io::Error::other(format!("some of its files are left in {}", left.display())))
            }
        }
    }
}
