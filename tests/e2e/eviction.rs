//! Evicting a node's pods.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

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

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// Pods are recycled by age only if their names say so.
const POLICY: &str = "
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictPerNode: 3
profiles:
  - name: faults
    pluginConfig:
      - {name: RemovePodsHavingTooManyRestarts, args: {podRestartThreshold: 3}}
      - {name: PodLifeTime, args: {maxPodLifeTimeSeconds: 0, states: [ContainerCreating]}}
    plugins: {deschedule: {enabled: [RemovePodsHavingTooManyRestarts, PodLifeTime]}}
  - name: age
    pluginConfig:
      - name: PodLifeTime
        args:
          maxPodLifeTimeSeconds: 0
          labelSelector: {matchExpressions: [{key: app, operator: In, values: [old-1, old-2, old-3, old-done]}]}
    plugins: {deschedule: {enabled: [PodLifeTime]}}
";

fn install(cluster: &Cluster, policy: &str) {
    cluster.install(json!({ "eviction": { "policy": policy, "dryRun": false, "interval": "100ms" } }));
}

fn add_crasher(cluster: &Cluster, name: &str, node: &str, owner: &str) {
    cluster.add_pod(name, node, owner, json!({}));
    cluster.set_status(name, 9, "CrashLoopBackOff", Some(1));
}

fn add_stuck(cluster: &Cluster, name: &str, node: &str, owner: &str) {
    cluster.add_pod(name, node, owner, json!({}));
    cluster.set_status(name, 0, "ContainerCreating", None);
}

/// There is no controller to write the budget's status, so it allows nothing until [`set_budget`].
fn add_budget(cluster: &Cluster, name: &str, pod: &str) {
    let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": pod } } });
    cluster.change("POST", BUDGETS, json!({ "metadata": { "name": name }, "spec": spec }));
}

fn set_budget(cluster: &Cluster, name: &str, healthy: u32, allowed: u32) {
    let status = json!({ "observedGeneration": 1, "desiredHealthy": 1, "currentHealthy": healthy, "disruptionsAllowed": allowed });
    cluster.change("PATCH", &format!("{BUDGETS}/{name}/status"), json!({ "status": status }));
}

#[track_caller]
fn await_decision(lab: &Lab, pod: &str, expected: &str) {
    await_until(|| decisions(&[lab]), |found| found.get(pod).is_some_and(|found| found == expected));
}

#[track_caller]
fn await_evicted(cluster: &Cluster, pods: &[&str]) {
    await_until(|| evicted(cluster), |found| pods.iter().all(|pod| found.iter().any(|it| it == pod)));
}

/// An agent whose requests are noted on their way to the API server, through `kubectl proxy` with the agent's token.
struct Tapped {
    lab: Lab,
    requests: Arc<Mutex<Vec<String>>>,
    /// While this is set, Evictions get the answer of an API server that is shedding load.
    is_overloaded: Arc<AtomicBool>,
    _running: [Running; 2],
}

impl Tapped {
    fn start(cluster: &Cluster, node: &str) -> Self {
        let (lab, proxy_port) = (cluster.agent(node, cluster.port), free_port());
        lab.write("proxy.yaml", lab.read("agent.yaml"));
        let flags = ["proxy", "--kubeconfig=proxy.yaml", &format!("--port={proxy_port}")];
        let proxy = lab.spawn(&mut lab.program("kubectl", &flags));
        await_until(|| TcpStream::connect(("127.0.0.1", proxy_port)).is_ok(), |is_up| *is_up);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        lab.write(
            "agent.yaml",
            lab.read("agent.yaml").replace(&format!("https://127.0.0.1:{}", cluster.port), &server),
        );
        let (requests, is_overloaded) = (Arc::<Mutex<Vec<String>>>::default(), Arc::<AtomicBool>::default());
        let shared = (requests.clone(), is_overloaded.clone());
        std::thread::spawn(move || {
            for near in listener.incoming().map_while(Result::ok) {
                let (requests, is_overloaded) = shared.clone();
                std::thread::spawn(move || Self::relay(near, proxy_port, &requests, &is_overloaded));
            }
        });
        Self { _running: [lab.daemon(), proxy], lab, requests, is_overloaded }
    }

