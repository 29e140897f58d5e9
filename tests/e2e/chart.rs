//! The Helm chart: its values, its permissions and its admission policies.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::cluster::*;
use crate::docs::page;
use crate::lab::*;
use crate::releases::{FIRST_RELEASE, have_history};

const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/dacapo";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const POLICY: &str = "
apiVersion: descheduler/v1alpha1
kind: DeschedulerPolicy
strategies:
  PodLifeTime: {enabled: true, params: {maxPodLifeTimeSeconds: 1, podStatusPhases: [Pending]}}
";

fn chart() -> String {
    format!("{REPO}/packaging/helm/dacapo")
}

fn template(lab: &Lab, flags: &str) -> Ran {
    let line = format!("helm template dacapo {} --kube-version 1.34.0 {flags}", chart());
    run(&mut lab.program("sh", &["-c", &line]))
}

fn helm(cluster: &Cluster, line: &str) {
    cluster.lab.sh(&format!("KUBECACHEDIR=cache helm --kubeconfig admin.yaml -n kube-system {line}"));
}

#[test]
fn a_value_that_is_unknown_or_cannot_work_is_refused() {
    if !have(&["helm"]) {
        return;
    }
    let lab = Lab::new();
    let tables = [
        "",
        "image.",
        "imagePullSecrets[0].",
        "eviction.",
        "eviction.owner.",
        "admissionPolicy.",
        "apiServer.",
        "podMonitor.",
        "prometheusRule.",
        "updateStrategy.",
        "updateStrategy.rollingUpdate.",
    ];
    let typos = tables.iter().enumerate().map(|(index, table)| format!("--set '{table}typo{index}x=1' "));
    let errors = template(&lab, &String::from_iter(typos)).err;
    for index in 0..tables.len() {
        assert_has(&errors, &[&format!("typo{index}x")]);
    }
    for (setting, said) in [
        ("updateStrategy.rollingUpdate.maxSurge=1", "maxSurge"),
        ("eviction.owner.limit=0", "limit"),
        ("eviction.owner.wait=soon", "wait"),
        ("eviction.owner.resetAfter=0s", "resetAfter"),
        ("image.digest=abc", "digest"),
        ("enabled=false", "enabled"),
        (r"podLabels.app\.kubernetes\.io/name=other", "podLabels"),
        ("apiServer.host=https://api.test,apiServer.port=443", "host"),
        ("apiServer.host=api.test:443,apiServer.port=443", "host"),
        ("apiServer.host=api.test", "give both"),
        ("apiServer.port=6443", "give both"),
        ("listenAddress=127.0.0.1,podMonitor.enabled=false", "set hostNetwork=true"),
        ("listenAddress=127.0.0.1,hostNetwork=true", "podMonitor.enabled=false"),
    ] {
        let ran = template(&lab, &format!("--set '{setting}'"));
        assert!(ran.code == 1 && ran.err.contains(said), "{setting}: {ran:#?}");
    }
}

