//! Who owns the files of a claim.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{
    AtFlags, Dir, FileType, Gid, Mode, OFlags, ResolveFlags, Stat, Uid, chmod, chownat, fstat, openat, openat2,
};
use rustix::io::Errno;

use crate::container::account::Account;
use crate::safe_path::FileId;
use crate::sys::files::mount::path_of;

/// The kubelet adds these bits to the modes in a volume that has an `fsGroup`.
const GROUP_FOLDER_BITS: u32 = 0o2770;
const GROUP_FILE_BITS: u32 = 0o660;
/// A tree with more folders than this is not taken for one that `subPath` mounts have left.
const MOST_UNUSED_FOLDERS: usize = 256;
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// What a new claim's folder is to have.
pub struct Owner {
    uid: u32,
    gid: u32,
    mode: u32,
}

impl Owner {
    /// Follows the image's folder at `target`. If that is root's or missing, the container's user is the owner.
    pub fn asked(root: &Path, target: &Path, account: &Account) -> Self {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let in_image = |root| fstat(openat2(root, target, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?).ok();
        let found = File::open(root).ok().and_then(in_image);
        let (uid, gid) =
            found.filter(|it| it.st_uid != 0).map_or((account.uid, account.gid), |it| (it.st_uid, it.st_gid));
        Self { uid, gid, mode: found.map_or(0o755, |it| it.st_mode & 0o7777) }
    }

    /// A folder gets its owner only while it is unused and root's, so that what a workload has set is kept.
    pub fn give_if_unused(&self, folder: &OwnedFd, fs_group: Option<u32>) -> io::Result<()> {
        let found = fstat(folder)?;
        let is_roots_alone =
            found.st_uid == 0 && (found.st_gid == 0 || Some(found.st_gid) == fs_group) && found.st_mode & 0o002 == 0;
        if kind(&found) != FileType::Directory || !is_roots_alone {
            return Ok(());
        }
        unused_folders(folder)?.iter().flatten().rev().try_for_each(|folder| self.give(folder, fs_group))
    }

    pub fn give(&self, folder: &OwnedFd, fs_group: Option<u32>) -> io::Result<()> {
        // The owner comes last, so that the next run does all of this again if this one is killed.
        chmod(path_of(folder), Mode::from_raw_mode(self.mode | fs_group.map_or(0, |_| GROUP_FOLDER_BITS)))?;
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(fs_group.unwrap_or(self.gid)));
        Ok(chownat(folder, c"", Some(uid), Some(gid), AtFlags::EMPTY_PATH)?)
    }

    /// The owner that a folder has now.
    pub fn of(folder: &OwnedFd) -> io::Result<Self> {
        let found = fstat(folder)?;
        Ok(Self { uid: found.st_uid, gid: found.st_gid, mode: found.st_mode & 0o7777 })
    }
}

/// Returns `top` and the folders below it, if it has only what a `subPath` leaves: folders with its owner and mode.
fn unused_folders(top: &OwnedFd) -> io::Result<Option<Vec<OwnedFd>>> {
    let rights = |file: &OwnedFd| fstat(file).map(|it| (it.st_uid, it.st_gid, it.st_mode));
    let (tops, mut folders, mut next) = (rights(top)?, vec![top.try_clone()?], 0);
    while next < folders.len() {
        for name in names_in(&folders[next])? {
            let entry = match openat2(&folders[next], name?, PATH_ONLY, Mode::empty(), ResolveFlags::NO_XDEV) {
                Err(Errno::NOENT | Errno::XDEV) => return Ok(None),
                result => result?,
            };
            if rights(&entry)? != tops || folders.len() == MOST_UNUSED_FOLDERS {
                return Ok(None);
            }
            folders.push(entry);
        }
        next += 1;
    }
    Ok(Some(folders))
}

/// Gives a claim's files to a pod's `fsGroup`, unless the top folder shows that they have been.
pub fn apply_fs_group(top: &OwnedFd, group: u32) -> io::Result<()> {
    let found = fstat(top)?;
    if found.st_gid == group && found.st_mode & GROUP_FOLDER_BITS == GROUP_FOLDER_BITS {
        return Ok(());
    }
    give_tree(top, group)
}

/// A folder whose entries are being given to the group.
struct Level {
    id: FileId,
    left: Vec<CString>,
}

impl Level {
    fn of(folder: &OwnedFd) -> io::Result<Self> {
        Ok(Self { id: FileId::from(&fstat(folder)?), left: names_in(folder)?.collect::<Result<_, _>>()? })
    }
}

/// Another container may be changing the tree, so the walk follows no link, enters no mount and uses no recursion. The
/// top comes last, because its group and mode are the sign that the work is done.
fn give_tree(top: &OwnedFd, group: u32) -> io::Result<()> {
    let mut folder = top.try_clone()?;
    let mut levels = vec![Level::of(top)?];
    while let Some(level) = levels.last_mut() {
        if let Some(name) = level.left.pop() {
            let entry = match openat2(&folder, &name, PATH_ONLY, Mode::empty(), ResolveFlags::NO_XDEV) {
                Err(Errno::NOENT | Errno::XDEV) => continue,
                result => result?,
            };
            if kind(&fstat(&entry)?) == FileType::Directory {
                levels.push(Level::of(&entry)?);
                folder = entry;
            } else {
                give_to_group(&entry, group)?;
            }
            continue;
        }
        give_to_group(&folder, group)?;
        levels.pop();
        let Some(above) = levels.last() else { break };
        folder = openat(&folder, c"..", PATH_ONLY, Mode::empty())?;
        if FileId::from(&fstat(&folder)?) != above.id {
            return Err(io::Error::other("a folder was moved while it was being given to the fsGroup"));
        }
    }
    Ok(())
}

fn give_to_group(file: &OwnedFd, group: u32) -> io::Result<()> {
    let found = fstat(file)?;
    let mode = match kind(&found) {
        FileType::Symlink => return Ok(()),
        FileType::Directory => found.st_mode & 0o7777 | GROUP_FOLDER_BITS,
        // A program that the group may now rewrite must not stay set-user-id.
        _ => found.st_mode & 0o777 | GROUP_FILE_BITS,
    };
    chmod(path_of(file), Mode::from_raw_mode(mode))?;
    Ok(chownat(file, c"", None, Some(Gid::from_raw(group)), AtFlags::EMPTY_PATH)?)
}

fn names_in(folder: &OwnedFd) -> io::Result<impl Iterator<Item = rustix::io::Result<CString>> + use<>> {
    let entries = Dir::new(openat(folder, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)?;
    let names = entries.map(|entry| Ok(entry?.file_name().to_owned()));
    Ok(names.filter(|name| !name.as_ref().is_ok_and(|name: &CString| matches!(name.as_bytes(), b"." | b".."))))
}

fn kind(file: &Stat) -> FileType {
    FileType::from_raw_mode(file.st_mode)
}
