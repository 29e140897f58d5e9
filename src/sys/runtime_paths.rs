//! What a daemon makes outside its state directory, so that it, or the next one, can remove it all.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use super::cgroup;
use super::cgroup::delegation::{self, Obstacle};
use super::files::folder::OwnFolder;
use super::process::procfs::Identity;

/// The names of the cgroups and of the temporary folders begin with this, and end with the keeper's token.
const PREFIX: &str = "dacapo-";
/// The names of the folders for containers have this before the token.
pub const CONTAINERS_PREFIX: &str = "containers-";
/// Workloads of any user must be able to pass through the folder that holds their `TMPDIR`.
pub const SCRATCH_MODE: u32 = 0o711;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimePaths {
    /// This v2 cgroup holds one for each process.
    pub cgroup: Option<PathBuf>,
    /// By controller, these v1 cgroups do the same for limits. Each is made when it is first needed.
    pub v1_cgroups: BTreeMap<String, PathBuf>,
    /// This folder holds each process's `TMPDIR`.
    pub scratch: Option<PathBuf>,
    /// Each of these paths is made when a container first needs it.
    pub containers: ContainerPaths,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerPaths {
    /// A runtime makes a cgroup in every tree, whatever `daemon.cgroups` says.
    pub cgroups: Vec<PathBuf>,
    /// This folder has what containers write.
    pub disk: Option<PathBuf>,
    /// This folder has their settings and secrets.
    pub memory: Option<PathBuf>,
}

impl RuntimePaths {
    /// Makes a cgroup below our own, or says why that cannot be done.
    pub fn make_cgroup(&mut self, token: &str) -> Result<(), Obstacle> {
        let v1 = |controller: &str| {
            Some((controller.to_owned(), cgroup::own(Some(controller))?.join(format!("{PREFIX}{token}"))))
        };
        self.v1_cgroups = super::cgroup::limits::CONTROLLERS.into_iter().filter_map(v1).collect();
        let own = delegation::given().ok_or(Obstacle::NoV2Tree)?;
        let path = own.join(format!("{PREFIX}{token}"));
        // Starting a child in another cgroup takes the right to write here, in the common ancestor.
        access(own.join("cgroup.procs"), Access::WRITE_OK)
            .map_err(io::Error::from)
            .and_then(|()| fs::create_dir(&path))
            .map_err(|error| Obstacle::NotWritable(own, error))?;
        self.cgroup = Some(path);
        Ok(())
    }

    /// Uses the first temporary directory that can be written to. A read-only container may have none.
    pub fn make_scratch(&mut self, token: &str, state_dir: Option<&Path>) {
        let bases = [std::env::temp_dir(), "/dev/shm".into()].into_iter().chain(state_dir.map(Path::to_owned));
        let mut paths = bases.filter_map(|base| std::path::absolute(base.join(format!("{PREFIX}{token}"))).ok());
        self.scratch =
            paths.find(|path| path.to_str().is_some() && OwnFolder::make_temporary(path, SCRATCH_MODE).is_ok());
    }

    pub fn place_containers(&mut self, token: &str, state_dir: Option<&Path>) {
        let name = format!("{CONTAINERS_PREFIX}{token}");
        let given = cgroup::own_in_every_tree().into_iter().map(delegation::outside_leaf);
        self.containers = ContainerPaths {
            cgroups: given.map(|own| own.join(format!("{PREFIX}{token}"))).collect(),
            disk: state_dir.map(|dir| dir.join(&name)).or_else(|| Some(self.scratch.as_ref()?.join(".containers"))),
            memory: Some(format!("/dev/shm/{PREFIX}{name}").into()),
        };
    }

    /// The paths may come from a state file that is damaged or was edited, so one with a name that is not ours is left.
    pub fn remove(&self) {
        let ContainerPaths { cgroups, disk, memory } = &self.containers;
        for path in self.cgroup.iter().chain(self.v1_cgroups.values()).chain(cgroups) {
            if is_named(path, PREFIX) {
                cgroup::remove(path);
            }
        }
        // With no state directory, `disk` has another name, and goes with the scratch folder that it is in.
        remove_folder(disk.as_deref(), CONTAINERS_PREFIX);
        remove_folder(memory.as_deref(), &format!("{PREFIX}{CONTAINERS_PREFIX}"));
        remove_folder(self.scratch.as_deref(), PREFIX);
    }
}

fn remove_folder(path: Option<&Path>, prefix: &str) {
    if let Some(path) = path
        && is_named(path, prefix)
        && let Ok(folder) = OwnFolder::open_temporary(path)
    {
        folder.remove_whole();
    }
}

/// Whether the last name in a path is this prefix and a keeper's token.
fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name().and_then(|name| name.to_str()?.strip_prefix(prefix)).is_some_and(Identity::is_token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_folders_with_the_names_that_we_give_are_removed() {
        for (token, is_removed) in
            [(&*Identity::own().token(), true), ("data", false), ("1-2-3.old", false), ("--", false)]
        {
            let dir = tempfile::tempdir().unwrap();
            let make = |parent: &str, prefix: &str| {
                let path = dir.path().join(parent).join(format!("{prefix}{token}"));
                fs::create_dir_all(path.join("below")).unwrap();
                path
            };
            let made =
                [make("a", "dacapo-"), make("b", "dacapo-"), make("c", "containers-"), make("d", "dacapo-containers-")];
            let [cgroup, scratch, disk, memory] = made.clone().map(Some);
            let containers = ContainerPaths { cgroups: Vec::new(), disk, memory };
            RuntimePaths { cgroup, scratch, containers, ..RuntimePaths::default() }.remove();
            assert_eq!(made.map(|path| !path.exists()), [is_removed; 4], "{token}");
        }
    }
}
