//! A real control plane on loopback. There is no kubelet: the tests write the statuses of Nodes and pods.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::lab::*;

/// A control plane is too heavy to have two of.
static TURN: Mutex<()> = Mutex::new(());

pub struct Cluster {
    servers: Vec<Running>,
    pub lab: Lab,
    pub port: u16,
    _turn: MutexGuard<'static, ()>,
}

impl Cluster {
    pub fn start() -> Option<Self> {
        have(&["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm", "curl", "openssl"])
            .then_some(())?;
        let _turn = TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let (lab, [port, etcd, peer]) = (Lab::new(), [free_port(), free_port(), free_port()]);
        lab.sh("openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
            -addext basicConstraints=critical,CA:FALSE; echo admin,admin,1,system:masters > tokens; printf admin > admin.token");
        let mut cluster = Self { servers: Vec::new(), lab, port, _turn };
        cluster.kubeconfig(&cluster.lab, "admin", port);
        cluster.serve(&format!("etcd --data-dir etcd --listen-client-urls http://127.0.0.1:{etcd} --advertise-client-urls http://127.0.0.1:{etcd} \
            --listen-peer-urls http://127.0.0.1:{peer}"));
        cluster.serve(&format!("kube-apiserver --etcd-servers http://127.0.0.1:{etcd} --bind-address 127.0.0.1 --secure-port {port} \
            --advertise-address 127.0.0.1 --endpoint-reconciler-type none --tls-cert-file cert --tls-private-key-file key \
            --service-account-key-file key --service-account-signing-key-file key --service-account-issuer test --token-auth-file tokens \
            --authorization-mode Node,RBAC --disable-admission-plugins ServiceAccount --service-cluster-ip-range 10.0.0.0/24"));
        let is_ready = || {
            run(&mut cluster.lab.program(
                "curl",
                &[
                    "-skf",
                    "--noproxy",
                    "*",
                    "-H",
                    "Authorization: Bearer admin",
                    &format!("https://127.0.0.1:{port}/readyz"),
                ],
            ))
        };
        await_until(is_ready, |ran| ran.code == 0);
        for namespace in ["kube-node-lease", "default"] {
            await_until(
                || cluster.get(&format!("/api/v1/namespaces/{namespace}"))["kind"].take(),
                |kind| kind == "Namespace",
            );
        }
        Some(cluster)
    }

    fn serve(&mut self, line: &str) {
        let (words, log) = (
            line.split_whitespace().collect::<Vec<_>>(),
            std::fs::File::create(self.lab.path(&format!("{}.log", line.split(' ').next().unwrap()))).ok(),
        );
        let mut command = self.lab.program(words[0], &words[1..]);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.map_or_else(Stdio::null, Stdio::from));
        self.servers.push(Running::new(command.spawn().unwrap(), self.lab.path("daemon.log")));
    }

    pub fn start_controllers(&mut self, controllers: &str) {
        self.serve(&format!("kube-controller-manager --kubeconfig admin.yaml --secure-port 0 --leader-elect=false --controllers {controllers} \
            --node-monitor-period 1s --node-monitor-grace-period 8s --node-startup-grace-period 8s"));
    }

