//! Following a node's pods.

use serde_json::{Value, json};

use crate::cluster::*;
use crate::lab::*;

/// Waits for a pod to have this state and these clean, crash and unknown restarts.
#[track_caller]
fn await_pod(lab: &Lab, pod: &str, expected: (&str, [u64; 3])) {
    let is_expected = |row: &Value| {
        row["pod"] == pod
            && (text(&row["state"]), ["clean", "crash", "unknown"].map(|it| number(&row["restarts"][it]))) == expected
    };
    await_until(|| lab.json("node pods"), |rows| rows.as_array().unwrap().iter().any(is_expected));
}

#[test]
fn restarts_are_counted_once_by_cause_through_outages_and_agent_restarts() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({ "config": "process.local = { command = 'true', loop.min_period = '50ms' }" }));
    let wire = Wire::to(&cluster);
    let lab = cluster.agent("n1", wire.port);
    let uid = cluster.add_pod("a", "n1", "", json!({ "livenessProbe": { "exec": { "command": ["true"] } } }))["metadata"]["uid"].take();
    cluster.add_pod("gone", "n1", "", json!({}));
    cluster.add_pod("elsewhere", "n2", "", json!({}));
    let mut daemon = lab.daemon();
    for (restarts, state, code, expected) in [
        (0, "CrashLoopBackOff", 0, ("CleanLoop", [0, 0, 0])),
        (1, "running", 0, ("Running", [1, 0, 0])),
        (1, "CrashLoopBackOff", 2, ("CrashLoopBackOff", [1, 0, 0])),
        (4, "running", 0, ("Running", [2, 1, 1])),
    ] {
        cluster.set_status("a", restarts, state, Some(code));
        await_pod(&lab, "a", expected);
    }

    cluster.change("POST", "/api/v1/namespaces/default/events", json!({
        "metadata": { "name": "kill" }, "reason": "Killing", "lastTimestamp": "2026-01-01T05:29:59Z",
        "message": "Container app failed liveness probe, will be restarted",
        "involvedObject": { "kind": "Pod", "namespace": "default", "name": "a", "uid": uid, "fieldPath": "spec.containers{app}" },
    }));
    assert_eq!(daemon.end(libc::SIGTERM), 0);
    cluster.set_status("a", 5, "running", Some(0));
    let _daemon = lab.daemon();
    await_pod(&lab, "a", ("Running", [2, 2, 1]));
    await_pod(&lab, "gone", ("Pending", [0, 0, 0]));

    // An outage, in which the token is revoked and replaced.
    wire.cut(true);
    let runs = number(&lab.status("local")["runs"]);
    lab.await_status("local", |status| number(&status["runs"]) > runs + 10);
    cluster.kubectl("delete serviceaccount -n kube-system dacapo");
    cluster.kubectl("create serviceaccount -n kube-system dacapo");
    lab.write("agent.token", cluster.token());
    cluster.kubectl("delete pod gone --force");
    cluster.set_status("a", 6, "running", Some(1));
    wire.cut(false);
    await_pod(&lab, "a", ("Running", [2, 3, 1]));
    assert_eq!(
        lab.metric(r#"dacapo_pod_restarts_total{namespace="default",pod="a",container="app",cause="crash"}"#),
        3.0
    );
    let page = await_until(|| lab.get("/metrics").1, |page| !page.contains("gone") && !page.contains("elsewhere"));
    for line in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        assert_has(&crate::docs::page("docs/metrics.md"), &[&format!("`{}`", line.split(' ').next().unwrap())]);
    }
    assert_has(&lab.ok("node pods --config dacapo.toml --state-dir none"), &["default", "Running"]);
}

#[test]
fn an_agent_follows_500_pods_within_30_mib() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({}));
    let env: Vec<_> = (0..40).map(|n| json!({ "name": format!("VARIABLE_{n}"), "value": "x".repeat(60) })).collect();
    let pod = |n| {
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": format!("pod-{n}") },
        "spec": { "nodeName": "n1", "containers": [{ "name": "app", "image": "app", "env": env }] } })
    };
    cluster.lab.write(
        "pods.json",
        json!({ "apiVersion": "v1", "kind": "List", "items": (0..500).map(pod).collect::<Vec<_>>() }).to_string(),
    );
    cluster.kubectl("create --validate=false -f pods.json");
    let lab = cluster.agent("n1", cluster.port);
    let daemon = lab.daemon();
    await_until(|| lab.get("/metrics").1.matches(r#"cause="crash""#).count(), |pods| *pods == 500);

    // The code of a debug build is left out; docs/performance.md has the whole, for a release build.
    let own_kib = |pid| lab.sh(&format!("awk '/^RssAnon/ {{ printf $2 }}' /proc/{pid}/status")).parse::<u64>().unwrap();
    let kib = own_kib(daemon.pid()) + own_kib(lab.controller());
    assert!(kib < 20 << 10, "{kib} KiB");
}
