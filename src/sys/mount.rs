//! Mounts that only the calling thread and its children see, and so vanish with them.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};

/// The host's later mounts and unmounts still reach us, so that we keep no disk busy.
pub fn go_private() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
}

/// Mounts `layers`, which are in `base` and lowest first, on `dir/root`. What is written there goes to `dir/upper`,
/// and is never synced. It changes the working directory, since the kernel takes only a page of options.
pub fn overlay(base: &Path, layers: &[String], dir: &Path) -> io::Result<()> {
    for part in ["root", "upper", "work"] {
        fs::create_dir_all(dir.join(part))?;
        fs::set_permissions(dir.join(part), Permissions::from_mode(0o755))?;
    }
    // By descriptor, because a path may have commas and colons.
    let handle = File::open(dir)?;
    let by_fd = format!("/proc/thread-self/fd/{}", handle.as_raw_fd());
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
