//! Finding the pods that may be wrapped among Kubernetes' objects.

use super::documents::Node;

/// The tool that runs a hook waits for it to end.
const HOOK_ANNOTATIONS: [&str; 2] = ["helm.sh/hook", "argocd.argoproj.io/hook"];

pub struct PodSpec<'a> {
    /// The kind and name of the object that has it.
    pub object: String,
    /// The volumes that a StatefulSet adds to it.
    pub claims: Vec<String>,
    pub spec: &'a mut Node,
}

/// Returns the spec of each pod or pod template in a document.
pub fn pod_specs(root: &mut Node) -> Vec<PodSpec<'_>> {
    let mut found = Vec::new();
    collect(root, "", "", &mut found);
    found
}

/// The items of a list such as a `DeploymentList` take their version and kind from it.
fn collect<'a>(object: &'a mut Node, version: &str, kind: &str, found: &mut Vec<PodSpec<'a>>) {
    let version = object.get("apiVersion").text().unwrap_or(version).to_owned();
    let kind = object.get("kind").text().unwrap_or(kind).to_owned();
    let group = version.split_once('/').map_or("", |(group, _)| group);
    if let Some(item_kind) = kind.strip_suffix("List") {
        if item_kind.is_empty() || path_to_pod_spec(group, item_kind).is_some() {
            for item in object.items_mut("items") {
                collect(item, &version, item_kind, found);
            }
        }
    } else if let Some(path) = path_to_pod_spec(group, &kind).filter(|_| !is_managed(object.get("metadata"))) {
        let name = object.at("metadata.name").text().or(object.at("metadata.generateName").text());
        let label = format!("{kind} {:?}", name.unwrap_or_default());
        let claims = object.at("spec.volumeClaimTemplates").items().iter();
        let claims = claims.filter_map(|claim| Some(claim.at("metadata.name").text()?.to_owned())).collect();
        let spec = path.split('.').try_fold(object, Node::get_mut);
        found.extend(spec.map(|spec| PodSpec { object: label, claims, spec }));
    }
}

/// Jobs and CronJobs are left out, because their pods have to end.
fn path_to_pod_spec(group: &str, kind: &str) -> Option<&'static str> {
    match (group, kind) {
        ("", "Pod") => Some("spec"),
        ("", "PodTemplate") => Some("template.spec"),
        ("", "ReplicationController") | ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") => {
            Some("spec.template.spec")
        }
        _ => None,
    }
}

/// Whether the object is a hook, or a pod or ReplicaSet that a workload has made from its own template.
fn is_managed(metadata: &Node) -> bool {
    let is_workload = |owner: &Node| {
        owner.get("controller").is_true()
            && matches!(owner.get("apiVersion").text(), Some("v1" | "apps/v1" | "batch/v1"))
    };
    HOOK_ANNOTATIONS.iter().any(|key| !metadata.get("annotations").get(key).is_null())
        || metadata.get("ownerReferences").items().iter().any(is_workload)
}
