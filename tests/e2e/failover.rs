//! Freeing the pods of a node that is known to be off, and of no other.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::cluster::*;
use crate::lab::*;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

fn renewal() -> Value {
    json!({ "leaseDurationSeconds": 4, "renewTime": format!("{:.6}", jiff::Timestamp::now()) })
}

fn boot(cluster: &Cluster, node: &str, boot_id: &str) {
    let ready =
        json!({ "type": "Ready", "status": "True", "lastHeartbeatTime": format!("{:.0}", jiff::Timestamp::now()) });
    cluster.change(
        "PATCH",
        &format!("/api/v1/nodes/{node}/status"),
        json!({ "status": { "nodeInfo": { "bootID": boot_id }, "conditions": [ready] } }),
    );
}

fn is_out_of_service(cluster: &Cluster, node: &str) -> bool {
    cluster.get(&format!("/api/v1/nodes/{node}"))["spec"]["taints"].to_string().contains("out-of-service")
}

struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn an_announced_shutdown_frees_a_stateful_pod_and_silence_or_a_reboot_does_not() {
    let Some(mut cluster) = have(&["root", "unshare"]).then(Cluster::start).flatten() else { return };
    cluster.install(json!({ "watchPods": false, "failover": true }));
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    for node in ["peer", "off", "silent", "rebooting"] {
        cluster.change("POST", "/api/v1/nodes", json!({ "metadata": { "name": node } }));
        cluster.change("POST", LEASES, json!({ "metadata": { "name": node }, "spec": renewal() }));
        boot(&cluster, node, boot_id.trim());
        let template = json!({ "metadata": { "labels": { "app": node } }, "spec": { "nodeName": node, "containers": [{ "name": "db", "image": "db" }] } });
        let spec = json!({ "selector": { "matchLabels": { "app": node } }, "template": template });
        cluster.change(
            "POST",
            "/apis/apps/v1/namespaces/default/statefulsets",
            json!({ "metadata": { "name": node }, "spec": spec }),
        );
    }
    cluster.start_controllers("statefulset,nodelifecycle,podgc,taint-eviction-controller");
    let (cluster, is_over) = (&cluster, AtomicBool::new(false));
    let uid = |node: &str| cluster.get(&format!("{PODS}/{node}-0"))["metadata"]["uid"].take();
    std::thread::scope(|scope| {
        let _at_the_end = Raise(&is_over);
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                cluster.change("PATCH", &format!("{LEASES}/peer"), json!({ "spec": renewal() }));
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
        });
        let before = ["off", "silent", "rebooting"].map(|node| await_until(|| uid(node), Value::is_string));
        let lab = cluster.agent("peer", cluster.port);
        let _agent = lab.daemon();

        // Each host is a namespace, and has only what its kubelet may do.
        let host = &cluster.lab;
        host.write("systemctl", "#!/bin/sh\necho 7 $TARGET.target start waiting");
        let announce = |node: &str, target: &str, setup: &str| {
            host.write(
                "host.yaml",
                host.read("admin.yaml").replace(
                    "\"tokenFile\"",
                    &format!("\"as\":\"system:node:{node}\",\"as-groups\":[\"system:nodes\"],\"tokenFile\""),
                ),
            );
            let script = format!("chmod +x systemctl; {setup}
                PATH=.:$PATH TARGET={target} KUBECONFIG=host.yaml NODE_NAME={node} $DACAPO node announce-shutdown --if-powering-off --kubelet-dir k");
            run(&mut host.program("unshare", &["-pf", "--mount-proc", "sh", "-c", &script]))
        };
        assert_has(&announce("rebooting", "reboot", "").out, &["not powering off"]);
        let impostor =
            "cp $(command -v sleep) kubelet; ./kubelet 1000 & until grep -q kubelet /proc/$!/comm; do :; done";
        assert_has(&announce("silent", "poweroff", impostor).err, &["kubelet is still running"]);
        assert_has(
            &announce("silent", "poweroff", "mkdir -p k/pods/p/v; mount -t tmpfs none k/pods/p/v").err,
            &["still mounted"],
        );
        assert_has(&announce("off", "poweroff", "").out, &["announced that off is powering off"]);

        await_until(|| is_out_of_service(cluster, "off"), |is_so| *is_so);
        await_until(|| uid("off"), |uid| *uid != before[0]);
        assert_eq!([uid("silent"), uid("rebooting")], before[1..]);
        assert!(!["peer", "silent", "rebooting"].iter().any(|node| is_out_of_service(cluster, node)));
        boot(cluster, "off", "second");
        await_until(|| is_out_of_service(cluster, "off"), |is_so| !is_so);

        let operator = |line: &str| run(host.command(line).env("KUBECONFIG", "admin.yaml")).out;
        assert_has(&operator("node explain silent"), &["It is silent", "confirm-down silent", "default/silent-0"]);
        assert_has(&operator("node confirm-down silent"), &["out of service"]);
        await_until(|| is_out_of_service(cluster, "silent"), |is_so| *is_so);

        // A taint that is someone else's stays.
        cluster.kubectl("taint node rebooting node.kubernetes.io/out-of-service=nodeshutdown:NoExecute");
        operator("node confirm-down rebooting");
        boot(cluster, "rebooting", "second");
        await_until(
            || cluster.get("/api/v1/nodes/rebooting")["metadata"]["labels"].to_string(),
            |labels| !labels.contains("dacapo"),
        );
        assert!(is_out_of_service(cluster, "rebooting"));
    });
}

