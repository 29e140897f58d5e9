//! What keeps a pod from being evicted, whatever a strategy says.

use jiff::Timestamp;
use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{self, Namespace, Node};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use serde_json::Value;

use super::node_fit::fits;
use super::strategy::age;
use crate::cluster::api::{Api, Error, path};
use crate::cluster::json::parse;
use crate::cluster::pods::{Phase, Pod};
use crate::spec::{Evictor, Protection, Selector};

const SYSTEM_CRITICAL: i32 = 2_000_000_000;

/// Checks the protections that the pod itself shows.
pub fn is_protected(evictor: &Evictor, pod: &Pod, now: Timestamp) -> bool {
    let applies = |protection: &Protection| match protection {
        Protection::FailedBarePods => pod.owners.is_empty(),
        Protection::DaemonSetPods => pod.owners.iter().any(|owner| owner.kind == DaemonSet::KIND),
        Protection::PodsWithLocalStorage => pod.has_local_storage,
        Protection::SystemCriticalPods => {
            pod.priority >= evictor.priority.unwrap_or(SYSTEM_CRITICAL).min(SYSTEM_CRITICAL)
        }
        Protection::PodsWithPVC => pod.has_volume_claim,
        Protection::PodsWithResourceClaims => pod.has_resource_claim,
        Protection::PodsWithoutPDB => false,
    };
    let is_kept = pod.is_static
        || (pod.owners.is_empty() && pod.phase != Phase::Failed)
        || evictor.protections.iter().any(applies)
        || !evictor.labels.selects(&pod.labels)
        || evictor.min_age.is_some_and(|least| age(pod.created, now) < least.as_secs() as i64)
        || (evictor.honours_no_eviction && pod.prefers_no_eviction);
    pod.is_deleted || (is_kept && !pod.allows_eviction)
}

/// Checks the protections that need the API server. `json` is the whole of `pod`.
pub async fn is_protected_by_cluster(
    api: &Api,
    this_node: &str,
    evictor: &Evictor,
    pod: &Pod,
    json: &Value,
) -> Result<bool, Error> {
    if let Some(nodes) = &evictor.node_fit
        && !fits_another_node(api, this_node, nodes, json).await?
    {
        return Ok(true);
    }
    if !evictor.namespace_labels.is_empty() {
        let namespace: Value = api.get(&path::object::<Namespace>(&pod.namespace)).await?;
        if !evictor.namespace_labels.selects(&parse(&namespace["metadata"]["labels"])) {
            return Ok(true);
        }
    }
    if pod.allows_eviction {
        return Ok(false);
    }
    if let Some(class) = &evictor.priority_class
        && evictor.protections.contains(&Protection::SystemCriticalPods)
    {
        let class: Value = api.get(&path::object::<PriorityClass>(class)).await?;
        if pod.priority >= parse(&class["value"]) {
            return Ok(true);
        }
    }
    if let Some(owner) = pod.owners.first()
        && evictor.min_replicas > 1
        && count_replicas(api, &pod.namespace, &owner.uid).await? < evictor.min_replicas as usize
    {
        return Ok(true);
    }
    Ok(evictor.protections.contains(&Protection::PodsWithoutPDB) && !has_disruption_budget(api, pod).await?)
}

async fn fits_another_node(api: &Api, this_node: &str, nodes: &Selector, pod: &Value) -> Result<bool, Error> {
    let can_take_pod = |node: Node| {
        let is_another = node.metadata.name.as_deref() != Some(this_node);
        let is_selected = nodes.selects(&node.metadata.labels.clone().unwrap_or_default());
        Some(is_another && is_selected && fits(pod, &node))
    };
    Ok(api.list(&path::all::<Node>(), "", can_take_pod).await?.contains(&true))
}

async fn count_replicas(api: &Api, namespace: &str, owner_uid: &str) -> Result<usize, Error> {
    let if_owned = |pod: Value| Pod::new(&pod).owners.iter().any(|owner| owner.uid == owner_uid).then_some(());
    Ok(api.list(&path::all_in::<v1::Pod>(namespace), "", if_owned).await?.len())
}

async fn has_disruption_budget(api: &Api, pod: &Pod) -> Result<bool, Error> {
    let selector = |budget: Value| parse::<Option<Selector>>(&budget["spec"]["selector"]);
    let selectors = api.list(&path::all_in::<PodDisruptionBudget>(&pod.namespace), "", selector).await?;
    Ok(selectors.iter().any(|selector| selector.selects(&pod.labels)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::pods::Owner;

    #[test]
    fn the_default_evictor_protects_what_the_deschedulers_does() {
        let owned =
            |kind: &str| Pod { owners: vec![Owner { kind: kind.to_owned(), ..Owner::default() }], ..Pod::default() };
        let (usual, lax) = (Evictor::default(), Evictor { protections: Vec::new(), ..Evictor::default() });
        for (pod, by_default, when_lax) in [
            (owned("ReplicaSet"), false, false),
            (owned("DaemonSet"), true, false),
            (Pod::default(), true, true),
            (Pod { phase: Phase::Failed, ..Pod::default() }, true, false),
            (Pod { has_local_storage: true, ..owned("Job") }, true, false),
            (Pod { has_volume_claim: true, ..owned("Job") }, false, false),
            (Pod { priority: SYSTEM_CRITICAL, ..owned("Job") }, true, false),
            (Pod { is_static: true, ..owned("Node") }, true, true),
            (Pod { allows_eviction: true, ..Pod::default() }, false, false),
            (Pod { is_deleted: true, ..owned("Job") }, true, true),
        ] {
            assert_eq!(
                [&usual, &lax].map(|evictor| is_protected(evictor, &pod, Timestamp::MAX)),
                [by_default, when_lax],
                "{pod:?}"
            );
        }
    }
}
