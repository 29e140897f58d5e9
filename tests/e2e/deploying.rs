//! The recipes of docs/deploying.md, run from the page itself, on Debian's nginx and gunicorn.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::Value;

use crate::docs::page;
use crate::lab::*;
use crate::registry::*;

const CLIENTS: usize = 4;

/// Each broken release, the process at which its rollout halts, and what the operator is told.
const BROKEN: [(&str, &str, &str); 3] = [
    ("unmigrated", "migrate", "no such column"),
    ("crashing", "canary", "No module named 'left_out'"),
    ("unready", "canary", "rollout.timeout"),
];

/// A release's name decides how it behaves. A request takes a while, so that a stop finds some under way, and reads a
/// file beside the code, as a template or a late import does.
const APP: &str = r#"
import pathlib, time

if RELEASE == "crashing":
    import left_out

def app(environ, start_response):
    body = environ["wsgi.input"].read()
    time.sleep(0.02)
    assert pathlib.Path(__file__).read_text().startswith(f'RELEASE = "{RELEASE}"'), "another release's file"
    start_response("503 Service Unavailable" if RELEASE == "unready" else "200 OK", [])
    return [RELEASE.encode() + b" " + body]
"#;

/// A lab that stands for the page's host.
struct Host {
    lab: Lab,
    /// Each path, port and registry of the page, with what takes its place.
    places: Vec<(&'static str, String)>,
    /// The first of four ports in a row.
    port: u16,
}

impl Host {
    fn new() -> Self {
        let (lab, port) = (Lab::new(), four_free_ports());
        lab.sh("mkdir -p srv/app/bin etc/dacapo usr/bin; install $DACAPO usr/bin/dacapo; ln -s $DACAPO dacapo");
        let paths = ["/srv/app", "/etc/dacapo", "/run/app", "/usr/bin/dacapo"];
        let mut places = paths.map(|path| (path, lab.path(&path[1..]).display().to_string())).to_vec();
        places.extend([
            ("listen 80;", format!("listen 127.0.0.1:{port};")),
            (":8000", format!(":{}", port + 1)),
            ("+8001", format!("+{}", port + 2)),
            ("+8100", format!("+{port}")),
        ]);
        Self { lab, places, port }
    }

    /// The blocks in one language under a heading of the page.
    fn blocks(&self, heading: &str, language: &str) -> Vec<String> {
        let page = page("docs/deploying.md");
        let section = page.split("\n## ").find_map(|section| section.strip_prefix(&format!("{heading}\n")));
        let fenced = section.unwrap_or_else(|| panic!("no heading {heading}")).split("```").skip(1).step_by(2);
        fenced.filter_map(|block| block.strip_prefix(&format!("{language}\n"))).map(|block| self.place(block)).collect()
    }

    fn place(&self, block: &str) -> String {
        // The blocks run as root, so a path that is new to the page must not reach the real host.
        for path in block.split([' ', '\n', '"', '=', '>']).filter(|word| word.starts_with('/')) {
            let is_placed = self.places.iter().any(|(place, _)| path.starts_with(place));
            assert!(is_placed || ["/", "/^image"].contains(&path) || path.starts_with("/s|"), "{path} has no place");
        }
        self.places.iter().fold(block.to_owned(), |block, (theirs, ours)| block.replace(theirs, ours))
    }

    /// Installs the page's scripts where their second lines say, and starts a daemon on the config under `heading`.
    fn start(&self, heading: &str) -> Running {
        for heading in ["A symlinked release", "A new config, with a rollback", "A new image"] {
            let script = &self.blocks(heading, "sh")[0];
            self.lab.write("script", script);
            self.lab.sh(&format!("install script {}", script.lines().nth(1).unwrap().split(' ').nth(1).unwrap()));
        }
        self.lab.write("etc/dacapo/dacapo.toml", &self.blocks(heading, "toml")[0]);
        // A shell gives the daemon a `PWD`, which the recipe must keep from gunicorn.
        self.lab.daemon_by(self.shell("exec dacapo daemon --config etc/dacapo/dacapo.toml").stdout(Stdio::null()))
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = self.lab.program("sh", &["-ec", script]);
        let ours = ["usr/bin", "srv/app/bin"].map(|folder| self.lab.path(folder).display().to_string());
        command.env("PATH", format!("{}:{}", ours.join(":"), std::env::var("PATH").unwrap()));
        command
    }

