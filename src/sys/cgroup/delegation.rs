//! Sharing out the controllers of the v2 cgroup that the daemon was given.
//!
//! Below the root, a v2 cgroup cannot both hold processes and share out controllers. So the daemon keeps its own
//! processes in a leaf, and can set no limit while any other process is in the cgroup that it was given.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, access};

use crate::sys::process::{own, procfs};
use crate::sys::{Pid, cgroup, describe};

const LEAF: &str = "dacapo-daemon";
const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

/// Why a controller cannot be used below the daemon's cgroup.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("no cgroup v2 tree is mounted")]
    NoV2Tree,
    #[error("no cgroup tree with the {0} controller is mounted")]
    NotMounted(&'static str),
    #[error("cannot make a cgroup in {}: {}", .0.display(), describe(.1))]
    NotWritable(PathBuf, io::Error),
    #[error("other processes share the cgroup {}", .0.display())]
    Shared(PathBuf),
    #[error("the cgroup {} has no {} controller", .0.display(), .1)]
    NoController(PathBuf, &'static str),
}

/// The directory that stands for the daemon's cgroup, given the one that it is in.
pub fn outside_leaf(own: PathBuf) -> PathBuf {
    own.parent().filter(|_| own.ends_with(LEAF)).map(Path::to_owned).unwrap_or(own)
}

/// The v2 cgroup that the daemon was started in.
pub fn given() -> Option<PathBuf> {
    cgroup::own(None).map(outside_leaf)
}

/// Whether a process is a keeper or one of its children.
pub fn belongs_to(keeper: Pid, pid: Pid) -> bool {
    pid == keeper || procfs::stat(pid).is_some_and(|stat| stat.parent == keeper)
}

/// Finds whether limits could be set with a controller, and changes nothing. `is_ours` tells the processes that may be
/// moved to the leaf.
pub fn check(controller: &'static str, is_ours: impl Fn(Pid) -> bool) -> Result<(), Obstacle> {
    let writable = |cgroup: &Path| {
        access(cgroup, Access::WRITE_OK).map_err(|error| Obstacle::NotWritable(cgroup.to_owned(), error.into()))
    };
    if let Some(v1) = cgroup::own(Some(controller)) {
        return writable(&v1);
    }
    let given = given().ok_or(Obstacle::NotMounted(controller))?;
    writable(&given)?;
    if !is_root(&given) && !cgroup::processes(&given).into_iter().all(is_ours) {
        return Err(Obstacle::Shared(given));
    }
    if !listed(&given.join("cgroup.controllers")).iter().any(|name| name == controller) {
        return Err(Obstacle::NoController(given, controller));
    }
    Ok(())
}

/// Moves this process into the leaf if it is alone in its cgroup, so that every child starts there too.
pub fn enter_leaf() {
    if let Some(given) = given().filter(|given| !is_root(given) && cgroup::processes(given) == [own::pid()]) {
        // A daemon that may not write here sets no limits, and `check` says why.
        if cgroup::join(&given.join(LEAF), own::pid()).is_err() {
            cgroup::remove(&given.join(LEAF));
        }
    }
}

/// Leaves the cgroup as it was found, so that whoever made it can remove it or start something else in it.
pub fn leave_leaf() {
    let Some(given) = given() else { return };
    let leaf = given.join(LEAF);
    if cgroup::children(&given).all(|child| child == leaf) && cgroup::processes(&leaf) == [own::pid()] {
        for controller in listed(&given.join(SUBTREE_CONTROL)) {
            let _ = fs::write(given.join(SUBTREE_CONTROL), format!("-{controller}"));
        }
        let _ = cgroup::join(&given, own::pid());
        cgroup::remove(&leaf);
    }
}

/// Lets the cgroups in `root`, which is directly below the one that the daemon was given, use a controller.
pub fn delegate(root: &Path, controller: &str, keeper: Pid) -> io::Result<()> {
    let given = root.parent().unwrap_or(root);
    if !listed(&given.join(SUBTREE_CONTROL)).iter().any(|name| name == controller) {
        // The daemon is not in the leaf yet if it had company when it started.
        for pid in cgroup::processes(given).into_iter().filter(|pid| !is_root(given) && belongs_to(keeper, *pid)) {
            // If a process cannot be moved, the next write says so; it may also have exited.
            let _ = cgroup::join(&given.join(LEAF), pid);
        }
        fs::write(given.join(SUBTREE_CONTROL), format!("+{controller}"))?;
    }
    fs::write(root.join(SUBTREE_CONTROL), format!("+{controller}"))
}

/// The root of a cgroup namespace has this file, and only the machine's own root lacks it.
fn is_root(cgroup: &Path) -> bool {
    !cgroup.join("cgroup.type").exists()
}

fn listed(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_daemons_processes_move_to_the_leaf_before_a_controller_is_shared_out() {
        let given = tempfile::tempdir().unwrap();
        let read = |file| fs::read_to_string(given.path().join(file)).unwrap();
        fs::create_dir(given.path().join("root")).unwrap();
        fs::write(given.path().join("cgroup.type"), "domain").unwrap();
        fs::write(given.path().join("cgroup.procs"), "7\n0\n").unwrap();
        delegate(&given.path().join("root"), "memory", 7).unwrap();
        assert_eq!(read("dacapo-daemon/cgroup.procs"), "7");
        assert_eq!([read("cgroup.subtree_control"), read("root/cgroup.subtree_control")], ["+memory"; 2]);
    }
}
