//! What the controller writes down for the shim.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::images::{IN_USE_FILE, Settings};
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
    /// The folder that has the layers, and their names, lowest first.
    pub layers: (PathBuf, Vec<String>),
    /// The folder on disk for what the container writes.
    pub disk: PathBuf,
    #[serde(flatten)]
    pub settings: RunSettings,
    /// The container's cgroup, relative to the daemon's own.
    pub cgroup: PathBuf,
    /// That cgroup in the v2 tree, if it is the only tree.
    pub v2_cgroup: Option<PathBuf>,
    pub notify_socket: Option<PathBuf>,
    pub pod_dir: Option<PathBuf>,
    pub shared: SharedVolumes,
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
    pub fn write(&self, bundle: &Path) -> io::Result<()> {
        let (_, layer_names) = &self.layers;
        let create = |folder, name| {
            OwnFolder::open(folder)?.open_file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC, 0o600)
        };
        create(&self.disk, IN_USE_FILE)?.write_all(layer_names.join("\n").as_bytes())?;
        create(bundle, PLAN_FILE)?.write_all(&serde_json::to_vec(self)?)
    }

    pub fn read(bundle: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&OwnFolder::open(bundle)?.read(PLAN_FILE)?)?)
    }
}
