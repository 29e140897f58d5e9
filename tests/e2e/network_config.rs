//! Networks, ports and Services, as `check` reads them.

use dacapo::config::{DaemonPid, Input, ReportStyle, Setting};
use dacapo::spec::Subnet;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::docs::page;
use crate::lab::*;

const EXAMPLE: &str = "config/examples/manifests/three-tier.yaml";
const PRIVATE: &str = "--network private";

/// `check` refuses a private network on a machine that could not have one.
fn have_network() -> bool {
    let obstacles = dacapo::network::host::obstacles(Subnet::default(), None);
    if !obstacles.is_empty() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "{obstacles:?}");
        eprintln!("skipped: {obstacles:?}");
    }
    obstacles.is_empty()
}

fn lab(toml: &str, yaml: &str) -> Lab {
    let lab = Lab::with(&format!("include = '*.yaml'\n{toml}"));
    lab.write("a.yaml", yaml);
    lab
}

fn settings(toml: &str, yaml: &str, flags: &str) -> (Value, String) {
    let ran = lab(toml, yaml).dacapo(&format!("check --config dacapo.toml --json {flags}"));
    assert_eq!(ran.code, 0, "{}", ran.err);
    (serde_json::from_str(&ran.out).unwrap(), ran.err)
}

fn errors(toml: &str, yaml: &str, flags: &str) -> String {
    lab(toml, yaml).fails(&format!("check --config dacapo.toml {flags}"), 2)
}

fn container<'a>(spec: &'a Value, name: &str) -> &'a Value {
    let container = &spec["processes"][name];
    assert!(container["image"].is_string(), "{name} in {spec}");
    container
}

fn service<'a>(spec: &'a Value, name: &str) -> &'a Value {
    spec["services"].as_array().unwrap().iter().find(|service| service["name"] == name).expect(name)
}

