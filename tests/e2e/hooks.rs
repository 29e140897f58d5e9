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

#[test]
fn pre_start_and_post_stop_run_once_around_each_run_even_across_controllers() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "echo run >> log; exec sleep 1000"
        hooks.pre_start = [
          { shell = "echo first >> log; exit 1", ignore_failure = true },
          { shell = "echo second >> log; until [ -e go ]; do sleep 0.02; done" },
        ]
        hooks.post_stop.shell = """
          echo post $DACAPO_RUN $DACAPO_LAST_OUTCOME $DACAPO_EXIT_REASON $DACAPO_EXIT_CODE $DACAPO_EXIT_SIGNAL >> log
          until [ -e end ]; do sleep 0.02; done; echo over >> log""""#,
    );
    let mut daemon = lab.daemon();
    lab.await_lines("log", 2);
    kill(lab.controller(), libc::SIGKILL);
    assert_eq!(lab.status("a")["reason"], "PreStart");
    lab.write("go", "");
    lab.await_lines("log", 3);
    kill(lab.pid("a"), libc::SIGKILL);
    lab.await_lines("log", 4);
    kill(lab.controller(), libc::SIGKILL);
    assert_has(&lab.ok("explain a"), &["PostStop", "post_stop hook is running"]);
    lab.write("end", "");
    lab.await_lines("log", 8);
    lab.ok("stop a");
    let around = |post| ["first", "second", "run", post, "over"];
    let runs = [around("post 1 crash Signaled 137 SIGKILL"), around("post 2 stopped Requested 143 SIGTERM")];
    assert_eq!(lab.lines("log"), runs.concat());
    lab.ok("start a");
    assert_eq!(daemon.end(libc::SIGTERM), 0);
    assert_eq!(lab.lines("log")[10..], around("post 3 stopped Shutdown 143 SIGTERM"));
}

#[test]
fn a_failed_pre_start_is_a_crash_that_counts_and_a_failed_post_stop_changes_nothing() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "echo run >> log"
        autostart = false
        backoff_limit = 1
        hooks.pre_start = [{ shell = "echo no database; exit 3" }, { shell = "echo later >> log" }]
        hooks.post_stop.shell = "echo $DACAPO_EXIT_REASON >> log"
        [process.slow]
        command = "true"
        restart = "Never"
        hooks.pre_start = { command = "sleep 1000", timeout = "100ms" }
        [process.job]
        command = "true"
        restart = "Never"
        hooks.post_stop = { command = "sleep 1000", timeout = "100ms" }"#,
    );
    let _daemon = lab.daemon();
    assert_has(&lab.fails("start a", 1), &["HookFailed", "pre_start failed: command 1 of 2: exit code 3: no database"]);
    assert_eq!(lab.await_state("a", "Failed")["reason"], "BackoffLimitExceeded");
    assert_eq!(lab.lines("log"), ["HookFailed", "HookFailed"]);
    assert_eq!(lab.await_state("slow", "Failed")["reason"], "HookFailed");
    assert_eq!(lab.await_state("job", "Succeeded")["last_exit"]["code"], 0);
}

#[test]
fn a_stop_kills_a_pre_start_that_an_earlier_controller_began() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "echo run >> log"
        hooks.timeout = "1h"
        hooks.pre_start = [{ command = "true" }, { shell = "echo $$ >> pid; exec sleep 1000" }]
        hooks.post_stop.shell = "echo $DACAPO_EXIT_REASON >> log""#,
    );
    let _daemon = lab.daemon();
    let hook = lab.await_lines("pid", 1)[0].parse().unwrap();
    kill(lab.controller(), libc::SIGKILL);
    assert_eq!(lab.status("a")["reason"], "PreStart");
    lab.ok("stop a");
    assert!(!is_alive(hook));
    assert_eq!(lab.lines("log"), ["Requested"]);
    assert_eq!(lab.status("a")["state"], "Stopped");
}

#[test]
fn the_post_stop_of_a_lost_run_comes_before_the_next_run() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "echo run $DACAPO_RUN >> log; exec sleep 1000"
        hooks.post_stop.shell = "echo $DACAPO_LAST_OUTCOME $DACAPO_RUN >> log""#,
    );
    let mut first = lab.daemon();
    lab.await_lines("log", 1);
    first.end(libc::SIGKILL);
    let _second = lab.daemon();
    assert_eq!(lab.await_lines("log", 3), ["run 1", "lost 1", "run 2"]);
}

#[test]
fn only_a_privileged_hook_has_the_daemons_user() {
    if !have(&["root"]) {
        return;
    }
    let lab = Lab::with(
        r#"[process.a]
        command = "true"
        user = "nobody"
        dir = "/"
        restart = "Never"
        hooks.pre_start = [{ shell = "test $(id -u) = 0", privileged = true }, { shell = "test $(id -un) = nobody" }]"#,
    );
    lab.ok("daemon --config dacapo.toml --until-done");
}

#[test]
fn reload_with_a_name_signals_or_runs_a_command_and_stops_nothing() {
    let lab = Lab::with(
        r#"[defaults]
        command = "sleep 1000"
        [process]
        hup = { shell = "trap 'echo hup >> log' HUP; echo > trapped; while :; do sleep 0.05; done", reload.signal = "HUP" }
        good.reload.command = ["sh", "-c", "echo $DACAPO_PID >> pids"]
        bad.reload.command = "sh -c 'echo syntax error; exit 4'"
        plain = {}
        off = { autostart = false, reload.signal = "HUP" }"#,
    );
    let _daemon = lab.daemon();
    let [_, good, bad, _] = ["hup", "good", "bad", "plain"].map(|name| lab.pid(name));
    lab.await_lines("trapped", 1);
    assert_eq!(lab.ok("reload hup good"), "reloaded good\nreloaded hup\n");
    assert_eq!(lab.await_lines("log", 1), ["hup"]);
    assert_has(&lab.fails("reload bad good", 1), &["cannot reload bad", "exit code 4: syntax error"]);
    assert_eq!(lab.lines("pids"), [good.to_string(), good.to_string()]);
    assert_eq!(lab.pid("bad"), bad);
    assert_has(&lab.fails("reload plain", 1), &["neither reload.signal nor reload.command", "help:"]);
    assert_has(&lab.fails("reload off", 1), &["not running", "help:"]);
    for flag in ["--dry-run", "--wait", "--rolling", "--rolling --rollback"] {
        assert_has(&lab.fails(&format!("reload good {flag}"), 2), &["cannot be used with"]);
    }
}

#[test]
fn hooks_and_reloads_that_cannot_work_are_refused() {
    let lab = Lab::new();
    for (keys, error) in [
        ("reload = { signal = 'HUP', command = 'true' }", "both reload.signal and reload.command"),
        ("hooks.pre_start = [{ command = 'true' }, 'true']", "a list of tables"),
        ("hooks.post_stop = [{ timeout = 1 }]", "nothing to run"),
        ("hooks.on_crash = [{ command = 'true' }, { command = 'true' }]", "one command"),
        ("hooks.on_fail = { command = 'true', privileged = true }", "takes neither"),
        ("image = 'x'\nhooks.pre_stop = { command = 'true', privileged = true }", "cannot be privileged"),
    ] {
        lab.configure(&format!("[process.a]\ncommand = 'true'\n{keys}"));
        assert_has(&lab.fails("check --config dacapo.toml", 2), &[error]);
    }
}
