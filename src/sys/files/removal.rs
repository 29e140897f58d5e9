//! Removing trees of files that a hostile workload may have made.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, Stat, chmodat, fchmod, fstat, openat, statat, unlinkat};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::safe_path::FileId;

/// A message shows no more of a path than this many names.
const MOST_NAMES_SHOWN: usize = 8;

/// A removal follows no link and enters no mount. However deep the tree, it uses no recursion and three descriptors.
#[derive(Default)]
pub struct Removal<'a> {
    /// These folders stay, with all that is in them.
    pub spared: &'a [FileId],
    pub is_cancelled: Option<&'a AtomicBool>,
}

/// The first entry of each kind that a removal has left, by its path from the top.
#[derive(Default)]
pub struct Left {
    pub mount: Option<PathBuf>,
    pub failure: Option<(PathBuf, io::Error)>,
}

/// A folder that is being emptied.
struct Level {
    inode: u64,
    /// The last of these is the one that is being removed.
    names: Vec<CString>,
    /// A mount or a spared folder is below, so this folder has to stay too.
    stays: bool,
}

enum Entry {
    Gone,
    Mount,
    Spared,
    /// This folder has to be emptied first.
    Full(OwnedFd, Level),
}

impl Removal<'_> {
    /// Removes all that is in a folder, and does not change the folder itself.
    pub fn empty(&self, folder: BorrowedFd<'_>) -> io::Result<Left> {
        self.remove(folder, list(folder)?.collect::<Result<_, _>>()?)
    }

    /// Whether [`Self::empty`] would find nothing to remove.
    pub fn is_empty(&self, folder: BorrowedFd<'_>) -> io::Result<bool> {
        Ok(list(folder)?.all(|name| name.is_ok_and(|name| self.spares(folder, &name))))
    }

    /// Goes on after an entry that cannot be removed.
    pub(super) fn remove(&self, top: BorrowedFd<'_>, names: Vec<CString>) -> io::Result<Left> {
        let (mut folder, mut left) = (top.try_clone_to_owned()?, Left::default());
        let mut levels = vec![Level { inode: fstat(top)?.st_ino, names, stays: false }];
        while let Some(level) = levels.last() {
            if self.is_cancelled.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
                return Err(Errno::CANCELED.into());
            }
            let entry = match level.names.last() {
                Some(name) => self.remove_or_enter(&folder, name),
                None => {
                    let stays = level.stays;
                    levels.pop();
                    let Some(Level { inode, names, .. }) = levels.last() else { break };
                    folder = open_folder(&folder, c"..")?;
                    if fstat(&folder)?.st_ino != *inode {
                        return Err(io::Error::other("the folder was moved while it was being removed"));
                    }
                    match names.last() {
                        Some(emptied) if !stays => unlinkat(&folder, emptied, AtFlags::REMOVEDIR).map(|()| Entry::Gone),
                        Some(_) | None => Ok(Entry::Spared),
                    }
                }
            };
            let stays = matches!(entry, Ok(Entry::Mount | Entry::Spared));
            match entry {
                Ok(Entry::Full(below, level)) => {
                    folder = below;
                    levels.push(level);
                    continue;
                }
                Ok(Entry::Gone | Entry::Spared) | Err(Errno::NOENT) => {}
                Ok(Entry::Mount) => _ = left.mount.get_or_insert_with(|| path_of(&levels)),
                Err(error) => _ = left.failure.get_or_insert_with(|| (path_of(&levels), error.into())),
            }
            if let Some(level) = levels.last_mut() {
                level.names.pop();
                level.stays |= stays;
            }
        }
        Ok(left)
    }

    fn remove_or_enter(&self, folder: &OwnedFd, name: &CStr) -> Result<Entry, Errno> {
        let removed = match unlinkat(folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) if self.spares(folder.as_fd(), name) => return Ok(Entry::Spared),
            Err(Errno::ISDIR) => unlinkat(folder, name, AtFlags::REMOVEDIR),
            result => result,
        };
        match removed {
            Ok(()) => Ok(Entry::Gone),
            // The kernel says that a mount is busy before it looks at what is in it.
            Err(Errno::BUSY) => Ok(Entry::Mount),
            Err(Errno::NOTEMPTY | Errno::EXIST) => enter(folder, name),
            Err(error) => Err(error),
        }
    }

    fn spares(&self, folder: BorrowedFd<'_>, name: &CStr) -> bool {
        !self.spared.is_empty()
            && statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|it| self.spared.contains(&FileId::from(&it)))
    }
}

fn enter(folder: &OwnedFd, name: &CStr) -> Result<Entry, Errno> {
    let below = match open_folder(folder, name) {
        // Root does not do this, because the call would follow a link that had just taken the folder's place.
        Err(Errno::ACCESS) if !geteuid().is_root() => {
            chmodat(folder, name, Mode::RWXU, AtFlags::empty()).map_err(|_| Errno::ACCESS)?;
            open_folder(folder, name)?
        }
        result => result?,
    };
    // A mode holds back root too, in a container with no capabilities.
    let found = fstat(&below)?;
    let mode = Mode::from_raw_mode(found.st_mode);
    if is_ours(&found) && !mode.contains(Mode::RWXU) {
        let _ = fchmod(&below, mode | Mode::RWXU);
    }
    let names = list(below.as_fd())?.collect::<Result<_, _>>()?;
    Ok(Entry::Full(below, Level { inode: found.st_ino, names, stays: false }))
}

pub(super) fn list(folder: BorrowedFd<'_>) -> Result<impl Iterator<Item = Result<CString, Errno>> + use<>, Errno> {
    let names = Dir::read_from(folder)?.map(|entry| Ok(entry?.file_name().to_owned()));
    Ok(names.filter(|name: &Result<CString, _>| !name.as_ref().is_ok_and(|it| matches!(it.as_bytes(), b"." | b".."))))
}

pub(super) fn open_folder(parent: impl AsFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    openat(parent, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

pub(super) fn is_ours(file: &Stat) -> bool {
    file.st_uid == geteuid().as_raw()
}

fn path_of(levels: &[Level]) -> PathBuf {
    let names = levels.iter().filter_map(|level| level.names.last()).map(|name| OsStr::from_bytes(name.as_bytes()));
    names.take(MOST_NAMES_SHOWN).chain((levels.len() > MOST_NAMES_SHOWN).then_some("...".as_ref())).collect()
}