fn each(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

fn host_port(address: &str, port: u16) -> Value {
    json!({ "address": address, "port": port, "protocol": "tcp" })
}

/// Returns a workload with the label `app: NAME`. Each text has more fields, of the workload, its pod and its container.
fn workload(kind: &str, name: &str, [spec, pod, container]: [&str; 3]) -> String {
    format!(
        "---\n{{kind: {kind}, metadata: {{name: {name}}}, spec: {{template: {{metadata: {{labels: {{app: {name}}}}}, \
         spec: {{containers: [{{name: c, image: x, {container}}}], {pod}}}}}, {spec}}}}}\n"
    )
}

fn service_of(name: &str, spec: &str) -> String {
    format!("---\n{{kind: Service, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n")
}

#[test]
fn a_pods_members_share_its_network_ports_and_name() {
    if !have_network() {
        return;
    }
    let toml = "pod.Shop = { init = 'setup', sidecars = 'proxy', main = 'app', ports = ['53:53/udp'] }
        [process]
        setup.image = 'x'
        proxy = { image = 'x', network = 'private', ports = 'localhost:8080:80' }
        app.image = 'x'
        outside.image = 'x'";
    let (spec, _) = settings(toml, "", "");
    let ports = json!([
        { "address": "0.0.0.0", "port": 53, "protocol": "udp", "container_port": 53 },
        { "address": "127.0.0.1", "port": 8080, "protocol": "tcp", "container_port": 80 },
    ]);
    for member in ["setup", "proxy", "app"].map(|name| container(&spec, name)) {
        assert_eq!(
            member["network"],
            json!({ "pod": "Shop", "namespace": "default", "ports": ports, "named_ports": {} })
        );
        assert_eq!(member["hostname"], "Shop");
    }
    assert_eq!(container(&spec, "outside")["network"], Value::Null);
    assert_eq!(each(&spec["services"], "name"), json!(["app", "proxy", "setup", "shop"]));
    let pods = json!([{ "pod": "Shop", "members": ["proxy", "app"], "hostname": null, "named_ports": {} }]);
    for service in spec["services"].as_array().unwrap() {
        assert_eq!(
            json!([service["kind"], service["publish_not_ready"], service["pods"]]),
            json!(["AllPorts", true, pods])
        );
    }
}

#[test]
fn a_port_that_replicas_share_is_their_services() {
    if !have_network() {
        return;
    }
    let toml = "process.web = { image = 'x', replicas = 2, ports = ['8080:80', '{replica+9000}:90'] }";
    let yaml = workload(
        "Deployment",
        "api",
        ["replicas: 2", "", "ports: [{containerPort: 80, hostPort: 81, hostIP: 127.0.0.1}]"],
    );
    let (spec, warnings) = settings(toml, &yaml, PRIVATE);
    assert!(!warnings.contains("declare"), "{warnings}");
    let (second, web) = (container(&spec, "web:1"), service(&spec, "web"));
    assert_eq!(json!([second["hostname"], each(&second["network"]["ports"], "port")]), json!(["web-1", [9001]]));
    assert_eq!(json!([web["publish_not_ready"], each(&web["pods"], "hostname")]), json!([false, ["web-0", "web-1"]]));
    assert_eq!(web["ports"][0]["published"], json!([host_port("0.0.0.0", 8080)]));
    let implied = service(&spec, "_ports.api");
    assert_eq!(implied["ports"][0]["published"], json!([host_port("127.0.0.1", 81)]));
    assert_eq!(each(&implied["pods"], "members"), json!([["api.c:0"], ["api.c:1"]]));
    assert_eq!(container(&spec, "api.c:0")["network"]["ports"], json!([]));

    let (spec, warnings) =
        settings(toml, &service_of("web", "type: ExternalName, externalName: Web.Example."), PRIVATE);
    assert_has(&warnings, &["the name \"web\" will not lead to it", "a.yaml:2"]);
    assert_eq!(service(&spec, "web")["kind"], json!({ "ExternalName": "web.example" }));
    assert_eq!(service(&spec, "_ports.web")["ports"][0]["published"], json!([host_port("0.0.0.0", 8080)]));
}

#[test]
fn a_default_passes_over_what_must_be_on_the_hosts_network() {
    if !have_network() {
        return;
    }
    let toml = "defaults.network = 'private'
        pod.mixed.main = ['script', 'beside']
        [process]
        script.command = 'true'
        lone.command = 'true'
        beside.image = 'x'
        chosen = { image = 'x', network = 'host' }
        nightly = { image = 'x', schedule.cron = '@daily' }";
    let yaml = workload("Deployment", "a", [""; 3]) + &workload("Deployment", "b", ["", "hostNetwork: true", ""]);
    let (spec, warnings) = settings(toml, &(yaml + &service_of("b", "selector: {app: b}, ports: [{port: 80}]")), "");
    assert_has(&warnings, &["pod \"mixed\": it stays on the host's network, because \"script\""]);
    let pods = ["beside", "chosen", "b.c", "nightly", "a.c"].map(|name| &container(&spec, name)["network"]["pod"]);
    assert_eq!(json!(pods), json!([null, null, null, "nightly", "a"]));
    assert_eq!(each(&spec["services"], "name"), json!(["b", "nightly"]));
    assert_eq!(each(&service(&spec, "b")["pods"], "pod"), json!(["b"]));
}

#[test]
fn mistakes_in_toml_are_errors_that_name_their_cause() {
    let ports = |ports: &str| format!("process.a = {{ image = 'x', network = 'private', ports = [{ports}] }}\n");
    let subnet = |subnet: &str| format!("daemon.subnet = '{subnet}'\n");
    let replicas =
        |ports: &str| format!("process.a = {{ image = 'x', network = 'private', replicas = 6, ports = [{ports}] }}\n");
    let seven: String = (0..7).map(|index| format!("process.m{index}.image = 'x'\n")).collect();
    for (toml, expected) in [
        (ports("80"), "as in \"80:80\""),
        (ports("'127.0.0.1:80'"), "as in \"80:80\""),
        (ports("'[::1]:80:80'"), "only IPv4"),
        (ports("'80-90:80-90'"), "a range"),
        (ports("'0:80'"), "from 1 to 65535"),
        (ports("'80:80/sctp'"), "neither tcp nor udp"),
        (ports("'web:80:80'"), "IPv4 address"),
        (ports("'{replica+80}:80'"), "only where there are replicas"),
        (replicas("'{replica+65534}:80'"), "from 1 to 65535"),
        (replicas("'80:{replica+80}'"), "the same port of their own"),
        (ports("'80:80', '127.0.0.1:80:81'"), "127.0.0.1:80/tcp is taken by process \"a\" at"),
        (ports("'80:80'") + "daemon.listen = '127.0.0.1:80'", "taken by daemon.listen at"),
        (ports("'80:80'") + "process.b = { command = 'true', sockets = '80' }", "a socket of process \"b\" at"),
        (ports("") + "process.A = { image = 'x', network = 'private' }", "ignore case"),
        (ports("") + "pod.a.main = 'b'\nprocess.b.image = 'x'", "has the same name"),
        ("process.a = { image = 'x', ports = '80:80' }".into(), "network = \"private\""),
        ("pod.p = { main = 'a', ports = '80:80' }\nprocess.a.image = 'x'".into(), "network = \"private\""),
        ("process.a = { command = 'true', network = 'private' }".into(), "only a container"),
        ("pod.p = { main = 'a', network = 'private' }\nprocess.a.command = 'true'".into(), "it is a host process"),
        (ports("") + "pod.p = { main = 'a', network = 'host' }", "but its pod \"p\" has \"host\""),
        (subnet("10.0.0.0/8"), "from /16 to /28"),
        (subnet("10.1.2.3/24"), "the subnet is 10.1.2.0/24"),
        (subnet("127.1.0.0/16"), "loopback"),
        (subnet("224.1.0.0/16"), "multicast"),
        (subnet("169.254.0.0/16"), "link-local"),
        (subnet("fd00::/16"), "not an IPv4 subnet"),
        (subnet("10.213.0.0/28") + &replicas(""), "room for 5 pods, not 6"),
        (
            subnet("10.213.0.0/28")
                + &seven
                + "pod.p = { network = 'private', main = ['m0', 'm1', 'm2', 'm3', 'm4', 'm5'] }",
            "room for 6 Services, not 7",
        ),
    ] {
        assert_has(&errors(&toml, "", ""), &[expected]);
    }
    assert_has(&errors("", "", "--network privat"), &["--network", "did you mean \"private\""]);
}

#[test]
fn services_select_pods_by_label_and_a_stateful_sets_by_name() {
    if !have_network() {
        return;
    }
    let yaml = [
        workload(
            "StatefulSet",
            "db",
            ["replicas: 3, serviceName: db", "", "ports: [{name: sql, containerPort: 5432}]"],
        ),
        workload("StatefulSet", "one", ["serviceName: one", "", ""]),
        workload("Deployment", "named", ["", "hostname: mail, subdomain: named", ""]),
        service_of("db", "clusterIP: None, selector: {app: db}, publishNotReadyAddresses: true"),
        service_of("one", "clusterIP: None, selector: {app: one}"),
        service_of("named", "clusterIP: None, selector: {app: named}"),
        service_of(
            "first",
            "selector: {statefulset.kubernetes.io/pod-name: db-0}, ports: [{port: 1, targetPort: sql}]",
        ),
        service_of(
            "last",
            "selector: {app: db, apps.kubernetes.io/pod-index: '2'}, ports: [{port: 53, protocol: UDP}]",
        ),
        service_of("far, namespace: other", "selector: {app: db}, ports: [{port: 1}]"),
        service_of("both", "selector: {app: db, tier: back}, ports: [{port: 1}]"),
    ];
    let (spec, warnings) = settings("", &yaml.concat(), PRIVATE);
    let of_pods = |name, key| each(&service(&spec, name)["pods"], key);
    let db = service(&spec, "db");
    assert_eq!(json!([db["kind"], db["publish_not_ready"]]), json!(["Headless", true]));
    let hostnames = ["db", "one", "named", "first"].map(|name| of_pods(name, "hostname"));
    assert_eq!(json!(hostnames), json!([["db-0", "db-1", "db-2"], ["one-0"], ["mail"], [null]]));
    assert_eq!(container(&spec, "one.c")["hostname"], "one-0");
    assert_eq!(
        json!(["first", "last", "far", "both"].map(|name| of_pods(name, "pod"))),
        json!([["db:0"], ["db:2"], [], []])
    );
    assert_eq!(
        json!([service(&spec, "first")["ports"][0]["target"], of_pods("first", "named_ports")]),
        json!(["sql", [{ "sql": 5432 }]])
    );
    assert_eq!(
        service(&spec, "last")["ports"],
        json!([{ "name": null, "protocol": "udp", "port": 53, "target": 53, "published": [] }])
    );
    assert_eq!(warnings.matches("selects no pod").count(), 2, "{warnings}");
}

#[test]
fn services_publish_by_their_type_and_warn_of_what_is_not_done() {
    if !have_network() {
        return;
    }
    let of_a = |name, spec: &str| service_of(name, &format!("selector: {{app: a}}, {spec}"));
    let yaml = [
        workload("Deployment", "a", [""; 3]),
        of_a("chosen", "type: NodePort, ports: [{port: 80}]"),
        of_a("balanced", "type: LoadBalancer, ports: [{port: 443, nodePort: 30443}]"),
        of_a("external", "externalIPs: [192.0.2.1], ports: [{port: 25, targetPort: smtp}]"),
        of_a("odd", "clusterIP: 10.0.0.9, sessionAffinity: ClientIP, ports: [{port: 1, protocol: SCTP}]"),
        service_of("bare", "ports: [{port: 1}]"),
    ]
    .concat();
    let published = |spec: &Value, name| service(spec, name)["ports"][0]["published"].clone();
    let (spec, warnings) = settings("", &yaml, PRIVATE);
    assert_eq!(published(&spec, "balanced"), json!([host_port("0.0.0.0", 443), host_port("0.0.0.0", 30443)]));
    assert_eq!(published(&spec, "external"), json!([host_port("192.0.2.1", 25)]));
    // Clients know this port, so no release may choose another.
    assert_eq!(published(&spec, "chosen"), json!([host_port("0.0.0.0", 31749)]));
    assert_has(
        &warnings,
        &[
            "published at 0.0.0.0:31749/tcp",
            "a fixed address",
            "sessionAffinity",
            "SCTP",
            "no selector",
            "named \"smtp\"",
        ],
    );

    let taken = yaml + &of_a("given", "type: NodePort, ports: [{port: 80, nodePort: 31749}]");
    assert_eq!(published(&settings("", &taken, PRIVATE).0, "chosen"), json!([host_port("0.0.0.0", 31750)]));
}

#[test]
fn a_private_pod_has_its_addresses_aliases_and_resolver() {
    if !have_network() {
        return;
    }
    let pod = "hostAliases: [{ip: 192.0.2.1, hostnames: [a, b]}], dnsPolicy: None, \
        dnsConfig: {nameservers: [192.0.2.53], searches: [x.example], options: [{name: ndots, value: '2'}, {name: edns0}]}";
    let variables = "args: ['$(POD):$(HOST)'], env: [{name: POD, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}, \
        {name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]";
    let (spec, warnings) = settings("", &workload("Deployment", "a", ["", pod, variables]), PRIVATE);
    let container = container(&spec, "a.c");
    assert_eq!(container["args"], json!(["$(status.podIP):$(status.hostIP)"]));
    assert_eq!(container["host_aliases"], json!([["192.0.2.1", ["a", "b"]]]));
    assert_eq!(
        container["dns"],
        json!({ "base": "empty", "nameservers": ["192.0.2.53"], "searches": ["x.example"], "options": ["ndots:2", "edns0"] })
    );
    assert!(!warnings.contains("127.0.0.1"), "{warnings}");
}

#[test]
fn mistakes_in_a_private_manifest_are_errors_that_name_their_cause() {
    let pod = |pod, container| workload("Deployment", "a", ["", pod, container]);
    let with = |spec: &str| pod("", "ports: [{containerPort: 1, hostPort: 80}]") + &service_of("s", spec);
    let by_address = "env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}], \
        volumeMounts: [{name: v, mountPath: /v, subPathExpr: $(IP)}]";
    for (yaml, expected) in [
        (with("type: LoadBalancer, ports: [{port: 80}]"), "0.0.0.0:80/tcp is taken by pod \"a\" at"),
        (with("ports: [{port: 1}], loadBalancerSourceRanges: [192.0.2.0/24]"), "loadBalancerSourceRanges"),
        (with("ports: [{port: 1, nodePort: 30001}]"), "has a nodePort"),
        (with("ports: [{port: 1}, {port: 1}]"), "given twice"),
        (with("selecter: {}"), "\"selector\""),
        (with("type: NodePort, clusterIP: None"), "headless"),
        (with("clusterIP: None") + &service_of("S", "clusterIP: None"), "already defined"),
        (
            with("clusterIP: None")
                + &workload("DaemonSet", "h", ["", "hostNetwork: true", "ports: [{containerPort: 80, hostPort: 80}]"]),
            "taken by process \"h.c\"",
        ),
        (pod("hostAliases: [{ip: 192.0.2.1, hostnames: [\"a\\n192.0.2.2 b\"]}]", ""), "one word"),
        (pod("dnsConfig: {searches: [\"a\\nnameserver 192.0.2.2\"]}", ""), "one word"),
        (pod("dnsPolicy: None", ""), "must have nameservers"),
        (pod("", "ports: [{containerPort: 1, hostPort: 1, hostIP: '::1'}]"), "only IPv4"),
        (pod("volumes: [{name: v, emptyDir: {}}]", by_address), "subPathExpr"),
    ] {
        assert_has(&errors("", &yaml, PRIVATE), &[expected]);
    }
}

#[test]
fn on_the_hosts_network_any_service_only_warns() {
    let plain = workload("StatefulSet", "a", [""; 3]);
    let odd = [
        &workload("StatefulSet", "a", ["serviceName: [1]", "dnsPolicy: None, subdomain: {a: b}, hostAliases: []", ""]),
        &service_of("s", "ports: 7, selecter: [], type: {}"),
        "---\n{kind: Service}\n---\n{kind: NetworkPolicy, metadata: {name: closed}}\n",
    ];
    let (spec, warnings) = settings("", &odd.concat(), "");
    assert_eq!(spec, settings("", &plain, "").0);
    assert_eq!(json!([spec["services"], container(&spec, "a.c")["network"]]), json!([null, null]));
    assert_has(
        &warnings,
        &["Service \"s\": its name will not resolve", PRIVATE, "NetworkPolicy \"closed\": it is not enforced"],
    );
    let mapped = workload("Deployment", "a", ["", "", "ports: [{containerPort: 80, hostPort: 8080}]"]);
    assert_has(&errors("daemon.network = 'private'", &mapped, "--network host"), &["to map a port", PRIVATE]);
}

#[test]
fn the_flag_holds_when_a_saved_config_is_read_again() {
    let mut input = Input::files(format!("{REPO}/{EXAMPLE}").into(), DaemonPid::Other);
    input.daemon_flags.push(Setting::new("--network", "network", "private"));
    let spec = input.read().spec.unwrap();
    assert_eq!(spec.services.len(), 3);
    let mut saved: Input = serde_json::from_value(json!(input)).unwrap();
    assert_eq!(saved.replay().spec.unwrap().services, spec.services);
    assert_eq!(saved.read().spec.unwrap().services, spec.services);
}

#[test]
fn what_services_select_counts_toward_the_size_limit() {
    let services = (0..400).map(|index| service_of(&format!("s{index}"), "clusterIP: None, selector: {app: a}"));
    let yaml = workload("Deployment", "a", ["replicas: 10000", "", ""]) + &services.collect::<String>();
    let lab = lab("daemon.network = 'private'", &yaml);
    let loaded = Input::files(lab.path("dacapo.toml"), DaemonPid::Other).read();
    assert_has(&loaded.report.render(ReportStyle::Plain), &["more than the limit of 512 MiB"]);
}

#[test]
fn the_three_tier_example_publishes_only_nginx() {
    if !have_network() {
        return;
    }
    let (spec, _) = settings("", &page(EXAMPLE), PRIVATE);
    let published = ["web", "api", "redis"].map(|name| &service(&spec, name)["ports"][0]["published"]);
    assert_eq!(json!(published), json!([[host_port("0.0.0.0", 30080)], [], []]));
    assert_eq!(each(&service(&spec, "api")["pods"], "pod"), json!(["api:0", "api:1"]));
}

#[test]
fn the_api_server_takes_the_three_tier_example() {
    let Some(cluster) = Cluster::start() else { return };
    let created = cluster.kubectl(&format!("apply --validate=strict -f {REPO}/{EXAMPLE}"));
    assert_eq!(created.matches(" created").count(), page(EXAMPLE).matches("\nkind: ").count(), "{created}");
}

#[test]
fn a_stateful_set_keeps_its_pods_names_when_another_namespace_has_its_name() {
    let set = |namespace| {
        format!(
            "---\n{{kind: StatefulSet, metadata: {{name: db, namespace: {namespace}}}, spec: {{replicas: 1, serviceName: first,
              template: {{spec: {{containers: [{{name: c, image: i}}]}}}}}}}}\n"
        )
    };
    let service = "{kind: Service, metadata: {name: first, namespace: x},
        spec: {clusterIP: None, selector: {statefulset.kubernetes.io/pod-name: db-0}}}\n";
    let lab = Lab::with("include = 'a.yaml'\ndaemon.network = 'private'");
    lab.write("a.yaml", service.to_owned() + &set("x") + &set("y"));
    let spec = dacapo::config::Input::files(lab.path("dacapo.toml"), dacapo::config::DaemonPid::Other).read().spec;
    assert_eq!(spec.unwrap().services[0].pods[0].hostname.as_deref(), Some("db-0"));
}

#[test]
fn a_config_that_is_private_by_default_is_not_told_to_be() {
    let lab = Lab::new();
    lab.write("a.yaml", "{kind: Service, metadata: {name: s}}");
    let warnings = lab.dacapo("check --network private --config a.yaml").err;
    assert!(warnings.contains("will not resolve") && !warnings.contains("--network"), "{warnings}");
}
