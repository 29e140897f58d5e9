//! The files that follow from the config: the address of HTTP, the fallback, and who may use the socket and the logs.

use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Gid, chownat, fstat};

use crate::config::Input;
use crate::control::{SOCKET, server};
use crate::controller::fallback;
use crate::controller::setup::Setup;
use crate::spec::Spec;
use crate::sys::describe;
use crate::sys::files::folder::OwnFolder;
use crate::sys::user;

/// This file has the address that HTTP is served on.
const ADDRESS_FILE: &str = "listen";
const PRIVATE: u32 = 0o700;
/// What is made in such a folder belongs to its group too.
const SHARED: u32 = 0o2750;

pub struct Published {
    state_dir: PathBuf,
    input: Input,
    spec: Arc<Spec>,
    address: Option<SocketAddr>,
}

impl Published {
    /// A daemon with no state directory publishes nothing.
    pub fn of(setup: &Setup, spec: &Arc<Spec>, address: Option<SocketAddr>) -> Option<Self> {
        Some(Self { state_dir: setup.state_dir.clone()?, input: setup.input.clone(), spec: spec.clone(), address })
    }

    /// Changes only what differs, and returns any warnings. The call may hang on the disk or on a directory server.
    pub fn write(&self) -> Vec<String> {
        let shown = self.state_dir.display();
        let folder = match OwnFolder::open(&self.state_dir) {
            Ok(folder) => folder,
            Err(error) => return vec![format!("cannot use {shown}: {}", describe(&error))],
        };
        let address =
            self.write_address(&folder).map_err(|it| format!("cannot write {shown}/{ADDRESS_FILE}: {}", describe(&it)));
        let kept = fallback::keep(&self.input, &self.spec, &folder).map_err(|error| error.to_string());
        let shared = self.share(&folder).map_err(|it| format!("cannot set who may use {shown}: {}", describe(&it)));
        [address, kept, shared].into_iter().filter_map(Result::err).collect()
    }

    fn write_address(&self, state_dir: &OwnFolder) -> io::Result<()> {
        match self.address {
            Some(address) => return state_dir.replace(ADDRESS_FILE, format!("{address}\n").as_bytes(), 0o644),
            None => state_dir.remove(ADDRESS_FILE),
        }
        Ok(())
    }

    /// Lets the control group use the socket and read the logs, which clients do themselves.
    fn share(&self, state_dir: &OwnFolder) -> io::Result<()> {
        let open = |name| OwnFolder::open_or_make(&state_dir.path().join(name), PRIVATE);
        let log_folders = crate::logs::FOLDERS.map(open);
        let group =
            self.spec.daemon.control_group.as_deref().map(user::find_group).transpose().map_err(io::Error::other)?;
        server::admit(state_dir, group)?;
        for folder in log_folders {
            let folder = match folder {
                // The operator has given the folder to another user, who decides who may read it.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && group.is_none() => continue,
                result => result?,
            };
            if let Some(group) = group
                && fstat(&folder)?.st_gid != group
            {
                give_to(group, &folder)?;
            }
            folder.set_mode(if group.is_some() { SHARED } else { PRIVATE })?;
        }
        Ok(())
    }
}

/// Gives a folder to a group, with all that is in it now and all that will be.
fn give_to(group: u32, folder: &OwnFolder) -> io::Result<()> {
    fchown(folder, None, Some(group))?;
    folder.set_mode(SHARED)?;
    for name in folder.names()? {
        match name.to_str().ok().and_then(|name| folder.folder(name).ok()) {
            Some(below) => give_to(group, &below)?,
            None => chownat(folder, &name, None, Some(Gid::from_raw(group)), AtFlags::SYMLINK_NOFOLLOW)?,
        }
    }
    Ok(())
}

/// Removes the files by which clients find a daemon. One that is left does no harm: they find nobody listening.
pub fn withdraw(state_dir: &Path) {
    if let Ok(folder) = OwnFolder::open(state_dir) {
        folder.remove(SOCKET);
        folder.remove(ADDRESS_FILE);
    }
}
