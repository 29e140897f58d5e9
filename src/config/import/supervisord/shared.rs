//! What the programs of one config share.

use std::collections::{BTreeMap, BTreeSet};

/// This is written into each of them, since `[defaults]` would hold for other files too.
#[derive(Default)]
pub struct Import {
    /// The working directory of supervisord itself.
    pub dir: String,
    pub user: Option<String>,
    pub umask: Option<u32>,
    pub env: BTreeMap<String, String>,
    pub child_log_dir: Option<String>,
    /// The line that gives `minfds`.
    pub rlimits: String,
    /// The lines that give a log file its mode and owner.
    pub log_access: String,
    pub log_files: BTreeSet<String>,
}
