//! Lifecycle hooks and event hooks.

use crate::lab::*;

#[test]
fn lifecycle_hooks_run_once_and_in_order_even_across_controllers() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "trap 'echo term >> log; exit' TERM; echo > trapped; while :; do sleep 0.05; done"
        hooks.post_start.shell = "echo post $DACAPO_PID >> log; until [ -e go ]; do echo waiting; sleep 0.02; done"
        hooks.pre_stop.shell = "echo pre >> log; until [ -e stop ]; do sleep 0.02; done"
        [process.b]
        command = "sleep 1000"
        restart = "Never"
        hooks.post_start = { command = "sleep 1000", timeout = "100ms" }"#,
    );
    let _daemon = lab.daemon();
    lab.await_lines("log", 1);
    kill(lab.controller(), libc::SIGKILL);
    assert_eq!(lab.status("a")["reason"], "PostStart");
    lab.write("go", "");
    let pid = lab.pid("a");
    lab.await_lines("trapped", 1);
    lab.ok("stop a --no-wait");
    lab.await_lines("log", 2);
    kill(lab.controller(), libc::SIGKILL);
    assert_has(&lab.ok("explain a"), &["pre_stop hook is running"]);
    lab.write("stop", "");
    lab.await_state("a", "Stopped");
    assert_eq!(lab.lines("log"), [&format!("post {pid}"), "pre", "term"]);
    assert_eq!(lab.await_state("b", "Failed")["reason"], "HookFailed");
}

#[test]
fn event_hooks_get_the_event_and_the_daemon_waits_for_the_last() {
    let lab = Lab::with(
        r#"[defaults.hooks]
        on_crash.shell = "cat >> $DACAPO_NAME.crash"
        on_flap.shell = "cat >> $DACAPO_NAME.flap"
        on_fail.shell = "sleep 0.2; cat >> $DACAPO_NAME.fail"
        on_recover.shell = "cat >> $DACAPO_NAME.recover"
        [process]
        job = { shell = "exit 3", backoff_limit = 2, backoff.initial = 0 }
        flapper = { command = "false", flap = { crashes = 2, action = "hold" } }
        mended = { shell = "test $DACAPO_RUN = 2", restart = "OnFailure" }"#,
    );
    lab.fails("daemon --config dacapo.toml --until-done", 1);
    let counts = ["job.crash", "job.fail", "job.flap", "flapper.flap", "mended.crash", "mended.recover"];
    assert_eq!(counts.map(|file| lab.lines(file).len()), [3, 1, 0, 1, 1, 1]);
    let event: serde_json::Value = serde_json::from_str(&lab.read("job.fail")).unwrap();
    assert_eq!([&event["process"], &event["state"], &event["hook"]], ["job", "Failed", "on_fail"]);
    assert_eq!(event["last_exit"]["code"], 3);
}

#[test]
fn a_crash_loop_is_no_storm_of_hooks_and_its_last_crash_is_told() {
    let lab = Lab::with(
        "daemon.restart_budget.per_second = 0
         process.a = { command = 'false', backoff_limit = 99, backoff.max = 0, flap.crashes = 0, hooks.on_crash.shell = 'cat >> told' }",
    );
    let _daemon = lab.daemon();
    let told = await_until(|| lab.lines("told"), |lines| lines.last().is_some_and(|last| last.contains("Failed")));
    let skipped = told.iter().map(|line| number(&serde_json::from_str::<serde_json::Value>(line).unwrap()["skipped"]));
    assert!(told.len() < 25);
    assert_eq!(told.len() as u64 + skipped.sum::<u64>(), 100);
}
