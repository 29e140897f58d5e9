//! The bridge, addresses and rules, each test in a network namespace of its own.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use dacapo::network::host::{self, DamageWatch, Done, Job, Rules, Task};
use dacapo::network::{Endpoint, LivePort, LiveService};
use dacapo::spec::{HostPort, Protocol, PublishedPort, ServiceKind, Subnet};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::lab::{DACAPO, assert_has, await_until};
use crate::network_lab::{HOST, NEIGHBOUR, Namespace, Neighbour, enter_own_host, plugins, set_bridge_netfilter, sh};

const ANY: Ipv4Addr = Ipv4Addr::UNSPECIFIED;
const LOOPBACK: Ipv4Addr = Ipv4Addr::LOCALHOST;
const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 213, 0, 1);
const SERVICE: Ipv4Addr = Ipv4Addr::new(10, 213, 128, 1);
const OTHER_SERVICE: Ipv4Addr = Ipv4Addr::new(10, 213, 128, 2);
const DNS_PORT: u16 = 5300;
const STATE_DIR: &str = "/run/state";
const PATIENCE: Duration = Duration::from_secs(30);

fn job(task: Task) -> Job {
    Job { subnet: Subnet::default(), plugins: None, state_dir: Some(STATE_DIR.into()), task }
}

fn start(job: &Job) -> Child {
    let mut command = Command::new(DACAPO);
    command.arg(host::COMMAND).env("PATH", "/usr/bin").process_group(0);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    serde_json::to_writer(child.stdin.take().unwrap(), job).unwrap();
    child
}

fn try_run(job: &Job) -> Result<Done, String> {
    let output = start(job).wait_with_output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    if output.status.success() && error.is_empty() {
        Ok(serde_json::from_slice(&output.stdout).unwrap())
    } else {
        Err(error)
    }
}

/// Runs a task that has to succeed without a warning.
#[track_caller]
fn run(task: Task) -> Done {
    let done = try_run(&job(task)).unwrap();
    assert_eq!(done.warnings, [""; 0]);
    done
}

fn rules(services: &[LiveService]) -> Rules {
    Rules { services: services.to_vec(), dns_udp_port: DNS_PORT, dns_tcp_port: DNS_PORT }
}

fn service(protocol: Protocol, targets: &[Ipv4Addr]) -> LiveService {
    let published = vec![HostPort { address: ANY, port: 30080, protocol }];
    let targets = targets.iter().map(|address| SocketAddrV4::new(*address, 80)).collect();
    LiveService {
        name: "\"; flush ruleset".to_owned(),
        namespace: "default".to_owned(),
        kind: ServiceKind::ClusterIp,
        address: Some(SERVICE),
        ports: vec![LivePort { name: None, protocol, port: 8000, published, targets }],
        endpoints: Vec::new(),
        replicas: Vec::new(),
    }
}

fn port(address: Ipv4Addr, port: u16) -> PublishedPort {
    PublishedPort { host: HostPort { address, port, protocol: Protocol::Tcp }, container_port: 80 }
}

fn attach(pod: &str, namespace: &Namespace, ports: &[PublishedPort]) -> Task {
    Task::Attach { pod: pod.into(), namespace: namespace.path(), ports: ports.to_vec() }
}

/// Attaches a pod that answers with its name on port 80.
fn pod(name: &'static str, ports: &[PublishedPort]) -> (Namespace, Ipv4Addr) {
    let namespace = Namespace::empty();
    let address = run(attach(name, &namespace, ports)).address.unwrap();
    namespace.inside(|| serve(name, 80));
    (namespace, address)
}

/// Answers each byte or datagram with a name of one letter.
fn serve(name: &'static str, port: u16) {
    let (tcp, udp) = (TcpListener::bind((ANY, port)).unwrap(), UdpSocket::bind((ANY, port)).unwrap());
    thread::spawn(move || {
        for mut stream in tcp.incoming().flatten() {
            thread::spawn(move || {
                while stream.read_exact(&mut [0]).and_then(|()| stream.write_all(name.as_bytes())).is_ok() {}
            });
        }
    });
    thread::spawn(move || {
        while let Ok((_, peer)) = udp.recv_from(&mut [0]) {
            let _ = udp.send_to(name.as_bytes(), peer);
        }
    });
}

fn exchange(stream: &mut TcpStream) -> io::Result<char> {
    let mut name = [0];
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"?")?;
    stream.read_exact(&mut name).map(|()| name[0].into())
}

