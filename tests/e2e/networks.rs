//! Pods on a private network, under a daemon in a host of the test's own.

use std::collections::BTreeSet;
use std::net::{TcpListener, UdpSocket};
use std::thread;

use serde_json::Value;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, ResourceRecord};

use crate::lab::*;
use crate::network_lab::*;
use crate::registry::*;

/// A server of its own host name, which ends when it is told to.
const SERVE: &str = "hostname > /tmp/index.html; trap exit TERM; httpd -f -h /tmp & wait";

fn lab_with(config: &str) -> Option<Lab> {
    (have_containers() && enter_own_host()).then_some(())?;
    let lab = Lab::new();
    configure(&lab, config);
    lab.sh("mkdir -p root/bin root/tmp; for tool in wget ipcs df dd; do ln -s busybox root/bin/$tool; done");
    build_image(&lab);
    Some(lab)
}

fn configure(lab: &Lab, config: &str) {
    lab.configure(&format!(
        "include = '*.yaml'\ndaemon.listen = '127.0.0.1:0'\ndaemon.network = 'private'
        defaults = {{ image = 'oci:layout:base', stop.grace = '2s', ready_after = '100ms' }}\n{}",
        config.replace("SERVE", SERVE)
    ));
}

fn get(address: &str) -> Option<String> {
    http(address, "GET / HTTP/1.0\r\n\r\n").map(|(_, body)| body.trim().to_owned())
}

#[track_caller]
fn get_from(lab: &Lab, client: &str, host: &str) -> String {
    lab.ok(&format!("exec {client} -- wget -qO- http://{host}/")).trim().to_owned()
}

#[track_caller]
fn entry(lab: &Lab, list: &str, name: &str) -> Value {
    let network = lab.json("network");
    network[list].as_array().unwrap().iter().find(|it| it["name"] == name).expect(name).clone()
}

/// The links, addresses and rules that are dacapo's or its plugins'. Chains that all users of `portmap` share stay.
fn leftovers() -> Vec<String> {
    let all = sh(
        "ip -o link; ip -o address; nft list tables; iptables-save; find /run/dacapo-networks -type f 2>/dev/null || true",
    );
    let is_ours = |line: &&str| ["dacapo", "DACAPO", "veth", "10.213.", "CNI-DN-"].iter().any(|it| line.contains(it));
    all.lines().filter(is_ours).map(str::to_owned).collect()
}

#[test]
fn containers_have_addresses_names_and_only_the_ports_that_they_publish() {
    let Some(lab) = lab_with(
        "pod.shop = { main = 'app', sidecars = 'proxy', ports = '127.0.0.1:8081:80' }
        [process]
        web = { shell = 'SERVE', replicas = 2, ports = '8080:80', probe.readiness = { tcp = 80, period = '100ms' } }
        deaf = { command = 'sleep 1000', probe.readiness = { tcp = 80, period = '100ms' } }
        app.shell = 'SERVE'
        proxy.command = 'sleep 1000'",
    ) else {
        return;
    };
    let neighbour = Neighbour::connect();
    // A probe that went to the host would find this.
    let _decoy = TcpListener::bind("0.0.0.0:80").unwrap();
    let mut daemon = lab.daemon();
    lab.ok("wait web shop --for ready");
    assert_eq!(lab.await_state("deaf", "Running")["ready"], false);

    let from_outside = [(); 20].map(|()| neighbour.inside(|| get(&format!("{HOST}:8080"))).unwrap());
    assert_eq!(BTreeSet::from(from_outside), BTreeSet::from(["web-0", "web-1"].map(str::to_owned)));
    assert_eq!(get("127.0.0.1:8081").unwrap(), "shop");
    assert_eq!(neighbour.inside(|| get(&format!("{HOST}:8081"))), None);

    for (host, answer) in [("127.0.0.1", "shop"), ("app", "shop"), ("shop", "shop"), ("web-1", "web-1")] {
        assert_eq!(get_from(&lab, "proxy", host), answer, "{host}");
    }
    assert_has(&get_from(&lab, "web:0", "web"), &["web-"]);

    let address = entry(&lab, "pods", "shop")["address"].clone();
    let crashed = lab.pid("app");
    kill(crashed, libc::SIGKILL);
    lab.await_status("app", |status| status["ready"] == true && status["pid"] != crashed);
    assert_eq!(entry(&lab, "pods", "shop")["address"], address);
    assert_has(&lab.ok("network"), &[text(&address), "127.0.0.1:8081/tcp to 80", "web:0, web:1"]);
    assert_eq!(lab.metric("dacapo_network_healthy"), 1.0);

    assert_eq!(daemon.end(libc::SIGTERM), 0);
    assert_eq!(leftovers(), [""; 0]);
}

