//! Whether the scheduler could put a pod on a node, leaving free resources aside.

use serde_json::Value;

use super::pod::{items, parse};
use crate::spec::{Labels, Selector};

pub fn is_ready(node: &Value) -> bool {
    items(&node["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

pub fn fits(pod: &Value, node: &Value) -> bool {
    let (spec, labels): (_, Labels) = (&pod["spec"], parse(&node["metadata"]["labels"]));
    let terms =
        items(&spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]);
    let name = Labels::from([("metadata.name".to_owned(), parse(&node["metadata"]["name"]))]);
    let holds = |term: &Value| {
        parse::<Selector>(term).selects(&labels)
            && Selector { match_expressions: parse(&term["matchFields"]), ..Selector::default() }.selects(&name)
    };
    let is_tolerated = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule"
            || items(&spec["tolerations"]).iter().any(|it| {
                let covers = |key: &str| it[key].is_null() || it[key] == taint[key];
                covers("key") && covers("effect") && (it["operator"] == "Exists" || it["value"] == taint["value"])
            })
    };
    is_ready(node)
        && node["spec"]["unschedulable"] != true
        && Selector { match_labels: parse(&spec["nodeSelector"]), ..Selector::default() }.selects(&labels)
        && (terms.is_empty() || terms.iter().any(holds))
        && items(&node["spec"]["taints"]).iter().all(is_tolerated)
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
        let fits = |pool: &str, value: &str| {
            super::fits(
                &json!({ "spec": { "nodeSelector": { "pool": pool }, "tolerations": [{ "key": "k", "value": value }] } }),
                &node,
            )
        };
        assert_eq!([fits("web", "v"), fits("db", "v"), fits("web", "other")], [true, false, false]);
    }
}
