//! Dependencies, pods, schedules and rolling changes, on real processes. `tests/policy/pods.rs` has the finer points.

use crate::lab::*;

const SERVER: &str = r#"defaults.shell = "trap 'sleep 0.1; echo stop $DACAPO_NAME >> log; exit' TERM; echo start $DACAPO_NAME >> log; while :; do sleep 0.05; done"
"#;

#[test]
fn processes_start_in_dependency_order_and_stop_in_reverse() {
    let lab = Lab::with(&format!(
        "{SERVER} process.db.probe.readiness = {{ exec = 'test -e up', period = 0.03 }}
         process.migrate = {{ shell = 'echo migrate >> log', restart = 'OnFailure', after.db = 'ready' }}
         process.web.after.migrate = 'succeeded'"
    ));
    let _daemon = lab.daemon();
    lab.await_lines("log", 1);
    assert_has(&lab.ok("explain web"), &["waits for migrate to succeed, and migrate is Pending"]);
    lab.write("up", "");
    lab.await_lines("log", 3);
    lab.ok("shutdown");
    assert_eq!(lab.lines("log"), ["start db", "migrate", "start web", "stop web", "stop db"]);
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let cases = [
        ("a.after.b = 'ready'\nb.after.c = 'started'\nc.after = 'a'", "a -> b -> c -> a"),
        ("web.after.dbb = 'ready'\ndb = {}", r#"did you mean "db""#),
        ("a.after.b = 'ready'\nb = {}\n[pod.p]\ninit = 'a'\nmain = 'b'", "a -> b -> a"),
        ("a = {}\n[pod.p]\nmain = 'a'\n[pod.q]\nmain = 'a'", r#"already in the pod "p""#),
        ("a.replicas = 2\n[pod.p]\nmain = 'a'", "replicas belongs to the pod"),
        ("a = {}\n[pod.p]\ninit = 'a'", "no main process"),
        ("a.schedule = { cron = '0 3 * *' }", "not five fields"),
        ("a.schedule = { cron = '@daily', zone = 'Europe/Berlim' }", "Europe/Berlin"),
        ("a.schedule.overlap = 'replace'", "no schedule.cron"),
        ("a.probe.liveness = { period = 1 }", "nothing to try"),
        ("a.probe.liveness = { tcp = 1, http = 'http://a' }", "both `http` and `tcp`"),
        ("a.probe.liveness = { http = 'localhost:80' }", "expected a URL"),
        ("a.probe.startup = { tcp = 1, successes = 2 }", "must be 1"),
        ("a.hooks.on_crash = 'cat > x'", "use `shell`"),
        ("a.resources.pids = 5\n[daemon]\ncgroups = 'off'", "resources.pids cannot be enforced"),
    ];
    for (config, message) in cases {
        let lab = Lab::with(&format!("defaults.command = 'true'\n[process]\n{config}"));
        assert_has(&lab.fails("check --config dacapo.toml", 2), &[message, "dacapo.toml:"]);
    }
}

#[test]
fn a_pods_directory_lasts_for_one_launch() {
    let lab = Lab::with(
        r#"pod.p = { init = "setup", sidecars = "proxy", main = "app", relaunch_after = 2 }
        [process]
        setup.shell = "echo setup $(ls $DACAPO_POD_DIR) >> log; touch $DACAPO_POD_DIR/setup; echo $DACAPO_POD_DIR >> dirs"
        proxy.command = "sleep 1000"
        app.shell = "echo app $(ls $DACAPO_POD_DIR) >> log; touch $DACAPO_POD_DIR/app; test $DACAPO_RUN = 3"
        app.restart = "OnFailure"
        app.backoff.initial = "10ms""#,
    );
    let _daemon = lab.daemon();
    lab.ok("wait p --for Succeeded --timeout 60");
    assert_eq!(lab.lines("log"), ["setup", "app setup", "app app setup", "setup", "app setup"]);
    assert_eq!(lab.history("proxy"), ["stopped/PodRestart", "stopped/Shutdown"]);
    await_until(|| lab.lines("dirs").iter().any(|dir| std::path::Path::new(dir).exists()), |any| !any);
    lab.fails("restart p", 1);
    assert_eq!(lab.lines("log")[5..7], ["setup", "app setup"]);
}

#[test]
fn each_slot_runs_once_with_its_own_limit_whatever_is_killed() {
    let lab = Lab::with(
        "[process.job]\nshell = 'echo $DACAPO_RUN >> runs; exit 1'\nschedule.cron = '@every 2s'\nbackoff_limit = 1",
    );
    let (began, mut daemon) = (std::time::Instant::now(), lab.daemon());
    for round in 1..=2 {
        let status =
            lab.await_status("job", |status| status["state"] == "Failed" && number(&status["runs"]) >= 2 * round);
        assert!(number(&status["runs"]).is_multiple_of(2) && status["next_start"].is_string(), "{status}");
        kill(lab.controller(), libc::SIGKILL);
    }
    lab.await_state("job", "Failed");
    daemon.end(libc::SIGTERM);
    let _daemon = lab.daemon();
    lab.ok("stop job");
    assert!(lab.lines("runs").len() as u64 <= 2 * (began.elapsed().as_secs() / 2 + 1));
}

#[test]
fn a_rolling_reload_halts_at_the_first_crash_and_can_be_taken_back() {
    let config = |command| {
        format!("process.web = {{ command = '{command}', replicas = 3, ready_after = 0.5, backoff.first = '1h' }}")
    };
    let lab = Lab::with(&config("sleep 1000"));
    let _daemon = lab.daemon();
    let pids = || ["web:1", "web:2"].map(|name| lab.pid(name));
    let before = pids();
    lab.configure(&config("false"));
    assert_has(&lab.fails("reload --rolling", 1), &["cannot restart web:0", "left 2 as they were"]);
    kill(lab.controller(), libc::SIGKILL);
    assert_has(&lab.ok("explain web:1"), &["old settings"]);
    lab.configure(&config("sleep 1000"));
    lab.ok("reload");
    lab.pid("web:0");
    assert_eq!(pids(), before);

    lab.configure(&config("sleep 1001"));
    lab.ok("reload --rolling=2");
    assert_eq!(
        (lab.history("web:2"), &lab.status("web:2")["ready"]),
        (vec!["stopped/Reloaded".to_owned()], &true.into())
    );
}