#[test]
fn values_choose_what_is_rendered_and_the_chart_can_be_a_subchart() {
    if !have(&["helm"]) {
        return;
    }
    let lab = Lab::new();
    lab.write("numbers.yaml", "image: {tag: 20250101}\npodLabels: {build: 20250102}");
    for (flags, part, is_there) in [
        ("", "kind: ValidatingAdmissionPolicy", true),
        ("--kube-version 1.30.1-eks-1", "kind: ValidatingAdmissionPolicy", true),
        ("--kube-version 1.29.9", "ValidatingAdmissionPolicy", false),
        ("--set admissionPolicy.enabled=false,singletonLeases={a}", "ValidatingAdmissionPolicy", false),
        ("", "hostNetwork", false),
        ("", "compact_metrics", false),
        ("--set eviction.policy.kind=DeschedulerPolicy", "eviction.owner", false),
        ("--set compactMetrics=true", "watch_pods = true\n    compact_metrics = true\n", true),
        ("--set image.tag=7", "\"dacapo:7\"", true),
        ("-f numbers.yaml", "\"dacapo:20250101\"", true),
        ("-f numbers.yaml", "build: \"20250102\"", true),
        ("--set podMonitor=null --api-versions monitoring.coreos.com/v1", "PodMonitor", false),
        ("--set-string port=9000", "listen = \":9000\"", true),
        ("--set listenAddress=::", "listen = \"[::]:9757\"", true),
        ("--set apiServer.host=fd00::1,apiServer.port=443", "value: \"fd00::1\"", true),
        ("--set updateStrategy.type=OnDelete", "rollingUpdate", false),
        ("--set-json 'tolerations=[]'", "tolerations: []", true),
    ] {
        let ran = template(&lab, flags);
        assert_eq!((ran.code, ran.out.contains(part)), (0, is_there), "{flags}: {part}: {}", ran.err);
    }

    assert!(!template(&lab, "--set eviction.policy.kind=DeschedulerPolicy").err.contains("Ignoring"));

    let alerts = page("packaging/prometheus/alerts.yml").trim_end().replace('\n', "\n  ");
    assert_has(&template(&lab, "--set prometheusRule.enabled=true").out, &[&alerts]);

    let dependency = json!({ "name": "dacapo", "version": "*", "condition": "dacapo.enabled" });
    let parent = json!({ "apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency] });
    lab.write("parent/Chart.yaml", parent.to_string());
    lab.sh(&format!("helm lint --strict --kube-version 1.34.0 {0}; helm package {0} -d parent/charts", chart()));
    for is_enabled in [true, false] {
        let out =
            lab.sh(&format!("helm template parent --kube-version 1.34.0 --set global.a=b,dacapo.enabled={is_enabled}"));
        assert_eq!(out.contains("kind: DaemonSet"), is_enabled);
    }
}

#[test]
fn the_manual_has_every_value() {
    let schema: Value = serde_json::from_str(&page("packaging/helm/dacapo/values.schema.json")).unwrap();
    let (manual, mut tables) = (page("docs/chart.md"), vec![(String::new(), &schema)]);
    while let Some((prefix, table)) = tables.pop() {
        for (name, value) in table["properties"].as_object().unwrap() {
            let value = value["$ref"].as_str().map_or(value, |link| schema.pointer(&link[1..]).unwrap());
            if value["additionalProperties"] == false {
                tables.push((format!("{prefix}{name}."), value));
            } else {
                assert_has(&manual, &[&format!("`{prefix}{name}`")]);
            }
        }
    }
}

#[test]
fn the_packaged_chart_upgrades_an_older_release_and_its_values_reach_the_cluster() {
    let Some(cluster) = have(&["git", "promtool"]).then(Cluster::start).flatten() else { return };
    let lab = &cluster.lab;
    if !have_history(lab) {
        return;
    }
    lab.sh(&format!("git -C {REPO} archive {FIRST_RELEASE} packaging/helm | tar x"));
    lab.sh(&format!("helm package {}; mv dacapo-*.tgz new.tgz", chart()));
    let pod = || cluster.get(DAEMON_SET)["spec"]["template"].take();

    helm(&cluster, "install dacapo packaging/helm/dacapo --set failover=true,image.tag=1");
    let before = pod();
    helm(&cluster, "upgrade dacapo new.tgz --reuse-values");
    assert_eq!(pod()["spec"], before["spec"]);
    assert_has(&cluster.kubectl("get validatingadmissionpolicybindings"), &["kube-system-dacapo-nodes"]);

    define_prometheus_rules(&cluster);
    let digest = format!("sha256:{}", "0".repeat(64));
    let term = json!({ "matchExpressions": [{ "key": "pool", "operator": "Exists" }] });
    let values = json!({
        "image": { "repository": "registry.test/dacapo", "digest": digest },
        "imagePullSecrets": [{ "name": "registry" }],
        "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } } },
        "tolerations": [{ "key": "gpu", "operator": "Exists" }],
        "updateStrategy": { "rollingUpdate": { "maxUnavailable": "10%" } },
        "hostNetwork": true,
        "listenAddress": "127.0.0.1",
        "podMonitor": { "enabled": false },
        "failover": true,
        "podLabels": { "team": 7 },
        "podAnnotations": { "note": "two\nlines: \"{{ quoted }}\"" },
        "podSecurityContext": { "seLinuxOptions": { "type": "spc_t" } },
        "extraEnv": [{ "name": "NO_PROXY", "value": "*" }],
        "extraVolumes": [{ "name": "more", "emptyDir": {} }],
        "extraVolumeMounts": [{ "name": "more", "mountPath": "/more" }],
        "prometheusRule": { "enabled": true, "labels": { "release": "prometheus" } },
    });
    lab.write("values.json", values.to_string());
    helm(&cluster, "upgrade dacapo new.tgz -f values.json");
    let pod = pod();
    for (place, expected) in [
        ("/metadata/labels/team", &json!("7")),
        ("/metadata/annotations/note", &values["podAnnotations"]["note"]),
        ("/spec/imagePullSecrets", &values["imagePullSecrets"]),
        ("/spec/affinity", &values["affinity"]),
        ("/spec/hostNetwork", &json!(true)),
        ("/spec/dnsPolicy", &json!("Default")),
        ("/spec/securityContext", &values["podSecurityContext"]),
        ("/spec/volumes/3", &values["extraVolumes"][0]),
        ("/spec/containers/0/image", &json!(format!("registry.test/dacapo@{digest}"))),
        ("/spec/containers/0/env/2", &values["extraEnv"][0]),
        ("/spec/containers/0/volumeMounts/3", &values["extraVolumeMounts"][0]),
        ("/spec/containers/0/livenessProbe/httpGet/host", &values["listenAddress"]),
        ("/spec/containers/0/readinessProbe/httpGet/host", &values["listenAddress"]),
    ] {
        assert_eq!(pod.pointer(place), Some(expected), "{place}");
    }
    assert_eq!(
        Vec::from_iter(pod["spec"]["tolerations"].as_array().unwrap().iter().map(|it| text(&it["key"]))),
        ["gpu", "node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable", OUT_OF_SERVICE]
    );
    assert_eq!(
        cluster.get(DAEMON_SET)["spec"]["updateStrategy"]["rollingUpdate"],
        json!({ "maxSurge": 0, "maxUnavailable": "10%" })
    );

    let rule = cluster.get("/apis/monitoring.coreos.com/v1/namespaces/kube-system/prometheusrules/dacapo");
    assert_eq!(rule["metadata"]["labels"]["release"], "prometheus");
    lab.write("rules.json", rule["spec"].to_string());
    let count = page("packaging/prometheus/alerts.yml").matches("- alert: ").count();
    assert_has(&lab.sh("promtool check rules rules.json"), &[&format!("SUCCESS: {count} rules found")]);
}

/// This stands in for the Prometheus operator's CRD, and checks nothing.
fn define_prometheus_rules(cluster: &Cluster) {
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let spec = json!({
        "group": "monitoring.coreos.com", "scope": "Namespaced",
        "names": { "kind": "PrometheusRule", "plural": "prometheusrules" },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    });
    let definition = json!({ "metadata": { "name": "prometheusrules.monitoring.coreos.com" }, "spec": spec });
    cluster.change("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    await_until(|| cluster.get("/apis/monitoring.coreos.com/v1").to_string(), |it| it.contains("prometheusrules"));
}

#[test]
fn agents_are_held_to_their_own_marks_and_leases() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.install(json!({ "failover": true, "singletonLeases": ["one"] }));
    cluster.kubectl("create clusterrolebinding other --clusterrole kube-system-dacapo --serviceaccount default:dacapo");
    check_nodes(&cluster);
    check_leases(&cluster);
}

fn check_nodes(cluster: &Cluster) {
    let (then, now) = ("2026-01-01T00:00:00Z", "2026-02-02T00:00:00Z");
    let taint =
        |at: &str| json!({ "key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute", "timeAdded": at });
    let untimed = json!({ "key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute" });
    let (gpu, not_ready) = (
        json!({ "key": "gpu", "effect": "NoSchedule" }),
        json!({ "key": "node.kubernetes.io/not-ready", "effect": "NoSchedule" }),
    );
    let owner = json!({ "apiVersion": "v1", "kind": "Node", "name": "other", "uid": "other" });
    let marks = |at: Option<&str>, taints: Value| json!({ "metadata": { "annotations": { "dacapo/tainted-at": at } }, "spec": { "taints": taints } });
    let metadata = |field: &str, value: Value| json!({ "metadata": { field: value } });
    let spec = |field: &str, value: Value| json!({ "spec": { field: value } });
    let full = json!({
        "metadata": { "labels": { "zone": "a" }, "annotations": { "note": "a" }, "finalizers": ["a.test/b"], "ownerReferences": [owner] },
        "spec": { "unschedulable": true, "taints": [gpu, not_ready] },
    });
    for (name, state) in [
        ("bare", spec("taints", Value::Null)),
        ("full", full),
        ("ours", marks(Some(then), json!([gpu, taint(then)]))),
        ("theirs", marks(None, json!([taint(then)]))),
        ("replaced", marks(Some(now), json!([taint(then)]))),
        ("untimed", marks(Some(""), json!([untimed]))),
    ] {
        cluster.change("POST", "/api/v1/nodes", metadata("name", json!(name)));
        cluster.change("PATCH", &format!("/api/v1/nodes/{name}"), state);
    }

    let mut other_value = taint(now);
    other_value["value"] = json!("other");
    let cases = [
        ("bare", metadata("labels", json!({ "dacapo/shutdown": "true" })), None),
        ("full", metadata("annotations", json!({ "dacapo/of-a-newer-release": "a" })), None),
        ("bare", marks(Some(now), json!([taint(now)])), None),
        ("full", marks(Some(now), json!([gpu, not_ready, taint(now)])), None),
        ("ours", marks(None, json!([gpu])), None),
        ("replaced", marks(None, json!([taint(then)])), None),
        ("bare", metadata("labels", json!({ "zone": "" })), Some("no label")),
        ("full", metadata("labels", json!({ "zone": "b" })), Some("no label")),
        ("full", metadata("labels", Value::Null), Some("no label")),
        ("bare", metadata("annotations", json!({ "not.dacapo/note": "a" })), Some("no annotation")),
        ("full", metadata("annotations", json!({ "note": "b" })), Some("no annotation")),
        ("full", metadata("annotations", Value::Null), Some("no annotation")),
        ("bare", metadata("finalizers", json!(["a.test/b"])), Some("no metadata")),
        ("full", metadata("finalizers", Value::Null), Some("no metadata")),
        ("bare", metadata("ownerReferences", json!([owner])), Some("no metadata")),
        ("full", metadata("ownerReferences", Value::Null), Some("no metadata")),
        ("bare", spec("unschedulable", json!(true)), Some("nothing in the spec")),
        ("full", spec("unschedulable", json!(false)), Some("nothing in the spec")),
        ("bare", spec("providerID", json!("a://b")), Some("nothing in the spec")),
        ("bare", spec("taints", json!([gpu])), Some("no taint")),
        ("full", spec("taints", json!([gpu])), Some("no taint")),
        ("full", spec("taints", json!([{ "key": "gpu", "effect": "NoExecute" }, not_ready])), Some("no taint")),
        ("bare", marks(None, json!([taint(now)])), Some("no taint")),
        ("bare", marks(Some(now), json!([other_value])), Some("no taint")),
        ("ours", marks(None, Value::Null), Some("no taint")),
        ("theirs", marks(None, Value::Null), Some("no taint")),
        ("theirs", marks(Some(then), json!([taint(then)])), Some("no taint")),
        ("theirs", marks(Some(then), Value::Null), Some("no taint")),
        ("theirs", marks(Some(now), json!([taint(now)])), Some("no taint")),
        ("replaced", marks(None, Value::Null), Some("no taint")),
        ("untimed", marks(None, Value::Null), Some("no taint")),
    ];
    for (node, patch, refusal) in cases {
        let (path, patch) = (format!("/api/v1/nodes/{node}?dryRun=All"), patch.to_string());
        let answer = cluster.call_as(AGENT, "PATCH", &path, &patch);
        match refusal {
            None => assert_eq!(answer["kind"], "Node", "{node} {patch}: {answer}"),
            Some(refusal) => assert!(
                answer["code"] == 403 && text(&answer["message"]).contains(&format!("may change {refusal}")),
                "{node} {patch}: {answer}"
            ),
        }
        let answer = cluster.call_as("system:serviceaccount:default:dacapo", "PATCH", &path, &patch);
        assert_eq!(answer["kind"], "Node", "{node} {patch}: {answer}");
    }
}

fn check_leases(cluster: &Cluster) {
    let leases = |namespace: &str| format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
    let create = |metadata: Value| {
        cluster.call_as(AGENT, "POST", &leases("kube-system"), &json!({ "metadata": metadata }).to_string())
    };
    assert_eq!(create(json!({ "name": "one" }))["kind"], "Lease");
    for metadata in [json!({ "name": "two" }), json!({ "generateName": "one" })] {
        assert_has(text(&create(metadata)["message"]), &["may create no Lease but their own"]);
    }
    cluster.change("POST", &leases("kube-system"), json!({ "metadata": { "name": "two" } }));

    for (path, kind) in [
        (leases("kube-system") + "?fieldSelector=metadata.name%3Done", "LeaseList"),
        (leases("kube-system") + "?fieldSelector=metadata.name%3Dtwo", "Status"),
        (leases("kube-system"), "Status"),
        (leases("kube-node-lease"), "Status"),
    ] {
        assert_eq!(cluster.call_as(AGENT, "GET", &path, "")["kind"], kind, "{path}");
    }
    for (request, answer) in [
        ("watch leases/one -n kube-system", "yes"),
        ("get leases -n kube-node-lease", "yes"),
        ("watch leases -n kube-node-lease", "no"),
        ("update leases -n kube-node-lease", "no"),
        ("create events.events.k8s.io -n default", "yes"),
        ("create events.events.k8s.io -n kube-system", "no"),
    ] {
        let line =
            format!("kubectl --kubeconfig admin.yaml --cache-dir cache auth can-i {request} --as {AGENT} || true");
        assert_eq!(cluster.lab.sh(&line).trim(), answer, "{request}");
    }
}

#[test]
fn an_agent_on_the_hosts_network_evicts_though_its_node_is_not_ready_and_the_service_is_dead() {
    let Some(cluster) = have(&["root", "unshare"]).then(Cluster::start).flatten() else { return };
    // With these settings the agent reads its own Node, and the others.
    let policy = POLICY.replace("params: {", "params: {nodeFit: true, ") + "nodeSelector: pool=web";
    let owner = json!({ "wait": 0, "limit": 2_000_000, "resetAfter": "2h" });
    cluster.install(json!({
        "hostNetwork": true,
        "apiServer": { "host": "127.0.0.1", "port": cluster.port },
        "failover": true,
        "eviction": { "policy": policy, "dryRun": false, "interval": "300ms", "owner": owner },
    }));
    let conditions = |ready: &str, is_unavailable: &str| json!([{ "type": "Ready", "status": ready }, { "type": "NetworkUnavailable", "status": is_unavailable }]);
    let taints = ["not-ready", "network-unavailable"]
        .map(|key| json!({ "key": format!("node.kubernetes.io/{key}"), "effect": "NoSchedule" }));
    for (name, taints, conditions) in
        [("n1", &taints[..], conditions("False", "True")), ("n2", &[], conditions("True", "False"))]
    {
        let metadata = json!({ "name": name, "labels": { "pool": "web" } });
        cluster.change(
            "POST",
            "/api/v1/nodes",
            json!({ "metadata": metadata, "status": { "conditions": conditions } }),
        );
        cluster.change("PATCH", &format!("/api/v1/nodes/{name}"), json!({ "spec": { "taints": taints } }));
    }
    for name in ["first", "second"] {
        cluster.add_pod(name, "n1", "web", json!({}));
        cluster.set_status(name, 0, "ContainerCreating", None);
    }
    let lab = cluster.agent("n1", cluster.port);
    lab.configure(&lab.read("dacapo.toml").replace("kubeconfig = 'agent.yaml'", ""));
    assert_has(&lab.read("dacapo.toml"), &["owner.wait = 0\n", "owner.limit = 2000000\n", "reset_after = \"2h\"\n"]);

    // The service account is where a pod has it, and nothing answers at the Service's address.
    let script = format!(
        "mount -t tmpfs none /var/run; account=/var/run/secrets/kubernetes.io/serviceaccount; mkdir -p $account
        cp agent.token $account/token; cp {:?} $account/ca.crt; printf kube-system > $account/namespace
        exec $DACAPO daemon --config dacapo.toml",
        cluster.lab.path("cert")
    );
    let mut agent = lab.program("unshare", &["--mount", "sh", "-ec", &script]);
    agent.env("KUBERNETES_SERVICE_HOST", "127.0.0.1").env("KUBERNETES_SERVICE_PORT", free_port().to_string());
    for variable in cluster.get(DAEMON_SET)["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap() {
        if text(&variable["name"]).starts_with("KUBERNETES_") {
            agent.env(text(&variable["name"]), text(&variable["value"]));
        }
    }
    let _agent = lab.daemon_by(agent.stdout(Stdio::null()));
    for name in ["first", "second"] {
        await_until(
            || cluster.get(&format!("{PODS}/{name}"))["metadata"]["deletionTimestamp"].take(),
            Value::is_string,
        );
    }
}
