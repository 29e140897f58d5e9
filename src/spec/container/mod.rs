//! The settings of a process that runs as a container.

mod confinement;
mod network;
mod service;

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::spec::text::{Text, expose_list, expose_option};
use crate::spec::words::words;
pub use confinement::*;
pub use network::*;
pub use service::*;

/// `Exec::command`, if it is not empty, replaces the image's ENTRYPOINT and drops its CMD. `Exec::dir`, `user` and
/// `group` are inside the container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Container {
    /// Exactly one of `image` and `rootfs` is set. An image is a registry's reference; or `oci:`,
    /// `oci-archive:` or `docker-archive:`, an absolute path, and perhaps `:TAG`.
    pub image: Option<String>,
    pub rootfs: Option<PathBuf>,
    /// These arguments replace the image's CMD.
    #[serde(serialize_with = "expose_list")]
    pub args: Vec<Text>,
    pub mounts: Vec<Mount>,
    pub read_only: bool,
    pub capabilities: Capabilities,
    pub no_new_privileges: bool,
    /// Whether the container refuses to start as uid 0.
    pub non_root: bool,
    /// Supplementary groups, besides the user's own.
    pub groups: Vec<u32>,
    /// The container's host name, which is the host's if it is unset.
    pub hostname: Option<String>,
    #[serde(flatten)]
    pub confinement: Confinement,
    /// The container is on the host's network if this is unset.
    pub network: Option<PodNetwork>,
    #[serde(flatten)]
    pub names: NameResolution,
    /// Where the container finds an empty file that any user may write. This is not in the fingerprint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub termination_log: Option<PathBuf>,
    /// Whether a [`Volume::Host`] that is missing is made as a folder. This is not in the fingerprint.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub makes_host_paths: bool,
}

/// Changes to `DEFAULT_CAPABILITIES`, or on the host to the daemon's. Each is one of `CAPABILITIES`, or `ALL`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capabilities {
    pub add: Vec<String>,
    pub drop: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub source: Volume,
    /// A relative path inside the volume, to mount in place of all of it.
    #[serde(serialize_with = "expose_option")]
    pub sub_path: Option<Text>,
    pub target: PathBuf,
    pub read_only: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub propagation: Option<Propagation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Volume {
    /// A path on the host, of any kind.
    Host(PathBuf),
    /// A path on the host that must be of this kind, and is made if `create` says so.
    Typed { path: PathBuf, kind: FileKind, create: bool },
    /// A directory that the members of a pod share for one launch.
    Shared {
        name: String,
        in_memory: bool,
        /// The most bytes that it may hold in memory. This is not in the fingerprint.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        size_limit: Option<u64>,
        /// A pod's `fsGroup`. The fingerprint has it only among the container's groups.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        group: Option<u32>,
    },
    /// Files that are written out, in memory, for each run.
    Files { files: Vec<VolumeFile>, group: Option<u32> },
    /// A folder in the state directory that lasts until an operator removes it. `group` is a pod's `fsGroup`.
    Claim { claim: String, group: Option<u32> },
}

/// A login from a pod's `imagePullSecrets`. Its own JSON has the password, and is only for the pull.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PullLogin {
    /// The registry as the Secret has it, perhaps with a scheme, a path, or `*` in its host.
    pub registry: String,
    pub user: String,
    pub password: String,
}

impl std::fmt::Debug for PullLogin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PullLogin").finish_non_exhaustive()
    }
}

impl Container {
    /// The names of the claims that it mounts.
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.mounts
            .iter()
            .filter_map(|mount| if let Volume::Claim { claim, .. } = &mount.source { Some(&**claim) } else { None })
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct VolumeFile {
    /// The file's path in the volume, which is relative and has no `..`.
    pub path: PathBuf,
    /// All the mounts and replicas that have the file share its content.
    pub content: Arc<[u8]>,
    pub mode: u32,
    /// Whether `{replica}` in the content is expanded when the replicas are made.
    #[serde(skip)]
    pub names_replica: bool,
}

/// The content is left out, because it may be a Secret's.
impl std::fmt::Debug for VolumeFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("VolumeFile").field("path", &self.path).field("mode", &self.mode).finish_non_exhaustive()
    }
}

