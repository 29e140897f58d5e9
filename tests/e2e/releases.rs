//! This build beside release 0.1.0, which is built from the history: taking over from it, and handing back to it.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::lab::*;
use crate::registry::*;
use crate::upgrade::install;

pub const FIRST_RELEASE: &str = "16b64a1";

pub fn have_history(lab: &Lab) -> bool {
    let has_commit = run(&mut lab.program("git", &["-C", REPO, "cat-file", "-e", FIRST_RELEASE])).code == 0;
    // No program has this name, so the test is skipped, or fails in CI.
    has_commit || have(&["the history back to 0.1.0"])
}

/// It is built once and kept. It shares our target folder for the sake of the libraries, under a name of its own.
static OLD: LazyLock<Option<String>> = LazyLock::new(|| {
    let cache = PathBuf::from(env!("CARGO_TARGET_TMPDIR"));
    let (binary, target) = (cache.join(format!("dacapo-{FIRST_RELEASE}")), cache.parent().unwrap().display());
    if !binary.exists() {
        let lab = Lab::new();
        if !have_history(&lab) {
            return None;
        }
        lab.sh(&format!(
            "git -C {REPO} archive {FIRST_RELEASE} | tar -x
             printf '[[bin]]\\nname = \"dacapo-old\"\\npath = \"src/main.rs\"\\n' >>Cargo.toml
             unset $(env | grep -oE '^(CARGO_(PKG|MANIFEST)_[A-Z_]*|OUT_DIR)')
             CARGO_INCREMENTAL=0 {} build --quiet --locked --bin dacapo-old --target-dir {target}
             mv {target}/debug/dacapo-old {}",
            env!("CARGO"),
            binary.display()
        ));
    }
    Some(binary.display().to_string())
});

/// Every setting that goes into a fingerprint is used, since a fingerprint that changed would restart its process.
const CONFIG: &str = r#"
    include = "shop.yaml"
    daemon.listen = "127.0.0.1:0"
    defaults.stop.grace = "200ms"
    pod.p = { init = "setup", main = "app" }
    [process]
    setup.shell = "echo $DACAPO_POD_DIR >>pod-dirs; echo kept >$DACAPO_POD_DIR/file"
    app.shell = "echo $DACAPO_POD_DIR >>pod-dirs; exec sleep 1000"
    waiting = { command = "false", backoff.first = "1h", backoff.max = "1h" }
    stopped.command = "sleep 1000"
    [process.plain]
    command = "sleep 1000"
    replicas = 2
    dir = "root"
    env.A = "{replica}"
    env_file = "env"
    inherit_env = false
    user = "nobody"
    group = "0"
    umask = "027"
    nice = 1
    rlimits = { nofile = 99, core = "unlimited" }
    resources = { memory = "64MiB", cpu = 0.5, pids = 10 }
    [process.box]
    image = "oci:layout:base"
    command = "sleep"
    args = "1000"
    mounts = ["root:/host:ro", { volume = "v", target = "/v" }]
    read_only = true
    capabilities = { add = "NET_ADMIN", drop = "KILL" }
    probe.readiness = { exec = "true", period = "1s" }
"#;

const MANIFEST: &str = r#"
{kind: ConfigMap, metadata: {name: c}, data: {key: value}}
---
{kind: Secret, metadata: {name: s}, stringData: {key: sesame}}
---
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  template:
    spec:
      terminationGracePeriodSeconds: 0
      securityContext: {runAsUser: 1234, runAsNonRoot: true, fsGroup: 77}
      volumes: [{name: work, emptyDir: {}}, {name: c, configMap: {name: c}}, {name: host, hostPath: {path: /tmp}}]
      containers:
      - name: app
        image: oci:layout:base
        command: [sleep, "1000"]
        env:
        - {name: KEY, valueFrom: {secretKeyRef: {name: s, key: key}}}
        - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        volumeMounts: [{name: work, mountPath: /work}, {name: c, mountPath: /c}, {name: host, mountPath: /host}]
---
kind: Job
metadata: {name: spent}
spec:
  backoffLimit: 1
  template: {spec: {restartPolicy: Never, containers: [{name: job, image: "oci:layout:base", command: [test]}]}}
"#;

/// Each of these is newer than 0.1.0, and is used and then removed before going back.
const NEWER_KEYS: &str = "defaults.quarantine.retry = '1h'\ndefaults.rollout = { pause = '1s', timeout = '1m' }
    daemon.subnet = '10.99.0.0/24'\ndaemon.allow_privileged = true";
const NEWER_PROCESSES: &str = "[process.held]\ncommand = 'sleep 1000'\nsockets = 'held.sock'
max_memory = '1GiB'
backoff.step = '1s'";

/// A daemon of 0.1.0 whose processes have all come to rest.
fn old_daemon() -> Option<(Lab, Running)> {
    let old = (have_containers() && have(&["limits", "git"])).then(|| OLD.as_ref()).flatten()?;
    let lab = Lab::with(CONFIG);
    build_image(&lab);
    lab.write("shop.yaml", MANIFEST);
    lab.write("env", "B=b");
    install(&lab, old);
    let daemon = lab.daemon_by(&mut lab.program("./bin", &["daemon", "--config", "dacapo.toml"]));
    assert_eq!(lab.json("status")["daemon"]["version"], "0.1.0");
    lab.ok("wait plain app box web stopped --for ready --timeout 60");
    lab.ok("stop stopped");
    lab.ok("restart plain:0");
    lab.await_status("spent", |status| status["state"] == "Failed" && status["runs"] == 2);
    Some((lab, daemon))
}

