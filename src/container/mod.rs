//! Containers: their images, and starting them through an OCI runtime.
//!
//! The controller only writes a [`ContainerPlan`]. Whatever mounts, unpacks or talks to a registry runs in a child of the
//! keeper, so it can hang or die without harm, and its mounts end with it.

mod account;
#[cfg(feature = "containers")]
mod archive;
#[cfg(feature = "containers")]
pub mod environment;
pub mod images;
#[cfg(feature = "containers")]
mod layer;
mod oci;
#[cfg(feature = "containers")]
pub mod pull;
#[cfg(feature = "containers")]
mod registry;
mod runtime;
pub mod shim;
mod volumes;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::spec::{Container, RunSettings};
use images::Settings;
pub use runtime::{is_installed, last_error};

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
    /// For what it writes.
    pub disk: PathBuf,
    #[serde(flatten)]
    pub settings: RunSettings,
    /// Relative to the daemon's own.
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
        fs::write(self.disk.join(images::IN_USE_FILE), self.layers.1.join("\n"))?;
        fs::write(bundle.join(PLAN_FILE), serde_json::to_vec(self)?)
    }

    pub fn read(bundle: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(bundle.join(PLAN_FILE))?)?)
    }
}

/// Words a system's error as "cannot WHAT: why".
trait Cannot<T> {
    fn cannot(self, what: impl Display) -> Result<T, String>;
}

impl<T, E: Into<io::Error>> Cannot<T> for Result<T, E> {
    fn cannot(self, what: impl Display) -> Result<T, String> {
        self.map_err(|error| format!("cannot {what}: {}", crate::sys::describe(&error.into())))
    }
}