    /// Returns all that it printed.
    #[track_caller]
    fn exits(&self, script: &str, code: i32) -> String {
        let ran = run(&mut self.shell(script));
        assert_eq!(ran.code, code, "{script}: {ran:#?}");
        eprintln!("$ {script}\n{}{}", ran.out, ran.err);
        ran.out + &ran.err
    }

    fn config(&self) -> String {
        self.lab.read("etc/dacapo/dacapo.toml")
    }

    /// Writes `next.toml`, which is the config with one edit.
    fn edit(&self, from: &str, to: &str) {
        assert_has(&self.config(), &[from]);
        self.lab.write("next.toml", self.config().replace(from, to));
    }

    /// The pids of a process's replicas, once all are ready.
    fn pids(&self, name: &str) -> Vec<u64> {
        let look = || self.lab.json(&format!("status {name}"))["processes"].as_array().unwrap().clone();
        let replicas = await_until(look, |replicas| replicas.iter().all(|replica| replica["ready"] == true));
        replicas.iter().map(|replica| number(&replica["pid"])).collect()
    }

    /// No halt or rollback is left for the operator to see to.
    #[track_caller]
    fn assert_settled(&self) {
        let status = self.lab.json("status");
        assert_eq!(status["rollouts"], Value::Array(Vec::new()), "{status:#}");
        assert_eq!(self.lab.dacapo("status").err, "");
    }
}

/// They are below the ports that the kernel hands out, which the load and other tests keep taking.
fn four_free_ports() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let start = 20_000 + (std::process::id() % 500) as u16 * 20;
    let mut firsts = std::iter::repeat_with(|| start + TAKEN.fetch_add(4, Ordering::Relaxed));
    firsts.find(|&first| (first..first + 4).all(|port| TcpListener::bind(("127.0.0.1", port)).is_ok())).unwrap()
}

/// The page's app on release `1`, behind nginx and under load. The fields are in the order in which they must end.
struct Site {
    load: Load,
    _nginx: Running,
    _daemon: Running,
    host: Host,
}

impl Site {
    fn start() -> Option<Self> {
        if !have(&["root", "nginx", "gunicorn", "flock"]) {
            return None;
        }
        let host = Host::new();
        let lab = &host.lab;
        for release in ["1", "2"].into_iter().chain(BROKEN.map(|(release, ..)| release)) {
            let end = if release == "unmigrated" { "echo no such column >&2; exit 1" } else { "" };
            let log = lab.path("migrations");
            lab.write("script", format!("#!/bin/sh\necho {release} >>{log:?}\n{end}"));
            lab.write(&format!("srv/app/releases/{release}/app.py"), format!("RELEASE = {release:?}{APP}"));
            lab.sh(&format!("install script srv/app/releases/{release}/migrate"));
        }
        lab.sh("chmod -R a+rX srv; ln -s releases/1 srv/app/current");
        let (_daemon, _nginx) = (host.start("The app"), start_nginx(&host));
        host.pids("web");
        assert_eq!(lab.dacapo("check --config etc/dacapo/dacapo.toml").err, "");
        Some(Self { load: Load::start(host.port), _nginx, _daemon, host })
    }

    /// Runs a script under load. No request may fail, and only these releases may answer, the last of them in the end.
    #[track_caller]
    fn through(&self, script: &str, code: i32, releases: &[&str]) -> String {
        self.load.await_answers();
        let mut answers = self.load.take();
        let printed = self.host.exits(script, code);
        answers.extend(self.load.take());
        // Whatever was under way when the script ended has its answer by then.
        self.load.await_answers();
        answers.extend(self.load.take());
        let failed: Vec<_> = answers.iter().filter_map(|answer| answer.as_ref().err()).collect();
        assert!(failed.is_empty(), "{script}: {} of {} failed: {:?}", failed.len(), answers.len(), failed[0]);
        let served: BTreeSet<&str> = answers.iter().flatten().map(String::as_str).collect();
        assert_eq!(served, releases.iter().copied().collect(), "{script}");
        assert_eq!(answers.last().unwrap().as_deref().ok(), releases.last().copied(), "{script}");
        eprintln!("{} served", answers.len());
        self.host.assert_settled();
        printed
    }

