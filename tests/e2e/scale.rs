//! What an agent costs Prometheus and the API server.

use std::time::Duration;

use serde_json::{Value, json};

use crate::alerts::Prometheus;
use crate::cluster::*;
use crate::docs::page;
use crate::lab::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/one";
const REQUESTS: &str = "apiserver_request_total";
const OPEN: &str = "apiserver_longrunning_requests";

/// Sums a metric of the API server over the requests in a namespace, or for one object, that have this verb and resource.
fn served(cluster: &Cluster, metric: &str, verb: &str, resource: &str) -> u64 {
    let parts = [format!("{metric}{{"), format!("verb=\"{verb}\""), format!("resource=\"{resource}\"")];
    let metrics = cluster.kubectl("get --raw /metrics");
    let lines = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    let in_namespace = lines.filter(|line| !line.contains("scope=\"cluster\""));
    in_namespace.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

/// Leaves the agents with the role of a release that had no such watch.
fn forbid_watches(cluster: &Cluster, role: &str, resource: &str) {
    let path = format!("/apis/rbac.authorization.k8s.io/v1/{role}");
    let mut role = cluster.get(&path);
    for rule in role["rules"].as_array_mut().unwrap().iter_mut().filter(|rule| rule["resources"][0] == resource) {
        rule["verbs"].as_array_mut().unwrap().retain(|verb| verb != "watch");
    }
    cluster.change("PUT", &path, role);
}

const EVENTS: &str = "/api/v1/namespaces/default/events";
const KILLING: (&str, &str) = ("Killing", "Container app failed liveness probe, will be restarted");

/// A pod on `n1` that has a liveness probe.
struct ProbedPod<'a> {
    cluster: &'a Cluster,
    agent: &'a Lab,
    name: &'a str,
    uid: Value,
}

impl<'a> ProbedPod<'a> {
    fn add(cluster: &'a Cluster, agent: &'a Lab, name: &'a str) -> Self {
        await_until(|| agent.read("daemon.log"), |log| log.contains("Watching the pods"));
        let probe = json!({ "livenessProbe": { "exec": { "command": ["true"] } } });
        let pod = Self { cluster, agent, name, uid: cluster.add_pod(name, "n1", "", probe)["metadata"]["uid"].take() };
        pod.await_restarts(0, 0);
        pod
    }

    /// Returns the Event's path.
    fn add_event(&self, (reason, message): (&str, &str), time: &str) -> String {
        let event = self.cluster.change("POST", EVENTS, json!({
            "metadata": { "generateName": self.name }, "reason": reason, "message": message, "lastTimestamp": format!("2026-01-01T{time}Z"),
            "involvedObject": { "kind": "Pod", "namespace": "default", "name": self.name, "uid": self.uid, "fieldPath": "spec.containers{app}" },
        }));
        format!("{EVENTS}/{}", text(&event["metadata"]["name"]))
    }

    /// Writes what a kubelet does after an exit 0.
    fn restart(&self, restarts: u32) {
        self.add_event(("BackOff", ""), &format!("{restarts:02}:30:01"));
        self.cluster.set_status(self.name, restarts - 1, "CrashLoopBackOff", Some(0));
        self.cluster.set_status(self.name, restarts, "running", Some(0));
    }

    #[track_caller]
    fn await_restarts(&self, clean: u32, crash: u32) {
        let expected = json!({ "clean": clean, "crash": crash, "lost": 0, "unknown": 0 });
        let rows = || self.agent.json("node pods");
        await_until(rows, |rows| rows[0]["pod"] == self.name && rows[0]["restarts"] == expected);
    }
}

