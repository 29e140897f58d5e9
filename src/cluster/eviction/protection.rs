//! What keeps a pod from being evicted, whatever a strategy says.

use jiff::Timestamp;
use k8s_openapi::Resource;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{self, Namespace, Node};
use k8s_openapi::api::scheduling::v1::PriorityClass;
use serde_json::Value;

use super::budgets::Budgets;
use super::node_fit::fits;
use super::strategy::age;
use crate::cluster::api::{Api, Error, path};
use crate::cluster::json::parse;
use crate::cluster::pods::{Phase, Pod};
use crate::spec::{Evictor, Protection, Selector};

const SYSTEM_CRITICAL: i32 = 2_000_000_000;

const HIGH_PRIORITY: &str = "its priority is too high (SystemCriticalPods)";
const NO_BUDGET: &str = "it has no disruption budget (PodsWithoutPDB)";

/// Returns the protection that the pod itself shows, in words that name the policy's setting.
pub fn own_protection(evictor: &Evictor, pod: &Pod, now: Timestamp) -> Option<&'static str> {
    if pod.allows_eviction {
        return None;
    }
    let named = evictor.protections.iter().map(|protection| match protection {
        Protection::FailedBarePods => (pod.owners.is_empty(), "it has no owner (FailedBarePods)"),
        Protection::DaemonSetPods => {
            (pod.owners.iter().any(|owner| owner.kind == DaemonSet::KIND), "a DaemonSet owns it (DaemonSetPods)")
        }
        Protection::PodsWithLocalStorage => {
            (pod.has_local_storage, "it has an emptyDir or a hostPath (PodsWithLocalStorage)")
        }
        Protection::SystemCriticalPods => {
            (pod.priority >= evictor.priority.unwrap_or(SYSTEM_CRITICAL).min(SYSTEM_CRITICAL), HIGH_PRIORITY)
        }
        Protection::PodsWithPVC => (pod.has_volume_claim, "it has a volume claim (PodsWithPVC)"),
        Protection::PodsWithResourceClaims => {
            (pod.has_resource_claim, "it has a resource claim (PodsWithResourceClaims)")
        }
        Protection::PodsWithoutPDB => (false, NO_BUDGET),
    });
    let is_young = evictor.min_age.is_some_and(|least| age(pod.created, now) < least.as_secs() as i64);
    let others = [
        (pod.is_static, "it is a static pod"),
        (pod.owners.is_empty() && pod.phase != Phase::Failed, "it has no owner"),
        (!evictor.labels.selects(&pod.labels), "the evictor does not select it (labelSelector)"),
        (is_young, "it is too young (minPodAge)"),
        (evictor.honours_no_eviction && pod.prefers_no_eviction, "it prefers no eviction (noEvictionPolicy)"),
    ];
    others.into_iter().chain(named).find_map(|(applies, why)| applies.then_some(why))
}

/// Returns the protection that only the API server can show. `json` is the whole of `pod`.
pub async fn cluster_protection(
    api: &Api,
    budgets: &mut Budgets,
    this_node: &str,
    evictor: &Evictor,
    pod: &Pod,
    json: &Value,
) -> Result<Option<&'static str>, Error> {
    if let Some(nodes) = &evictor.node_fit
        && !fits_another_node(api, this_node, nodes, json).await?
    {
        return Ok(Some("it fits no other node (nodeFit)"));
    }
    if !evictor.namespace_labels.is_empty() {
        let namespace: Value = api.get(&path::object::<Namespace>(&pod.namespace)).await?;
        if !evictor.namespace_labels.selects(&parse(&namespace["metadata"]["labels"])) {
            return Ok(Some("the evictor does not select its namespace (namespaceLabelSelector)"));
        }
    }
    if pod.allows_eviction {
        return Ok(None);
    }
    if let Some(class) = &evictor.priority_class
        && evictor.protections.contains(&Protection::SystemCriticalPods)
    {
        let class: Value = api.get(&path::object::<PriorityClass>(class)).await?;
        if pod.priority >= parse(&class["value"]) {
            return Ok(Some(HIGH_PRIORITY));
        }
    }
    if let Some(owner) = pod.owners.first()
        && evictor.min_replicas > 1
        && count_replicas(api, &pod.namespace, &owner.uid).await? < evictor.min_replicas as usize
    {
        return Ok(Some("its owner has too few pods (minReplicas)"));
    }
    let lacks_budget = evictor.protections.contains(&Protection::PodsWithoutPDB) && !budgets.cover(pod).await?;
    Ok(lacks_budget.then_some(NO_BUDGET))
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
        ] {
            assert_eq!(
                [&usual, &lax].map(|evictor| own_protection(evictor, &pod, Timestamp::MAX).is_some()),
                [by_default, when_lax],
                "{pod:?}"
            );
        }
    }
}
