//! The one way to open a path that another user may be able to steer.
//!
//! The path is walked a name at a time, by descriptor. Once root has followed a link that belongs to another user, it
//! goes only where that user could go. So a deploy user's `current` link works, and a link to `/etc/shadow` does not.
//! A link of root's with a relative target counts as that of whoever can move it, since a move changes where it leads.
//! A link that does no more than a rename could, or that looks as root left it, is not held against anybody.

pub(crate) mod acl;
mod file_id;
mod rights;

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{
    CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstat, fstatfs, mkdirat, openat, openat2, readlinkat,
};
use rustix::io::Errno;

use acl::{READ, SEARCH, WRITE};
pub use file_id::FileId;
use rights::{Inode, Rights, Who};

/// The kernel follows no more links than this in one path.
const MOST_LINKS: usize = 40;
/// A FIFO's writer gets this long.
const FIFO_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Where a path leads. There may be no file there yet.
pub struct Place {
    folder: OwnedFd,
    name: OsString,
    /// The file is held by an `O_PATH` descriptor.
    file: Option<OwnedFd>,
    last_name: LastName,
    has_followed_proc_link: bool,
    link_owners: Vec<LinkOwner>,
    /// The links whose targets the walk is still looking up. The innermost comes last.
    open_links: Vec<OpenLink>,
}

struct OpenLink {
    /// The walk has come to the link's target when this many names are left.
    names_left: usize,
    /// The target's last name is the link's own, as in `.env -> ../../shared/.env`.
    keeps_name: bool,
    /// The link is root's, relative, and keeps its name. A move could only lead to another file of the same name.
    is_taken_as_unmoved: bool,
}

/// What the last name in the path was.
#[derive(Clone, Copy, PartialEq)]
enum LastName {
    Plain,
    Link,
    /// A link in `/proc` leads to an open file, which may have no path.
    ProcLink,
}

/// Another user, whose link has been followed, or who could have moved one that has.
struct LinkOwner {
    rights: Rights,
    link: Link,
    /// The link's place in `open_links`, until the walk has come to its target.
    depth: Option<usize>,
    has_met_a_closed_folder: bool,
}

/// How far a user has had a hand in where a link leads.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    Own,
    /// The link is root's, and its target has `..`, so a move can make it lead anywhere.
    MovableUpward,
    /// The link is root's, and leads only below the folder that it is moved to.
    MovableDownward,
}

/// Opens a file to read. A FIFO is opened without waiting for a writer.
pub fn open(path: &Path) -> io::Result<File> {
    Place::find(path)?.open(Access::Read, OFlags::RDONLY)
}