fn ask(address: Ipv4Addr, port: u16) -> Result<char, ErrorKind> {
    let connected = TcpStream::connect_timeout(&(address, port).into(), PATIENCE);
    connected.and_then(|mut stream| exchange(&mut stream)).map_err(|error| error.kind())
}

fn flow_to(address: Ipv4Addr, port: u16) -> UdpSocket {
    let socket = UdpSocket::bind((ANY, 0)).unwrap();
    socket.connect((address, port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn ask_udp(flow: &UdpSocket) -> Result<char, ErrorKind> {
    let mut name = [0];
    flow.send(b"?").and_then(|_| flow.recv(&mut name)).map(|_| name[0].into()).map_err(|error| error.kind())
}

/// An answer would come within the call that sends, so a short wait is enough.
fn is_dropped(address: Ipv4Addr, port: u16) -> bool {
    TcpStream::connect_timeout(&(address, port).into(), Duration::from_millis(300))
        .is_err_and(|error| error.kind() == ErrorKind::TimedOut)
}

/// Returns the lines that show a link, a rule or a record of ours.
fn traces() -> Vec<String> {
    let all = sh("ip -o link; nft list ruleset 2>&1; iptables-save; find /run -path '/run/dacapo-networks/*'");
    let is_ours = |line: &&str| ["dacapo", "DACAPO", "CNI-", " veth"].iter().any(|word| line.contains(word));
    all.lines().filter(is_ours).map(str::to_owned).collect()
}

fn leases() -> usize {
    sh("find /run/dacapo-networks -name '10.*'").lines().count()
}

/// Returns a folder of plugins in which one runs the real plugin and then a script.
fn plugins_with(name: &str, script: &str) -> PathBuf {
    let (folder, real) = (Path::new("/run").join(format!("plugins-{name}")), plugins().unwrap());
    fs::create_dir(&folder).unwrap();
    for other in ["bridge", "host-local", "portmap"].into_iter().filter(|other| *other != name) {
        symlink(real.join(other), folder.join(other)).unwrap();
    }
    sh(&format!(
        "cd {}; printf '%s\\n' '#!/bin/sh' '{}' '{script}' > {name}; chmod 755 . {name}",
        folder.display(),
        real.join(name).display()
    ));
    folder
}

#[test]
fn only_published_ports_are_reached_from_outside() {
    if !enter_own_host() {
        return;
    }
    let neighbour = Neighbour::connect();
    neighbour.inside(|| serve("n", 80));
    serve("d", DNS_PORT);
    run(Task::Apply(rules(&[])));
    let (a, address) = pod("a", &[port(ANY, 8080), port(LOOPBACK, 8081), port(HOST, 8082)]);
    let (b, _) = pod("b", &[]);
    run(Task::Apply(rules(&[service(Protocol::Tcp, &[address])])));
    for is_on in [false, true] {
        set_bridge_netfilter(is_on);
        assert_eq!([ask(address, 80), ask(LOOPBACK, 8080), ask(LOOPBACK, 8081), ask(HOST, 8082)], [Ok('a'); 4]);
        assert_eq!([ask(HOST, 8081), ask(LOOPBACK, 8082)], [Err(ErrorKind::ConnectionRefused); 2]);
        assert_eq!(neighbour.inside(|| [ask(HOST, 8080), ask(HOST, 8082), ask(HOST, 30080)]), [Ok('a'); 3]);
        for pod in [&a, &b] {
            assert_eq!(pod.inside(|| [ask(address, 80), ask(HOST, 8080), ask(NEIGHBOUR, 80)]), ['a', 'a', 'n'].map(Ok));
            assert_eq!(pod.inside(|| [ask(GATEWAY, 53), ask_udp(&flow_to(GATEWAY, 53))]), [Ok('d'); 2]);
        }
    }
    assert_eq!(a.inside(|| ask(LOOPBACK, 80)), Ok('a'));
    let settings = a.inside(|| sh("cd /proc/sys/net/ipv4; cat ip_unprivileged_port_start ping_group_range"));
    assert_eq!(settings, "0\n0\t2147483647\n");

    neighbour.sh(&format!("ip route add default via {HOST}"));
    for (address, port) in [(address, 80), (SERVICE, 8000), (GATEWAY, 53), (HOST, DNS_PORT)] {
        assert!(neighbour.inside(|| is_dropped(address, port)), "{address}:{port}");
    }
    let loopback_is_dropped = |router| {
        sh("echo 1 > /proc/sys/net/ipv4/conf/eth0/route_localnet; ip address flush dev lo");
        sh(&format!("ip route add 127.0.0.0/8 via {router}"));
        is_dropped(LOOPBACK, 8081) && is_dropped(LOOPBACK, DNS_PORT)
    };
    assert!(b.inside(|| loopback_is_dropped(GATEWAY)) && neighbour.inside(|| loopback_is_dropped(HOST)));

    run(Task::Publish { pod: "a".into(), ports: vec![port(ANY, 8080), port(ANY, 9090)] });
    let answers = [8080, 9090, 8081].map(|port| ask(LOOPBACK, port));
    assert_eq!(answers, [Ok('a'), Ok('a'), Err(ErrorKind::ConnectionRefused)]);
    run(Task::Remove);
    assert_eq!(traces(), [""; 0]);
}

#[test]
fn a_service_takes_turns_among_its_targets_and_refuses_without_any() {
    if !enter_own_host() {
        return;
    }
    let _neighbour = Neighbour::connect();
    serve("h", 80);
    run(Task::Apply(rules(&[service(Protocol::Tcp, &[GATEWAY])])));
    assert_eq!(ask(SERVICE, 8000), Ok('h'), "no pod is needed");
    let ((a, first), (_b, second)) = (pod("a", &[]), pod("b", &[]));
    let all_ports = LiveService {
        kind: ServiceKind::AllPorts,
        address: Some(OTHER_SERVICE),
        ports: Vec::new(),
        endpoints: vec![Endpoint { pod: "b".into(), address: second, hostname: None }],
        ..service(Protocol::Tcp, &[])
    };
    for is_on in [false, true] {
        set_bridge_netfilter(is_on);
        run(Task::Apply(rules(&[service(Protocol::Tcp, &[first, second, GATEWAY]), all_ports.clone()])));
        let turns = |address, port| (0..6).map(|_| ask(address, port).unwrap()).collect::<String>();
        let check = || {
            assert_eq!([turns(SERVICE, 8000), turns(HOST, 30080)], ["abhabh"; 2]);
            assert_eq!([ask(OTHER_SERVICE, 80), ask_udp(&flow_to(OTHER_SERVICE, 80))], [Ok('b'); 2]);
            assert_eq!(ask(SERVICE, 1), Err(ErrorKind::ConnectionRefused));
        };
        check();
        a.inside(check);
        // The kernel limits ICMP errors to each address, and traffic through a Service uses up a pod's share.
        assert_eq!(pod("c", &[]).0.inside(|| ask_udp(&flow_to(SERVICE, 1))), Err(ErrorKind::ConnectionRefused));
        assert_eq!(turns(LOOPBACK, 30080), "abhabh");

        let mut open = a.inside(|| TcpStream::connect((SERVICE, 8000)).unwrap());
        run(Task::Apply(rules(&[service(Protocol::Tcp, &[])])));
        assert_eq!(exchange(&mut open).unwrap(), 'a');
        let answers = [ask(SERVICE, 8000), a.inside(|| ask(SERVICE, 8000)), ask(HOST, 30080)];
        assert_eq!(answers, [Err(ErrorKind::ConnectionRefused); 3]);
    }
}

#[test]
fn a_udp_flow_follows_its_service() {
    if !enter_own_host() {
        return;
    }
    let neighbour = Neighbour::connect();
    run(Task::Apply(rules(&[service(Protocol::Udp, &[])])));
    let ((a, first), (_b, second)) = (pod("a", &[]), pod("b", &[]));
    let flows =
        [flow_to(SERVICE, 8000), a.inside(|| flow_to(SERVICE, 8000)), neighbour.inside(|| flow_to(HOST, 30080))];
    assert_eq!(ask_udp(&flows[2]), Err(ErrorKind::ConnectionRefused));
    for (target, name) in [(first, 'a'), (second, 'b')] {
        run(Task::Apply(rules(&[service(Protocol::Udp, &[target])])));
        assert_eq!(flows.each_ref().map(ask_udp), [Ok(name); 3]);
    }
}

#[test]
fn a_udp_flow_ends_with_its_published_port() {
    if !enter_own_host() {
        return;
    }
    let neighbour = Neighbour::connect();
    run(Task::Apply(rules(&[])));
    let mut published = port(ANY, 5400);
    published.host.protocol = Protocol::Udp;
    let _pod = pod("a", &[published]);
    let flow = neighbour.inside(|| flow_to(HOST, 5400));
    assert_eq!(ask_udp(&flow), Ok('a'));
    run(Task::Publish { pod: "a".into(), ports: Vec::new() });
    assert_eq!(ask_udp(&flow), Err(ErrorKind::ConnectionRefused));
}

#[test]
fn an_address_that_is_used_again_keeps_its_mac() {
    if !enter_own_host() {
        return;
    }
    // This subnet has room for two pods.
    let run = |task| try_run(&Job { subnet: Subnet("10.213.0.0/29".parse().unwrap()), ..job(task) });
    let namespaces = [(); 3].map(|()| Namespace::empty());
    run(Task::Apply(rules(&[]))).unwrap();
    let address = run(attach("web:0", &namespaces[0], &[])).unwrap().address;
    run(attach("web.v2:1", &namespaces[1], &[])).unwrap();
    assert_has(&run(attach("third", &namespaces[2], &[])).unwrap_err(), &["bridge", "no IP addresses available"]);
    let mac = |namespace: &Namespace| namespace.inside(|| sh("ip -o link show eth0 | grep -o 'ether [^ ]*'"));
    let first_mac = mac(&namespaces[0]);
    assert_eq!(run(attach("web:0", &namespaces[2], &[])).unwrap().address, address);
    assert_eq!(mac(&namespaces[2]), first_mac);
    assert!(!namespaces[0].inside(|| sh("ip link")).contains("eth0"));
    namespaces[2].inside(|| serve("c", 80));
    assert_eq!(namespaces[1].inside(|| ask(address.unwrap(), 80)), Ok('c'));
}

#[test]
fn what_a_failed_or_killed_job_leaves_is_cleared() {
    if !enter_own_host() {
        return;
    }
    run(Task::Apply(rules(&[])));
    let (_kept, _) = pod("k", &[port(ANY, 8080)]);
    let count = || (leases(), sh("ip -o link").lines().count(), sh("iptables -t nat -S"));
    let before = count();
    for plugin in ["bridge", "portmap"] {
        let folder =
            plugins_with(plugin, "[ $CNI_COMMAND = DEL ] && exit; [ -e /run/hang ] || exit 1; rm /run/hang; sleep 600");
        let namespace = Namespace::empty();
        let job = Job { plugins: Some(folder), ..job(attach("a", &namespace, &[port(ANY, 8081)])) };
        assert_has(&try_run(&job).unwrap_err(), &[plugin, "has failed"]);
        assert_eq!(count(), before, "{plugin} has failed");

        fs::write("/run/hang", "").unwrap();
        let mut hung = start(&job);
        await_until(|| Path::new("/run/hang").exists(), |is_there| !is_there);
        run(Task::Apply(rules(&[])));
        run(Task::Repair(rules(&[])));
        kill_process_group(Pid::from_child(&hung), Signal::KILL).unwrap();
        hung.wait().unwrap();
        run(Task::Keep(BTreeSet::from(["k".into()])));
        assert_eq!(count(), before, "{plugin} was killed");
    }
    assert_eq!(ask(LOOPBACK, 8080), Ok('k'));
    sh("rm -r /run/dacapo-networks");
    try_run(&Job { plugins: Some("/run/none".into()), ..job(Task::Remove) }).unwrap();
    assert_eq!(traces(), [""; 0]);
}

#[test]
fn a_sweep_takes_only_what_a_dead_daemon_of_its_state_directory_has_left() {
    if !enter_own_host() {
        return;
    }
    let (subnet, state_dir) = (Subnet::default(), Some(Path::new(STATE_DIR)));
    let claim = host::claim(subnet, state_dir).unwrap();
    run(Task::Apply(rules(&[])));
    let (_a, _) = pod("a", &[port(ANY, 8080)]);
    run(attach("gone", &Namespace::empty(), &[port(ANY, 8081)]));
    assert_has(&host::claim(subnet, None).unwrap_err().to_string(), &["another daemon", "daemon.subnet"]);
    assert!(!host::has_leftovers(state_dir));
    run(Task::Sweep);
    drop(claim);
    // The child of another test may have a copy of the descriptor until it has started.
    await_until(|| host::has_leftovers(state_dir), |has| *has);
    assert!(!host::has_leftovers(None) && !Namespace::empty().inside(|| host::has_leftovers(state_dir)));
    try_run(&Job { state_dir: None, ..job(Task::Sweep) }).unwrap();
    assert_eq!(ask(LOOPBACK, 8080), Ok('a'));
    let sweep = Job { subnet: Subnet("10.9.0.0/16".parse().unwrap()), ..job(Task::Sweep) };
    await_until(|| try_run(&sweep).map(|_| traces()), |left| left.as_ref().is_ok_and(Vec::is_empty)).unwrap();
}

#[test]
fn rules_get_through_a_firewall_and_are_put_back() {
    if !enter_own_host() {
        return;
    }
    let neighbour = Neighbour::connect();
    neighbour.inside(|| serve("n", 80));
    serve("d", DNS_PORT);
    let firewall = "iptables -P FORWARD DROP; iptables -P INPUT DROP; iptables -N DOCKER-USER || true
                    iptables -I FORWARD -j DOCKER-USER";
    sh(firewall);
    run(Task::Apply(rules(&[])));
    let (a, address) = pod("a", &[port(ANY, 8080)]);
    assert_has(&sh("iptables -S FORWARD"), &["-j DOCKER-USER\n-A FORWARD -j DACAPO"]);
    let rules = rules(&[service(Protocol::Tcp, &[address])]);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let mut watch = runtime.block_on(async { DamageWatch::open() }).unwrap();
    let mut has_fired = || {
        let mut has_fired = false;
        // The notices are in the socket once their program has ended, and a turn of the runtime finds them.
        runtime.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
        while std::pin::pin!(watch.changed()).poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            has_fired = true;
        }
        has_fired
    };
    run(Task::Apply(rules.clone()));
    assert!(!has_fired());
    for (damage, part) in [
        (format!("nft flush ruleset; {firewall}"), "the nftables table, the iptables chains, published ports"),
        (format!("nft flush chain ip {} guard", Subnet::default().bridge()), ": the nftables table"),
        ("iptables -F".to_owned(), ": the iptables chains"),
        ("iptables -t nat -F OUTPUT".to_owned(), ": published ports"),
    ] {
        sh(&damage);
        assert!(has_fired(), "{damage}");
        assert_has(&try_run(&job(Task::Repair(rules.clone()))).unwrap().warnings.concat(), &[part]);
        has_fired();
        run(Task::Repair(rules.clone()));
        assert!(!has_fired(), "{damage}");
        assert_eq!(neighbour.inside(|| [ask(HOST, 8080), ask(HOST, 30080)]), [Ok('a'); 2]);
        assert_eq!(a.inside(|| [ask(NEIGHBOUR, 80), ask(GATEWAY, 53), ask(SERVICE, 8000)]), ['n', 'd', 'a'].map(Ok));
    }
    run(Task::Remove);
    assert_eq!(traces(), [""; 0]);
}

#[test]
fn a_chain_that_cannot_be_overruled_is_named_once() {
    if !enter_own_host() {
        return;
    }
    sh("nft 'add table inet wall; add chain inet wall pass { type filter hook forward priority 0; policy drop; }
             add chain inet wall enter { type filter hook input priority 0; }; add rule inet wall enter counter reject'");
    let warnings = try_run(&job(Task::Apply(rules(&[])))).unwrap().warnings.concat();
    assert_has(&warnings, &["chain pass of the nftables table inet wall", "chain enter", "iifname \"dacapo0ad50000\""]);
    run(Task::Apply(rules(&[])));
    run(Task::Remove);
    sh("nft 'add rule inet wall pass iifname \"dacapo*\" accept'");
    let warnings = try_run(&job(Task::Apply(rules(&[])))).unwrap().warnings.concat();
    assert!(warnings.contains("chain enter") && !warnings.contains("chain pass"), "{warnings}");
}

#[test]
fn obstacles_are_missing_or_unsafe_plugins_and_routes_that_overlap() {
    if !enter_own_host() {
        return;
    }
    let subnet = Subnet::default();
    let obstacles =
        |folder: Option<&Path>| host::obstacles(subnet, folder).iter().map(|it| it.to_string()).collect::<Vec<_>>();
    let _neighbour = Neighbour::connect();
    sh("ip route add 0.0.0.0/1 dev uplink");
    run(Task::Apply(rules(&[])));
    assert_eq!(obstacles(None), [""; 0]);
    let missing = obstacles(Some(Path::new("/run/none"))).concat();
    assert_has(&missing, &["bridge in /run/none", "host-local", "portmap", "containernetworking-plugins"]);
    let folder = plugins_with("portmap", "");
    fs::set_permissions(folder.join("portmap"), fs::Permissions::from_mode(0o777)).unwrap();
    assert_has(&obstacles(Some(&folder)).concat(), &["portmap", "other than root"]);
    sh("ip route add 10.213.7.0/24 dev uplink");
    assert_has(&obstacles(None).concat(), &["10.213.7.0/24 on uplink", "daemon.subnet"]);
    assert!(host::claim(subnet, None).is_err());
    let own = Task::Attach { pod: "a".into(), namespace: "/proc/self/ns/net".into(), ports: Vec::new() };
    assert_has(&try_run(&job(own)).unwrap_err(), &["the host's own"]);
}