#[test]
fn a_pods_events_are_listed_once_and_watched_or_else_listed_under_an_older_role() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({}));
    let lab = cluster.agent("n1", cluster.port);
    let _daemon = lab.daemon();
    let restart_five_times = |name: &str| {
        let pod = ProbedPod::add(&cluster, &lab, name);
        (1..=4).for_each(|restarts| pod.restart(restarts));
        pod.await_restarts(4, 0);
        pod.add_event(KILLING, "05:29:59");
        pod.restart(5);
        pod.await_restarts(4, 1);
    };
    let watches = || served(&cluster, OPEN, "WATCH", "events");

    // The exit of a pod that is being deleted leads to no restart, so it needs no Events.
    ProbedPod::add(&cluster, &lab, "replaced");
    cluster.change("DELETE", &format!("{PODS}/replaced"), json!({}));
    let mut ended = status(0, json!({ "terminated": { "exitCode": 0 } }), Value::Null)["containerStatuses"][0].take();
    ended["name"] = json!("app");
    cluster.change("PATCH", &format!("{PODS}/replaced/status"), json!({ "status": { "containerStatuses": [ended] } }));
    await_until(|| lab.json("node pods"), |rows| rows[0]["state"] == "Succeeded");
    cluster.kubectl("delete pod replaced --force");

    restart_five_times("watched");
    assert_eq!((served(&cluster, REQUESTS, "LIST", "events"), watches()), (1, 1));
    cluster.kubectl("delete pod watched --force");
    await_until(watches, |watches| *watches == 0);

    forbid_watches(&cluster, "clusterroles/kube-system-dacapo", "events");
    restart_five_times("listed");
    assert_eq!(lab.read("daemon.log").matches("cannot watch Events").count(), 1);
}

#[test]
fn a_kill_is_a_crash_though_the_watch_of_events_is_silent() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({}));
    let wire = Wire::to(&cluster);
    let lab = cluster.agent("n1", wire.port);
    let _daemon = lab.daemon();
    let pod = ProbedPod::add(&cluster, &lab, "hung");
    pod.restart(1);
    pod.await_restarts(1, 0);
    await_until(|| served(&cluster, OPEN, "WATCH", "events"), |watches| *watches == 1);

    // Only the watch of Events carries this one, so that of pods goes on.
    wire.silence_after(60_000);
    let long_event = pod.add_event(("Other", &"x".repeat(100_000)), "02:00:01");
    cluster.change("DELETE", &long_event, json!({}));
    // An agent leaves this long between two lists.
    std::thread::sleep(Duration::from_secs(10));
    pod.add_event(KILLING, "02:29:59");
    pod.restart(2);
    pod.await_restarts(1, 1);
    assert_eq!(served(&cluster, REQUESTS, "LIST", "events"), 2);
}

#[test]
fn a_standby_watches_and_takes_only_a_dead_lease_when_its_watch_is_silent_or_forbidden() {
    let Some(cluster) = Cluster::start() else { return };
    let config = "process.one = { command = 'sleep 1000', singleton = { lease = 'one', duration = 6 } }";
    cluster.install(json!({ "watchPods": false, "singletonLeases": ["one"], "config": config }));
    let wires = [(); 2].map(|()| Wire::to(&cluster));
    let labs = [0, 1].map(|index| cluster.agent(&format!("n{index}"), wires[index].port));
    // The API server watches its own Leases.
    let watches = || served(&cluster, OPEN, "WATCH", "leases");
    let of_server = await_until(watches, |watches| *watches > 0);
    let _holder = labs[0].daemon();
    labs[0].pid("one");
    let _standby = labs[1].daemon();
    await_until(watches, |watches| *watches == of_server + 1);

    // The holder reads once for each write, and a standby that polled would read as often again.
    let counts = || ["GET", "PUT"].map(|verb| served(&cluster, REQUESTS, verb, "leases"));
    let before = counts();
    let after = await_until(counts, |now| now[1] >= before[1] + 10);
    assert!(after[0] - before[0] < (after[1] - before[1]) * 3 / 2, "{before:?} {after:?}");

    wires[1].silence_open_connections();
    std::thread::sleep(Duration::from_secs(9));
    assert_eq!(cluster.get(LEASE)["spec"]["leaseTransitions"], 1);
    wires[0].cut(true);
    labs[1].pid("one");

    forbid_watches(&cluster, "namespaces/kube-system/roles/dacapo", "leases");
    wires[0].cut(false);
    await_until(|| labs[0].read("daemon.log"), |log| log.contains("cannot watch the Lease one, so it is polled"));
    wires[1].cut(true);
    labs[0].pid("one");
    assert_eq!(cluster.get(LEASE)["spec"]["leaseTransitions"], 3);
}

