//! Completing and checking the settings that concern a cluster.

use std::collections::BTreeMap;

use super::config::ConfigBuilder;
use crate::config::syntax::budget::STRING;
use crate::config::syntax::replica::expand_replica;
use crate::config::syntax::report::Report;

impl ConfigBuilder {
    /// Checks that each singleton has a cluster, and a Lease of its own.
    pub fn check_singletons(&self, report: &Report) {
        let mut holders = BTreeMap::new();
        for process in self.processes.values() {
            let Some(singleton) = &process.spec.exec.singleton else { continue };
            if self.kubernetes.is_none() {
                process.error(
                    report,
                    "singleton.lease",
                    "a singleton needs a cluster",
                    Some("add a [kubernetes] table, which may be empty in a pod"),
                );
            }
            let count = process.replicas.unwrap_or(1);
            if report.charge(count as usize * (4 * STRING + singleton.lease.len()), process.at.as_ref()).is_none() {
                return;
            }
            let mut leases = (0..count).map(|index| expand_replica(&singleton.lease, index));
            if let Some(other) = leases.find_map(|lease| holders.insert(lease, &process.name)) {
                process.error(
                    report,
                    "singleton.lease",
                    &format!("its Lease is also that of {other:?}"),
                    Some("replicas can use {replica}"),
                );
            }
        }
    }

    /// Fills in the name of the node, and warns of keys that have no effect.
    pub fn complete_cluster(&mut self, report: &Report) {
        let Some(cluster) = &mut self.kubernetes else { return };
        let given = &self.kubernetes_given;
        if let Some((key, place)) =
            given.iter().find(|(key, _)| key.starts_with("eviction.") && !given.contains_key("eviction.policy"))
        {
            report.warning(Some(place), format!("[kubernetes]: {key} has no effect without eviction.policy"), None);
        }
        cluster.node = cluster.node.take().or_else(|| report.machine.node_name.clone());
    }
}
