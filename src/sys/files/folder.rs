//! A folder that is the daemon's own, held by descriptor, so that nothing done in it can be led elsewhere.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RenameFlags, Stat, fchmod, fstat, fsync, mkdirat, openat, renameat, renameat_with,
    stat, statat, unlinkat,
};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::removal::{Removal, is_ours, list, open_folder};
use crate::safe_path::{Access, FileId, Place};

/// A file is written under its name with this added, and then renamed.
pub const DRAFT_SUFFIX: &str = ".new";

/// A control group has to pass through the state directory. What is in it has modes of its own.
pub const STATE_DIR_MODE: u32 = 0o711;

pub struct OwnFolder {
    path: PathBuf,
    fd: OwnedFd,
}

impl OwnFolder {
    /// Opens a folder that belongs to our user or to root.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::at(&Place::find(path)?, path)
    }

    /// Does as [`Self::open`] does, but makes a missing folder with this mode, and the folders above it too.
    pub fn open_or_make(path: &Path, mode: u32) -> io::Result<Self> {
        let mut place = Place::find_making_folders(path, 0o755)?;
        place.make_folder(mode)?;
        Self::at(&place, path)
    }

    fn at(place: &Place, path: &Path) -> io::Result<Self> {
        let fd = open_folder(place.pin(Access::Write)?, c".")?;
        match fstat(&fd)?.st_uid {
            uid if is_trusted(uid) => Ok(Self { path: path.to_owned(), fd }),
            uid => Err(foreign("it", uid)),
        }
    }

    /// Opens a folder that we have made in a place such as `/tmp`. Nothing else that has its name will do.
    pub fn open_temporary(path: &Path) -> io::Result<Self> {
        let (parent, name) = parent_and_name(path)?;
        let fd = open_folder(parent, name)?;
        match fstat(&fd)?.st_uid {
            uid if uid == geteuid().as_raw() => Ok(Self { path: path.to_owned(), fd }),
            uid => Err(foreign("it", uid)),
        }
    }

    /// Makes such a folder if it is not there. Whatever another user has put in its place is moved aside.
    pub fn make_temporary(path: &Path, mode: u32) -> io::Result<Self> {
        if let Ok(folder) = Self::open_temporary(path) {
            return Ok(folder);
        }
        let (parent, name) = parent_and_name(path)?;
        match mkdirat(&parent, name, Mode::RWXU) {
            Err(Errno::EXIST) if !statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| is_ours(&it)) => {
                // The two change places in one step, which leaves no moment in which to take the name again.
                let aside = format!("dacapo-moved-{:016x}", RandomState::new().hash_one(name));
                mkdirat(&parent, &aside, Mode::RWXU)?;
                renameat_with(&parent, &aside, &parent, name, RenameFlags::EXCHANGE).inspect_err(|_| {
                    let _ = unlinkat(&parent, &aside, AtFlags::REMOVEDIR);
                })?;
            }
            result => result?,
        }
        let folder = Self::open_temporary(path)?;
        folder.set_mode(mode)?;
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the folder's path still leads to it.
    pub fn is_in_place(&self) -> bool {
        is_same_file(stat(&self.path), fstat(&self.fd))
    }

    /// Whether this name in the folder still leads to an open file.
    pub fn has(&self, name: &str, file: impl AsFd) -> bool {
        is_same_file(statat(&self.fd, name, AtFlags::empty()), fstat(file))
    }

    pub fn stat(&self, name: &str) -> io::Result<Stat> {
        Ok(statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        Ok(fchmod(&self.fd, Mode::from_raw_mode(mode))?)
    }

    /// Whether the folder's file system is known to wait for no server and no FUSE process.
    pub fn is_local(&self) -> bool {
        use nix::sys::statfs::{
            BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, XFS_SUPER_MAGIC, fstatfs,
        };
        let local = [BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, XFS_SUPER_MAGIC];
        fstatfs(&self.fd).is_ok_and(|found| local.contains(&found.filesystem_type()))
    }

    /// Whether the folder is as good as a new one of mode 0700 for this user and group, or else for ours.
    pub fn is_fresh(&self, owner: Option<(u32, u32)>) -> io::Result<bool> {
        let ours = || (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let found = fstat(&self.fd)?;
        // With this mode an ACL lets nobody in, but a default one would still decide the modes of new files.
        let has_default_acl = rustix::fs::fgetxattr(&self.fd, c"system.posix_acl_default", &mut [0_u8; 0]).is_ok();
        Ok((found.st_uid, found.st_gid) == owner.unwrap_or_else(ours)
            && found.st_mode & 0o7777 == 0o700
            && !has_default_acl
            && self.names()?.next().is_none())
    }

    /// Whether other users may write in the folder.
    pub fn is_shared(&self) -> io::Result<bool> {
        Ok(is_shared(&fstat(&self.fd)?))
    }

    /// If others may write in the folder, as they may in a pod's `emptyDir`, keeps them from replacing our files.
    pub fn make_sticky_if_shared(&self) -> io::Result<()> {
        let found = fstat(&self.fd)?;
        if is_shared(&found) && is_ours(&found) && !Mode::from_raw_mode(found.st_mode).contains(Mode::SVTX) {
            self.set_mode(found.st_mode | Mode::SVTX.bits())?;
        }
        Ok(())
    }

    /// Refuses an entry that another user could have made. One that is missing passes.
    pub fn check_entry(&self, name: &str) -> io::Result<()> {
        let Ok(found) = self.stat(name) else { return Ok(()) };
        let is_link = FileType::from_raw_mode(found.st_mode) == FileType::Symlink;
        // Where nobody else may write, a file of theirs is one that an operator has put there, such as a back-up.
        if !is_trusted(found.st_uid) && (is_link || self.is_shared()?) {
            return Err(foreign(&format!("{name} in it"), found.st_uid));
        }
        Ok(())
    }

    /// `mode` is that of a file which `flags` create.
    pub fn open_file(&self, name: &str, flags: OFlags, mode: u32) -> io::Result<File> {
        self.check_entry(name)?;
        let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = openat(&self.fd, name, flags, Mode::from_raw_mode(mode))?;
        self.check_entry(name)?;
        Ok(file.into())
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(name, OFlags::RDONLY, 0)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Gives a file new content in one step, durably. Nothing is written if it has that content already.
    pub fn replace(&self, name: &str, content: &[u8], mode: u32) -> io::Result<()> {
        if self.read(name).is_ok_and(|there| there == content) {
            return Ok(());
        }
        let draft = format!("{name}{DRAFT_SUFFIX}");
        self.remove(&draft);
        let write = || {
            let mut file = self.open_file(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?;
            file.write_all(content)?;
            file.sync_all()?;
            self.rename(&draft, name)?;
            self.sync()
        };
        write().inspect_err(|_| self.remove(&draft))
    }

    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(renameat(&self.fd, from, &self.fd, to)?)
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(fsync(&self.fd)?)
    }

    /// Removes a file, if it is there and can be removed.
    pub fn remove(&self, name: &str) {
        let _ = unlinkat(&self.fd, name, AtFlags::empty());
    }

    /// Opens a folder in this one, which may have been given to a workload's user.
    pub fn folder(&self, name: &str) -> io::Result<Self> {
        Ok(Self { path: self.path.join(name), fd: open_folder(&self.fd, name)? })
    }

    /// The new folder has this mode whatever the umask is.
    pub fn make_folder(&self, name: &str, mode: u32) -> io::Result<Self> {
        mkdirat(&self.fd, name, Mode::RWXU)?;
        let folder = self.folder(name)?;
        folder.set_mode(mode)?;
        Ok(folder)
    }

    pub fn names(&self) -> io::Result<impl Iterator<Item = CString> + use<>> {
        Ok(list(self.fd.as_fd())?.map_while(Result::ok))
    }

    /// Removes something in the folder with all that is below, as far as that can be done.
    pub fn remove_tree(&self, name: &str) {
        if let Ok(name) = CString::new(name) {
            let _ = remove_below(self.fd.as_fd(), vec![name]);
        }
    }

    /// Removes the folder itself, as far as that can be done.
    pub fn remove_whole(self) {
        let _ = self.names().and_then(|names| remove_below(self.fd.as_fd(), names.collect()));
        if let Ok((parent, name)) = parent_and_name(&self.path) {
            let _ = unlinkat(parent, name, AtFlags::REMOVEDIR);
        }
    }
}

impl AsFd for OwnFolder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Removes what is at a path with all that is below it, as far as that can be done.
pub fn remove_tree(path: &Path) {
    let _ = parent_and_name(path)
        .and_then(|(parent, name)| remove_below(parent.as_fd(), vec![CString::new(name.as_encoded_bytes())?]));
}

/// Does as [`remove_tree`] does, for a name in a folder that is open already.
pub fn remove_tree_in(folder: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
    remove_below(folder, vec![CString::new(name.as_encoded_bytes())?])
}

/// Whatever cannot be removed is left, with no error.
fn remove_below(top: BorrowedFd<'_>, names: Vec<CString>) -> io::Result<()> {
    Removal::default().remove(top, names).map(drop)
}

fn parent_and_name(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((Place::find(parent)?.pin(Access::Write)?.try_clone_to_owned()?, name))
}

pub(super) fn is_same_file(one: rustix::io::Result<Stat>, other: rustix::io::Result<Stat>) -> bool {
    one.is_ok_and(|one| other.is_ok_and(|other| FileId::from(&one) == FileId::from(&other)))
}

pub(super) fn is_trusted(uid: u32) -> bool {
    uid == 0 || uid == geteuid().as_raw()
}

fn is_shared(folder: &Stat) -> bool {
    folder.st_mode & 0o022 != 0
}

fn foreign(what: &str, uid: u32) -> io::Error {
    let message = format!("{what} belongs to uid {uid}, and its owner must be this user or root");
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}