    fn relay(
        mut near: TcpStream,
        port: u16,
        requests: &Mutex<Vec<String>>,
        is_overloaded: &AtomicBool,
    ) -> io::Result<()> {
        let mut far = TcpStream::connect(("127.0.0.1", port))?;
        let (mut answers, mut back) = (far.try_clone()?, near.try_clone()?);
        std::thread::spawn(move || io::copy(&mut answers, &mut back));
        let mut reader = BufReader::new(near.try_clone()?);
        loop {
            let head = Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let Some(request) = head.first() else { return Ok(()) };
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            reader.read_exact(&mut body)?;
            requests.lock().unwrap().push(request.clone());
            if request.contains("/eviction ") && is_overloaded.load(SeqCst) {
                let body = "Too many requests, please try again later.\n";
                write!(near, "HTTP/1.1 429 \r\nRetry-After: 1\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
            } else {
                far.write_all(&[head.join("\r\n").as_bytes(), b"\r\n\r\n", &body].concat())?;
            }
        }
    }

    /// Returns the requests of this many further cycles, each of which lists the budgets once.
    fn requests_in_cycles(&self, cycles: usize) -> Vec<String> {
        self.requests.lock().unwrap().clear();
        await_until(|| self.requests.lock().unwrap().clone(), |requests| count(requests, BUDGETS) >= cycles)
    }
}

fn count(requests: &[String], part: &str) -> usize {
    requests.iter().filter(|request| request.contains(part)).count()
}

#[test]
fn each_pod_is_judged_by_what_is_wrong_with_it() {
    let Some(cluster) = Cluster::start() else { return };
    install(&cluster, POLICY);
    a_lease_that_is_too_long_is_trimmed_and_a_bad_node_drains(&cluster);
    unseen_restarts_keep_their_judgement(&cluster);
    old_pods_are_recycled_and_finished_ones_too(&cluster);
    protections_are_explained_and_their_failures_counted(&cluster);
}

fn a_lease_that_is_too_long_is_trimmed_and_a_bad_node_drains(cluster: &Cluster) {
    // This is as an earlier release writes it, and within one entry of the API server's limit.
    let last = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap();
    let owners = BTreeMap::from_iter((0..2700).map(|it| (format!("{it:036}"), json!({ "count": 1, "last": last }))));
    let ahead = json!({ "namespace": "default", "until": "2999-01-01T00:00:00Z" });
    let with_key = |key: &str| json!({ "recent": { key: ahead }, "owners": owners }).to_string();
    let ledger = with_key(&"x".repeat((256 << 10) - 20 - with_key("").len()));
    let metadata = json!({ "name": "dacapo-evictions", "annotations": { "dacapo/ledger": ledger } });
    let lease = json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata });
    cluster.lab.write("lease.json", lease.to_string());
    cluster.kubectl("create -n kube-system -f lease.json");

    let names = Vec::from_iter((0..8).map(|number| format!("stuck-{number}")));
    names.iter().for_each(|name| add_stuck(cluster, name, "bad", "web"));
    let labs = ["bad", "next"].map(|node| cluster.agent(node, cluster.port));
    let _daemons = labs.each_ref().map(Lab::daemon);
    await_until(|| evicted(cluster), |pods| *pods == names);
    let lease = cluster.get(&format!("{LEASES}/dacapo-evictions"));
    let ledger: Value = serde_json::from_str(text(&lease["metadata"]["annotations"]["dacapo/ledger"])).unwrap();
    assert_eq!((ledger["owners"].as_object().unwrap().len(), &ledger["owners"]["web"]["count"]), (600, &json!(1)));

    add_stuck(cluster, "followed", "next", "web");
    await_decision(&labs[1], "followed", "owner_backoff");
}

