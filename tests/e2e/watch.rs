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

const EVENTS: &str = "/api/v1/namespaces/default/events";
const LIVENESS: &str = "Container app failed liveness probe, will be restarted";

fn at(second: i64) -> String {
    jiff::Timestamp::from_second(1_767_225_600 + second).unwrap().to_string()
}

/// Writes what a kubelet would of a pod whose probe waits ten seconds, and whose every run exits 0.
struct Kubelet<'a> {
    cluster: &'a Cluster,
    pod: &'a str,
    uid: Value,
}

impl<'a> Kubelet<'a> {
    fn new(cluster: &'a Cluster, pod: &'a str) -> Self {
        let probe = json!({ "livenessProbe": { "exec": { "command": ["true"] }, "initialDelaySeconds": 10 } });
        Self { cluster, pod, uid: cluster.add_pod(pod, "n1", "", probe)["metadata"]["uid"].take() }
    }

    /// `more` replaces fields of a Normal Event about the container `app`.
    fn event(&self, reason: &str, second: i64, more: Value) {
        let mut event = json!({
            "metadata": { "generateName": "event-" }, "type": "Normal", "reason": reason, "count": 1,
            "source": { "component": "kubelet" }, "firstTimestamp": at(second), "lastTimestamp": at(second),
            "involvedObject": { "kind": "Pod", "namespace": "default", "name": self.pod, "uid": self.uid },
        });
        event["involvedObject"]["fieldPath"] = json!("spec.containers{app}");
        for (key, value) in more.as_object().unwrap() {
            *if key == "fieldPath" { &mut event["involvedObject"][key] } else { &mut event[key] } = value.clone();
        }
        self.cluster.change("POST", EVENTS, event);
    }

    fn status(&self, restarts: u32, state: Value, (start, finish): (i64, i64)) {
        let last = json!({ "terminated": { "exitCode": 0, "startedAt": at(start), "finishedAt": at(finish) } });
        let status = json!({ "name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": restarts, "state": state, "lastState": last });
        let patch = json!({ "status": { "phase": "Running", "containerStatuses": [status] } });
        self.cluster.change("PATCH", &format!("{PODS}/{}/status", self.pod), patch);
    }

    fn back_off(&self, instance: u32, run: (i64, i64)) {
        self.status(instance, json!({ "waiting": { "reason": "CrashLoopBackOff" } }), run);
    }

    fn restart(&self, instance: u32, run: (i64, i64)) {
        self.status(instance + 1, json!({ "running": {} }), run);
    }
}

#[test]
fn a_hung_server_stays_a_crash_when_its_events_are_dropped_until_they_get_through() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({}));
    let (lab, kubelet) = (cluster.agent("n1", cluster.port), Kubelet::new(&cluster, "hung"));
    kubelet.event("Killing", 39, json!({ "message": LIVENESS }));
    kubelet.restart(0, (0, 40));
    let mut daemon = lab.daemon();
    await_pod(&lab, "hung", ("Running", [0, 1, 0]));

    // The Event expires, so only the agent's store knows of the kill.
    assert_eq!(daemon.end(libc::SIGTERM), 0);
    cluster.kubectl("delete events --all");
    let _daemon = lab.daemon();
    kubelet.back_off(1, (100, 140));
    await_pod(&lab, "hung", ("CrashLoopBackOff", [0, 1, 0]));
    kubelet.restart(1, (100, 140));
    await_pod(&lab, "hung", ("Running", [0, 2, 0]));

    // A run that is too short for the probe says nothing of the next.
    kubelet.back_off(2, (200, 209));
    await_pod(&lab, "hung", ("CleanLoop", [0, 2, 0]));
    kubelet.back_off(3, (300, 340));
    await_pod(&lab, "hung", ("CrashLoopBackOff", [1, 2, 0]));

    // Three Events at once show that a `Killing` would have got through, and later runs are clean too.
    ["Pulled", "Created", "Started"].iter().for_each(|reason| kubelet.event(reason, 420, json!({ "count": 20 })));
    kubelet.restart(3, (300, 340));
    await_pod(&lab, "hung", ("Running", [2, 2, 0]));
    kubelet.back_off(4, (420, 460));
    await_pod(&lab, "hung", ("CleanLoop", [2, 2, 0]));

    kubelet.event("Killing", 739, json!({ "message": LIVENESS }));
    kubelet.back_off(6, (1000, 1040));
    await_pod(&lab, "hung", ("CrashLoopBackOff", [3, 2, 1]));
}

