//! Evicting a node's pods.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::cluster::*;
use crate::lab::*;

const OLD_POLICY: &str = "
apiVersion: descheduler/v1alpha1
kind: DeschedulerPolicy
strategies:
  LowNodeUtilization: {enabled: true}
  RemovePodsHavingTooManyRestarts:
    enabled: true
    params: {podsHavingTooManyRestarts: {podRestartThreshold: 5}}
  PodLifeTime:
    enabled: true
    params: {maxPodLifeTimeSeconds: 1, podStatusPhases: [pending]}
";

fn evicted(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.get(PODS)["items"].take();
    let deleted = pods.as_array().unwrap().iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    deleted.map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
}

/// The latest for each pod that has one.
fn decisions(labs: &[&Lab]) -> BTreeMap<String, String> {
    let rows = labs.iter().flat_map(|lab| lab.json("node pods").as_array().cloned().unwrap());
    rows.filter_map(|row: Value| Some((text(&row["pod"]).to_owned(), row["eviction"].as_str()?.to_owned()))).collect()
}

#[test]
fn crashing_and_stuck_pods_are_evicted_and_no_others() {
    let Some(mut cluster) = Cluster::start() else { return };
    cluster.start_controllers("disruption");
    for (name, node, owner, code) in [
        ("crasher", "n1", "a", 1),
        ("looper", "n1", "b", 0),
        ("bare", "n1", "", 1),
        ("far", "n2", "c", 1),
        ("guarded", "n1", "d", 1),
    ] {
        cluster.add_pod(name, node, owner, json!({}));
        cluster.set_status(name, 9, "CrashLoopBackOff", Some(code));
    }
    cluster.add_pod("stuck", "n1", "e", json!({}));
    cluster.set_status("stuck", 0, "ImagePullBackOff", None);
    cluster.kubectl("create pdb guard --selector app=guarded --min-available 1");

    cluster.install(json!({ "eviction": { "policy": OLD_POLICY, "interval": "300ms" } }));
    let lab = cluster.agent("n1", cluster.port);
    let _daemon = lab.daemon();
    let expect = |expected: [(&str, &str); 3]| {
        await_until(|| decisions(&[&lab]), |found| found.iter().map(|(pod, it)| (&**pod, &**it)).eq(expected))
    };
    expect([("crasher", "dry_run"), ("guarded", "dry_run"), ("stuck", "dry_run")]);
    assert_eq!(evicted(&cluster), [""; 0]);
    let held = r#"dacapo_pod_evictions_total{namespace="default",strategy="PodLifeTime",result="owner_backoff"}"#;
    assert_eq!(lab.metric(held), 0.0);
    assert_has(&lab.read("daemon.log"), &["LowNodeUtilization is not supported"]);

    cluster.install(json!({ "eviction": { "policy": OLD_POLICY, "dryRun": false } }));
    lab.configure(&lab.read("dacapo.toml").replace("dry_run = true", "dry_run = false"));
    lab.ok("reload");
    expect([("crasher", "evicted"), ("guarded", "disruption_budget"), ("stuck", "evicted")]);
    assert_eq!(evicted(&cluster), ["crasher", "stuck"]);
    assert_eq!(
        lab.metric(r#"dacapo_pod_evictions_total{namespace="default",strategy="PodLifeTime",result="evicted"}"#),
        1.0
    );
    await_until(
        || cluster.kubectl("get events"),
        |events| ["EvictionDryRun", "Evicted by PodLifeTime", "disruption budget"].iter().all(|it| events.contains(it)),
    );

    // The refusals have cost its owner nothing.
    cluster.kubectl("delete pdb guard");
    await_until(|| evicted(&cluster), |pods| pods.contains(&"guarded".to_owned()));
}

#[test]
fn limits_and_an_owners_wait_hold_across_agents() {
    let Some(cluster) = Cluster::start() else { return };
    let policy = crate::docs::page("config/examples/descheduler-policy.yaml").replace("Total: 5", "Total: 3")
        .replace("pluginConfig:", "pluginConfig:\n      - {name: DefaultEvictor, args: {minReplicas: 2, priorityThreshold: {name: system-node-critical}}}");
    cluster.install(json!({ "eviction": { "policy": policy, "dryRun": false, "interval": "1h" } }));
    let nodes = ["n1", "n2", "n3"];
    for (node, owner) in
        nodes.iter().flat_map(|node| ["a", "b", "c", "d"].map(|owner| (node, owner))).chain([(&"n1", "only")])
    {
        cluster.add_pod(&format!("{owner}-{node}"), node, owner, json!({}));
        cluster.set_status(&format!("{owner}-{node}"), if owner == "a" { 20 } else { 9 }, "CrashLoopBackOff", Some(1));
    }
    let labs = nodes.map(|node| cluster.agent(node, cluster.port));
    let _daemons = labs.each_ref().map(|lab| lab.spawn(&mut lab.command("daemon --config dacapo.toml")));
    labs.iter().for_each(|lab| drop(await_until(|| lab.dacapo("status"), |ran| ran.code == 0)));
    let decided = await_until(|| decisions(&labs.each_ref()), |decided| decided.len() >= 12);
    let mut owners: Vec<_> = evicted(&cluster).iter().map(|pod| pod[..1].to_owned()).collect();
    assert_eq!(owners.len(), 3, "{decided:?}");
    owners.dedup();
    assert!(owners.len() == 3 && !decided.contains_key("only-n1"), "{decided:?}");
}

#[test]
fn a_bad_policy_is_refused_with_its_place() {
    let lab = Lab::with("include = '*.yaml'\n[kubernetes]\nnode = 'n'\neviction.policy = 'policy.yaml'");
    for (from, to, expected) in [
        ("pending", "pendng", &["policy.yaml:11", "\"Pending\""][..]),
        ("podRestartThreshold", "podRestartTreshold", &["\"podRestartThreshold\""]),
        ("PodLifeTime:", "PodLiveTime:", &["\"PodLifeTime\""]),
        ("v1alpha1", "v1alpha2", &["other apiVersion"]),
        ("maxPodLifeTimeSeconds: 1, podStatusPhases: [pending]", "", &["no maxPodLifeTimeSeconds"]),
    ] {
        lab.write("policy.yaml", OLD_POLICY.replace(from, to));
        assert_has(&lab.fails("check --config dacapo.toml", 2), expected);
    }
}