    /// Writes `USER.yaml`, which has its token in `USER.token`.
    pub fn kubeconfig(&self, lab: &Lab, user: &str, port: u16) {
        lab.write(&format!("{user}.yaml"), json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{ "name": "c", "cluster": { "server": format!("https://127.0.0.1:{port}"), "certificate-authority": self.lab.path("cert") } }],
            "contexts": [{ "name": "c", "context": { "cluster": "c", "user": "c" } }],
            "users": [{ "name": "c", "user": { "tokenFile": lab.path(&format!("{user}.token")) } }],
        }).to_string());
    }

    /// The answer, whatever its status.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        let body = if method == "GET" { String::new() } else { body.to_string() };
        serde_json::from_str(&run(&mut self.curl(method, path, &body)).out).unwrap_or_default()
    }

    /// The answer that another user gets, whatever its status.
    pub fn call_as(&self, user: &str, method: &str, path: &str, body: &str) -> Value {
        let ran = run(self.curl(method, path, body).args(["-H", &format!("Impersonate-User: {user}")]));
        serde_json::from_str(&ran.out).unwrap()
    }

    fn curl(&self, method: &str, path: &str, body: &str) -> Command {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut curl = self.lab.program("curl", &["-sk", "--http1.1", "--noproxy", "*", "-X", method, "-d", body]);
        curl.args(["-H", "Authorization: Bearer admin", "-H", &format!("Content-Type: application/{kind}")]);
        curl.arg(format!("https://127.0.0.1:{}{path}", self.port));
        curl
    }

    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, &json!({}))
    }

    #[track_caller]
    pub fn change(&self, method: &str, path: &str, body: Value) -> Value {
        let answer = self.call(method, path, &body);
        assert!(answer.is_object() && answer["status"] != "Failure", "{method} {path}: {answer}");
        answer
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.lab.sh(&format!("kubectl --kubeconfig admin.yaml --cache-dir cache {line}"))
    }

    pub fn install(&self, values: Value) {
        self.lab.write("values.json", values.to_string());
        self.lab.sh(&format!("helm template dacapo {REPO}/packaging/helm/dacapo -n kube-system --kube-version 1.34.0 -f values.json > chart.yaml"));
        self.kubectl("apply -f chart.yaml");
        self.await_admission_policies(&self.lab.read("chart.yaml"));
    }

    /// The API server takes up a new policy within a second or so. This waits for those that have anything to refuse.
    fn await_admission_policies(&self, manifests: &str) {
        let await_refusal = |request: &str| {
            let line =
                format!("kubectl --kubeconfig admin.yaml --cache-dir cache {request} --as {AGENT} --dry-run=server");
            await_until(|| run(&mut self.lab.program("sh", &["-c", &line])).err, |err| err.contains("agents may"));
        };
        if manifests.contains("dacapo-nodes") && manifests.contains("patch]") {
            self.change("POST", "/api/v1/nodes", json!({ "metadata": { "name": "trial" } }));
            await_refusal("label node trial a=b");
            self.change("DELETE", "/api/v1/nodes/trial", json!({}));
        }
        if manifests.contains("dacapo-leases") {
            let lease =
                json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": { "name": "trial" } });
            self.lab.write("trial.json", lease.to_string());
            await_refusal("create -n kube-system -f trial.json");
        }
    }

    pub fn token(&self) -> String {
        let path = "/api/v1/namespaces/kube-system/serviceaccounts/dacapo/token";
        text(&self.change("POST", path, json!({ "spec": {} }))["status"]["token"]).to_owned()
    }

    /// A lab with the chart's config and its service account, which reaches the API server at `port`.
    pub fn agent(&self, node: &str, port: u16) -> Lab {
        let lab = Lab::new();
        for (name, content) in self.get("/api/v1/namespaces/kube-system/configmaps/dacapo")["data"].as_object().unwrap()
        {
            lab.write(name, text(content).replace("\":9757\"", "'127.0.0.1:0'"));
        }
        lab.configure(&format!("{}\nkubeconfig = 'agent.yaml'\nnode = '{node}'\n", lab.read("dacapo.toml")));
        lab.write("agent.token", self.token());
        self.kubeconfig(&lab, "agent", port);
        lab
    }

    /// `owner` is a ReplicaSet, if it is not empty.
    pub fn add_pod(&self, name: &str, node: &str, owner: &str, more: Value) -> Value {
        let owners = Vec::from_iter(
            (!owner.is_empty())
                .then(|| json!({ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": owner })),
        );
        let mut container = json!({ "name": "app", "image": "app" });
        container.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        let metadata = json!({ "name": name, "labels": { "app": name }, "ownerReferences": owners });
        self.change(
            "POST",
            PODS,
            json!({ "metadata": metadata, "spec": { "nodeName": node, "containers": [container] } }),
        )
    }

    /// `state` is `running`, or why it waits. Each instance runs for the first half of an hour of its own.
    pub fn set_status(&self, name: &str, restarts: u32, state: &str, last_code: Option<i32>) {
        let hour = (restarts + u32::from(state != "running")) % 24;
        let last = last_code.map(|code| json!({ "exitCode": code, "startedAt": format!("2026-01-01T{hour:02}:00:00Z"), "finishedAt": format!("2026-01-01T{hour:02}:30:00Z") }));
        let status = json!({
            "phase": if last.is_some() || state == "running" { "Running" } else { "Pending" },
            "containerStatuses": [{
                "name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": restarts, "lastState": { "terminated": last },
                "state": if state == "running" { json!({ "running": {} }) } else { json!({ "waiting": { "reason": state } }) },
            }],
        });
        self.change("PATCH", &format!("{PODS}/{name}/status"), json!({ "status": status }));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.servers.iter_mut().for_each(|server| _ = server.child.kill());
    }
}

pub const AGENT: &str = "system:serviceaccount:kube-system:dacapo";
pub const PODS: &str = "/api/v1/namespaces/default/pods";

/// A way to the API server that can be cut.
pub struct Wire {
    pub port: u16,
    is_cut: Arc<AtomicBool>,
    silences: Arc<AtomicU32>,
    most_bytes: Arc<AtomicUsize>,
    streams: Arc<Mutex<Vec<TcpStream>>>,
}

impl Wire {
    pub fn to(cluster: &Cluster) -> Self {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), cluster.port);
        let wire = Self {
            port: listener.local_addr().unwrap().port(),
            is_cut: Arc::default(),
            silences: Arc::default(),
            most_bytes: Arc::new(usize::MAX.into()),
            streams: Arc::default(),
        };
        let (is_cut, silences, streams) = (wire.is_cut.clone(), wire.silences.clone(), wire.streams.clone());
        let most_bytes = wire.most_bytes.clone();
        std::thread::spawn(move || -> io::Result<()> {
            loop {
                let near = listener.accept()?.0;
                streams.lock().unwrap().push(near.try_clone()?);
                // While it is cut, connections hang.
                if !is_cut.load(SeqCst) {
                    let (before, silences, most) = (silences.load(SeqCst), silences.clone(), most_bytes.clone());
                    relay_while(near, server, move |bytes| {
                        silences.load(SeqCst) == before && bytes <= most.load(SeqCst)
                    })?;
                }
            }
        });
        wire
    }

    /// They stay open and carry nothing, as when a server loses power. New ones work.
    pub fn silence_open_connections(&self) {
        self.silences.fetch_add(1, SeqCst);
    }

    /// Silences only a connection that has carried this much.
    pub fn silence_after(&self, bytes: usize) {
        self.most_bytes.store(bytes, SeqCst);
    }

    pub fn cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, SeqCst);
        self.streams.lock().unwrap().drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }
}