#[test]
fn a_pod_reaches_out_through_a_resolver_on_the_hosts_loopback() {
    let Some(lab) = lab_with("process.client.command = 'sleep 1000'") else { return };
    let neighbour = Neighbour::connect();
    lab.write("resolv.conf", "nameserver 127.0.0.53\n");
    lab.write("www/index.html", "outside");
    lab.sh("mount --bind resolv.conf /etc/resolv.conf");
    let resolver = UdpSocket::bind("127.0.0.53:53").unwrap();
    thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((length, client)) = resolver.recv_from(&mut buffer) {
            let query = Packet::parse(&buffer[..length]).unwrap();
            let name = query.questions[0].qname.clone();
            let mut reply = query.into_reply();
            if name.to_string() == "far.example" {
                reply.answers.push(ResourceRecord::new(name, CLASS::IN, 5, RData::A(NEIGHBOUR.into())));
            } else {
                *reply.rcode_mut() = simple_dns::RCODE::NameError;
            }
            resolver.send_to(&reply.build_bytes_vec().unwrap(), client).unwrap();
        }
    });
    let _server = neighbour.inside(|| lab.spawn(&mut lab.program("busybox", &["httpd", "-f", "-h", "www"])));
    await_until(|| get(&format!("{NEIGHBOUR}:80")), Option::is_some);
    let _daemon = lab.daemon();
    lab.ok("wait client --for ready");
    assert_eq!(get_from(&lab, "client", "far.example"), "outside");
}

const SET: &str = r#"
kind: StatefulSet
metadata: {name: db, namespace: data}
spec:
  replicas: 2
  serviceName: peers
  template:
    metadata: {labels: {app: db}}
    spec:
      hostAliases: [{ip: 127.0.0.1, hostnames: [myself]}]
      containers:
        - name: c
          image: oci:layout:base
          command: [sh, -c, "touch /ready; SERVE"]
          env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
          ports: [{name: http, containerPort: 80}]
          readinessProbe: {exec: {command: [test, -e, /ready]}, periodSeconds: 1, failureThreshold: 1}
---
{kind: Service, metadata: {name: peers, namespace: data}, spec: {clusterIP: None, selector: {app: db}}}
---
kind: Service
metadata: {name: db, namespace: data}
spec: {type: LoadBalancer, selector: {app: db}, ports: [{port: 5000, targetPort: http}]}
"#;

#[test]
fn a_service_has_its_names_and_leads_only_to_ready_pods() {
    let Some(lab) = lab_with("process.client.command = 'sleep 1000'") else { return };
    lab.write("set.yaml", SET.replace("SERVE", SERVE));
    let _daemon = lab.daemon();
    lab.ok("wait db client --for ready");
    assert_eq!(lab.ok("exec db.c:1 -- sh -c 'echo $IP'").trim(), entry(&lab, "pods", "db:1")["address"]);
    assert_eq!(get_from(&lab, "db.c:1", "myself"), "db-1");
    assert_eq!(get_from(&lab, "db.c:1", "db-0.peers"), "db-0");
    assert_eq!(get_from(&lab, "client", "db-1.peers.data.svc.cluster.local"), "db-1");
    lab.fails("exec client -- wget -qO- http://db:5000/", 1);

    let address = entry(&lab, "services", "db")["address"].clone();
    lab.ok("exec db.c:0 -- busybox rm /ready");
    lab.await_status("db.c:0", |status| status["ready"] == false);
    lab.ok("reload");
    for host in ["db.data:5000", "db.data.svc.cluster.local:5000", "peers.data"] {
        assert_eq!([(); 4].map(|()| get_from(&lab, "client", host)), ["db-1"; 4], "{host}");
    }
    assert_eq!(get_from(&lab, "db.c:1", "db:5000"), "db-1");
    assert_eq!([(); 4].map(|()| get("127.0.0.1:5000").unwrap()), ["db-1"; 4]);
    assert_eq!(entry(&lab, "services", "db")["address"], address);
}