/// Adds a Node in the boot `first`, with a Lease that was last renewed at this time.
fn add_node(cluster: &Cluster, node: &str, renewed: &str) {
    cluster.change("POST", "/api/v1/nodes", json!({ "metadata": { "name": node } }));
    let spec = json!({ "leaseDurationSeconds": 2, "renewTime": renewed });
    cluster.change("POST", LEASES, json!({ "metadata": { "name": node }, "spec": spec }));
    boot(cluster, node, "first");
}

/// These are the times of kubelets whose clocks are far from ours.
const LONG_AGO: &str = "2001-01-01T00:00:00.000000Z";
const FAR_AHEAD: &str = "2101-01-01T00:00:00.000000Z";

/// Writes the marks that `announce-shutdown` does in every release.
fn announce(cluster: &Cluster, node: &str) {
    let annotations = json!({
        "dacapo/shutdown-boot-id": "first", "dacapo/shutdown-source": "host", "dacapo/shutdown-time": LONG_AGO,
    });
    let metadata = json!({ "labels": { "dacapo/shutdown": "true" }, "annotations": annotations });
    cluster.change("PATCH", &format!("/api/v1/nodes/{node}"), json!({ "metadata": metadata }));
}

fn has_marks(cluster: &Cluster, node: &str) -> bool {
    let metadata = cluster.get(&format!("/api/v1/nodes/{node}"))["metadata"].take();
    format!("{}{}", metadata["labels"], metadata["annotations"]).contains("dacapo")
}

fn as_operator(cluster: &Cluster, line: &str) -> Ran {
    run(cluster.lab.command(line).env("KUBECONFIG", "admin.yaml"))
}

/// Waits until the Events about a node are just these, in order, each given by its reason and a part of its note.
#[track_caller]
fn await_events(cluster: &Cluster, node: &str, expected: &[(&str, &str)]) {
    let look = || {
        let mut list = cluster.get(&format!("/apis/events.k8s.io/v1/events?fieldSelector=regarding.name={node}"));
        let mut events: Vec<Value> = serde_json::from_value(list["items"].take()).unwrap();
        events.sort_by_key(|event| event["eventTime"].to_string());
        events
    };
    let is_like = |(event, (reason, part)): (&Value, &(&str, &str))| {
        event["reason"] == *reason && text(&event["note"]).contains(part)
    };
    await_until(look, |events| events.len() == expected.len() && events.iter().zip(expected).all(is_like));
}

#[track_caller]
fn await_metric(lab: &Lab, line: &str) {
    await_until(|| lab.get("/metrics").1, |page| page.lines().any(|found| found == line));
}

