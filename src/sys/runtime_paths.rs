//! What a daemon makes outside its state directory, so that it, or the next one, can remove it all.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

use super::cgroup;
use super::delegation::{self, Obstacle};

/// The folder in the state directory that has what containers write has a name that begins so.
pub const CONTAINERS_PREFIX: &str = "containers-";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimePaths {
    /// This v2 cgroup holds one for each process.
    pub cgroup: Option<PathBuf>,
    /// By controller, these v1 cgroups do the same for limits. Each is made when it is first needed.
    pub v1_cgroups: BTreeMap<String, PathBuf>,
    /// This folder holds each process's `TMPDIR`.
    pub scratch: Option<PathBuf>,
    /// Each of these is made when a container first needs it.
    pub containers: ContainerPaths,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerPaths {
    /// A runtime makes a cgroup in every tree, whatever `daemon.cgroups` says.
    pub cgroups: Vec<PathBuf>,
    /// This has what they write.
    pub disk: Option<PathBuf>,
    /// This has their settings and secrets.
    pub memory: Option<PathBuf>,
}

impl RuntimePaths {
    /// Makes a cgroup below our own, or says why that cannot be done.
    pub fn make_cgroup(&mut self, token: &str) -> Result<(), Obstacle> {
        let v1 = |controller: &str| {
            Some((controller.to_owned(), cgroup::own(Some(controller))?.join(format!("dacapo-{token}"))))
        };
        self.v1_cgroups = super::limits::CONTROLLERS.into_iter().filter_map(v1).collect();
        let own = delegation::given().ok_or(Obstacle::NoV2Tree)?;
        let path = own.join(format!("dacapo-{token}"));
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
        let mut paths = bases.filter_map(|base| std::path::absolute(base.join(format!("dacapo-{token}"))).ok());
        self.scratch = paths.find(|path| path.to_str().is_some() && ensure_folder(path).is_ok());
    }

    pub fn place_containers(&mut self, token: &str, state_dir: Option<&Path>) {
        let name = format!("{CONTAINERS_PREFIX}{token}");
        let given = cgroup::own_in_every_tree().into_iter().map(delegation::outside_leaf);
        self.containers = ContainerPaths {
            cgroups: given.map(|own| own.join(format!("dacapo-{token}"))).collect(),
            disk: state_dir.map(|dir| dir.join(&name)).or_else(|| Some(self.scratch.as_ref()?.join(".containers"))),
            memory: Some(format!("/dev/shm/dacapo-{name}").into()),
        };
    }

    pub fn remove(&self) {
        let ContainerPaths { cgroups, disk, memory } = &self.containers;
        self.cgroup.iter().chain(self.v1_cgroups.values()).chain(cgroups).for_each(|path| cgroup::remove(path));
        [disk, memory, &self.scratch].into_iter().flatten().for_each(|path| remove_tree(path));
    }
}

/// Makes one of the daemon's folders if it is not there; a cleaner of `/tmp` may have removed it.
pub fn ensure_folder(path: &Path) -> io::Result<()> {
    let is_ours = |found: fs::Metadata| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    if fs::symlink_metadata(path).is_ok_and(is_ours) {
        return Ok(());
    }
    DirBuilder::new().mode(0o700).create(path)?;
    // Workloads of any user must be able to pass through it.
    fs::set_permissions(path, Permissions::from_mode(0o711))
}

/// Removes a directory and what is in it, as far as it can.
pub fn remove_tree(path: &Path) {
    fn make_writable(dir: &Path) {
        let _ = fs::set_permissions(dir, Permissions::from_mode(0o700));
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .for_each(|entry| make_writable(&entry.path()));
    }
    // Root is never held back by a mode, and must not follow paths that another user can change.
    let denied = fs::remove_dir_all(path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    if denied && !rustix::process::geteuid().is_root() {
        make_writable(path);
        let _ = fs::remove_dir_all(path);
    }
}
