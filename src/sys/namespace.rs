//! Namespaces that belong to no process, and live for as long as a descriptor of them is open.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::{CWD, FlockOperation, flock};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, mount, mount_change, move_mount,
    open_tree, unmount,
};

pub fn new_network() -> io::Result<OwnedFd> {
    in_thread(|| enter_new(CloneFlags::CLONE_NEWNET, "net"))
}

pub fn new_ipc() -> io::Result<OwnedFd> {
    in_thread(|| enter_new(CloneFlags::CLONE_NEWIPC, "ipc"))
}

/// Makes a mount namespace for [`share_tmpfs`]. It has none of the host's mounts, and so keeps no disk busy.
pub fn new_for_tmpfs() -> io::Result<OwnedFd> {
    in_thread(|| {
        let namespace = enter_new(CloneFlags::CLONE_NEWNS, "mnt")?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        mount("tmpfs", "/proc", "tmpfs", MountFlags::empty(), c"mode=700")?;
        std::env::set_current_dir("/proc")?;
        rustix::process::pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        Ok(namespace)
    })
}

/// Mounts on `point` the tmpfs that has this name in `namespace`. The first to ask for it makes it, with these options.
pub fn share_tmpfs(namespace: &OwnedFd, name: &str, options: &str, point: &Path) -> io::Result<()> {
    let options = std::ffi::CString::new(options)?;
    let copy = in_thread(|| {
        unshare(CloneFlags::CLONE_FS)?;
        setns(namespace.as_fd(), CloneFlags::CLONE_NEWNS)?;
        let (root, place) = (File::open("/")?, Path::new("/").join(name));
        flock(&root, FlockOperation::LockExclusive)?;
        std::fs::create_dir_all(&place)?;
        if rustix::fs::stat(&place)?.st_dev == rustix::fs::fstat(&root)?.st_dev {
            mount("tmpfs", &place, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, &*options)?;
        }
        Ok(open_tree(CWD, &place, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?)
    })?;
    Ok(move_mount(copy, "", CWD, point, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn enter_new(kind: CloneFlags, file: &str) -> io::Result<OwnedFd> {
    unshare(kind)?;
    Ok(File::open(Path::new("/proc/thread-self/ns").join(file))?.into())
}

/// The thread ends with the job, so no other work ever finds itself in the wrong namespace.
fn in_thread<T: Send>(job: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, job)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
