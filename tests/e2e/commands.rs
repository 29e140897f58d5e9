//! What operators type.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::lab::*;

const CRASHER: &str =
    "[process.crasher]\nshell = 'echo run >>runs; test -e mended && exec sleep 1000; exit 3'\nready_after = '300ms'\n";

#[test]
fn the_example_runs_a_clean_loop_a_crasher_and_a_flapper_and_explains_each() {
    let lab = Lab::new();
    let _daemon = lab.daemon_by(
        &mut lab.command(&format!("daemon --config {REPO}/config/examples/three-loops.toml --listen 127.0.0.1:0")),
    );
    lab.await_state("flapper", "Flapping");
    assert_has(
        &lab.ok("explain flapper"),
        &["10 times within 1m", "flap.cooldown = 5m", "trial run", "attempt 19", "dacapo reset flapper"],
    );
    assert_has(
        &lab.ok("explain crasher"),
        &["CrashLoopBackOff", "code 1", "backoff.initial", "It restarts in", "cannot reach the database"],
    );
    let story = await_until(|| lab.ok("explain worker"), |story| story.contains("is CleanLoop"));
    assert_has(&story, &["not a crash", "loop.min_period = 1s", "0 crashed", "batch"]);
}

#[test]
fn the_jobs_example_finishes() {
    let lab = Lab::new();
    assert_has(
        &lab.ok(&format!("daemon --config {REPO}/config/examples/jobs.toml --until-done")),
        &["migrate | attempt 3", "shard:2 | shard 2 is done"],
    );
}

#[test]
fn status_history_and_events_have_their_fields_with_null_for_what_is_absent() {
    let lab = Lab::with(
        "daemon.history = 2\n[process.a]\nshell = 'kill -9 $$'\nbackoff_limit = 2\nbackoff.max = 0\n[process.b]\ncommand = 'true'\nautostart = false",
    );
    let daemon = lab.daemon();
    let failed = lab.await_state("a", "Failed");
    assert_eq!(
        (&failed["reason"], &failed["runs"], &failed["restarts"]),
        (&json!("BackoffLimitExceeded"), &json!(3), &json!(2))
    );
    let exit = &failed["last_exit"];
    assert_eq!(
        [&exit["outcome"], &exit["reason"], &exit["code"], &exit["signal"]],
        [&json!("crash"), &json!("Signaled"), &json!(137), &json!(9)]
    );
    let history = lab.json("history a");
    assert_eq!((&history[0]["run"], &history[1], history.get(2)), (&json!(2), exit, None));
    let never_run = json!({"name": "b", "state": "Stopped", "reason": "AutostartOff", "pid": null, "pod": null, "lease_holder": null, "outdated": [], "log_error": null, "ready": false, "runs": 0,
        "restarts": 0, "next_start": null, "last_exit": null, "started_at": null});
    assert_eq!(lab.status("b"), never_run);
    assert_eq!(lab.json("status")["daemon"]["keeper_pid"], daemon.pid());

    let events: Vec<Value> = lab.ok("events --json").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let after_exits: Vec<_> =
        events.iter().filter(|event| event["event"] == "exited").map(|event| text(&event["state"])).collect();
    assert_eq!(after_exits, ["CrashLoopBackOff", "CrashLoopBackOff", "Failed"]);
}

#[test]
fn stop_cancels_a_back_off_and_start_clears_it() {
    let lab = Lab::with(&format!(
        "{CRASHER}backoff.first = '1s'\nbackoff.initial = '1h'\n[process.clock]\ncommand = 'true'\nloop.min_period = '500ms'"
    ));
    let _daemon = lab.daemon();
    lab.await_state("crasher", "CrashLoopBackOff");
    lab.ok("stop crasher");
    let (runs, ticks) = (lab.lines("runs").len(), number(&lab.status("clock")["runs"]));
    lab.await_status("clock", |status| number(&status["runs"]) > ticks + 3);
    assert_eq!((lab.lines("runs").len(), &lab.status("crasher")["state"]), (runs, &json!("Stopped")));

    lab.ok("reset crasher");
    assert_eq!(lab.status("crasher")["state"], "Stopped");
    assert_has(&lab.fails("start crasher", 1), &["crashed with code 3", "dacapo explain crasher"]);
    lab.write("mended", "");
    lab.ok("restart crasher");
    assert_eq!(lab.status("crasher")["ready"], true);
    let pid = lab.pid("crasher");
    lab.ok("start crasher");
    assert_eq!(lab.pid("crasher"), pid);
}

