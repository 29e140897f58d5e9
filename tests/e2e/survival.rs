//! Killing the controller, the keeper and the whole node.

use std::time::Duration;

use libc::{SIGKILL, SIGSTOP, SIGTERM};
use serde_json::json;

use crate::lab::*;

const SLEEPER: &str = "[process.sleeper]\ncommand = 'sleep 1000'\n";

/// Records its start, and any overlap with another copy. `then` is the rest of the script.
fn witness(name: &str, then: &str) -> String {
    format!(
        "[process.{name}]\nshell = 'exec 9>{name}.lock; flock -n 9 || echo {name} >>overlaps; echo $DACAPO_RUN >>{name}.runs; {then}'\n"
    )
}

fn replace_controller(lab: &Lab) {
    let old = lab.controller();
    kill(old, SIGKILL);
    await_until(|| lab.controller(), |new| *new != old);
}

#[test]
fn a_new_controller_adopts_workloads_waits_and_exits_from_the_gap() {
    let lab = Lab::with(&format!(
        r#"daemon.listen = "127.0.0.1:0"
        {SLEEPER}
        [process.waiter]
        command = "false"
        backoff.first = "4m"
        [process.gap]
        shell = "echo before; until test -e go; do sleep 0.01; done; echo during; exit 42"
        restart = "Never""#
    ));
    let _daemon = lab.daemon();
    let (sleeper, gap, address) = (lab.pid("sleeper"), lab.pid("gap"), lab.address());
    let next_start = |status: serde_json::Value| text(&status["next_start"]).parse::<jiff::Timestamp>().unwrap();
    let before = next_start(lab.await_state("waiter", "CrashLoopBackOff"));
    await_until(|| lab.ok("logs gap"), |log| log == "before\n");

    let controller = lab.controller();
    kill(controller, SIGSTOP);
    lab.configure("a typo");
    lab.write("go", "");
    await_until(|| is_alive(gap), |alive| !alive);
    kill(controller, SIGKILL);

    assert_eq!(lab.await_state("gap", "Failed")["last_exit"]["code"], 42);
    assert_eq!(lab.ok("logs gap"), "before\nduring\n");
    replace_controller(&lab);
    assert_eq!(lab.metric(r#"dacapo_exits_total{process="gap",outcome="crash",reason="Error"}"#), 1.0);
    assert_eq!(lab.metric("dacapo_controller_restarts_total"), 2.0);
    assert!(next_start(lab.status("waiter")).duration_since(before).abs().as_secs() < 1);
    assert_eq!((lab.pid("sleeper"), lab.address()), (sleeper, address));
    lab.ok("stop sleeper");
    assert!(!is_alive(sleeper));
}

#[test]
fn a_controller_that_hangs_is_replaced() {
    let lab = Lab::with(SLEEPER);
    let _daemon = lab.daemon();
    let (sleeper, frozen) = (lab.pid("sleeper"), lab.controller());
    kill(frozen, SIGSTOP);
    await_until(|| is_alive(frozen), |alive| !alive);
    assert_eq!(lab.pid("sleeper"), sleeper);
}

#[test]
fn if_no_controller_will_start_workloads_run_on_and_term_still_stops_them() {
    let lab = Lab::with(
        "[process.a]\nshell = 'trap \"echo graceful >log; exit\" USR1; echo >up; sleep 1000 & wait'\nstop.signal = 'USR1'",
    );
    let mut daemon = lab.daemon();
    let (workload, controller) = (lab.pid("a"), lab.controller());
    lab.await_lines("up", 1);
    kill(controller, SIGSTOP);
    lab.write("state/state.db", "rubbish ".repeat(1000));
    lab.write("state/state.db-wal", "");
    kill(controller, SIGKILL);
    await_until(|| lab.read("daemon.log"), |log| log.matches("corrupt").count() >= 2);
    assert!(is_alive(workload));
    assert_eq!(daemon.end(SIGTERM), 1);
    assert_eq!(lab.read("log"), "graceful\n");
}

fn limited_job() -> String {
    witness("job", "sleep 0.1; exit 1")
        + "restart = 'OnFailure'\nbackoff_limit = 6\nbackoff = { initial = '1s', factor = 1 }\nquarantine.strikes = 0\n"
}

#[test]
fn two_hundred_controller_kills_lose_no_count_and_start_no_second_copy() {
    let looper = witness("looper", "test -e enough && exit 78; exit $((DACAPO_RUN % 5 == 0))");
    let looper = looper + "loop.min_period = '10ms'\nflap.crashes = 0\nrules = [{ codes = [78], action = 'fail' }]\n";
    let lab = Lab::with(&format!(
        "daemon = {{ listen = '127.0.0.1:0', restart_budget.per_second = 0 }}\n{}{looper}{SLEEPER}",
        limited_job()
    ));
    let _daemon = lab.daemon();
    let sleeper = lab.pid("sleeper");
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        std::thread::sleep(Duration::from_millis(rng.u64(..60)));
        replace_controller(&lab);
    }
    lab.write("enough", "");
    lab.ok("wait job looper --for Failed");

    assert_eq!(lab.lines("job.runs"), ["1", "2", "3", "4", "5", "6", "7"]);
    assert_eq!((lab.read("overlaps").as_str(), lab.pid("sleeper")), ("", sleeper));
    let runs = lab.lines("looper.runs").len();
    assert_eq!(lab.lines("looper.runs"), (1..=runs).map(|run| run.to_string()).collect::<Vec<_>>());
    let crashes = (runs - 1) / 5;
    let expected = [
        (r#"dacapo_restarts_total{process="job",cause="crash"}"#, 6),
        (r#"dacapo_restarts_total{process="looper",cause="crash"}"#, crashes),
        (r#"dacapo_restarts_total{process="looper",cause="clean"}"#, runs - 1 - crashes),
        (r#"dacapo_exits_total{process="looper",outcome="crash",reason="Error"}"#, crashes + 1),
        ("dacapo_controller_restarts_total", 200),
    ];
    for (series, count) in expected {
        assert_eq!(lab.metric(series), count as f64, "{series}");
    }
}

#[test]
fn with_the_keeper_killed_too_a_limit_is_never_exceeded() {
    for cgroups in ["auto", "off"] {
        let lab = Lab::with(&format!(
            "daemon.cgroups = '{cgroups}'\n{}{}backoff.max = 0\nquarantine.strikes = 0",
            limited_job(),
            witness("server", "sleep 1000")
        ));
        let mut rng = fastrand::Rng::with_seed(2);
        let mut daemon = lab.daemon();
        while lab.status("job")["state"] != "Failed" {
            std::thread::sleep(Duration::from_millis(rng.u64(..300)));
            if rng.bool() {
                kill_both(&lab, &mut daemon);
            } else {
                daemon.end(SIGKILL);
            }
            daemon = lab.daemon();
        }
        assert!(lab.lines("job.runs").len() <= 7 && lab.status("job")["runs"] == 7, "{:?}", lab.lines("job.runs"));
        assert_eq!(lab.read("overlaps"), "", "cgroups = {cgroups}");
    }
}

#[test]
fn a_limit_holds_with_no_history_while_others_churn_and_the_file_stays_small() {
    let churn = "[process.churn]\ncommand = 'true'\nreplicas = 4\nloop.min_period = 0\n";
    let lab = Lab::with(&format!("daemon.history = 1\n{}{churn}", limited_job()));
    let mut daemon = lab.daemon();
    let churned =
        || lab.json("status churn")["processes"].as_array().unwrap().iter().map(|it| number(&it["runs"])).sum::<u64>();
    for milestone in (1..=10).map(|tenth| tenth * 1_260) {
        await_until(|| (std::thread::sleep(Duration::from_millis(200)), churned()).1, |runs| *runs > milestone);
    }
    lab.await_state("job", "Failed");
    daemon.end(SIGTERM);
    // Nearly all of it is the hundred events that each loop keeps.
    assert!(std::fs::metadata(lab.path("state/state.db")).unwrap().len() < 384 << 10);
    let _daemon = lab.daemon();
    assert_eq!(
        (&lab.status("job")["reason"], lab.lines("job.runs").len(), lab.history("job").len()),
        (&json!("BackoffLimitExceeded"), 7, 1)
    );
}

#[test]
fn when_the_keeper_is_killed_the_controller_ends_the_workloads_and_they_are_lost() {
    for cgroups in ["auto", "off"] {
        let lab = Lab::with(&format!(
            "daemon.cgroups = '{cgroups}'\n[process.a]\nshell = 'setsid sleep 1000 & echo $! >>pids; exec env -i sleep 1000'"
        ));
        let mut daemon = lab.daemon();
        let pids = [lab.pid("a"), lab.await_lines("pids", 1)[0].parse().unwrap(), lab.controller()];
        daemon.end(SIGKILL);
        await_until(|| pids.map(is_alive), |alive| *alive == [false; 3]);
        let _daemon = lab.daemon();
        let status = lab.await_state("a", "Running");
        assert_eq!((&status["runs"], &status["last_exit"]["code"]), (&json!(2), &json!(null)));
        assert_eq!(lab.history("a"), ["lost/KeeperLost"]);
    }
}

/// Changes a stopped daemon's state, to stand for what cannot be done to this machine.
pub fn edit_state(lab: &Lab, sql: &str) {
    rusqlite::Connection::open(lab.path("state/state.db")).unwrap().execute_batch(sql).unwrap();
}

fn kill_both(lab: &Lab, daemon: &mut Running) {
    let controller = lab.controller();
    kill(daemon.pid(), SIGSTOP);
    kill(controller, SIGKILL);
    daemon.end(SIGKILL);
    await_until(|| is_alive(controller), |alive| !alive);
}

#[test]
fn a_pid_that_has_been_reused_is_never_signalled() {
    let lab = Lab::with(&format!("daemon.cgroups = 'off'\n{SLEEPER}"));
    let mut daemon = lab.daemon();
    let survivor = lab.pid("sleeper");
    lab.await_status("sleeper", |status| status["ready"] == true);
    lab.ok("history sleeper");
    kill_both(&lab, &mut daemon);
    let stranger = lab.spawn(&mut lab.program("sleep", &["1000"]));
    edit_state(
        &lab,
        &format!("UPDATE process SET record = json_set(record, '$.phase.Live.birth.pid', {})", stranger.pid()),
    );
    let _daemon = lab.daemon();
    assert!(is_alive(stranger.pid()) && !is_alive(survivor));
}

#[test]
fn after_a_power_cut_runs_are_lost_and_waits_go_on_though_the_clock_went_back() {
    let lab = Lab::with(&format!(
        "daemon.cgroups = 'off'\n{SLEEPER}[process.waiter]\ncommand = 'false'\nbackoff.first = '4m'"
    ));
    let mut daemon = lab.daemon();
    let sleeper = lab.pid("sleeper");
    let scratch = lab
        .read(&format!("/proc/{sleeper}/environ"))
        .split('\0')
        .find_map(|pair| pair.strip_prefix("TMPDIR="))
        .map(std::path::PathBuf::from);
    lab.await_state("waiter", "CrashLoopBackOff");
    lab.ok("history waiter");
    kill_both(&lab, &mut daemon);
    kill(sleeper, SIGKILL);
    edit_state(
        &lab,
        "UPDATE meta SET value = json_set(value, '$.boot', 'earlier', '$.offset', 5, '$.seen.wall', '2999-01-01T00:00:00Z') WHERE key = 'clock';
         UPDATE meta SET value = json_set(value, '$.keeper.boot', 'earlier') WHERE key = 'tenure'",
    );
    let _daemon = lab.daemon();
    assert_eq!(lab.history("sleeper"), ["lost/NodeLost"]);
    let next_start: jiff::Timestamp = text(&lab.status("waiter")["next_start"]).parse().unwrap();
    assert!((120..=240).contains(&next_start.duration_since(jiff::Timestamp::now()).as_secs()));
    assert!(!scratch.unwrap().parent().unwrap().exists());
}

#[test]
fn a_workload_that_kills_the_keeper_is_quarantined_and_a_bystander_is_not() {
    let lab = Lab::with(&format!(
        "defaults = {{ backoff.max = 0, quarantine.window = '2s' }}\n[process.killer]\nshell = 'kill -9 $PPID; sleep 1000'\n{SLEEPER}"
    ));
    for _ in 0..3 {
        assert_eq!(lab.spawn(&mut lab.command("daemon --config dacapo.toml")).wait(), -SIGKILL);
    }
    let _daemon = lab.daemon();
    lab.ok("wait sleeper --for ready");
    assert_has(&lab.ok("explain killer"), &["Quarantined", "quarantine.strikes = 3", "dacapo start killer"]);
}

#[test]
fn a_new_daemon_keeps_stops_limits_and_counts_and_runs_finished_work_again() {
    let lab = Lab::with(&format!(
        r#"defaults = {{ shell = "echo >>$DACAPO_NAME; test $DACAPO_NAME != limited", restart = "OnFailure" }}
        process.again = {{}}
        process.once.run_once = true
        process.limited.backoff_limit = 0
        process.stopped.command = "sleep 1000"
        {SLEEPER}"#
    ));
    let mut daemon = lab.daemon();
    lab.ok("wait again once --for Succeeded");
    lab.ok("wait limited --for Failed");
    lab.ok("stop stopped");
    assert_eq!(daemon.end(SIGTERM), 0);

    let _daemon = lab.daemon();
    lab.await_status("again", |status| status["runs"] == 2 && status["state"] == "Succeeded");
    assert_eq!(["again", "once", "limited"].map(|name| lab.lines(name).len()), [2, 1, 1]);
    assert_eq!((&lab.status("stopped")["state"], &lab.status("sleeper")["runs"]), (&json!("Stopped"), &json!(2)));
    assert_eq!(lab.history("sleeper"), ["stopped/Shutdown"]);
}
