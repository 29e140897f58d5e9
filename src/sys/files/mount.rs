//! Making, listing and undoing mounts.

use std::ffi::{CStr, CString, OsString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxFlags};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_change, unmount,
};

use crate::safe_path::FileId;

/// From now on only the calling thread and its children see its mounts, which so vanish with them. The host's later
/// mounts and unmounts still reach us, so that we keep no disk busy.
pub fn go_private() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// A mount namespace that can be visited after it has been left.
pub struct Namespace(File);

impl Namespace {
    pub fn current() -> io::Result<Self> {
        File::open("/proc/thread-self/ns/mnt").map(Self)
    }

    /// The work has a thread of its own, because entering a namespace changes the root and the working directory.
    pub fn visit<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let enter = || {
            unshare(CloneFlags::CLONE_FS)?;
            setns(&self.0, CloneFlags::CLONE_NEWNS)?;
            work()
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, enter)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

/// Copies the mounts at and below an open file, for [`attach`]. The copy of a shared mount is its peer.
pub fn clone_tree(source: impl AsFd) -> io::Result<File> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(rustix::mount::open_tree(source, "", flags)?.into())
}

/// Mounts a copy, which may be of another namespace's mounts, on a new file or folder at `point`.
pub fn attach(tree: &File, point: &Path) -> io::Result<()> {
    make_point(&path_of(tree), point)?;
    Ok(rustix::mount::move_mount(tree, "", CWD, point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// How a mount takes part in propagation.
pub struct Sharing {
    pub has_peers: bool,
    pub has_master: bool,
}

pub fn sharing(point: &Path) -> io::Result<Sharing> {
    let id = format!("{} ", rustix::fs::statx(CWD, point, AtFlags::empty(), StatxFlags::MNT_ID)?.stx_mnt_id);
    let table = fs::read("/proc/thread-self/mountinfo")?;
    let table = String::from_utf8_lossy(&table);
    let line = table.lines().find(|line| line.starts_with(&id)).ok_or(io::ErrorKind::Unsupported)?;
    let has = |tag| line.split(' ').skip(6).take_while(|field| *field != "-").any(|field| field.starts_with(tag));
    Ok(Sharing { has_peers: has("shared:"), has_master: has("master:") })
}

fn make_point(source: &Path, point: &Path) -> io::Result<()> {
    if source.is_dir() { fs::create_dir(point) } else { File::create_new(point).map(drop) }
}

/// A path that leads to an open file whatever becomes of its name, for calls that take no descriptor.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/thread-self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Opens a folder in this thread's mount namespace, since one that a descriptor of another leads to cannot be mounted.
pub fn find_again(folder: &Path) -> io::Result<File> {
    let again = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(folder.canonicalize()?)?;
    if FileId::from(&folder.metadata()?) != FileId::from(&again.metadata()?) {
        return Err(io::Error::other("its folder has been moved"));
    }
    Ok(again)
}

/// Mounts an open file or folder, with the mounts below it, on a new one at `point`.
pub fn bind(source: impl AsFd, point: &Path) -> io::Result<()> {
    let source = path_of(&source);
    make_point(&source, point)?;
    Ok(rustix::mount::mount_bind_recursive(source, point)?)
}

/// Mounts `layers`, which are in `base` and lowest first, on `dir/root`. What is written there goes to `dir/upper`,
/// and is never synced. It changes the working directory, since the kernel takes only a page of options.
pub fn overlay(base: &Path, layers: &[String], dir: &Path) -> io::Result<()> {
    for part in ["root", "upper", "work"] {
        fs::create_dir_all(dir.join(part))?;
        fs::set_permissions(dir.join(part), Permissions::from_mode(0o755))?;
    }
    // The folder is named by its descriptor, because a path may have commas and colons.
    let handle = File::open(dir)?;
    let by_fd = path_of(&handle).display().to_string();
    let lower = layers.iter().rev().map(String::as_str).collect::<Vec<_>>().join(":");
    std::env::set_current_dir(base)?;
    let attempt = |more: &str| {
        let options =
            format!("lowerdir={lower},upperdir={by_fd}/upper,workdir={by_fd}/work,index=off,metacopy=off{more}");
        io::Result::Ok(mount("overlay", dir.join("root"), "overlay", MountFlags::NODEV, &*CString::new(options)?)?)
    };
    // `volatile` came with Linux 5.10.
    attempt(",volatile").or_else(|_| attempt(""))
}

pub struct Mount {
    pub id: u64,
    /// The parent is the mount that this one is on. Of two at the same point, the lower is the parent of the upper.
    pub parent: u64,
    pub point: PathBuf,
}

impl Mount {
    pub fn is_below(&self, dir: &Path) -> bool {
        self.point.parent().is_some_and(|parent| parent.starts_with(dir))
    }
}

/// Every mount of our namespace, hidden ones too.
pub fn all() -> io::Result<Vec<Mount>> {
    let parse = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ');
        let mut number = || str::from_utf8(fields.next()?).ok()?.parse().ok();
        Some(Mount { id: number()?, parent: number()?, point: unescape(fields.nth(2)?) })
    };
    Ok(fs::read("/proc/self/mountinfo")?.split(|byte| *byte == b'\n').filter_map(parse).collect())
}

/// The kernel writes a space, a tab, a newline or a backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        path.push(digits.iter().fold(0, |byte, digit| (byte << 3) | (digit & 7)));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// A sync and an unmount that are under way. They are made by a child, because either can hang on a dead disk or
/// server, and a process cannot exit while one of its threads does.
pub struct Unmount {
    /// The pid is forgotten once the child has been reaped.
    child: Option<Pid>,
}

impl Unmount {
    /// The unmount is never lazy, since a detached file system can still be written to.
    pub fn start(point: &Path) -> io::Result<Self> {
        let point = CString::new(point.as_os_str().as_bytes())?;
        // SAFETY: the child only makes system calls, and so needs no lock that another thread may have held.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { child: Some(child) });
        }
        for stream in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
            // SAFETY: the child never uses these again. If it hung with them open, whoever reads our output would too.
            unsafe { libc::close(stream) };
        }
        // A volume that cannot be synced, such as one whose FUSE server was a pod, can still be unmounted.
        let _ = sync(&point);
        let errno = unmount(&*point, UnmountFlags::NOFOLLOW).map_or_else(|errno| errno.raw_os_error(), |()| 0);
        // SAFETY: `_exit` takes no pointers, and runs none of the parent's handlers.
        unsafe { libc::_exit(errno) }
    }

    /// Returns the result once, when the unmount has ended.
    pub fn try_wait(&mut self) -> Option<io::Result<()>> {
        let result = match waitpid(self.child?, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => return None,
            Ok(WaitStatus::Exited(_, 0)) => Ok(()),
            Ok(WaitStatus::Exited(_, errno)) => Err(io::Error::from_raw_os_error(errno)),
            Ok(_) => Err(io::Error::other("its unmount was killed")),
            Err(errno) => Err(errno.into()),
        };
        self.child = None;
        Some(result)
    }
}

impl Drop for Unmount {
    fn drop(&mut self) {
        // The child is not waited for, because even this signal may not end it.
        if let Some(child) = self.child {
            let _ = kill(child, Signal::SIGKILL);
        }
    }
}

/// An unmount syncs only if it is the last of its file system, which that of a bind mount is not.
fn sync(point: &CStr) -> rustix::io::Result<()> {
    let open = || rustix::fs::open(point, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty());
    match FileType::from_raw_mode(rustix::fs::lstat(point)?.st_mode) {
        FileType::Directory | FileType::RegularFile => rustix::fs::syncfs(open()?),
        FileType::BlockDevice => rustix::fs::fsync(open()?),
        // Other kinds of file hold no data, and merely opening a character device may set it going.
        _ => Ok(()),
    }
}