const PAIR: &str = "[process]
    web = { shell = 'SERVE', ports = '8080:80', probe.readiness = { tcp = 80, period = '100ms' } }
    client.command = 'sleep 1000'";

#[test]
fn the_network_outlasts_a_controller_an_upgrade_and_a_firewalls_reload() {
    let Some(lab) = lab_with(PAIR) else { return };
    let _daemon = lab.daemon();
    lab.ok("wait web client --for ready");
    let (before, pid) = (lab.json("network"), lab.pid("web"));
    let assert_unchanged = || {
        await_until(|| lab.dacapo("network --json").out, |out| serde_json::from_str(out).ok() == Some(before.clone()));
        assert_eq!((get("127.0.0.1:8080").unwrap(), get_from(&lab, "client", "web")), ("web".into(), "web".into()));
        assert_eq!(lab.pid("web"), pid);
    };
    let controller = lab.controller();
    kill(controller, libc::SIGKILL);
    assert_eq!(get("127.0.0.1:8080").unwrap(), "web");
    await_until(|| lab.dacapo("status --json"), |ran| ran.code == 0 && !ran.out.contains(&format!(": {controller},")));
    assert_unchanged();
    lab.ok("upgrade");
    assert_unchanged();
    sh("nft flush ruleset");
    await_until(|| get("127.0.0.1:8080"), Option::is_some);
    assert_unchanged();

    configure(&lab, &PAIR.replace("8080", "8090"));
    lab.ok("reload --wait");
    assert_eq!((get("127.0.0.1:8080"), get("127.0.0.1:8090")), (None, Some("web".into())));
    configure(&lab, &format!("daemon.subnet = '10.99.0.0/24'\n{PAIR}"));
    assert_has(&lab.fails("reload", 1), &["daemon.subnet cannot change"]);
    configure(&lab, "");
    lab.ok("reload");
    await_until(leftovers, Vec::is_empty);
}

#[test]
fn a_bridge_or_link_that_is_harmed_is_put_back_or_else_reported() {
    let Some(lab) = lab_with(PAIR) else { return };
    let _daemon = lab.daemon();
    lab.ok("wait web client --for ready");
    let pid = lab.pid("web");
    let for_each_veth = |change| format!("ip -br link show type veth | cut -d@ -f1 | xargs -I LINK ip link {change}");
    let fetch = |client| lab.dacapo(&format!("exec {client} -- busybox timeout 2 wget -qO- http://web/")).out;
    // With this on, a pod needs hairpin mode to reach itself through a Service.
    set_bridge_netfilter(true);
    for damage in [
        "ip link delete dacapo0ad50000".to_owned(),
        "ip link set dacapo0ad50000 down".to_owned(),
        "ip address flush dacapo0ad50000".to_owned(),
        for_each_veth("set LINK nomaster"),
        for_each_veth("set LINK down"),
        "echo 0 > /proc/sys/net/ipv4/ip_forward".to_owned(),
    ] {
        sh(&damage);
        await_until(|| (&damage, fetch("client"), fetch("web")), |(_, one, other)| one == "web\n" && one == other);
        await_until(|| sh("cat /proc/sys/net/ipv4/ip_forward"), |value| value == "1\n");
        assert_eq!(get("127.0.0.1:8080").unwrap(), "web", "{damage}");
    }
    assert_eq!((lab.pid("web"), lab.metric("dacapo_network_healthy")), (pid, 1.0));

    sh(&for_each_veth("delete LINK"));
    await_until(|| lab.dacapo("network"), |ran| ran.code == 1 && ran.err.contains("the link of web has been deleted"));
    assert_eq!(lab.metric("dacapo_network_healthy"), 0.0);
    lab.ok("stop web client");
    lab.ok("start web client");
    await_until(|| lab.metric("dacapo_network_healthy"), |healthy| *healthy == 1.0);
    assert_eq!(get_from(&lab, "client", "web"), "web");
}

#[test]
fn a_container_that_moves_to_the_hosts_network_finds_its_port_free() {
    let Some(lab) = lab_with("process.web = { shell = 'SERVE', ports = '80:80' }") else { return };
    let _daemon = lab.daemon();
    lab.ok("wait web --for ready");
    configure(&lab, "process.web = { shell = 'SERVE', network = 'host' }");
    lab.ok("reload --wait");
    await_until(|| get("127.0.0.1:80"), Option::is_some);
    assert_eq!(lab.json("history web").as_array().unwrap().len(), 1);
}

