//! A child's own mount namespace, in which some paths are read-only or replaced.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, mknodat, openat2};
use rustix::io::{Errno, Result};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};
use rustix::process::{chdir, getpid, umask};
use rustix::thread::gettid;
use serde::{Deserialize, Serialize};

use super::syscall::checked;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mounts {
    /// A mount on top of the root would not be seen, so the root is changed in place.
    pub is_root_read_only: bool,
    /// Each is copied as the host has it, with the mounts below it, and then they are attached in this order.
    pub mounts: Vec<Mount>,
    /// The inherited directory is entered again, since it would otherwise stay beneath the new mounts.
    pub dir: Option<CString>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub source: Source,
    /// The mount point is this path, and then each of `made`.
    pub target: CString,
    /// These folders, of which the last may be a file, are made if they are missing.
    pub made: Vec<CString>,
    pub is_read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// The path had no link in it when it was checked, so one that has appeared since is refused.
    Checked(CString),
    /// The path is the daemon's own, and is passed over if it is missing.
    Own(CString),
    /// The path is the daemon's own, and hides what the host has, so it must be there.
    Private(CString),
    Tmpfs,
}

impl Mounts {
    /// `trees` must have room for each mount.
    pub(super) fn enter(&self, trees: &mut Vec<Option<OwnedFd>>) -> Result<()> {
        leave_hosts_namespace()?;
        for mount in &self.mounts {
            trees.push(mount.source.copy()?);
        }
        if self.is_root_read_only {
            make_read_only(open(CWD, c"/", ResolveFlags::empty())?.as_fd())?;
        }
        let mask = umask(Mode::empty());
        for (mount, tree) in self.mounts.iter().zip(trees.drain(..)) {
            tree.map_or(Ok(()), |tree| mount.attach(tree.as_fd()))?;
        }
        umask(mask);
        self.dir.as_deref().map_or(Ok(()), chdir)
    }
}

impl Source {
    fn copy(&self) -> Result<Option<OwnedFd>> {
        let file = match self {
            Source::Checked(path) | Source::Private(path) => open(CWD, path, self.resolve_flags())?,
            Source::Own(path) => match open(CWD, path, self.resolve_flags()) {
                Err(Errno::NOENT) => return Ok(None),
                opened => opened?,
            },
            Source::Tmpfs => {
                let context = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
                mount::fsconfig_create(&context)?;
                let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
                return mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes).map(Some);
            }
        };
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE
            | OpenTreeFlags::AT_EMPTY_PATH;
        mount::open_tree(file, c"", flags).map(Some)
    }

    fn resolve_flags(&self) -> ResolveFlags {
        match self {
            Source::Checked(_) => ResolveFlags::NO_SYMLINKS,
            Source::Own(_) | Source::Private(_) | Source::Tmpfs => ResolveFlags::empty(),
        }
    }
}

impl Mount {
    fn attach(&self, tree: BorrowedFd<'_>) -> Result<()> {
        if self.is_read_only {
            make_read_only(tree)?;
        }
        let is_folder = FileType::from_raw_mode(fstat(tree)?.st_mode).is_dir();
        let mut point = open(CWD, &self.target, self.source.resolve_flags())?;
        for (index, name) in self.made.iter().map(CString::as_c_str).enumerate() {
            let made = if is_folder || index + 1 < self.made.len() {
                mkdirat(&point, name, Mode::from_raw_mode(0o755))
            } else {
                mknodat(&point, name, FileType::RegularFile, Mode::empty(), 0)
            };
            made.or_else(|errno| if errno == Errno::EXIST { Ok(()) } else { Err(errno) })?;
            // The workload can write here, and must not be able to lead root elsewhere.
            point = open(point.as_fd(), name, ResolveFlags::NO_SYMLINKS)?;
        }
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        mount::move_mount(tree, c"", point, c"", flags)
    }
}

/// Tries on a thread what a child would do, since a seccomp filter or a security module may forbid it even to root.
/// The outer error means that the attempt could not be made.
pub fn try_mounting() -> io::Result<Result<()>> {
    static HAS_WORKED: AtomicBool = AtomicBool::new(false);
    if HAS_WORKED.load(Ordering::Relaxed) {
        return Ok(Ok(()));
    }
    let attempt = || (gettid(), Mounts { is_root_read_only: true, ..Mounts::default() }.enter(&mut Vec::new()));
    let joined = std::thread::Builder::new().spawn(attempt)?.join();
    let (thread, outcome) = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    // A joined thread lives on while its namespace is taken down, and a keeper with two threads refuses to fork.
    // SAFETY: the call takes no pointers, and signal 0 sends nothing.
    while unsafe { libc::syscall(libc::SYS_tgkill, getpid().as_raw_pid(), thread.as_raw_pid(), 0) } == 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
    match outcome {
        Err(shortage @ (Errno::NOMEM | Errno::NOSPC | Errno::MFILE | Errno::NFILE)) => Err(shortage.into()),
        outcome => Ok(outcome.inspect(|()| HAS_WORKED.store(true, Ordering::Relaxed))),
    }
}

/// No mount of ours reaches the host. The host's unmounts still reach us, so that we keep no disk busy.
fn leave_hosts_namespace() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS).map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
    mount::mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
}

fn open(folder: BorrowedFd<'_>, path: &CStr, resolve: ResolveFlags) -> Result<OwnedFd> {
    openat2(folder, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// Unlike a remount, this reaches the mounts below, and leaves their other flags as they are.
fn make_read_only(tree: BorrowedFd<'_>) -> Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&change));
    // SAFETY: the path is a C string, and the struct is live and has the size that is given.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree.as_raw_fd(), c"".as_ptr(), flags, &raw const change, size)
    };
    checked(result).map(drop)
}
