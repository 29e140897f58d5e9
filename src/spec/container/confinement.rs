//! What a container may do to the host, and see of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::spec::words::words;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Confinement {
    /// The container may make any system call if this is unset.
    pub seccomp: Option<Seccomp>,
    pub devices: Vec<Device>,
    /// Each name has dots between its parts.
    pub sysctls: BTreeMap<String, String>,
    pub privileged: bool,
    pub host_pid: bool,
    pub host_ipc: bool,
    /// Whether the groups that the image's `/etc/group` gives the user are left out.
    pub strict_groups: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Seccomp {
    Default,
    /// The file is read at each start.
    File(PathBuf),
}

/// A device of the host's, or a folder of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub source: PathBuf,
    pub target: PathBuf,
    /// One or more of `r`, `w` and `m`, in that order.
    pub access: String,
}

words! {
    pub enum Propagation { HostToContainer, Bidirectional }
}

/// The namespace that a sysctl belongs to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SysctlNamespace {
    Network,
    Ipc,
    Uts,
}

impl SysctlNamespace {
    /// Returns `None` for a sysctl that is the whole host's.
    pub fn of(name: &str) -> Option<Self> {
        const IPC: [&str; 8] = ["msgmax", "msgmnb", "msgmni", "sem", "shmall", "shmmax", "shmmni", "shm_rmid_forced"];
        match name.split_once('.')? {
            ("net", _) => Some(Self::Network),
            ("fs", rest) if rest.starts_with("mqueue.") => Some(Self::Ipc),
            ("kernel", rest) if IPC.contains(&rest) => Some(Self::Ipc),
            ("kernel", "domainname") => Some(Self::Uts),
            _ => None,
        }
    }
}
