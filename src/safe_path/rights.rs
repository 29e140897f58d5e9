//! What another user may do with a file, by its mode and its access control list.

use std::cell::OnceCell;
use std::ffi::CString;
use std::fmt;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::unistd::{Uid, User, getgrouplist};
use rustix::fs::{FileType, Mode, OFlags, Stat, fstat, openat};

use super::acl::{self, Entry, Tag, WRITE};
use super::file_id::FileId;

/// An open file or folder, with its status.
pub struct Inode<'a> {
    fd: BorrowedFd<'a>,
    pub stat: Stat,
}

/// Somebody who is not root.
#[derive(Clone, Copy, PartialEq)]
pub enum Who {
    User(u32),
    /// The user is known only to be in this group.
    MemberOf(u32),
    Anyone,
}

pub struct Rights {
    pub who: Who,
    groups: OnceCell<Vec<u32>>,
}

impl<'a> Inode<'a> {
    pub fn of(file: &'a impl AsFd) -> io::Result<Self> {
        Ok(Self { fd: file.as_fd(), stat: fstat(file)? })
    }

    pub fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.stat.st_mode) == FileType::Directory
    }

    pub fn is_writable_by_all(&self) -> bool {
        self.mode().contains(Mode::WOTH)
    }

    /// Returns who may rename root's files in this folder, besides the folder's owner and root's own group.
    pub fn renamers(&self) -> io::Result<Vec<Who>> {
        if self.mode().contains(Mode::SVTX) {
            return Ok(Vec::new());
        }
        let writers = self.grants()?.into_iter().filter(|grant| grant.permissions & WRITE != 0).map(|grant| grant.who);
        Ok(writers.filter(|who| !matches!(who, Who::User(0) | Who::MemberOf(0))).collect())
    }

    fn mode(&self) -> Mode {
        Mode::from_raw_mode(self.stat.st_mode)
    }

    /// Returns the permissions of all but the owner.
    fn grants(&self) -> io::Result<Vec<Grant>> {
        // In a file with a list, the group's bits of the mode are the list's mask.
        let (mask, for_others) = ((self.stat.st_mode >> 3 & 0o7) as u16, (self.stat.st_mode & 0o7) as u16);
        let mut entries = acl::read(self.fd)?;
        if entries.is_empty() {
            entries.push(Entry { tag: Tag::OwningGroup, permissions: mask });
        }
        let masked = |Entry { tag, permissions }| {
            let who = match tag {
                Tag::User(uid) => Who::User(uid),
                Tag::OwningGroup => Who::MemberOf(self.stat.st_gid),
                Tag::Group(gid) => Who::MemberOf(gid),
                Tag::Owner | Tag::Mask | Tag::Other => return None,
            };
            Some(Grant { who, permissions: permissions & mask })
        };
        Ok(entries
            .into_iter()
            .filter_map(masked)
            .chain([Grant { who: Who::Anyone, permissions: for_others }])
            .collect())
    }
}

struct Grant {
    who: Who,
    permissions: u16,
}

impl Rights {
    pub fn of(who: Who) -> Self {
        Self { who, groups: OnceCell::new() }
    }

    pub fn owns(&self, file: &Inode<'_>) -> bool {
        self.who == Who::User(file.stat.st_uid)
    }

    /// Whether the user owns this folder, or one that it is below.
    pub fn owns_or_owns_above(&self, folder: &OwnedFd) -> io::Result<bool> {
        let mut folder = folder.try_clone()?;
        while !self.owns(&Inode::of(&folder)?) {
            let parent = openat(&folder, "..", OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            if FileId::from(&fstat(&parent)?) == FileId::from(&fstat(&folder)?) {
                return Ok(false);
            }
            folder = parent;
        }
        Ok(true)
    }

    /// Decides as acl(5) does, except that an owner may do anything, since an owner can change the mode.
    pub fn may(&self, needed: u16, file: &Inode<'_>) -> bool {
        if self.owns(file) {
            return true;
        }
        let Ok(grants) = file.grants() else { return false };
        let allows = |grant: &Grant| grant.permissions & needed != 0;
        if let Some(by_name) = grants.iter().find(|grant| matches!(grant.who, Who::User(_)) && grant.who == self.who) {
            return allows(by_name);
        }
        let anyone_may = grants.iter().any(|grant| grant.who == Who::Anyone && allows(grant));
        // The groups are looked up only if they matter, since that may wait on a directory server.
        if grants.iter().all(|grant| !matches!(grant.who, Who::MemberOf(_)) || allows(grant) == anyone_may) {
            return anyone_may;
        }
        let by_group: Vec<&Grant> =
            grants.iter().filter(|grant| matches!(grant.who, Who::MemberOf(gid) if self.is_in(gid))).collect();
        if by_group.is_empty() { anyone_may } else { by_group.into_iter().any(allows) }
    }

    pub fn may_rename_in(&self, folder: &Inode<'_>) -> bool {
        self.owns(folder) || (!folder.mode().contains(Mode::SVTX) && self.may(WRITE, folder))
    }

    fn is_in(&self, group: u32) -> bool {
        match self.who {
            Who::User(uid) => self.groups.get_or_init(|| groups_of(uid).unwrap_or_default()).contains(&group),
            Who::MemberOf(gid) => gid == group,
            Who::Anyone => false,
        }
    }
}

fn groups_of(uid: u32) -> Option<Vec<u32>> {
    let user = User::from_uid(Uid::from_raw(uid)).ok()??;
    let groups = getgrouplist(&CString::new(user.name).ok()?, user.gid).ok()?;
    Some(groups.into_iter().map(|gid| gid.as_raw()).collect())
}

impl fmt::Display for Who {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(uid) => write!(formatter, "uid {uid}"),
            Self::MemberOf(gid) => write!(formatter, "a member of gid {gid}"),
            Self::Anyone => write!(formatter, "any user"),
        }
    }
}