/// Gives each of a pod's three containers this count of restarts, state and last exit.
fn status(restarts: u32, state: Value, last_exit: Value) -> Value {
    let of_container = |name| {
        json!({
            "name": name, "image": "app", "imageID": "", "ready": false, "restartCount": restarts,
            "state": state, "lastState": { "terminated": last_exit },
        })
    };
    json!({ "phase": "Running", "containerStatuses": (["a", "b", "c"].map(of_container)) })
}

#[test]
fn the_compact_form_has_a_third_of_the_series_and_raises_the_same_alerts() {
    let Some(cluster) = have(&["prometheus"]).then(Cluster::start).flatten() else { return };
    cluster.install(json!({}));
    let labs = ["false", "true"].map(|is_compact| {
        let lab = cluster.agent("n1", cluster.port);
        let config = lab.read("dacapo.toml").replace("compact_metrics = false", "");
        lab.configure(&format!("{config}\ncompact_metrics = {is_compact}"));
        lab
    });
    let containers = ["a", "b", "c"].map(|name| json!({ "name": name, "image": "app" }));
    let names = Vec::from_iter((0..110).map(|index| format!("p{index}")));
    let pod = |name| json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": { "nodeName": "n1", "containers": containers } });
    cluster.lab.write("pods.json", String::from_iter(names.iter().map(|name| pod(name).to_string())));
    cluster.kubectl("create --validate=false -f pods.json");
    let set =
        |name: &str, status| cluster.change("PATCH", &format!("{PODS}/{name}/status"), json!({ "status": status }));
    let crashed = || json!({ "terminated": { "exitCode": 1 } });
    let running = || json!({ "running": {} });

    // These pods have the most series that a pod can: lost and unknown restarts, and no container that runs.
    for name in &names[4..] {
        set(name, status(3, crashed(), json!({ "exitCode": 255, "reason": "Unknown" })));
    }
    set("p0", status(0, running(), Value::Null));
    set("p1", status(0, json!({ "waiting": { "reason": "ImagePullBackOff" } }), Value::Null));
    set(
        "p2",
        json!({ "phase": "Failed", "containerStatuses": status(0, crashed(), Value::Null)["containerStatuses"] }),
    );
    set("p3", status(0, running(), Value::Null));
    let _daemons = labs.each_ref().map(Lab::daemon);
    for lab in &labs {
        await_until(|| lab.metric("dacapo_pod_watch_healthy"), |is_healthy| *is_healthy == 1.0);
    }
    let servers = labs.each_ref().map(Prometheus::start);

    // The alert needs an increase of over three, so it has to see the very first crash.
    for restarts in 1..=4 {
        set("p0", status(restarts, running(), json!({ "exitCode": 1 })));
        set("p3", status(restarts, running(), json!({ "exitCode": 0 })));
    }
    let dashboard: Value = serde_json::from_str(&page("packaging/grafana/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries = targets.map(|it| text(&it["expr"]).replace("$instance", ".*").replace("$__rate_interval", "5m"));
    let queries = Vec::from_iter(queries.filter(|query| query.contains("dacapo_pod_")));
    for prometheus in &servers {
        prometheus.await_data("count(ALERTS{alertname='DacapoPodCrashLooping', pod='p0', alertstate='firing'}) == 3");
        prometheus.await_data("count(ALERTS{alertname='DacapoPodStuck', pod='p1'}) == 3");
        prometheus.await_data("count(ALERTS{alertname='DacapoPodFailed', pod='p2', alertstate='firing'}) == 3");
        prometheus.await_data("count(ALERTS) == 9");
        prometheus.await_data("sum(increase(dacapo_pod_restarts_total{cause='clean'}[5m])) >= 12");
        for result in ["owner_backoff", "error"] {
            prometheus
                .await_data(&format!("dacapo_pod_evictions_total{{namespace='default', result='{result}'}} == 0"));
        }
        for query in &queries {
            prometheus.await_data(query);
        }
    }
    let count = |lab: &Lab| lab.get("/metrics").1.lines().filter(|line| !line.starts_with('#')).count();
    let [full, compact] = labs.each_ref().map(count);
    assert!(compact < full / 3, "{full} and {compact}");
    assert_has(&page("docs/metrics.md"), &[&format!("| {},{:03} |", full / 1000, full % 1000)]);
}