/// Reads up to `most` bytes.
pub fn read(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let place = Place::find(path)?;
    let mut file = place.open(Access::Read, OFlags::RDONLY)?.take(most);
    // Whoever names one of our own descriptors, such as `/dev/stdin`, is there to feed it.
    let deadline = (place.last_name != LastName::ProcLink).then(|| Instant::now() + FIFO_PATIENCE);
    let mut bytes = Vec::new();
    loop {
        let left = deadline.and_then(|it| Timespec::try_from(it.saturating_duration_since(Instant::now())).ok());
        if poll(&mut [PollFd::new(file.get_ref(), PollFlags::IN)], left.as_ref()) == Ok(0) {
            let message = format!("it is a pipe, and its writer has not finished in {}s", FIFO_PATIENCE.as_secs());
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        match file.read_to_end(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            result => return result.map(|_| bytes),
        }
    }
}

/// Fails if a log at this path could not be opened to append to, or made. Nothing is opened or made.
pub fn check_may_append(path: &Path) -> io::Result<()> {
    // Folders that are missing will be made, in the nearest that is there.
    let is_missing = |found: &io::Result<Place>| found.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
    let Some(place) = path.ancestors().map(Place::find).find(|found| !is_missing(found)).transpose()? else {
        return Ok(());
    };
    match &place.file {
        Some(file) => place.check_open(file, Access::Write, OFlags::APPEND),
        None => place.check_may_create(),
    }
}

/// Whether an error comes from the rules here, and not from the kernel.
pub fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

impl Place {
    pub fn find(path: &Path) -> io::Result<Self> {
        Self::walk(path, None)
    }

    /// The folders on the way are made with this mode if they are missing.
    pub fn find_making_folders(path: &Path, mode: u32) -> io::Result<Self> {
        Self::walk(path, Some(Mode::from_raw_mode(mode)))
    }

    /// The folder that the file is in, for `*at` calls, and its name there.
    pub fn entry(&self) -> (BorrowedFd<'_>, &OsStr) {
        (self.folder.as_fd(), &self.name)
    }

    pub fn ends_in_link(&self) -> bool {
        self.last_name != LastName::Plain
    }

    /// Whether another user has chosen where the path leads.
    pub fn is_steered(&self) -> bool {
        !self.link_owners.is_empty()
    }

    pub fn exists(&self) -> bool {
        self.file.is_some()
    }

    /// An `O_PATH` descriptor of what is there, such as a mount needs.
    pub fn pin(&self, access: Access) -> io::Result<BorrowedFd<'_>> {
        let file = self.file.as_ref().ok_or(Errno::NOENT)?;
        self.check(&Inode::of(file)?, access)?;
        Ok(file.as_fd())
    }

    /// Opens what is there, without blocking.
    pub fn open(&self, access: Access, flags: OFlags) -> io::Result<File> {
        // The file is checked before it is opened too, since opening a device can be enough to do harm.
        self.check_open(self.file.as_ref().ok_or(Errno::NOENT)?, access, flags)?;
        let follow = if self.last_name == LastName::ProcLink { OFlags::empty() } else { OFlags::NOFOLLOW };
        let file = openat(&self.folder, &self.name, flags | follow | always(), Mode::empty())?;
        self.check_open(&file, access, flags)?;
        Ok(file.into())
    }

    /// Returns the kind of what is there, without opening it.
    pub fn kind(&self) -> io::Result<FileType> {
        Ok(FileType::from_raw_mode(fstat(self.file.as_ref().ok_or(Errno::NOENT)?)?.st_mode))
    }

    /// Opens a regular file to read. Anything else could block, or have no end.
    pub fn open_regular(&self) -> io::Result<File> {
        let irregular = || io::Error::other("it is not a regular file");
        self.pin(Access::Read)?;
        if self.kind()? != FileType::RegularFile {
            return Err(irregular());
        }
        let file = self.open(Access::Read, OFlags::RDONLY)?;
        if file.metadata()?.is_file() { Ok(file) } else { Err(irregular()) }
    }

    /// Opens what is there to write, or makes a file with this mode.
    pub fn open_or_create(&self, flags: OFlags, mode: u32) -> io::Result<File> {
        if !self.exists() {
            self.check_may_create()?;
            let create = flags | OFlags::CREATE | OFlags::EXCL | always();
            match openat(&self.folder, &self.name, create, Mode::from_raw_mode(mode)) {
                // Several processes may share one log.
                Err(Errno::EXIST) => {}
                result => return Ok(result?.into()),
            }
            let file = openat(&self.folder, &self.name, flags | OFlags::NOFOLLOW | always(), Mode::empty())?;
            self.check(&Inode::of(&file)?, Access::Write)?;
            return Ok(file.into());
        }
        self.open(Access::Write, flags)
    }

    /// Makes a folder here, unless there is something already. Returns whether it did.
    pub fn make_folder(&mut self, mode: u32) -> io::Result<bool> {
        if self.exists() {
            return Ok(false);
        }
        self.check_may_create()?;
        let is_new = match mkdirat(&self.folder, &self.name, Mode::from_raw_mode(mode)) {
            Err(Errno::EXIST) => false,
            result => result.map(|()| true)?,
        };
        self.file = Some(open_path(&self.folder, &self.name, OFlags::NOFOLLOW | OFlags::DIRECTORY)?);
        Ok(is_new)
    }

    fn walk(path: &Path, mode_of_new_folders: Option<Mode>) -> io::Result<Self> {
        let (folder, mut names) = first_folder(path)?;
        let mut place = Self {
            folder,
            name: OsString::new(),
            file: None,
            last_name: LastName::Plain,
            has_followed_proc_link: false,
            link_owners: Vec::new(),
            open_links: Vec::new(),
        };
        // The names that are left of the path itself lie below those that links have added.
        let (mut own_names, mut links) = (names.len(), 0);
        while let Some(name) = names.pop() {
            if let Some(next) = place.file.take() {
                place.folder = next;
            }
            if names.len() < own_names {
                own_names = names.len();
                if names.iter().chain([&name]).all(|name| name != "..") {
                    place.forget_links_to_own_folder()?;
                }
            } else if name == ".." {
                place.note_climb()?;
            }
            place.step(name, &names)?;
            if let Some(mode) = mode_of_new_folders.filter(|_| !names.is_empty()) {
                place.make_folder(mode.bits())?;
            }
            match place.file.as_ref().map(fstat).transpose()? {
                None if !names.is_empty() => return Err(Errno::NOENT.into()),
                Some(found) if FileType::from_raw_mode(found.st_mode) == FileType::Symlink => {
                    links += 1;
                    if links > MOST_LINKS {
                        return Err(Errno::LOOP.into());
                    }
                    place.follow(found.st_uid, &mut names)?;
                }
                Some(_) | None => {}
            }
            while let Some(link) = place.open_links.pop_if(|link| link.names_left == names.len()) {
                place.forget_if_harmless(&link, &names)?;
            }
        }
        Ok(place)
    }

    /// Judges a link whose target the last step came to. A user who owns a folder above that target can already put
    /// what is below it on the path, by renaming.
    fn forget_if_harmless(&mut self, link: &OpenLink, names_left: &[OsString]) -> io::Result<()> {
        let depth = Some(self.open_links.len());
        let stays_below = !self.has_followed_proc_link
            && self.name != "/"
            && names_left.iter().chain([&self.name]).all(|it| it != "..");
        // No rename changes a name inside a folder of root's, so a link may not choose among the files there.
        let chooses_name = names_left.is_empty() && !link.keeps_name;
        for mut owner in std::mem::take(&mut self.link_owners) {
            if owner.depth == depth {
                owner.depth = None;
                let is_harmless = || match owner.link {
                    Link::Own if chooses_name => Ok(false),
                    Link::Own | Link::MovableUpward => owner.rights.owns_or_owns_above(&self.folder),
                    Link::MovableDownward => Ok(true),
                };
                if stays_below && !owner.has_met_a_closed_folder && is_harmless()? {
                    continue;
                }
            }
            self.link_owners.push(owner);
        }
        Ok(())
    }

    /// A path that has come to a folder of a link's owner is no more theirs to steer than it was without the link. What
    /// it goes on to name may then be closed to that user, as is a folder that root has made for logs below `current`.
    fn forget_links_to_own_folder(&mut self) -> io::Result<()> {
        if !self.link_owners.is_empty() && !self.has_followed_proc_link {
            let folder = Inode::of(&self.folder)?;
            self.link_owners.retain(|owner| owner.has_met_a_closed_folder || !owner.rights.owns(&folder));
        }
        Ok(())
    }

    /// A link's `..` is about to leave the folder, whose owner can change where that leads by moving the folder.
    fn note_climb(&mut self) -> io::Result<()> {
        let uid = fstat(&self.folder)?.st_uid;
        if is_less_privileged(uid) && !self.open_links.last().is_some_and(|link| link.is_taken_as_unmoved) {
            self.note_owner(Who::User(uid), Link::MovableUpward);
        }
        Ok(())
    }

    /// Notes that a user has had a hand in the innermost open link.
    fn note_owner(&mut self, who: Who, link: Link) {
        let depth = self.open_links.len().checked_sub(1);
        let is_noted = |it: &LinkOwner| it.rights.who == who && it.depth == depth && it.link != Link::MovableDownward;
        if !self.link_owners.iter().any(is_noted) {
            self.link_owners.push(LinkOwner { rights: Rights::of(who), link, depth, has_met_a_closed_folder: false });
        }
    }

    /// Looks up one name in the folder.
    fn step(&mut self, name: OsString, names_left: &[OsString]) -> io::Result<()> {
        if !self.link_owners.is_empty() && name != "/" {
            let folder = Inode::of(&self.folder)?;
            for owner in &mut self.link_owners {
                owner.has_met_a_closed_folder |= !owner.rights.may(SEARCH, &folder);
            }
        }
        let is_last = names_left.is_empty();
        // An automount is triggered only by asking for a folder.
        let as_folder = (!is_last).then(|| open_path(&self.folder, &name, OFlags::NOFOLLOW | OFlags::DIRECTORY).ok());
        self.file = match as_folder.flatten().map_or_else(|| open_path(&self.folder, &name, OFlags::NOFOLLOW), Ok) {
            Err(Errno::NOENT) => None,
            result => Some(result?),
        };
        self.name = name;
        Ok(())
    }

    /// Follows the link that the last step came to, by adding to the names that are left.
    fn follow(&mut self, link_owner: u32, names: &mut Vec<OsString>) -> io::Result<()> {
        let link = self.file.take().ok_or(Errno::NOENT)?;
        let is_in_proc = fstatfs(&self.folder)?.f_type == PROC_SUPER_MAGIC;
        let target = if is_in_proc { CString::default() } else { readlinkat(link, c"", Vec::new())? };
        let target = Path::new(OsStr::from_bytes(target.as_bytes()));
        let keeps_name = target.file_name() == Some(&self.name);
        let is_roots_and_relative = link_owner == 0 && target.is_relative() && is_root() && !is_in_proc;
        let is_taken_as_unmoved = is_roots_and_relative && keeps_name;
        self.open_links.push(OpenLink { names_left: names.len(), keeps_name, is_taken_as_unmoved });
        if is_less_privileged(link_owner) {
            self.note_owner(Who::User(link_owner), Link::Own);
        } else if is_roots_and_relative && !is_taken_as_unmoved {
            self.note_movers(target)?;
        }
        if names.is_empty() {
            self.last_name = if is_in_proc { LastName::ProcLink } else { LastName::Link };
        }
        if is_in_proc {
            self.has_followed_proc_link = true;
            self.file = Some(open_path(&self.folder, &self.name, OFlags::empty())?);
        }
        names.extend(names_last_first(target));
        Ok(())
    }

    /// Notes who could have moved a link of root's, with this relative target, into the folder.
    fn note_movers(&mut self, target: &Path) -> io::Result<()> {
        let folder = Inode::of(&self.folder)?;
        let climbs = target.components().any(|component| component == Component::ParentDir);
        let link = if climbs { Link::MovableUpward } else { Link::MovableDownward };
        if is_less_privileged(folder.stat.st_uid) {
            self.note_owner(Who::User(folder.stat.st_uid), link);
        } else if climbs {
            // Links that lead down are let be here: the kubelet keeps those to private files in volumes of mode 0777.
            for who in folder.renamers()? {
                self.note_owner(who, link);
            }
        }
        Ok(())
    }

    fn check_open(&self, file: &OwnedFd, access: Access, flags: OFlags) -> io::Result<()> {
        let file = Inode::of(file)?;
        // Images link their logs to `/dev/stdout`, and any workload's text may be added to that.
        let only_adds = access == Access::Write && flags.contains(OFlags::APPEND);
        self.check(&file, access).or_else(|error| if only_adds && is_our_output(&file) { Ok(()) } else { Err(error) })
    }

    fn check(&self, file: &Inode<'_>, access: Access) -> io::Result<()> {
        if !file.is_folder() && file.stat.st_nlink > 1 {
            self.check_hard_link(file, access)?;
        }
        if self.link_owners.is_empty() {
            return Ok(());
        }
        // Leave to list a folder is no leave to have all that is in it.
        let needed = if access == Access::Write || file.is_folder() { WRITE } else { READ };
        let folder = Inode::of(&self.folder)?;
        // Whoever may rename what is in a folder could have put the file on the path without any link. That is not so
        // of what is reached through `/proc`, which may be a mount in a namespace of their own.
        let is_in_folder = self.name != ".." && self.name != "/" && !self.has_followed_proc_link;
        let is_chosen_in_public = self.is_chosen_in_public(&folder);
        let is_theirs = |owner: &LinkOwner| {
            let rights = &owner.rights;
            let has_folder = || if is_chosen_in_public { rights.owns(&folder) } else { rights.may_rename_in(&folder) };
            rights.may(needed, file) || (is_in_folder && has_folder())
        };
        refuse_any(self.link_owners.iter().find(|owner| owner.has_met_a_closed_folder || !is_theirs(owner)))
    }

    /// A folder that is open to all is nobody's in particular, so a link cannot choose among the names in it.
    fn is_chosen_in_public(&self, folder: &Inode<'_>) -> bool {
        self.ends_in_link() && folder.is_writable_by_all()
    }

    /// Fails unless names may be made, changed and removed in the folder.
    pub fn check_may_create(&self) -> io::Result<()> {
        let folder = Inode::of(&self.folder)?;
        // A file of root's, with a name and content that a link's owner chose, could deceive whoever else looks there.
        let is_chosen_in_public = self.is_chosen_in_public(&folder);
        let may_create = |LinkOwner { rights, .. }: &LinkOwner| {
            if is_chosen_in_public { rights.owns(&folder) } else { rights.may(WRITE, &folder) }
        };
        refuse_any(self.link_owners.iter().find(|owner| owner.has_met_a_closed_folder || !may_create(owner)))
    }

    /// Without `fs.protected_hardlinks`, anyone can put any file in a folder of their own.
    fn check_hard_link(&self, file: &Inode<'_>, access: Access) -> io::Result<()> {
        let folder = fstat(&self.folder)?;
        let is_open_to_others = is_less_privileged(folder.st_uid) || (is_root() && folder.st_mode & 0o022 != 0);
        if !is_open_to_others || std::fs::read("/proc/sys/fs/protected_hardlinks").is_ok_and(|on| on != b"0\n") {
            return Ok(());
        }
        let suspect =
            Rights::of(if is_less_privileged(folder.st_uid) { Who::User(folder.st_uid) } else { Who::Anyone });
        if suspect.may(if access == Access::Write { WRITE } else { READ }, file) {
            return Ok(());
        }
        Err(denied("it has several names, and another user could have made this one".to_owned()))
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A daemon that is not root needs no such care, because the kernel holds it back.
fn is_less_privileged(uid: u32) -> bool {
    uid != 0 && is_root()
}

fn is_our_output(file: &Inode<'_>) -> bool {
    [FileId::of(io::stdout()), FileId::of(io::stderr())].contains(&Some(FileId::from(&file.stat)))
}

fn refuse_any(owner: Option<&LinkOwner>) -> io::Result<()> {
    let Some(LinkOwner { rights: Rights { who, .. }, link, .. }) = owner else { return Ok(()) };
    let (hand, cure) = match link {
        Link::Own => ("belongs to", "`chown -h root` on a link with an absolute target"),
        Link::MovableUpward | Link::MovableDownward => ("is relative and can be moved by", "an absolute target"),
    };
    Err(denied(format!("a link on the way {hand} {who}, and leads to where that user may not go ({cure} allows it)")))
}

fn denied(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}

/// Where a walk begins, and the names that it has to look up. Most paths have no link, and need only their last step.
fn first_folder(path: &Path) -> io::Result<(OwnedFd, Vec<OsString>)> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    if let Some((parent, name)) = path.parent().zip(path.file_name())
        && let Ok(folder) = openat2(CWD, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    {
        return Ok((folder, vec![name.to_owned()]));
    }
    let start = if path.is_absolute() { "/" } else { "." };
    Ok((open_path(CWD, start.as_ref(), OFlags::DIRECTORY)?, names_last_first(path)))
}

fn names_last_first(path: &Path) -> Vec<OsString> {
    path.components().rev().map(|component| component.as_os_str().to_owned()).collect()
}

fn open_path(folder: impl AsFd, name: &OsStr, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    openat(folder, name, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

fn always() -> OFlags {
    OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC
}