#[test]
fn a_held_flapper_waits_for_reset() {
    let lab = Lab::with(&format!("{CRASHER}backoff.max = 0\nflap = {{ crashes = 3, action = 'hold' }}"));
    let _daemon = lab.daemon();
    assert_eq!(lab.await_state("crasher", "Flapping")["next_start"], Value::Null);
    assert_has(&lab.fails("wait crasher --for ready", 1), &["Flapping"]);
    lab.write("mended", "");
    lab.ok("reset --state flapping");
    lab.ok("wait crasher --for ready");
    assert_eq!(lab.lines("runs").len(), 4);
}

#[test]
fn overlapping_restarts_share_one_result() {
    let lab = Lab::with("[process.a]\nshell = 'test -e hold && sleep 1000'\nready_after = '1h'");
    lab.write("hold", "");
    let _daemon = lab.daemon();
    let mut first = lab.spawn(lab.command("restart a").stdout(Stdio::null()));
    lab.await_status("a", |status| status["runs"] == 2 && status["state"] == "Running");
    std::fs::remove_file(lab.path("hold")).unwrap();
    lab.fails("restart a", 1);
    assert_eq!(first.wait(), 1);
    assert_eq!(lab.history("a")[..3], ["stopped/Requested", "stopped/Requested", "crash/Error"]);
}