fn unseen_restarts_keep_their_judgement(cluster: &Cluster) {
    cluster.add_pod("looper", "loops", "looper", json!({}));
    cluster.set_status("looper", 50, "running", Some(0));
    let lab = cluster.agent("loops", cluster.port);
    let await_count =
        |cause: &str, count: u32| await_until(|| lab.json("node pods"), |rows| rows[0]["restarts"][cause] == count);
    let mut daemon = lab.daemon();
    await_count("clean", 1);
    daemon.end(libc::SIGTERM);
    let _daemon = lab.daemon();
    for crashes in [1, 2] {
        cluster.set_status("looper", 50 + crashes, "running", Some(1));
        await_count("crash", crashes);
    }
    // With the unseen restarts against it, the looper would go before this pod.
    add_crasher(cluster, "witness", "loops", "witness");
    await_decision(&lab, "witness", "evicted");
    assert_eq!(decisions(&[&lab]).get("looper"), None);
    cluster.set_status("looper", 53, "running", Some(1));
    await_evicted(cluster, &["looper"]);
    assert_has(&lab.read("daemon.log"), &["it has restarted 3 times"]);
}

fn old_pods_are_recycled_and_finished_ones_too(cluster: &Cluster) {
    for (name, node) in [("old-1", "r1"), ("old-2", "r1"), ("old-3", "r2")] {
        cluster.add_pod(name, node, "old", json!({}));
        cluster.set_status(name, 0, "running", None);
    }
    cluster.add_pod("old-done", "r2", "old", json!({}));
    cluster.change("PATCH", &format!("{PODS}/old-done/status"), json!({ "status": { "phase": "Succeeded" } }));
    let labs = ["r1", "r2"].map(|node| cluster.agent(node, cluster.port));
    let _daemons = labs.each_ref().map(Lab::daemon);
    await_evicted(cluster, &["old-1", "old-2", "old-3"]);
    await_until(|| cluster.get(&format!("{PODS}/old-done")), |answer| answer["code"] == 404);
    add_crasher(cluster, "first-fault", "r1", "old");
    await_evicted(cluster, &["first-fault"]);
}

fn protections_are_explained_and_their_failures_counted(cluster: &Cluster) {
    let evictor = "pluginConfig:\n      - {name: DefaultEvictor, args: {minReplicas: 2}}";
    install(cluster, &POLICY.replace("pluginConfig:", evictor));
    add_crasher(cluster, "bare", "kept", "");
    add_crasher(cluster, "only", "kept", "only");
    cluster.add_pod("well", "kept", "", json!({}));
    let lab = cluster.agent("kept", cluster.port);
    let _daemon = lab.daemon();
    let reasons =
        || Value::from_iter(lab.json("node pods").as_array().unwrap().iter().map(|it| it["protected"].clone()));
    await_until(reasons, |found| {
        *found == json!(["it has no owner", "its owner has too few pods (minReplicas)", null])
    });
    assert_has(&lab.ok("node pods"), &["protected: it has no owner"]);

    // The role has no right to read this.
    lab.write("policy.yaml", lab.read("policy.yaml").replace("minReplicas: 2", "priorityThreshold: {name: high}"));
    lab.ok("reload");
    await_decision(&lab, "only", "error");
    assert_warned(&lab, "forbidden");
}

#[track_caller]
fn assert_warned(lab: &Lab, part: &str) {
    let log = lab.read("daemon.log");
    assert!(log.lines().any(|line| line.contains("WARN") && line.contains(part)), "no warning of {part} in {log}");
}

#[test]
fn a_pod_that_is_held_costs_no_write_and_goes_when_it_may() {
    let Some(cluster) = Cluster::start() else { return };
    install(&cluster, POLICY);
    let budgets = [("spent", "spent"), ("met", "met"), ("lax", "lax"), ("one", "twice"), ("two", "twice")];
    budgets.iter().for_each(|(name, pod)| add_budget(&cluster, name, pod));
    ["spent", "met", "lax", "twice"].iter().for_each(|pod| add_crasher(&cluster, pod, "n1", pod));
    set_budget(&cluster, "spent", 0, 0);
    let agent = Tapped::start(&cluster, "n1");
    await_until(|| cluster.kubectl("get events"), |events| events.matches("Not evicted").count() == 4);
    let requests = agent.requests_in_cycles(5);
    assert_eq!(count(&requests, &format!("GET {BUDGETS}")), requests.len(), "{requests:?}");
    let held = Vec::from_iter(decisions(&[&agent.lab]).into_values());
    assert_eq!(held, ["disruption_budget", "disruption_budget", "disruption_budget", "error"]);
    assert_warned(&agent.lab, "more than one disruption budget (one, two)");
    assert_eq!(cluster.get(&format!("{LEASES}/dacapo-evictions"))["code"], 404);

    set_budget(&cluster, "spent", 0, 1);
    set_budget(&cluster, "met", 1, 0);
    cluster.change(
        "PATCH",
        &format!("{BUDGETS}/lax"),
        json!({ "spec": { "unhealthyPodEvictionPolicy": "AlwaysAllow" } }),
    );
    set_budget(&cluster, "one", 1, 0);
    cluster.kubectl("delete pdb two");
    add_budget(&cluster, "pending", "pending");
    add_stuck(&cluster, "pending", "n1", "pending");
    await_evicted(&cluster, &["spent", "met", "lax", "twice", "pending"]);
    assert_eq!(count(&agent.requests.lock().unwrap(), "/eviction "), 5);

    pods_that_share_a_budget_take_turns(&cluster, &agent);
    an_overloaded_server_is_no_budget(&cluster, &agent);
    drop(agent);
    an_older_role_asks_seldom_and_an_idle_agent_never(&cluster);
}