#[test]
fn confirm_down_goes_by_renewals_and_not_by_clocks_and_can_be_undone() {
    let Some(cluster) = Cluster::start() else { return };
    for (node, renewed) in [("alive", LONG_AGO), ("booting", LONG_AGO), ("off", FAR_AHEAD), ("announced", LONG_AGO)] {
        add_node(&cluster, node, renewed);
    }
    let refusal_while = |node: &str, change: &dyn Fn(u32)| {
        std::thread::scope(|scope| {
            let command = scope.spawn(|| as_operator(&cluster, &format!("node confirm-down {node}")));
            (0..).take_while(|_| !command.is_finished()).for_each(change);
            let ran = command.join().unwrap();
            assert!(ran.code == 1 && !has_marks(&cluster, node) && !is_out_of_service(&cluster, node), "{ran:?}");
            ran.err
        })
    };
    let renew = |count| {
        let spec = json!({ "renewTime": format!("2001-01-01T00:00:01.{count:06}Z") });
        cluster.change("PATCH", &format!("{LEASES}/alive"), json!({ "spec": spec }));
    };
    assert_has(&refusal_while("alive", &renew), &["has just renewed its Lease"]);
    assert_has(&refusal_while("booting", &|count| boot(&cluster, "booting", &count.to_string())), &["booted again"]);

    let confirmed = as_operator(&cluster, "node confirm-down OFF");
    assert_has(&confirmed.err, &["watching the Lease of off for 2s"]);
    assert_has(&confirmed.out, &["it is now out of service"]);
    assert!(is_out_of_service(&cluster, "off"));
    assert_has(&as_operator(&cluster, "node explain Off").out, &["The operator said"]);
    assert_has(&as_operator(&cluster, "node confirm-down --undo Off").out, &["removed its taint", "stay deleted"]);
    assert!(!is_out_of_service(&cluster, "off") && !has_marks(&cluster, "off"));
    assert_has(&as_operator(&cluster, "node confirm-down --undo off").out, &["nobody has said"]);
    await_events(&cluster, "off", &[("OutOfService", "operator has confirmed"), ("BackInService", "withdrawn")]);
    assert_has(&cluster.kubectl("describe node off"), &["OutOfService", "BackInService"]);

    // Before the taint there is only the word to withdraw, and a taint that is someone else's stays.
    announce(&cluster, "announced");
    assert_has(&as_operator(&cluster, "node confirm-down --undo announced").out, &["withdrew the host's word"]);
    announce(&cluster, "announced");
    cluster.kubectl("taint node announced node.kubernetes.io/out-of-service=nodeshutdown:NoExecute");
    let undone = as_operator(&cluster, "node confirm-down --undo announced");
    assert!(undone.code == 1 && undone.err.contains("that dacapo did not add"), "{undone:?}");
    assert!(is_out_of_service(&cluster, "announced") && !has_marks(&cluster, "announced"));
    await_events(&cluster, "announced", &[]);
}