#[test]
fn processes_are_addressed_by_name_replica_glob_tag_and_state() {
    let lab = Lab::with(
        "defaults.command = 'sleep 1000'\n[process.web]\nreplicas = 11\n[process.db]\ntags = ['data']\n[process.dbproxy]",
    );
    let _daemon = lab.daemon();
    lab.ok("stop web:3");
    let names = |selection: &str| -> Vec<String> {
        lab.json(&format!("status {selection}"))["processes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| text(&it["name"]).to_owned())
            .collect()
    };
    assert_eq!(names("web")[8..], ["web:8", "web:9", "web:10"]);
    assert_eq!(names("'db*'"), ["db", "dbproxy"]);
    assert_eq!(names("@data web:1"), ["db", "web:1"]);
    assert_eq!(names("--state stopped"), ["web:3"]);
    assert_has(&lab.fails("stop db wbe", 1), &["did you mean \"web\""]);
    assert_eq!(names("--state Stopped"), ["web:3"]);
    lab.fails("stop", 2);
}

#[test]
fn signal_reaches_the_main_process_and_wait_gives_up_when_it_must() {
    let lab =
        Lab::with("[process.a]\nshell = 'trap \"exit 4\" USR1; echo up >log; sleep 1000 & wait'\nrestart = 'Never'");
    let _daemon = lab.daemon();
    lab.await_lines("log", 1);
    assert_has(&lab.fails("wait a --for Succeeded --timeout 100ms", 1), &["timed out"]);
    lab.fails("signal a NOSUCH", 2);
    lab.ok("signal a usr1");
    assert_has(&lab.fails("wait a --for Succeeded", 1), &["Failed"]);
    lab.ok("wait a --for failed --timeout 0");
    assert_has(&lab.fails("signal a TERM", 1), &["not running"]);
}

#[test]
fn a_stop_sends_its_signal_to_its_target_and_kills_when_the_grace_is_over() {
    let lab = Lab::with(
        r#"[process.deaf]
        shell = "trap '' TERM; echo >>up; sleep 1000"
        stop.grace = "200ms"
        [process.custom]
        command = ["sh", "-c", "trap 'exit 6' USR2; echo >>up; sleep 1000 & wait"]
        stop = { signal = "usr2", grace = "1h" }
        [process.group]
        shell = "sh -c \"trap 'sleep 0.3; echo finished >log; exit' TERM; echo >>up; sleep 1000 & wait\" & wait"
        stop.grace = "1h""#,
    );
    let _daemon = lab.daemon();
    lab.await_lines("up", 3);
    lab.ok("stop '*'");
    for (name, code) in [("deaf", 137), ("custom", 6), ("group", 143)] {
        let exit = &lab.status(name)["last_exit"];
        assert_eq!((&exit["outcome"], &exit["code"]), (&json!("stopped"), &json!(code)), "{name}");
    }
    assert_eq!(lab.read("log"), "finished\n");
}

#[test]
fn unrelated_processes_stop_side_by_side() {
    // Each ends only once all five have been signalled.
    let lab = Lab::with(
        r#"[process.a]
        command = ["sh", "-c", "trap 'echo >>stopping; until test $(wc -l <stopping) = 5; do sleep 0.01; done; exit' TERM; echo >>up; sleep 1000 & wait"]
        replicas = 5
        stop.grace = "1h""#,
    );
    let mut daemon = lab.daemon();
    lab.await_lines("up", 5);
    lab.ok("shutdown");
    assert_eq!(daemon.wait(), 0);
    assert_has(&lab.fails("status", 1), &["none is running"]);
}

#[test]
fn an_essential_process_ends_the_daemon_and_its_limits_start_afresh() {
    let lab = Lab::with(&format!(
        "{CRASHER}essential = true\nbackoff_limit = 1\nbackoff.max = 0\n[process.other]\ncommand = 'sleep 1000'"
    ));
    for runs in [2, 4] {
        lab.fails("daemon --config dacapo.toml", 3);
        assert_eq!(lab.lines("runs").len(), runs);
    }
}

#[test]
fn until_done_fails_if_any_process_did() {
    let lab = Lab::with("defaults.restart = 'Never'\nprocess.a.command = 'true'\nprocess.b.command = 'false'");
    lab.fails("daemon --config dacapo.toml --until-done", 1);
}

#[test]
fn the_budget_throttles_a_storm_of_crashes() {
    let lab = Lab::with(
        "daemon.restart_budget = { per_second = 0.001, burst = 2 }\n[process.a]\nshell = 'echo >>runs; false'\nreplicas = 3\nbackoff.max = 0",
    );
    let _daemon = lab.daemon();
    await_until(|| lab.json("status --state Throttled"), |status| status["processes"].get(2).is_some());
    assert_eq!(lab.lines("runs").len(), 5);
    assert_has(&lab.ok("explain a:0"), &["restart_budget", "Its turn comes in"]);
}

#[test]
fn a_follower_sees_events_as_they_happen_and_ends_with_the_daemon() {
    let lab = Lab::with("[process.a]\ncommand = 'sleep 1000 --secret'\nautostart = false");
    let mut daemon = lab.daemon();
    let mut follower = lab.spawn(lab.command("events -f").stdout(std::fs::File::create(lab.path("events")).unwrap()));
    lab.ok("start --no-wait a");
    let events = lab.await_lines("events", 3).join("\n");
    assert!(events.contains("starting") && !events.contains("secret"), "{events}");
    daemon.end(libc::SIGINT);
    assert_eq!(follower.wait(), 0);
}

#[test]
fn a_workloads_escape_codes_do_not_reach_the_screen() {
    let lab = Lab::with("[process.a]\nshell = 'printf \"\\033[2Jgone\\r\\n\"; false'\nrestart = 'Never'");
    let _daemon = lab.daemon();
    lab.await_state("a", "Failed");
    let story = lab.ok("explain a");
    assert!(story.contains("gone") && !story.contains(['\x1b', '\r']), "{story:?}");
}

#[test]
fn only_the_owner_and_the_control_group_may_use_the_socket() {
    if !have(&["root", "setpriv"]) {
        return;
    }
    let config = "[process.a]\nshell = 'echo hello; sleep 1000'\n";
    let lab = Lab::with(config);
    std::fs::copy(DACAPO, lab.path("client")).unwrap();
    let as_nobody = |command| {
        run(&mut lab
            .program("setpriv", &["--reuid=65534", "--regid=65534", "--clear-groups", "./client", command, "a"]))
    };
    let mut daemon = lab.daemon();
    assert_has(&as_nobody("status").err, &["permission denied"]);
    await_until(|| lab.ok("logs a"), |log| log == "hello\n");
    lab.configure(&format!("daemon.control_group = 'nogroup'\n{config}"));
    lab.ok("reload");
    assert_eq!(as_nobody("status").code, 0);
    assert_eq!(as_nobody("logs").out, "hello\n");
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}

#[test]
fn a_state_directory_may_have_a_long_path() {
    let lab = Lab::with("process.a.command = 'true'\nprocess.a.restart = 'Never'");
    let flag = format!("--state-dir {}", "long ?#%-".repeat(20).replace(' ', "_").replace('#', "'#'"));
    for _ in 0..2 {
        let mut daemon = lab.spawn(&mut lab.command(&format!("daemon --config dacapo.toml {flag}")));
        await_until(|| lab.dacapo(&format!("wait a --for Succeeded {flag}")), |ran| ran.code == 0);
        assert_eq!(daemon.end(libc::SIGTERM), 0);
    }
}