    /// The releases whose migrations have run since the last call.
    fn migrations(&self) -> Vec<String> {
        let releases = self.host.lab.lines("migrations");
        self.host.lab.sh("rm -f migrations");
        releases
    }

    /// Ends a replica behind dacapo's back, and awaits its successor, which needs all that it comes `after`.
    fn assert_a_replica_can_restart(&self) {
        let old = self.host.lab.pid("web:0");
        kill(old, libc::SIGTERM);
        self.host.lab.await_status("web:0", |status| status["pid"] != old && status["ready"] == true);
    }
}

/// On Debian's own `nginx.conf`, with its files moved into the lab.
fn start_nginx(host: &Host) -> Running {
    let (lab, folder) = (&host.lab, host.lab.path("nginx").display().to_string());
    let stock = std::fs::read_to_string("/etc/nginx/nginx.conf").unwrap();
    let moved = stock.replace("/etc/nginx", &folder).replace("/var/log/nginx", &folder);
    lab.write("nginx/nginx.conf", moved.replace("/run/", &format!("{folder}/")));
    let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    lab.write("nginx/conf.d/temp.conf", kinds.map(|kind| format!("{kind}_temp_path {folder}/{kind};\n")).concat());
    lab.write("nginx/sites-enabled/app", &host.blocks("nginx in front", "nginx")[0]);
    lab.sh("cp /etc/nginx/mime.types /etc/nginx/proxy_params nginx");
    let args = ["-c", &format!("{folder}/nginx.conf"), "-e", "stderr", "-g", "daemon off;"];
    let nginx = lab.spawn(lab.program("nginx", &args).stdout(Stdio::null()));
    await_until(|| std::net::TcpStream::connect(("127.0.0.1", host.port)), Result::is_ok).unwrap();
    nginx
}

/// The release that served a request, or what came instead.
type Answer = Result<String, String>;

/// Clients that each send one POST after another, and never retry.
struct Load {
    /// Each answer, with the client that got it.
    answers: Arc<Mutex<Vec<(usize, Answer)>>>,
    is_over: Arc<AtomicBool>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    fn start(port: u16) -> Self {
        let mut load = Self { answers: Arc::default(), is_over: Arc::default(), clients: Vec::new() };
        for client in 0..CLIENTS {
            let (answers, is_over) = (load.answers.clone(), load.is_over.clone());
            load.clients.push(thread::spawn(move || {
                for order in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    let answer = post(port, &format!("client={client}&order={order}"));
                    answers.lock().unwrap().push((client, answer));
                    thread::sleep(Duration::from_millis(10));
                }
            }));
        }
        load
    }

    /// Waits for every client to have two answers, so that one is to a request sent since the last `take`.
    fn await_answers(&self) {
        let count = |client| self.answers.lock().unwrap().iter().filter(|(whose, _)| *whose == client).count();
        await_until(|| (0..CLIENTS).map(count).min().unwrap(), |fewest| *fewest >= 2);
    }

    fn take(&self) -> Vec<Answer> {
        self.answers.lock().unwrap().drain(..).map(|(_, answer)| answer).collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        self.clients.drain(..).for_each(|client| _ = client.join());
    }
}

fn post(port: u16, form: &str) -> Answer {
    let request = format!("POST /orders HTTP/1.0\r\nHost: app\r\nContent-Length: {}\r\n\r\n{form}", form.len());
    let response = http(&format!("127.0.0.1:{port}"), &request);
    let body = response.as_ref().filter(|(status, _)| *status == 200).map(|(_, body)| body);
    let release = body.and_then(|body| body.strip_suffix(&format!(" {form}")));
    release.map(str::to_owned).ok_or_else(|| format!("{response:?}"))
}

/// Which replicas have another pid.
fn restarted(before: &[u64], after: &[u64]) -> Vec<bool> {
    before.iter().zip(after).map(|(before, after)| before != after).collect()
}