/// Returns how many requests with this verb the API server has answered about a resource.
fn requests(cluster: &Cluster, verb: &str, resource: &str) -> usize {
    let labels = [format!(",resource=\"{resource}\""), format!(",verb=\"{verb}\"")];
    let page = cluster.kubectl("get --raw /metrics");
    let series = page.lines().filter(|line| line.starts_with("apiserver_request_total{"));
    let counts = series.filter(|line| labels.iter().all(|label| line.contains(label)));
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

#[test]
fn agents_report_each_change_of_the_taint_once_and_ask_little() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({ "watchPods": false, "failover": true }));
    for node in ["off", "undone", "untainted"] {
        add_node(&cluster, node, LONG_AGO);
    }
    let count = 4;
    let labs: Vec<Lab> = (0..count).map(|index| cluster.agent(&format!("n{index}"), cluster.port)).collect();
    let _agents: Vec<Running> = labs.iter().map(Lab::daemon).collect();
    let await_all = |line: &str| labs.iter().for_each(|lab| await_metric(lab, line));
    await_all("dacapo_node_watch_healthy 1");

    let kinds = [("GET", "nodes"), ("LIST", "nodes"), ("GET", "leases")];
    let before = kinds.map(|(verb, resource)| requests(&cluster, verb, resource));
    announce(&cluster, "off");
    await_all(r#"dacapo_node_out_of_service{down_node="off"} 1"#);
    let after = kinds.map(|(verb, resource)| requests(&cluster, verb, resource));
    let [gets, lists, readings] = std::array::from_fn(|index| after[index] - before[index]);
    assert_eq!((gets, lists), (0, 0));
    assert!((2..=2 * count).contains(&readings), "{readings}");
    boot(&cluster, "off", "second");
    await_all(r#"dacapo_node_taint_changes_total{change="removed"} 1"#);
    assert!(!labs[0].get("/metrics").1.contains("down_node"));
    await_events(&cluster, "off", &[("OutOfService", "Lease has lapsed"), ("BackInService", "booted again")]);

    // The agents count what an operator does too, and do not put back a taint that anyone has removed.
    announce(&cluster, "undone");
    assert_has(&as_operator(&cluster, "node confirm-down untainted").out, &["now out of service"]);
    await_all(r#"dacapo_node_taint_changes_total{change="added"} 3"#);
    assert_has(&as_operator(&cluster, "node confirm-down --undo undone").out, &["removed its taint"]);
    cluster.kubectl("taint node untainted node.kubernetes.io/out-of-service-");
    await_all(r#"dacapo_node_taint_changes_total{change="removed"} 3"#);
    await_events(&cluster, "untainted", &[("OutOfService", "confirmed"), ("BackInService", "Someone else")]);
    assert!(!["undone", "untainted"].iter().any(|it| has_marks(&cluster, it) || is_out_of_service(&cluster, it)));
}

#[test]
fn an_agent_that_may_not_make_events_still_fails_over_but_not_on_a_word_that_is_withdrawn() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({ "watchPods": false, "failover": true }));
    cluster.kubectl("delete role kube-system-dacapo -n default");
    for node in ["off", "withdrawn"] {
        add_node(&cluster, node, LONG_AGO);
    }
    cluster.change("PATCH", &format!("{LEASES}/withdrawn"), json!({ "spec": { "leaseDurationSeconds": 10 } }));
    let lab = cluster.agent("peer", cluster.port);
    let _agent = lab.daemon();

    announce(&cluster, "withdrawn");
    await_metric(&lab, r#"dacapo_node_out_of_service{down_node="withdrawn"} 0"#);
    assert_eq!(as_operator(&cluster, "node confirm-down --undo withdrawn").code, 0);
    announce(&cluster, "off");
    await_until(|| lab.read("daemon.log"), |log| log.contains("cannot make an Event"));
    assert!(is_out_of_service(&cluster, "off") && !is_out_of_service(&cluster, "withdrawn"));
    assert!(!lab.get("/metrics").1.contains("withdrawn"));
}

#[test]
fn an_agent_on_a_node_with_no_pod_network_goes_on_evicting_and_its_name_ignores_case() {
    let Some(cluster) = have(&["root", "unshare"]).then(Cluster::start).flatten() else { return };
    add_node(&cluster, "healthy", LONG_AGO);
    let taints = ["not-ready", "network-unavailable"]
        .map(|name| json!({ "key": format!("node.kubernetes.io/{name}"), "effect": "NoSchedule" }));
    let conditions =
        json!([{ "type": "Ready", "status": "False" }, { "type": "NetworkUnavailable", "status": "True" }]);
    let metadata = json!({ "name": "broken", "labels": { "pool": "web" } });
    let node = json!({ "metadata": metadata, "spec": { "taints": taints }, "status": { "conditions": conditions } });
    cluster.change("POST", "/api/v1/nodes", node);
    cluster.change("PATCH", "/api/v1/nodes/healthy", json!({ "metadata": { "labels": { "pool": "web" } } }));
    cluster.kubectl("taint node healthy node.kubernetes.io/not-ready-");
    cluster.add_pod("stuck", "broken", "a", json!({}));
    cluster.set_status("stuck", 0, "ContainerCreating", None);
    let policy = "
apiVersion: descheduler/v1alpha1
kind: DeschedulerPolicy
nodeSelector: pool=web
strategies:
  PodLifeTime:
    enabled: true
    params: {nodeFit: true, podLifeTime: {maxPodLifeTimeSeconds: 1, states: [ContainerCreating]}}
";
    cluster.install(json!({ "eviction": { "policy": policy, "dryRun": false, "interval": "300ms" } }));
    let lab = cluster.agent("Broken", cluster.port);
    assert_has(&lab.ok("check --json --config dacapo.toml"), &["\"broken\""]);
    assert_has(&as_operator(&cluster, "node pods --node BROKEN").out, &["stuck"]);

    // As in a pod, the agent has only its service account and variables. There is no name server and no Service.
    lab.configure(&lab.read("dacapo.toml").replace("kubeconfig = 'agent.yaml'\nnode = 'Broken'", ""));
    lab.write("cert", cluster.lab.read("cert"));
    let script = "account=/var/run/secrets/kubernetes.io/serviceaccount
        mount --bind /dev/null /etc/resolv.conf; mount -t tmpfs none /var/run; mkdir -p $account
        cp agent.token $account/token; cp cert $account/ca.crt; printf kube-system > $account/namespace
        exec $DACAPO daemon --config dacapo.toml";
    let mut command = lab.program("unshare", &["--mount", "sh", "-ec", script]);
    command.env("NODE_NAME", "BROKEN").env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    let _agent = lab.daemon_by(command.env("KUBERNETES_SERVICE_PORT", cluster.port.to_string()));
    await_until(|| cluster.get(&format!("{PODS}/stuck")), |pod| pod["metadata"]["deletionTimestamp"].is_string());
}

/// What the script of a [`Host`] begins with. `start CGROUP NAME SCRIPT` runs the script, whose `$0` is the name, in
/// that cgroup, and returns once it has made the file `NAME.up`.
const HOST: &str = r#"
    mkdir -p cgroup; mount -t cgroup2 none cgroup; rm -f *.up *.term *.pid
    start() {
        mkdir -p "cgroup/$1"
        sh -c 'echo $$ > "cgroup/$1/cgroup.procs"; echo $$ > $2.pid; exec sh -c "$3" $2' - "$@" > /dev/null 2>&1 &
        until [ -e $2.up ]; do sleep 0.01; done
    }
    idle=': > $0.up; while :; do sleep 1000 & wait; done'
    polite='trap "echo > $0.term; exit" TERM; '$idle
    deaf='trap "echo > $0.term" TERM; '$idle
    volume() { mkdir -p "$1"; mount -t tmpfs none "$1"; }
    announce() { $DACAPO node announce-shutdown --kubelet-dir k "$@" 2>&1 || echo "exit $?"; }
    report() {
        for name in $(ls *.pid | cut -d. -f1); do
            if grep -qs '^State:.[^Z]' /proc/$(cat $name.pid)/status; then state=alive; else state=dead; fi
            echo "$name is $state$([ ! -e $name.term ] || echo ' after TERM')."
        done
        echo "mounted: $(grep -a " $PWD/k" /proc/self/mountinfo | cut -d' ' -f5 | sed "s|$PWD/||" | sort | tr '\n' ' ')."
    }
"#;

/// The host of the Node `n1`: PID, mount and cgroup namespaces that last for one script.
struct Host {
    cluster: Cluster,
    cgroup: std::path::PathBuf,
}

impl Host {
    fn new() -> Option<Self> {
        let cluster = have(&["root", "cgroups", "unshare"]).then(Cluster::start).flatten()?;
        cluster.change("POST", "/api/v1/nodes", json!({ "metadata": { "name": "n1" } }));
        boot(&cluster, "n1", std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim());
        let cgroup = dacapo::sys::cgroup::own(None).unwrap().join(format!("test-host-{}", std::process::id()));
        std::fs::create_dir(&cgroup).unwrap();
        Some(Self { cluster, cgroup })
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        self.cluster.lab.write("host.sh", format!("{HOST}\n{script}\nreport"));
        self.cluster.lab.sh(&format!(
            "echo $$ > {}/cgroup.procs; export KUBECONFIG=admin.yaml NODE_NAME=N1
            exec timeout -s KILL 100 unshare --pid --kill-child --mount-proc --cgroup sh -e host.sh",
            self.cgroup.display()
        ))
    }

    fn has_announced(&self) -> bool {
        self.cluster.get("/api/v1/nodes/n1")["metadata"]["labels"].to_string().contains("dacapo")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        dacapo::sys::cgroup::remove(&self.cgroup);
    }
}

#[test]
fn stop_pods_ends_the_processes_and_mounts_of_pods_and_of_nothing_else() {
    let Some(host) = Host::new() else { return };
    let out = host.run(
        r#"
        pod=pod0b8f6c1e_52a7_4d0c_9c55_3f1d2e7a9b10
        start kubepods.slice/kubepods-$pod.slice/a.scope systemd "$polite"
        start kubepods/burstable/pod1/a cgroupfs "$polite"
        start kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-besteffort-$pod.slice/a.scope rooted "$polite"
        start system.slice/containerd.service/kubepods-$pod.slice:cri-containerd:a mixed "$polite"
        start kubepods/pod2/a suspended "$polite"; kill -STOP $(cat suspended.pid)
        start system.slice/kubepods-monitor.service unit "$polite"
        start notkubepods.slice/a word "$polite"
        start my.slice/my-kubepods.slice/my-kubepods-podcast.slice slice "$polite"

        volume k; volume k/pods; volume k/podsmore/v; volume k/plugins/csi/globalmount
        volume k/pods/p/nested; volume k/pods/p/nested/inner
        volume k/pods/p/stacked; volume k/pods/p/stacked/under; volume k/pods/p/stacked
        volume "k/pods/p/$(printf 'a b\tc\\040d\ne\377')"
        touch file k/pods/p/file; mount --bind file k/pods/p/file
        volume k/other/v; volume k/pods/p/hiding/link/v; volume k/pods/p/hiding; ln -s $PWD/k/other k/pods/p/hiding/link
        start kubepods/pod3/a stubborn "exec 3> k/pods/p/nested/open; $deaf"

        mkdir cgroup/kubepods/own
        sh -c 'echo $$ > cgroup/kubepods/own/cgroup.procs
            exec $DACAPO node announce-shutdown --kubelet-dir k --stop-pods --grace 3s'
        "#,
    );
    for name in ["systemd", "cgroupfs", "rooted", "mixed", "suspended", "stubborn"] {
        assert_has(&out, &[&format!("{name} is dead after TERM.")]);
    }
    assert_has(&out, &["unit is alive.", "word is alive.", "slice is alive."]);
    assert_has(&out, &["announced that n1 is powering off", "mounted: k k/other/v k/pods k/podsmore/v ."]);
    assert!(host.has_announced());

    // Where the kubelet's folder is a shared bind mount of itself, each volume is listed twice.
    let out = host.run(
        "volume k; mount --make-shared k; mkdir k/pods; mount --bind k/pods k/pods
        volume k/pods/p/nested; volume k/pods/p/nested/inner; announce --stop-pods",
    );
    assert_has(&out, &["announced", "mounted: k k/pods ."]);

    // The grace ends with the last workload, and `pause` outlives that.
    let out = host.run(
        r#"
        cp $(command -v sleep) pause
        start kubepods/pod1/sandbox sandbox ': > $0.up; exec ./pause 1000'
        until grep -q pause /proc/$(cat sandbox.pid)/comm; do :; done
        start kubepods/pod1/a slow 'trap "sleep 1; grep -q ^State:.S /proc/$(cat sandbox.pid)/status && echo > $0.term; exit" TERM; '"$idle"
        announce --stop-pods --grace 1h
        "#,
    );
    assert_has(&out, &["announced", "sandbox is dead.", "slow is dead after TERM."]);
}

#[test]
fn stop_pods_announces_nothing_while_anything_is_left() {
    let Some(host) = Host::new() else { return };
    let untouched = ["app is alive.", "mounted: k/pods/p/v ."];
    let cases: [(&str, &[&str], &[&str]); 7] = [
        (
            "cp $(command -v sleep) kubelet; ./kubelet 1000 & until grep -q kubelet /proc/$!/comm; do :; done
            announce --stop-pods --grace 0s --timeout 1s",
            &["the kubelet is still running", "exit 1"],
            &untouched,
        ),
        (
            "printf '#!/bin/sh\necho 7 reboot.target start waiting' > systemctl; chmod +x systemctl; PATH=.:$PATH
            announce --stop-pods --grace 0s --if-powering-off",
            &["not powering off"],
            &untouched,
        ),
        ("announce --timeout 1s", &["a pod's process is still running", "exit 1"], &untouched),
        ("announce --grace 0s", &["--stop-pods", "exit 2"], &untouched),
        (
            r#"start kubepods/pod2/a stubborn "$deaf"; announce --stop-pods --grace 1h --timeout 2s"#,
            &["a pod's process is still running", "exit 1"],
            &["stubborn is alive after TERM.", "mounted: k/pods/p/v ."],
        ),
        (
            "exec 3> k/pods/p/v/open; announce --stop-pods --timeout 3s",
            &["k/pods/p/v: device or resource busy", "exit 1"],
            &["app is dead after TERM.", "mounted: k/pods/p/v ."],
        ),
        (
            // Nothing answers for this FUSE mount, so whatever touches it hangs.
            "mkdir -p k/pods/p/hung; exec 3<> /dev/fuse
            mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none k/pods/p/hung
            announce --stop-pods --timeout 3s",
            &["k/pods/p/hung: its sync or unmount has not finished", "exit 1"],
            &["mounted: k/pods/p/hung ."],
        ),
    ];
    for (script, said, left) in cases {
        let out = host.run(&format!("volume k/pods/p/v; start kubepods/pod1/a app \"$polite\"\n{script}"));
        assert_has(&out, &[said, left].concat());
        assert!(!host.has_announced(), "{script}");
    }
}
