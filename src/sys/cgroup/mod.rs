//! Finding our own cgroup, and emptying those that we made below it.

pub(crate) mod delegation;
pub(crate) mod limit_watch;
pub(crate) mod limits;
pub mod meter;
pub(crate) mod scope;

use std::ffi::CString;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{major, minor, stat};

use crate::sys::Pid;
use crate::sys::process::{own, signal};

/// The directory of our own cgroup: in the v1 tree of the given controller, or else in the v2 tree.
pub fn own(v1_controller: Option<&str>) -> Option<PathBuf> {
    locate(&fs::read_to_string("/proc/self/cgroup").ok()?, &visible_mounts(), v1_controller)
}

/// The directory of a process's cgroup, in the tree that has this controller.
pub fn of_process(pid: Pid, controller: &str) -> Option<PathBuf> {
    let (membership, mounts) = (fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?, visible_mounts());
    locate(&membership, &mounts, Some(controller)).or_else(|| locate(&membership, &mounts, None))
}

/// The directory of our own cgroup in every tree.
pub fn own_in_every_tree() -> Vec<PathBuf> {
    let (membership, mounts) = (fs::read_to_string("/proc/self/cgroup").unwrap_or_default(), visible_mounts());
    let controllers = membership.lines().filter_map(|line| line.split(':').nth(1)?.split(',').next());
    controllers.filter_map(|name| locate(&membership, &mounts, Some(name).filter(|name| !name.is_empty()))).collect()
}

/// The lines of `mountinfo` about cgroups. That file also lists mounts that another has covered, and those are left out.
fn visible_mounts() -> String {
    let is_visible = |line: &&str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, _, device, _, point, ..] => {
            stat(point).is_ok_and(|found| format!("{}:{}", major(found.st_dev), minor(found.st_dev)) == device)
        }
        _ => false,
    };
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mounts = String::from_utf8_lossy(&mounts);
    mounts.lines().filter(|line| line.contains(" - cgroup")).filter(is_visible).collect::<Vec<_>>().join("\n")
}

fn locate(membership: &str, mounts: &str, v1_controller: Option<&str>) -> Option<PathBuf> {
    let lists = |names: &str| names.split(',').any(|name| name == v1_controller.unwrap_or(""));
    let path = membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    // A later mount hides an earlier one.
    mounts.lines().rev().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (mut mount, mut filesystem) = (mount.split(' ').skip(3), filesystem.split(' '));
        let (root, point) = (mount.next()?, mount.next()?);
        let wanted = match (filesystem.next()?, v1_controller) {
            ("cgroup2", None) => true,
            ("cgroup", Some(_)) => lists(filesystem.nth(1)?),
            _ => false,
        };
        let below = path.strip_prefix(root).ok().filter(|below| wanted && !below.starts_with(".."))?;
        Some(Path::new(point).join(below))
    })
}

pub fn procs_file(cgroup: &Path) -> io::Result<CString> {
    Ok(CString::new(cgroup.join("cgroup.procs").into_os_string().into_vec())?)
}

/// Whether any process is in a v2 cgroup or below it. When that cannot be told, it may be.
pub fn is_populated(cgroup: &Path) -> bool {
    let mut events = [0; 11];
    match fs::File::open(cgroup.join("cgroup.events")).and_then(|mut file| file.read_exact(&mut events)) {
        Ok(()) => &events != b"populated 0",
        // With no descriptor to spare, removal is the test: only an empty cgroup goes, and it is made again when needed.
        Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            fs::remove_dir(cgroup).is_err() && cgroup.exists()
        }
        Err(error) => !matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV)),
    }
}

/// Sends SIGKILL to everything in a cgroup and below it.
pub fn kill(cgroup: &Path) {
    // `cgroup.kill` came with Linux 5.14.
    if fs::write(cgroup.join("cgroup.kill"), "1").is_err() {
        for pid in members(cgroup) {
            signal::kill(pid, libc::SIGKILL);
        }
    }
}

/// The processes in a cgroup itself. One in another pid namespace is listed as 0.
pub fn processes(cgroup: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    listed.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// The processes in a cgroup and below it.
pub fn members(cgroup: &Path) -> Vec<Pid> {
    processes(cgroup).into_iter().chain(children(cgroup).flat_map(|child| members(&child))).collect()
}

/// Moves a process into a cgroup, which is made if need be.
pub fn join(cgroup: &Path, pid: Pid) -> io::Result<()> {
    fs::create_dir_all(cgroup)?;
    fs::write(cgroup.join("cgroup.procs"), pid.to_string())
}

/// Makes the next move of a process between cgroups quick, if it comes soon.
///
/// The kernel waits for an RCU grace period before a move, unless another has just been made. So a child makes a move
/// that changes nothing, and does that waiting while the caller goes on. The caller's subreaper gets the child.
pub fn wait_ahead_of_move(cgroup: &Path) -> io::Result<()> {
    let mut procs = fs::File::options().write(true).open(cgroup.join("cgroup.procs"))?;
    // SAFETY: neither the child nor its own child takes a lock or allocates.
    unsafe {
        if own::fork_unchecked()?.is_some() {
            return Ok(());
        }
        // Some kernels do not wait for a process that moves itself, so the child moves one that has only exited.
        if let Ok(Some(other)) = own::fork_unchecked() {
            let _ = write!(procs, "{other}");
            own::await_exit(other);
        }
        libc::_exit(0)
    }
}

/// Removes a cgroup and those below it, as far as they are empty.
pub fn remove(cgroup: &Path) {
    if fs::remove_dir(cgroup).is_err() {
        for child in children(cgroup) {
            remove(&child);
        }
        let _ = fs::remove_dir(cgroup);
    }
}

pub fn children(cgroup: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_cgroup_is_found_on_hosts_and_in_containers() {
        let v2 = |root: &str| format!("35 24 0:30 {root} /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw");
        let v1 = "36 25 0:31 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct".to_owned();
        let cases = [
            ("0::/system.slice/d.service", v2("/"), None, Some("/sys/fs/cgroup/system.slice/d.service")),
            ("0::/docker/abc", v2("/docker/abc"), None, Some("/sys/fs/cgroup")),
            ("0::/../outside", v2("/"), None, None),
            ("3:cpu,cpuacct:/a\n0::/", v1.clone(), Some("cpu"), Some("/sys/fs/cgroup/cpu,cpuacct/a")),
            ("3:cpu,cpuacct:/a\n0::/", v1, None, None),
        ];
        for (membership, mounts, controller, expected) in cases {
            assert_eq!(locate(membership, &mounts, controller), expected.map(PathBuf::from), "{membership}");
        }
    }
}