/// What must not change when one release takes over from another.
fn snapshot(lab: &Lab) -> Vec<Value> {
    let row = |it: &Value| json!(["name", "state", "pid", "runs", "restarts", "last_exit"].map(|field| &it[field]));
    let counters = lab.get("/metrics").1;
    let counters = counters.lines().filter(|line| line.starts_with("dacapo_restarts_total")).map(|line| json!(line));
    lab.json("status")["processes"].as_array().unwrap().iter().map(row).chain(counters).collect()
}

fn change_to(lab: &Lab, binary: &str, version: &str) {
    install(lab, binary);
    assert_has(&lab.ok("upgrade"), &[&format!("is now dacapo {version}")]);
}

#[test]
fn this_build_takes_over_from_the_first_release_and_hands_back_with_nothing_changed() {
    let Some((lab, mut daemon)) = old_daemon() else { return };
    let (old, before) = (OLD.as_ref().unwrap(), snapshot(&lab));
    for line in ["explain waiting", "history spent", "logs app", "events", "signal app CONT", "reload"] {
        lab.ok(line);
    }

    change_to(&lab, DACAPO, dacapo::VERSION);
    assert_eq!(lab.ok("reload"), "no process changes\n");
    assert_eq!(snapshot(&lab), before);
    assert_has(&run(&mut lab.program(old, &["status"])).out, &["web.app:1"]);
    lab.ok("signal app CONT");
    assert_has(&run(&mut lab.program(old, &["events"])).out, &["app  changed"]);

    lab.configure(&format!("{NEWER_KEYS}\n{CONFIG}\n{NEWER_PROCESSES}"));
    lab.ok("reload");
    install(&lab, old);
    assert_has(&lab.fails("upgrade", 1), &["nothing has changed", "unknown key"]);
    lab.configure(CONFIG);
    lab.ok("reload");
    await_until(|| lab.path("held.sock").exists(), |exists| !exists);
    change_to(&lab, old, "0.1.0");
    assert_eq!(snapshot(&lab), before);

    change_to(&lab, DACAPO, dacapo::VERSION);
    assert_eq!(snapshot(&lab), before);
    assert_has(&lab.ok("events app"), &["signal SIGCONT  by "]);
    lab.ok("restart app box web");
    let dirs = lab.await_lines("pod-dirs", 3);
    assert!(dirs.iter().all(|dir| *dir == dirs[0]), "{dirs:?}");
    assert_eq!(lab.read(&format!("{}/file", dirs[0])), "kept\n");

    // Runs that this build has begun must be the old one's to stop.
    change_to(&lab, old, "0.1.0");
    lab.ok("restart app box web");
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}

#[test]
fn the_state_that_the_first_release_leaves_opens_whole() {
    let Some((lab, mut old)) = old_daemon() else { return };
    let at_rest = || ["waiting", "stopped", "spent"].map(|name| (lab.status(name)["state"].take(), lab.history(name)));
    let before = at_rest();
    old.end(libc::SIGTERM);
    let _daemon = lab.daemon();
    assert_eq!(at_rest(), before);
    assert_eq!(lab.await_state("plain:0", "Running")["runs"], 3);
    assert_eq!(lab.history("plain:0"), ["stopped/Requested", "stopped/Shutdown"]);
}

#[test]
fn a_quarantine_is_retried_by_this_build_and_still_understood_by_the_first_release() {
    let Some(old) = have(&["git"]).then(|| OLD.as_ref()).flatten() else { return };
    const CULPRIT: &str = "[process.a]\ncommand = 'sleep 1000'\nquarantine = { strikes = 1, window = '1h' }";
    let lab = Lab::with(CULPRIT);
    let start = |binary: &str| lab.daemon_by(&mut lab.program(binary, &["daemon", "--config", "dacapo.toml"]));
    let lose = |mut daemon: Running| {
        lab.pid("a");
        daemon.end(libc::SIGKILL);
    };
    lose(start(old));
    let mut daemon = start(old);
    lab.await_state("a", "Quarantined");
    daemon.end(libc::SIGTERM);

    lab.configure(&CULPRIT.replace("}", ", retry = '200ms' }"));
    lose(start(DACAPO));
    lab.configure(CULPRIT);
    for binary in [DACAPO, old] {
        let _daemon = start(binary);
        assert_eq!(lab.await_state("a", "Quarantined")["runs"], 2);
    }
}

#[test]
fn an_upgrade_is_refused_while_a_path_that_the_first_release_followed_would_be() {
    let Some(old) = have(&["root", "git"]).then(|| OLD.as_ref()).flatten() else { return };
    let lab = Lab::with(
        "[process]
        a = { command = 'sleep 1000', env_file = 'own/env', log.path = 'own/log/new/a.log' }
        b = { command = 'true', autostart = false, env_file = ['missing', 'malformed', 'fifo'], log.path = 'no/b.log' }",
    );
    lab.sh("mkdir -m 755 own roots; echo A=1 > roots/env; chmod 600 roots/env; echo B=1 > malformed
        ln -s ../roots/env own/env; ln -s ../roots own/log; chown -hR nobody own");
    install(&lab, old);
    let _daemon = lab.daemon_by(&mut lab.program("./bin", &["daemon", "--config", "dacapo.toml"]));
    let pid = lab.pid("a");
    lab.sh("echo rubbish > malformed; mkfifo fifo");
    install(&lab, DACAPO);
    assert_has(&lab.fails("upgrade", 1), &["nothing has changed", "own/env", "own/log/new/a.log", "chown -h root"]);
    lab.sh("ln -sfn $PWD/roots/env own/env; ln -sfn $PWD/roots own/log");
    change_to(&lab, DACAPO, dacapo::VERSION);
    assert_eq!(lab.pid("a"), pid);
}
