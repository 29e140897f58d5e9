//! What the metrics show of the nodes that are said to be off.

use std::collections::BTreeMap;

pub struct FailoverSummary {
    /// The keys are the names of those nodes.
    pub is_out_of_service: BTreeMap<String, bool>,
    pub taints_added: u64,
    pub taints_removed: u64,
    /// Whether the watch has caught up.
    pub is_synced: bool,
}