words! {
    pub enum Pull { Always, IfNotPresent, Never }
    pub enum FileKind { Directory, File, Socket, CharDevice, BlockDevice }
}

/// Linux's capabilities, in the order of their numbers.
pub const CAPABILITIES: [&str; 41] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "DAC_READ_SEARCH",
    "FOWNER",
    "FSETID",
    "KILL",
    "SETGID",
    "SETUID",
    "SETPCAP",
    "LINUX_IMMUTABLE",
    "NET_BIND_SERVICE",
    "NET_BROADCAST",
    "NET_ADMIN",
    "NET_RAW",
    "IPC_LOCK",
    "IPC_OWNER",
    "SYS_MODULE",
    "SYS_RAWIO",
    "SYS_CHROOT",
    "SYS_PTRACE",
    "SYS_PACCT",
    "SYS_ADMIN",
    "SYS_BOOT",
    "SYS_NICE",
    "SYS_RESOURCE",
    "SYS_TIME",
    "SYS_TTY_CONFIG",
    "MKNOD",
    "LEASE",
    "AUDIT_WRITE",
    "AUDIT_CONTROL",
    "SETFCAP",
    "MAC_OVERRIDE",
    "MAC_ADMIN",
    "SYSLOG",
    "WAKE_ALARM",
    "BLOCK_SUSPEND",
    "AUDIT_READ",
    "PERFMON",
    "BPF",
    "CHECKPOINT_RESTORE",
];

/// The capabilities that Docker and containerd give.
const DEFAULT_CAPABILITIES: [&str; 14] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

#[derive(Debug, thiserror::Error)]
#[error(r#"{0:?} is not a capability, such as "NET_ADMIN" or "ALL""#)]
pub struct CapabilityError(String);

impl Capabilities {
    /// Returns the canonical spelling of a name such as `cap_net_admin`, `NET-ADMIN` or `all`.
    pub fn parse(text: &str) -> Result<String, CapabilityError> {
        let upper = text.trim().to_uppercase().replace('-', "_");
        let name = upper.strip_prefix("CAP_").unwrap_or(&upper);
        if name == "ALL" || CAPABILITIES.contains(&name) {
            Ok(name.to_owned())
        } else {
            Err(CapabilityError(text.to_owned()))
        }
    }

    /// The changes that leave exactly these.
    pub fn exactly(add: Vec<String>) -> Self {
        let drop = Vec::from_iter(add.iter().all(|name| name != "ALL").then(|| "ALL".to_owned()));
        Self { add, drop }
    }

    /// Returns a bit for each capability that a process on the host loses, ranked as in [`Self::granted`].
    pub fn dropped_bits(&self) -> u64 {
        bits(&self.drop, 0) | (bits(&self.drop, u64::MAX) & !bits(&self.add, 0))
    }

    /// Returns a bit for each that it is given, where `ALL` means those in `all`.
    pub fn added_bits(&self, all: u64) -> u64 {
        bits(&self.add, all) & !self.dropped_bits()
    }

    pub fn first_name(bits: u64) -> Option<&'static str> {
        CAPABILITIES.get(bits.trailing_zeros() as usize).copied()
    }

    /// Returns the capabilities that the container gets. One that is named outranks `ALL`, and between equals `drop`
    /// wins. `ALL` means those that the daemon has itself.
    pub fn granted(&self, we_have: impl Fn(usize) -> bool) -> Vec<&'static str> {
        let has = |list: &[String], name: &str| list.iter().any(|listed| listed == name);
        let is_granted = |(number, name): &(usize, &str)| {
            let by_default = we_have(*number) && (has(&self.add, "ALL") || DEFAULT_CAPABILITIES.contains(name));
            !has(&self.drop, name) && (has(&self.add, name) || (by_default && !has(&self.drop, "ALL")))
        };
        CAPABILITIES.into_iter().enumerate().filter(is_granted).map(|(_, name)| name).collect()
    }
}

fn bits(names: &[String], all: u64) -> u64 {
    let bit = |name: &String| CAPABILITIES.iter().position(|known| known == name).map_or(all, |number| 1 << number);
    names.iter().fold(0, |bits, name| bits | bit(name))
}