#[test]
fn no_request_fails_through_restarts_and_an_upgrade_even_with_one_replica() {
    let Some(site) = Site::start() else { return };
    let (host, controller) = (&site.host, site.host.lab.controller());
    let [one, rolling] = &host.blocks("Restarts", "sh")[..] else { panic!("the page has other restarts") };
    let upgrade = &host.blocks("Upgrading dacapo", "sh")[0];
    let check = |script: &str, expected: &[bool]| {
        let before = host.pids("web");
        site.through(script, 0, &["1"]);
        assert_eq!(restarted(&before, &host.pids("web")), expected, "{script}");
    };
    check(one, &[true, false]);
    check(upgrade, &[false, false]);
    assert_ne!(host.lab.controller(), controller);
    check(rolling, &[true, true]);

    host.edit("replicas = 2", "replicas = 1");
    site.through("reconfigure next.toml", 0, &["1"]);
    check(one, &[true]);
    check(rolling, &[true]);
    site.through("deploy crashing", 1, &["1"]);
}

#[test]
fn a_symlinked_release_is_deployed_or_its_link_moved_back_with_no_failed_request() {
    let Some(site) = Site::start() else { return };
    let lab = &site.host.lab;
    site.through("deploy 2", 0, &["1", "2"]);
    assert_eq!(site.migrations(), ["1", "2"]);
    assert_has(&site.through("deploy 3", 2, &["2"]), &["there is no release 3"]);

    for (release, halted_at, cause) in BROKEN {
        let printed = site.through(&format!("deploy {release}"), 1, &["2"]);
        assert_has(&printed, &[&format!("halted at {halted_at}"), cause, "going back to releases/2"]);
        assert_eq!(lab.sh("readlink srv/app/current"), "releases/2\n");
        assert_eq!(site.migrations(), [release, "2"]);
        assert_eq!(lab.status("migrate")["state"], "Succeeded");
        site.assert_a_replica_can_restart();
    }
    site.through("true", 0, &["2"]);
}

#[test]
fn a_new_config_is_rolled_out_or_rolled_back_with_no_failed_request() {
    let Some(site) = Site::start() else { return };
    let host = &site.host;
    host.edit("app/current", "app/releases/2");
    site.through("reconfigure next.toml", 0, &["1", "2"]);
    assert_eq!(site.migrations(), ["1", "2"]);

    for (release, halted_at, cause) in BROKEN {
        let (config, pids) = (host.config(), host.pids("web"));
        host.edit("releases/2", &format!("releases/{release}"));
        let printed = site.through("reconfigure next.toml", 1, &["2"]);
        assert_has(&printed, &[&format!("halted at {halted_at}"), cause, "rolled back"]);
        assert_eq!((host.config(), host.pids("web")), (config, pids));
        assert_eq!(site.migrations(), [release]);
        site.assert_a_replica_can_restart();
    }
    site.through("true", 0, &["2"]);
}

#[test]
fn a_new_tag_is_rolled_out_and_a_mistyped_one_stops_nothing() {
    if !have_containers() || !have(&["flock"]) {
        return;
    }
    let mut host = Host::new();
    build_image(&host.lab);
    let registry = Registry::start(&host.lab);
    host.places.push(("registry.example.com", registry.address.clone()));
    for tag in ["v1", "v2"] {
        let server = format!("trap exit TERM; echo {tag} >healthz; httpd -f -p 127.0.0.1:$PORT & wait");
        let entrypoint = format!("--config.entrypoint sh --config.entrypoint=-c --config.entrypoint '{server}'");
        host.lab.sh(&format!("umoci config --image layout:base --tag {tag} {entrypoint}"));
        registry.push(&host.lab, tag, &format!("api:{tag}"), "");
    }
    let _daemon = host.start("A new image");
    let answer = |port| http(&format!("127.0.0.1:{port}"), "GET /healthz HTTP/1.0\r\n\r\n").unwrap().1;
    let tags = || [host.port, host.port + 1].map(answer).concat();
    host.pids("api");
    assert_eq!(tags(), "v1\nv1\n");

    host.exits("deploy-image v2", 0);
    assert_eq!(tags(), "v2\nv2\n");

    let (config, pids) = (host.config(), host.pids("api"));
    assert_has(&host.exits("deploy-image v22", 1), &["cannot pull", "api:v22"]);
    assert_eq!((host.config(), host.pids("api")), (config, pids));
    assert_eq!(tags(), "v2\nv2\n");
    host.assert_settled();
}
