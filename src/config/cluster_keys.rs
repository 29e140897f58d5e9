//! The keys of `[kubernetes]`.

use std::collections::BTreeMap;

use super::assemble::Assembly;
use super::draft::expand;
use super::field::Field;
use super::report::Report;
use super::table::{Key, keys};
use super::{CheckLevel, descheduler};
use crate::spec::{Kubernetes, is_object_name};

pub const KEYS: &[Key<Kubernetes>] = keys! { |cluster, field|
    "kubeconfig" => cluster.kubeconfig = Some(field.path()?),
    "node" => cluster.node = Some(object_name(field)?),
    "namespace" => cluster.namespace = Some(object_name(field)?),
    "watch_pods" => cluster.watch_pods = field.boolean()?,
    "failover" => cluster.failover = field.boolean()?,
    "eviction.policy" => cluster.eviction.policy = Some(descheduler::read(field)?),
    "eviction.dry_run" => cluster.eviction.dry_run = field.boolean()?,
    "eviction.count_clean" => cluster.eviction.count_clean = field.boolean()?,
    "eviction.interval" => cluster.eviction.interval = field.positive_duration()?,
    "eviction.owner.wait" => cluster.eviction.owner.wait = field.duration()?,
    "eviction.owner.limit" => cluster.eviction.owner.limit = field.integer(1..=u32::MAX)?,
    "eviction.owner.reset_after" => cluster.eviction.owner.reset_after = field.positive_duration()?,
};

pub fn object_name(field: &Field<'_>) -> Option<String> {
    let name = field.text()?;
    match is_object_name(&expand(name, 0)) {
        true => Some(name.to_owned()),
        false => field.expected("a name of lower-case letters, digits, '-' and '.'"),
    }
}

impl Assembly {
    pub fn check_cluster(&mut self, scrutiny: CheckLevel, report: &Report) {
        let mut holders = BTreeMap::new();
        for draft in self.drafts.values() {
            let Some(singleton) = &draft.spec.exec.singleton else { continue };
            if self.kubernetes.is_none() {
                draft.error(
                    report,
                    "singleton.lease",
                    "a singleton needs a cluster",
                    Some("add a [kubernetes] table, which may be empty in a pod"),
                );
            }
            let leases = (0..draft.replicas.unwrap_or(1)).map(|index| expand(&singleton.lease, index));
            if let Some(other) = leases.into_iter().find_map(|lease| holders.insert(lease, &draft.name)) {
                draft.error(
                    report,
                    "singleton.lease",
                    &format!("its Lease is also that of {other:?}"),
                    Some("replicas can use {replica}"),
                );
            }
        }

        let Some(cluster) = &mut self.kubernetes else { return };
        let given = &self.kubernetes_given;
        if let Some((key, place)) =
            given.iter().find(|(key, _)| key.starts_with("eviction.") && !given.contains_key("eviction.policy"))
        {
            report.warning(Some(place), format!("[kubernetes]: {key} has no effect without eviction.policy"), None);
        }
        cluster.node =
            cluster.node.take().or_else(|| std::env::var("NODE_NAME").ok().filter(|name| is_object_name(name)));
        let needs_node = [("watch_pods", cluster.watch_pods), ("eviction.policy", cluster.eviction.policy.is_some())];
        if let Some((key, _)) = needs_node.into_iter().find(|(_, is_on)| *is_on && cluster.node.is_none()) {
            let (message, help) =
                (format!("[kubernetes]: {key} needs this node's name"), Some("set `node`, or $NODE_NAME".to_owned()));
            match scrutiny {
                CheckLevel::Text => {}
                CheckLevel::Daemon | CheckLevel::Run | CheckLevel::Reload => {
                    report.error(given.get(key), format!("cannot load {message}"), help)
                }
                // It may be checked away from the node.
                CheckLevel::Check => report.warning(given.get(key), message, help),
            }
        }
        if let Some(path) = cluster.kubeconfig.as_ref().filter(|path| scrutiny == CheckLevel::Check && !path.exists()) {
            report.warning(given.get("kubeconfig"), format!("[kubernetes]: {} does not exist", path.display()), None);
        }
    }
}