#[test]
fn an_agent_that_first_meets_a_pod_judges_its_exit_by_the_events_that_are_left() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({}));
    let (crash, clean, run) = ("CrashLoopBackOff", "CleanLoop", (2000, 2040));
    let killing = |message: &str| ("Killing", 500, json!({ "message": message }));
    let kill = || killing(LIVENESS);
    let normal = |reason, second| (reason, second, json!({ "count": 9 }));
    let warning = |reason, second| (reason, second, json!({ "type": "Warning" }));
    let scheduler = |reason| (reason, 2050, json!({ "source": { "component": "default-scheduler" } }));
    let failed = |probe: &str, count: u32| {
        (
            "Unhealthy",
            2039,
            json!({ "type": "Warning", "count": count, "message": format!("{probe} probe failed: 500") }),
        )
    };
    let combined = |named: &str, path: &str| {
        let message = format!("(combined from similar events): Container {named} failed liveness probe");
        ("Killing", 500, json!({ "message": message, "fieldPath": format!("spec.containers{{{path}}}") }))
    };
    let start = |second| ["Pulled", "Created", "Started"].map(|reason| normal(reason, second)).to_vec();
    let cases = [
        ("no-sign", 8, run, vec![], clean),
        ("failed-long-before", 8, (1700, 2300), vec![failed("Liveness", 30)], clean),
        (
            "warnings-spend-nothing",
            1,
            run,
            [vec![kill(), failed("Readiness", 30)], start(2000)[2..].to_vec()].concat(),
            clean,
        ),
        ("failing-again", 1, run, [vec![kill(), failed("Liveness", 12)], start(2000)[2..].to_vec()].concat(), crash),
        ("older-kill", 8, run, vec![kill()], crash),
        ("too-short", 8, (2000, 2009), vec![kill()], clean),
        ("just-long-enough", 8, (2000, 2010), vec![kill()], crash),
        ("hook", 8, (2000, 2001), vec![killing("FailedPostStartHook")], crash),
        ("hook-warning", 8, (2000, 2001), vec![warning("FailedPostStartHook", 500)], crash),
        ("new-image", 8, run, vec![killing("Container app definition changed, will be restarted")], clean),
        ("stopped", 8, run, vec![kill(), ("Killing", 2039, json!({ "message": "Stopping container app" }))], clean),
        ("last-tokens", 8, run, [vec![kill()], start(2000)].concat(), crash),
        ("one-new-token", 8, run, vec![kill(), normal("Pulled", 2050)], crash),
        ("two-new-tokens", 8, run, vec![kill(), normal("Pulled", 2340), normal("Created", 2340)], crash),
        ("warnings", 8, run, vec![kill(), warning("BackOff", 2041), warning("Unhealthy", 2042)], crash),
        ("other-source", 8, run, vec![kill(), scheduler("Scheduled"), scheduler("Preempted")], crash),
        ("next-start", 8, run, [vec![kill()], start(2050)].concat(), clean),
        ("refilled", 8, (2000, 2400), [vec![kill()], start(2000)].concat(), clean),
        ("burst-left", 1, run, vec![kill(), ("Started", 2000, json!({ "count": 2 }))], clean),
        (
            "burst-spent",
            1,
            run,
            vec![kill(), ("Started", 2000, json!({ "count": 2 })), ("Pulled", 1999, json!({ "count": 22 }))],
            crash,
        ),
        ("combined", 8, run, vec![combined("app", "other")], crash),
        ("combined-other", 8, run, vec![combined("other", "app")], clean),
        ("failed-enough", 8, run, vec![failed("Liveness", 3)], crash),
        ("failed-once", 8, run, vec![failed("Liveness", 1)], clean),
        ("not-ready", 8, run, vec![failed("Readiness", 9)], clean),
    ];
    for (pod, instance, run, events, _) in &cases {
        let kubelet = Kubelet::new(&cluster, pod);
        events.iter().for_each(|(reason, second, more)| kubelet.event(reason, *second, more.clone()));
        kubelet.back_off(*instance, *run);
    }
    let lab = cluster.agent("n1", cluster.port);
    let _daemon = lab.daemon();
    let rows = await_until(|| lab.json("node pods"), |rows| rows.as_array().unwrap().len() == cases.len());
    for (pod, .., expected) in cases {
        let row = rows.as_array().unwrap().iter().find(|row| row["pod"] == pod).unwrap();
        assert_eq!(row["state"], expected, "{pod}");
    }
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
