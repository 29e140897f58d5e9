//! Whether the scheduler could put a pod on a node, leaving free resources aside.

use k8s_openapi::api::core::v1::{Node, Taint, Toleration};
use serde_json::Value;

use crate::cluster::json::{items, parse};
use crate::cluster::node::{is_ready, taints};
use crate::spec::{Labels, Selector};

pub fn fits(pod: &Value, node: &Node) -> bool {
    let spec = &pod["spec"];
    let labels = node.metadata.labels.clone().unwrap_or_default();
    let fields = Labels::from([("metadata.name".to_owned(), node.metadata.name.clone().unwrap_or_default())]);
    let terms =
        items(&spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]);
    let holds = |term: &Value| {
        parse::<Selector>(term).selects(&labels)
            && Selector { match_expressions: parse(&term["matchFields"]), ..Selector::default() }.selects(&fields)
    };
    let tolerations: Vec<Toleration> = parse(&spec["tolerations"]);
    let is_tolerated = |taint: &Taint| {
        taint.effect == "PreferNoSchedule" || tolerations.iter().any(|toleration| tolerates(toleration, taint))
    };
    is_ready(node)
        && node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true)
        && Selector { match_labels: parse(&spec["nodeSelector"]), ..Selector::default() }.selects(&labels)
        && (terms.is_empty() || terms.iter().any(holds))
        && taints(node).iter().all(is_tolerated)
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    toleration.key.as_ref().is_none_or(|key| *key == taint.key)
        && toleration.effect.as_ref().is_none_or(|effect| *effect == taint.effect)
        && (toleration.operator.as_deref() == Some("Exists") || toleration.value == taint.value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_pod_fits_a_ready_node_that_it_selects_and_tolerates() {
        let node = json!({
            "metadata": { "labels": { "pool": "web" } },
            "spec": { "taints": [{ "key": "k", "value": "v", "effect": "NoSchedule" }] },
            "status": { "conditions": [{ "type": "Ready", "status": "True" }] },
        });
        let node = serde_json::from_value(node).unwrap();
        let fits = |pool: &str, value: &str| {
            super::fits(
                &json!({ "spec": { "nodeSelector": { "pool": pool }, "tolerations": [{ "key": "k", "value": value }] } }),
                &node,
            )
        };
        assert_eq!([fits("web", "v"), fits("db", "v"), fits("web", "other")], [true, false, false]);
    }
}
