//! What a controller needs to know about its keeper. It is in the hand-over record, so no field may be renamed.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::sys::descriptors;
use crate::sys::process::own;
use crate::sys::process::procfs::Identity;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeeperInfo {
    pub identity: Identity,
    /// An upgrade executes this path.
    pub installed: PathBuf,
    /// The daemon was started with this soft limit, and `None` is unlimited.
    pub descriptor_limit: Option<u64>,
    /// The daemon is `dacapo run`, whose command gets our signals and our terminal.
    pub wrapper: bool,
    /// The daemon is `dacapo up`, which ends with its terminal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_up: bool,
    /// A controller is not replaced if there is no state that another controller could go on from.
    pub replaces_controller: bool,
    pub controller_restarts: u64,
    pub shutting_down: bool,
    /// The last upgrade left the old binary running for this reason.
    pub upgrade_error: Option<String>,
}

/// The command that the keeper was started by.
#[derive(Clone, Copy)]
pub enum KeeperMode {
    Daemon,
    Up,
    Run { has_state_dir: bool },
}

impl KeeperInfo {
    /// Making the info also raises our own limit on descriptors.
    pub(super) fn new(identity: Identity, mode: KeeperMode) -> io::Result<Self> {
        Ok(Self {
            identity,
            installed: own::installed_path()?,
            descriptor_limit: descriptors::raise_limit(),
            wrapper: matches!(mode, KeeperMode::Run { .. }),
            is_up: matches!(mode, KeeperMode::Up),
            replaces_controller: !matches!(mode, KeeperMode::Run { has_state_dir: false }),
            controller_restarts: 0,
            shutting_down: false,
            upgrade_error: None,
        })
    }
}
