//! The metrics of the nodes that are said to be off.

use super::encode::{Kind, family, series};
use crate::policy::failover::FailoverSummary;

pub fn render(summary: &FailoverSummary, text: &mut String) {
    // The label is not `node`, which the PodMonitor sets to the agent's own.
    let nodes = summary.is_out_of_service.iter().map(|(name, is_so)| series(&[("down_node", name)], (*is_so).into()));
    family(
        text,
        "dacapo_node_out_of_service",
        Kind::Gauge,
        "1 if a node that is said to be off has the out-of-service taint, else 0.",
        nodes.collect(),
    );
    let changes = [("added", summary.taints_added), ("removed", summary.taints_removed)];
    family(
        text,
        "dacapo_node_taint_changes_total",
        Kind::Counter,
        "Times that this agent has seen dacapo's out-of-service taint come or go.",
        changes.map(|(change, count)| series(&[("change", change)], count as f64)).into(),
    );
    let synced = series(&[], summary.is_synced.into());
    family(text, "dacapo_node_watch_healthy", Kind::Gauge, "0 while the watch on nodes is down.", vec![synced]);
}
