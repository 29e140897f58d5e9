//! What the controller writes down for the shim.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::images::{IMAGE_FILE, IN_USE_FILE, Settings};
use crate::spec::{Container, RunSettings};
use crate::sys::files::folder::OwnFolder;

/// Where a container finds its sd_notify socket and its pod's directory.
pub const NOTIFY_SOCKET: &str = "/dev/dacapo/notify";
pub const POD_DIR: &str = "/dev/dacapo/pod";
const PLAN_FILE: &str = "plan.json";

/// All that the shim needs for one run. It is kept in the run's bundle, where a later release may read it.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerPlan {
    pub runtime: Vec<String>,
    pub container: Container,
    pub image: Settings,
    pub layers: Layers,
    /// The folder on disk for what the container writes.
    pub disk: PathBuf,
    #[serde(flatten)]
    pub settings: RunSettings,
    /// The container's cgroup, relative to the daemon's own.
    pub cgroup: PathBuf,
    /// The container's cgroup in the v2 tree, if that is the only tree.
    pub v2_cgroup: Option<PathBuf>,
    pub notify_socket: Option<PathBuf>,
    pub pod_dir: Option<PathBuf>,
    pub shared: SharedVolumes,
    /// The state directory, which has the claims. `dacapo run` may have none.
    pub state_dir: Option<PathBuf>,
    /// The pod's namespaces, by their OCI type, with the path on which the shim mounts each. The shim has them after the
    /// sockets, in this order.
    pub joined: BTreeMap<String, PathBuf>,
    /// Whether they are followed by the mount namespace that has the pod's tmpfs volumes, which the container is not in.
    pub has_tmpfs_namespace: bool,
    /// A container on a private network has these.
    pub addresses: Option<Addresses>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Addresses {
    pub pod: Ipv4Addr,
    pub gateway: Ipv4Addr,
}

/// The layers of a container's root. In a plan they are a pair, in this order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "(PathBuf, Vec<String>)", into = "(PathBuf, Vec<String>)")]
pub struct Layers {
    pub folder: PathBuf,
    /// The lowest layer comes first.
    pub names: Vec<String>,
}

impl From<(PathBuf, Vec<String>)> for Layers {
    fn from((folder, names): (PathBuf, Vec<String>)) -> Self {
        Self { folder, names }
    }
}

impl From<Layers> for (PathBuf, Vec<String>) {
    fn from(Layers { folder, names }: Layers) -> Self {
        (folder, names)
    }
}

impl Layers {
    /// Lists the layers and their image in a run's folder on disk, so that a prune keeps them.
    pub fn mark_in_use(&self, image: Option<&str>, disk: &Path) -> io::Result<()> {
        write_private(disk, IMAGE_FILE, image.unwrap_or_default().as_bytes())?;
        write_private(disk, IN_USE_FILE, self.names.join("\n").as_bytes())
    }
}

/// The folders for the volumes that a pod's containers share. In a plan they are a pair, in this order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "[PathBuf; 2]", into = "[PathBuf; 2]")]
pub struct SharedVolumes {
    pub disk: PathBuf,
    pub memory: PathBuf,
}

impl From<[PathBuf; 2]> for SharedVolumes {
    fn from([disk, memory]: [PathBuf; 2]) -> Self {
        Self { disk, memory }
    }
}

impl From<SharedVolumes> for [PathBuf; 2] {
    fn from(SharedVolumes { disk, memory }: SharedVolumes) -> Self {
        [disk, memory]
    }
}

impl ContainerPlan {
    pub fn is_in_mount(&self, path: &Path) -> bool {
        self.container.mounts.iter().any(|mount| path.starts_with(&mount.target))
    }

    pub fn write(&self, bundle: &Path) -> io::Result<()> {
        write_private(bundle, PLAN_FILE, &serde_json::to_vec(self)?)
    }

    pub fn read(bundle: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&OwnFolder::open(bundle)?.read(PLAN_FILE)?)?)
    }
}

fn write_private(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    OwnFolder::open(folder)?.open_file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC, 0o600)?.write_all(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_keep_the_form_that_every_release_reads() {
        let stored = serde_json::json!(["/layers", ["low", "high"]]);
        let layers: Layers = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!((layers.folder.to_str(), &*layers.names[0]), (Some("/layers"), "low"));
        assert_eq!(serde_json::to_value(layers).unwrap(), stored);
    }
}