#[test]
fn the_next_daemon_clears_what_a_killed_one_has_left() {
    let Some(lab) = lab_with(PAIR) else { return };
    for next in [PAIR, ""] {
        configure(&lab, PAIR);
        let mut daemon = lab.daemon();
        lab.ok("wait web client --for ready");
        assert_eq!(daemon.end(libc::SIGKILL), -libc::SIGKILL);
        assert_ne!(leftovers(), [""; 0]);
        configure(&lab, next);
        let mut daemon = lab.daemon();
        if next.is_empty() {
            await_until(leftovers, Vec::is_empty);
        } else {
            lab.ok("wait web client --for ready");
            assert_eq!(get("127.0.0.1:8080").unwrap(), "web");
            assert_eq!(sh("ip -o link show type veth").lines().count(), 2);
        }
        assert_eq!(daemon.end(libc::SIGTERM), 0);
        assert_eq!(leftovers(), [""; 0]);
    }
}

#[test]
fn a_port_that_a_program_of_the_host_has_is_not_taken_from_it() {
    let Some(lab) = lab_with(
        "[process]
        lone = { shell = 'SERVE', ports = '8080:80', backoff = { initial = '100ms', max = '100ms' }, flap.crashes = 0 }
        shared = { shell = 'SERVE', ports = '8081:80', replicas = 2 }",
    ) else {
        return;
    };
    let owners = ["0.0.0.0:8080", "127.0.0.1:8081"].map(|address| TcpListener::bind(address).unwrap());
    let _daemon = lab.daemon();
    let exit = lab.await_status("lone", |status| status["last_exit"].is_object())["last_exit"].take();
    assert_has(text(&exit["message"]), &["cannot publish 0.0.0.0:8080/tcp", "in use"]);
    lab.ok("wait shared --for ready");
    assert_has(&lab.fails("network", 1), &["cannot publish 0.0.0.0:8081/tcp"]);
    assert_has(&lab.dacapo("status").err, &["cannot publish 0.0.0.0:8081/tcp"]);
    assert_eq!(lab.metric("dacapo_network_healthy"), 0.0);

    drop(owners);
    await_until(|| [get("127.0.0.1:8080"), get("127.0.0.1:8081")], |answers| answers.iter().all(Option::is_some));
    await_until(|| lab.metric("dacapo_network_healthy"), |healthy| *healthy == 1.0);
}

#[test]
fn a_pods_containers_share_ipc_and_volumes_in_memory_with_their_limit() {
    let Some(lab) = lab_with("process.other.command = 'sleep 1000'") else { return };
    let container = |name| {
        format!(
            "{{name: {name}, image: 'oci:layout:base', command: [sleep, '1000'], volumeMounts: [{{name: v, mountPath: /v}}]}}"
        )
    };
    let pod = |name, containers: &str| {
        format!(
            "---\n{{kind: Pod, metadata: {{name: {name}}}, spec: {{securityContext: {{fsGroup: 77}}, containers: [{containers}], \
             volumes: [{{name: v, emptyDir: {{medium: Memory, sizeLimit: 1Mi}}}}]}}}}\n"
        )
    };
    lab.write("pods.yaml", pod("pair", &[container("a"), container("b")].join(", ")) + &pod("lone", &container("a")));
    let _daemon = lab.daemon();
    lab.ok("wait pair lone other --for ready");
    lab.ok("exec pair.a -- sh -c 'echo 1 > /dev/shm/file; echo 2 > /v/file'");
    lab.ok("upgrade");
    let killed = lab.pid("pair.b");
    kill(killed, libc::SIGKILL);
    lab.await_status("pair.b", |status| status["ready"] == true && status["pid"] != killed);
    assert_eq!(lab.ok("exec pair.b -- sh -c 'cat /dev/shm/file /v/file; stat -c %g /v/file'"), "1\n2\n77\n");
    let ipc = |name| lab.ok(&format!("exec {name} -- readlink /proc/self/ns/ipc"));
    assert_eq!((ipc("pair.a") == ipc("pair.b"), ipc("pair.a") == ipc("other")), (true, false));
    for name in ["pair.b", "lone.a"] {
        assert_has(&lab.fails(&format!("exec {name} -- dd if=/dev/zero of=/v/big bs=1M count=2"), 1), &["No space"]);
    }
}