fn pods_that_share_a_budget_take_turns(cluster: &Cluster, agent: &Tapped) {
    add_budget(cluster, "shared", "shared");
    set_budget(cluster, "shared", 0, 0);
    for name in ["shared-1", "shared-2", "shared-3"] {
        cluster.add_pod(name, "n1", "shared", json!({}));
        cluster.change("PATCH", &format!("{PODS}/{name}"), json!({ "metadata": { "labels": { "app": "shared" } } }));
        cluster.set_status(name, 9, "CrashLoopBackOff", Some(1));
        await_decision(&agent.lab, name, "disruption_budget");
    }
    agent.requests.lock().unwrap().clear();
    for name in ["shared-1", "shared-2", "shared-3"] {
        set_budget(cluster, "shared", 0, 1);
        await_evicted(cluster, &[name]);
    }
    assert_eq!(count(&agent.requests.lock().unwrap(), "/eviction "), 3);
}

fn an_overloaded_server_is_no_budget(cluster: &Cluster, agent: &Tapped) {
    let errors =
        r#"dacapo_pod_evictions_total{namespace="default",strategy="RemovePodsHavingTooManyRestarts",result="error"}"#;
    let before = agent.lab.metric(errors);
    agent.is_overloaded.store(true, SeqCst);
    add_crasher(cluster, "shed", "n1", "shed");
    await_decision(&agent.lab, "shed", "error");
    await_until(|| agent.lab.metric(errors), |count| *count >= before + 2.0);
    assert_warned(&agent.lab, "Too many requests");
    agent.is_overloaded.store(false, SeqCst);
    await_evicted(cluster, &["shed"]);
}

fn an_older_role_asks_seldom_and_an_idle_agent_never(cluster: &Cluster) {
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-system-dacapo";
    let mut role = cluster.get(path);
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["apiGroups"][0] != "policy");
    cluster.change("PUT", path, role);
    add_budget(cluster, "unread", "unread");
    add_crasher(cluster, "unread", "n2", "unread");
    let agent = Tapped::start(cluster, "n2");
    await_decision(&agent.lab, "unread", "disruption_budget");
    assert_warned(&agent.lab, "cannot list disruption budgets");

    // Each cycle now fails to list the budgets for this pod, which its owner's safeguard holds.
    add_crasher(cluster, "ticker", "n2", "shed");
    await_decision(&agent.lab, "ticker", "owner_backoff");
    add_crasher(cluster, "idle", "n3", "");
    let idle = Tapped::start(cluster, "n3");
    idle.lab.write("policy.yaml", format!("{POLICY}nodeSelector: pool=web"));
    idle.lab.ok("reload");
    await_until(|| idle.lab.ok("node pods"), |table| table.contains("protected"));
    let requests = agent.requests_in_cycles(10);
    assert!(count(&requests, "/eviction ") <= 2 && count(&requests, "/events") == 0, "{requests:?}");
    let requests = idle.requests.lock().unwrap().clone();
    assert_eq!(count(&requests, "watch=true") + count(&requests, "limit="), requests.len(), "{requests:?}");

    set_budget(cluster, "unread", 1, 1);
    await_evicted(cluster, &["unread"]);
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
