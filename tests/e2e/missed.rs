//! Trouble that changes no state: missed slots, kills after the grace period, and logs that cannot be written.

use serde_json::Value;

use crate::lab::*;

const LISTEN: &str = "daemon.listen = '127.0.0.1:0'";

#[test]
fn missed_slots_are_told_and_counted_across_daemons() {
    let lab = Lab::with(&format!(
        "{LISTEN}
        process.db = {{ command = ['sleep', '600'], autostart = false }}
        process.hung = {{ command = ['sleep', '600'], schedule.cron = '@every 1s' }}
        process.held = {{ command = ['true'], schedule.cron = '@every 1s', after.db = 'ready' }}"
    ));
    let mut daemon = lab.daemon();
    let missed = |name: &str| lab.metric(&format!("dacapo_schedule_missed_total{{process=\"{name}\"}}"));
    await_until(|| [missed("hung"), missed("held")], |counts| counts.iter().all(|count| *count >= 2.0));
    assert_has(&lab.ok("events"), &["It missed the slot of", "job before it was still running", "waited for db"]);
    let events = lab.ok("events --json");
    let mut events = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(events.find(|event| event["missed"].is_object()).unwrap()["event"], "changed");
    assert_has(&lab.ok("explain hung"), &["the next slot is", "It has missed", "superseded"]);
    assert!(lab.metric("dacapo_schedule_overdue_seconds{process=\"held\"}") >= 2.0);
    assert_eq!(lab.metric("dacapo_schedule_last_success_timestamp_seconds{process=\"held\"}"), 0.0);
    assert_eq!(lab.metric("dacapo_process_waiting{process=\"held\",reason=\"DependencyFailed\"}"), 1.0);
    assert_eq!(lab.metric("dacapo_rollout_halted"), 0.0);

    lab.ok("stop hung");
    let before = missed("hung");
    daemon.end(libc::SIGTERM);
    let _daemon = lab.daemon();
    lab.ok("start db");
    await_until(|| lab.metric("dacapo_schedule_last_success_timestamp_seconds{process=\"held\"}"), |at| *at > 0.0);
    assert_eq!(missed("hung"), before);
    assert!(!lab.get("/metrics").1.contains("dacapo_schedule_next_timestamp_seconds{process=\"hung\"}"));
}

#[test]
fn a_kill_after_the_grace_period_is_a_warning_and_is_counted() {
    let lab = Lab::with(&format!(
        "{LISTEN}
        process.deaf = {{ command = ['sh', '-c', 'trap \"\" TERM; echo >>up; exec sleep 600'], stop.grace = '200ms' }}
        process.group = {{ command = ['sh', '-c', '(trap \"\" TERM; echo >>up; exec sleep 600) & wait'], stop = {{ grace = '2s', target = 'group' }} }}
        process.polite = {{ command = ['sleep', '600'], stop.target = 'group' }}"
    ));
    let _daemon = lab.daemon();
    lab.await_lines("up", 2);
    lab.ok("stop deaf group polite");
    assert_has(text(&lab.status("deaf")["last_exit"]["message"]), &["SIGKILL", "grace period"]);
    assert_eq!(lab.metric("dacapo_grace_kills_total{process=\"deaf\"}"), 1.0);
    assert_eq!(lab.metric("dacapo_grace_kills_total{process=\"group\"}"), 1.0);
    assert_eq!(lab.metric("dacapo_grace_kills_total{process=\"polite\"}"), 0.0);
    await_until(
        || lab.read("daemon.log"),
        |log| log.lines().any(|line| line.contains("WARN") && line.contains("grace period")),
    );
}

#[test]
fn an_unwritable_log_shows_until_it_can_be_written_even_if_the_process_is_quiet() {
    let lab = Lab::with(&format!(
        "{LISTEN}\nprocess.a = {{ command = ['sh', '-c', 'echo hello; exec sleep 600'], log.path = 'out/a.log' }}"
    ));
    std::fs::create_dir_all(lab.path("out/a.log")).unwrap();
    let _daemon = lab.daemon();
    let status = lab.await_status("a", |status| status["log_error"].is_string());
    assert_has(text(&status["log_error"]), &["cannot write", "out/a.log"]);
    assert_has(&lab.dacapo("status").err, &["the log of a is unwritable", "out/a.log"]);
    assert_has(&lab.ok("explain a"), &["Its output is being dropped: cannot write"]);
    assert_eq!(lab.metric("dacapo_log_writable{process=\"a\"}"), 0.0);

    std::fs::remove_dir(lab.path("out/a.log")).unwrap();
    lab.await_status("a", |status| status["log_error"].is_null());
    assert_eq!(lab.metric("dacapo_log_writable{process=\"a\"}"), 1.0);
}
