//! The folder that says what we have done to the host for one subnet.
//!
//! It is in `/run`, since links and rules do not outlast a boot either.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};
use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::{Error, cannot};
use super::namespace;
use crate::safe_path::FileId;
use crate::spec::Subnet;
use crate::sys::files::folder::{DRAFT_SUFFIX, OwnFolder};

const TOP: &str = "/run/dacapo-networks";
const OWNER: &str = "owner";
const CLAIM: &str = "claim.lock";
/// This record has the name server's ports, once the host's firewall has been opened for them.
pub const FIREWALL: &str = "firewall";

pub struct Records {
    pub subnet: Subnet,
    path: PathBuf,
}

/// Whoever needs several takes them in this order.
#[derive(Clone, Copy)]
pub enum Lock {
    Pods,
    Rules,
    Ports,
}

#[derive(Serialize, Deserialize)]
struct Owner {
    subnet: Subnet,
    /// A path need not be UTF-8.
    state_dir: Option<Vec<u8>>,
}

impl Records {
    /// Opens the folder, and makes it if there is none.
    pub fn open(subnet: Subnet, state_dir: Option<&Path>) -> Result<Self, Error> {
        let records = Self::make(subnet)?;
        if records.read::<Owner>(OWNER).is_none() {
            records.write(OWNER, &Owner { subnet, state_dir: key_of(state_dir) })?;
        }
        Ok(records)
    }

    pub fn claim(subnet: Subnet, state_dir: Option<&Path>) -> Result<OwnedFd, Error> {
        let records = Self::make(subnet)?;
        let claim = match records.take(CLAIM, FlockOperation::NonBlockingLockExclusive) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(Error::Taken(subnet)),
            result => result.map_err(cannot(format!("lock {}", records.path.display())))?,
        };
        records.write(OWNER, &Owner { subnet, state_dir: key_of(state_dir) })?;
        // The firewall may have changed while there was no daemon to watch it.
        records.remove(FIREWALL)?;
        Ok(claim)
    }

    /// Claims each folder that a dead daemon of this state directory has left in this network namespace.
    pub fn abandoned(state_dir: Option<&Path>) -> Vec<(Self, OwnedFd)> {
        let key = key_of(state_dir);
        let owner_of = |path: &Path| read::<Owner>(&path.join(OWNER)).filter(|owner| owner.state_dir == key);
        let claim = |entry: fs::DirEntry| {
            let records = Self { subnet: owner_of(&entry.path())?.subnet, path: entry.path() };
            path_of(records.subnet).ok().filter(|path| *path == records.path)?;
            let claim = records.take(CLAIM, FlockOperation::NonBlockingLockExclusive).ok()?;
            // Another daemon may have come and gone since the first look.
            owner_of(&records.path).map(|_| (records, claim))
        };
        fs::read_dir(TOP).into_iter().flatten().flatten().filter_map(claim).collect()
    }

    fn make(subnet: Subnet) -> Result<Self, Error> {
        let make = || {
            OwnFolder::open_or_make(Path::new(TOP), 0o700)?;
            let path = path_of(subnet)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            io::Result::Ok(Self { subnet, path })
        };
        make().map_err(cannot(format!("make a folder in {TOP}")))
    }

    /// Waits for a lock. Children inherit it, so that a plugin which outlives its job still keeps the next job out.
    pub fn lock(&self, lock: Lock) -> Result<OwnedFd, Error> {
        let name = match lock {
            Lock::Pods => "pods.lock",
            Lock::Rules => "rules.lock",
            Lock::Ports => "ports.lock",
        };
        let take = || {
            let file = self.take(name, FlockOperation::LockExclusive)?;
            fcntl_setfd(&file, FdFlags::empty())?;
            io::Result::Ok(file)
        };
        take().map_err(cannot(format!("lock {}", self.path.join(name).display())))
    }

    fn take(&self, name: &str, how: FlockOperation) -> io::Result<OwnedFd> {
        let path = self.path.join(name);
        loop {
            let file = File::create(&path)?;
            retry_on_intr(|| flock(&file, how))?;
            // The last holder may have removed the folder.
            if fs::metadata(&path).is_ok_and(|found| FileId::of(&file) == Some(FileId::from(&found))) {
                return Ok(file.into());
            }
        }
    }

    /// The folder in which `host-local` keeps its leases.
    pub fn data_dir(&self) -> PathBuf {
        self.path.join("leases")
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        read(&self.path.join(name))
    }

    /// Returns the records whose names start with `prefix`.
    pub fn read_all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>, Error> {
        let list = || {
            let mut found = Vec::new();
            for entry in fs::read_dir(&self.path)? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                if name.starts_with(prefix) && !name.ends_with(DRAFT_SUFFIX) {
                    // A pod whose record is passed over loses its link, so one that cannot be read is an error.
                    match fs::read(self.path.join(name)) {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                        bytes => found.extend(serde_json::from_slice(&bytes?).ok()),
                    }
                }
            }
            io::Result::Ok(found)
        };
        list().map_err(cannot(format!("read {}", self.path.display())))
    }

    pub fn write(&self, name: &str, record: &impl Serialize) -> Result<(), Error> {
        let (path, draft) = (self.path.join(name), self.path.join(format!("{name}{DRAFT_SUFFIX}")));
        let write = || fs::write(&draft, serde_json::to_vec(record)?).and_then(|()| fs::rename(&draft, &path));
        write().map_err(cannot(format!("write {}", path.display())))
    }

    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let path = self.path.join(name);
        removed(&path, fs::remove_file(&path))
    }

    pub fn remove_all(&self) -> Result<(), Error> {
        removed(&self.path, fs::remove_dir_all(&self.path))
    }
}

/// Returns the outcome of a removal, for which it is no fault that there was nothing to remove.
pub fn removed(path: &Path, result: io::Result<()>) -> Result<(), Error> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.map_err(cannot(format!("remove {}", path.display()))),
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// The length of the prefix is left out, since subnets that differ only in that would share a bridge.
fn path_of(subnet: Subnet) -> io::Result<PathBuf> {
    Ok(Path::new(TOP).join(format!("{}-{}", namespace::own()?, subnet.0.network())))
}

fn key_of(state_dir: Option<&Path>) -> Option<Vec<u8>> {
    state_dir.map(|path| path.canonicalize().unwrap_or_else(|_| path.to_owned()).as_os_str().as_bytes().to_vec())
}
