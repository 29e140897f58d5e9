//! Giving log files the mode and the owner that the config asks for.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::OFlags;

use crate::safe_path::{Access, Place};
use crate::spec::{LogSpec, split_owner};
use crate::sys::user;

/// The umask applies to this mode.
const USUAL_MODE: u32 = 0o640;

pub struct FileAccess {
    mode: Option<u32>,
    owner: Option<String>,
    /// The owner is looked up once, since that may wait on a directory server.
    ids: Option<(Option<u32>, Option<u32>)>,
}

impl FileAccess {
    pub fn new(spec: &LogSpec) -> Self {
        Self { mode: spec.mode, owner: spec.owner.clone(), ids: None }
    }

    pub fn is_given(&self) -> bool {
        self.mode.is_some() || self.owner.is_some()
    }

    pub fn mode_of_new_file(&self) -> u32 {
        self.mode.unwrap_or(USUAL_MODE)
    }

    /// Changes a file that was opened at `place`. Devices and pipes are left as they are.
    pub fn apply(&mut self, place: &Place, file: &File) -> io::Result<()> {
        let found = file.metadata()?;
        if !self.is_given() || !found.is_file() {
            return Ok(());
        }
        // Leave to append to a file is no leave to own it, or to open it to others.
        if place.is_steered() || place.ends_in_link() || found.nlink() > 1 {
            return Err(io::Error::other("a link leads to it, so it may be somebody else's file"));
        }
        if let Some(mode) = self.mode.filter(|mode| *mode != found.mode() & 0o7777) {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        if let Some((user, group)) = self.owner.as_deref().map(split_owner) {
            let ids = self.ids.map_or_else(|| user::owner(user, group), Ok).map_err(io::Error::other)?;
            let (uid, gid) = *self.ids.insert(ids);
            if uid.is_some_and(|uid| uid != found.uid()) || gid.is_some_and(|gid| gid != found.gid()) {
                fchown(file, uid, gid)?;
            }
        }
        Ok(())
    }

    /// Makes the missing folders above a file that is meant for other users, so that they can reach it.
    pub fn make_open_folders(&self, file: &Path) -> io::Result<()> {
        if self.owner.is_none() && self.mode.is_none_or(|mode| mode & 0o007 == 0) {
            return Ok(());
        }
        let missing: Vec<&Path> = file.ancestors().skip(1).take_while(|folder| !folder.exists()).collect();
        for folder in missing.into_iter().rev() {
            let mut place = Place::find(folder)?;
            if place.make_folder(0o750)? && !place.is_steered() && !place.ends_in_link() {
                let made = place.open(Access::Read, OFlags::RDONLY | OFlags::DIRECTORY)?;
                made.set_permissions(Permissions::from_mode(0o755))?;
            }
        }
        Ok(())
    }
}