/// Joins a connection to a port on loopback.
fn relay(near: TcpStream, port: u16) -> io::Result<()> {
    relay_while(near, port, |_| true)
}

fn relay_while(near: TcpStream, port: u16, carries: impl Fn(usize) -> bool + Clone + Send + 'static) -> io::Result<()> {
    let far = TcpStream::connect(("127.0.0.1", port))?;
    for (mut from, mut to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
        to.set_nodelay(true)?;
        let carries = carries.clone();
        std::thread::spawn(move || {
            let (mut buffer, mut bytes) = ([0; 8192], 0);
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                bytes += length;
                if carries(bytes) && to.write_all(&buffer[..length]).is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Both)
        });
    }
    Ok(())
}

#[test]
fn the_plain_manifests_are_the_charts_and_the_api_server_takes_them() {
    let Some(cluster) = Cluster::start() else { return };
    let plain = format!("{REPO}/packaging/kubernetes");
    cluster.lab.sh(&format!(
        "{plain}/render.sh .; for it in daemonset podmonitor admission-policy; do diff $it.yaml {plain}; done"
    ));
    cluster.kubectl(&format!(
        "apply -f {plain}/daemonset.yaml -f {plain}/admission-policy.yaml -f {plain}/clean-loop.yaml"
    ));
    let rights = cluster.kubectl("auth can-i --list --as system:serviceaccount:kube-system:dacapo");
    assert!(
        rights.contains("pods") && !["eviction", "nodes", "leases"].iter().any(|it| rights.contains(it)),
        "{rights}"
    );

    // What the API server makes of a manifest is one too.
    cluster.kubectl("get deployment worker -o yaml > served.yaml");
    assert_has(&cluster.lab.ok("check --config served.yaml"), &["2 processes"]);
}

/// Returns the port of a proxy that takes every tunnel to the API server, and the lines that it has been sent.
fn start_proxy(cluster: &Cluster) -> (u16, Arc<Mutex<Vec<String>>>) {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), cluster.port);
    let (port, lines) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
    let heard = lines.clone();
    std::thread::spawn(move || -> io::Result<()> {
        loop {
            let mut near = listener.accept()?.0;
            let head = BufReader::new(&near).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            heard.lock().unwrap().extend(head);
            near.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            relay(near, server)?;
        }
    });
    (port, lines)
}

#[test]
fn https_proxy_and_no_proxy_are_honoured_and_loopback_is_reached_directly() {
    if !have(&["root", "ip"]) {
        return;
    }
    // The API server needs addresses and a name that are not loopback's, so this has namespaces with no link out.
    let in_namespaces = || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
        dacapo::sys::files::mount::go_private().unwrap();
        let lab = Lab::new();
        lab.write("hosts", "127.0.0.1 localhost\n192.0.2.1 api.cluster.test\n");
        lab.sh("ip link set lo up; ip address add 192.0.2.1/32 dev lo; mount --bind hosts /etc/hosts");
        if let Some(cluster) = Cluster::start() {
            check_proxy_settings(&cluster);
        }
    };
    std::thread::Builder::new().name("proxy".to_owned()).spawn(in_namespaces).unwrap().join().unwrap();
}

fn check_proxy_settings(cluster: &Cluster) {
    let (lab, (proxy_port, heard)) = (&cluster.lab, start_proxy(cluster));
    let (listener, server) = (TcpListener::bind("0.0.0.0:0").unwrap(), cluster.port);
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().try_for_each(|near| relay(near?, server)));
    cluster.add_pod("found", "n1", "", json!({}));
    let authority = lab.sh("base64 -w0 cert");
    let ask = |host: &str, proxy_url: &str, variables: &str| {
        let mut kubeconfig: Value = serde_json::from_str(&lab.read("admin.yaml")).unwrap();
        kubeconfig["clusters"][0]["cluster"] = json!({
            "server": format!("https://{host}:{port}"), "tls-server-name": "127.0.0.1",
            "certificate-authority-data": authority, "proxy-url": proxy_url,
        });
        lab.write("proxied.yaml", kubeconfig.to_string());
        let variables =
            variables.replace("$PROXY", &format!("127.0.0.1:{proxy_port}")).replace("$PORT", &port.to_string());
        let mut command = lab.command("node pods --node n1");
        command.env_clear().env("KUBECONFIG", "proxied.yaml");
        let ran = run(command.envs(variables.split(';').filter_map(|pair| pair.split_once('='))));
        (ran, std::mem::take(&mut *heard.lock().unwrap()).join("\n"))
    };
    let (address, name) = ("192.0.2.1", "api.cluster.test");
    for (host, variables, is_proxied) in [
        (address, "", false),
        (address, "HTTPS_PROXY=http://$PROXY", true),
        (name, "https_proxy=http://$PROXY", true),
        (name, "HTTPS_PROXY=;https_proxy=$PROXY", true),
        (address, "HTTPS_PROXY=$PROXY;NO_PROXY=192.0.3.0/24,192.0.2.10,192.0.2.1:1,", true),
        (name, "HTTPS_PROXY=$PROXY;NO_PROXY=luster.test", true),
        (address, "HTTPS_PROXY=$PROXY;NO_PROXY=192.0.2.1", false),
        (address, "HTTPS_PROXY=$PROXY;no_proxy=,other.test, 192.0.2.0/24,", false),
        (address, "HTTPS_PROXY=$PROXY;NO_PROXY=192.0.2.1:$PORT", false),
        (address, "HTTPS_PROXY=$PROXY;NO_PROXY=other.test,*", false),
        (name, "HTTPS_PROXY=$PROXY;NO_PROXY=cluster.test", false),
        (name, "HTTPS_PROXY=$PROXY;NO_PROXY=.cluster.test", false),
        (name, "HTTPS_PROXY=$PROXY;NO_PROXY=*.Cluster.test", false),
        ("127.0.0.1", "HTTPS_PROXY=$PROXY", false),
        ("127.0.0.2", "HTTPS_PROXY=$PROXY;NO_PROXY=other.test", false),
        ("localhost", "https_proxy=not a URL", false),
    ] {
        let (ran, heard) = ask(host, "", variables);
        assert!(ran.out.contains("found"), "{host} with {variables}: {ran:?}");
        assert_eq!(heard.contains(&format!("CONNECT {host}:{port} ")), is_proxied, "{host} with {variables}");
    }

    let (ran, heard) = ask(address, &format!("http://user:secret@127.0.0.1:{proxy_port}"), "NO_PROXY=*");
    assert_has(&format!("{}{heard}", ran.out), &["found", "CONNECT", "Basic dXNlcjpzZWNyZXQ="]);
    let (ran, _) = ask(address, "", "HTTPS_PROXY=socks5://user:secret@$PROXY");
    assert!(ran.code == 1 && ran.err.contains("cannot use HTTPS_PROXY") && !ran.err.contains("secret"), "{ran:?}");
}
