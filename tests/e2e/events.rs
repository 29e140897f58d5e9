//! `events`: what is kept, who caused it, and following from controller to controller.

use std::collections::BTreeSet;
use std::fs::File;

use serde_json::Value;

use crate::lab::*;

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn events(lab: &Lab, args: &str) -> Vec<Value> {
    parse(&lab.ok(&format!("events --json {args}")))
}

/// Each event as `KIND RUN`, followed by `!` if it is by our user. Readiness comes at a time of its own, and is left out.
fn story(lab: &Lab, name: &str) -> String {
    let user = lab.sh("id -un");
    let tell = |event: &Value| {
        assert!(event.get("by").is_some_and(|by| by.is_null() || by == user.trim()), "{event}");
        format!("{} {}{}", text(&event["event"]), event["run"], if event["by"].is_null() { "" } else { "!" })
    };
    events(lab, name).iter().filter(|event| event["event"] != "ready").map(tell).collect::<Vec<_>>().join(", ")
}

#[test]
fn events_are_chosen_by_name_tag_and_time_and_outlast_the_controller_the_daemon_and_their_process() {
    const KEPT: &str = "process.web = { command = 'sleep 1000', replicas = 2, tags = ['front'] }\n";
    let lab = Lab::with(&format!("{KEPT}process.old.command = 'sleep 1000'"));
    let mut daemon = lab.daemon();
    lab.ok("wait '*' --for ready");
    lab.configure(KEPT);
    lab.ok("reload");
    await_until(|| story(&lab, "old"), |story| story == "starting 1, started 1, stopping 1!, removed 1!");
    assert_has(&lab.ok("events old"), &["old  removed   -  by "]);
    let before = events(&lab, "");
    kill(lab.controller(), libc::SIGKILL);
    lab.ok("status");
    assert_eq!(events(&lab, ""), before);
    lab.ok("shutdown");
    daemon.wait();
    let between = jiff::Timestamp::now();
    let _daemon = lab.daemon();
    lab.ok("wait web --for ready");
    assert_eq!(events(&lab, "")[..before.len()], before);
    assert_eq!(story(&lab, "web:0"), "starting 1, started 1, stopping 1!, exited 1!, starting 2, started 2");

    for (args, expected) in [
        ("web", "web:0 web:1"),
        ("@front", "web:0 web:1"),
        ("'o*' web:1 --since 1h", "old web:1"),
        (&format!("--since {between}"), "web:0 web:1"),
        ("--since 2999-01-01T00:00:00+01:00", ""),
    ] {
        let names: BTreeSet<_> = events(&lab, args).iter().map(|event| text(&event["process"]).to_owned()).collect();
        assert_eq!(Vec::from_iter(names).join(" "), expected, "{args}");
    }
    assert_has(&lab.fails("events wbe", 1), &["no process matches"]);
    assert_has(&lab.fails("events --since yesterday", 2), &["RFC 3339"]);
}

#[test]
fn a_command_and_what_directly_follows_have_its_user_but_a_later_crash_has_none() {
    let lab = Lab::with("process.a = { command = 'sleep 1000', backoff.first = '1h', backoff.max = '1h' }");
    let _daemon = lab.daemon();
    lab.pid("a");
    lab.ok("restart a");
    assert!(events(&lab, "a").last().is_some_and(|event| event["event"] == "ready" && event["by"].is_string()));
    lab.ok("signal a CONT");
    kill(lab.pid("a"), libc::SIGKILL);
    lab.await_state("a", "CrashLoopBackOff");
    lab.ok("reset a");
    lab.pid("a");
    lab.ok("signal a TERM");
    lab.await_status("a", |status| status["last_exit"]["run"] == 3);
    assert_eq!(
        story(&lab, "a"),
        "starting 1, started 1, stopping 1!, exited 1!, starting 2!, started 2!, changed 2!, exited 2, \
         starting 3!, started 3!, changed 3!, exited 3!"
    );
    assert_has(&lab.ok("events a"), &[&format!("TERM  by {}", lab.sh("id -un"))]);
}

#[test]
fn a_rollout_keeps_its_user_when_the_controller_is_killed() {
    let lab = Lab::with(
        r#"process.a = { shell = "trap 'until [ -e go ]; do sleep 0.05; done; exit' TERM; echo >>up; while :; do sleep 0.05; done", replicas = 2, stop.grace = '1m' }"#,
    );
    let _daemon = lab.daemon();
    lab.await_lines("up", 2);
    let mut client = lab.spawn(lab.command("restart a --rolling").stdout(std::process::Stdio::null()));
    await_until(|| story(&lab, "a"), |story| story.contains("stopping"));
    kill(lab.controller(), libc::SIGKILL);
    lab.write("go", "");
    client.wait();
    for name in ["a:0", "a:1"] {
        await_until(
            || story(&lab, name),
            |it| it.ends_with("started 1, stopping 1!, exited 1!, starting 2!, started 2!"),
        );
    }
}

#[test]
fn a_clean_loop_pushes_out_only_itself_and_is_followed_across_controllers_without_a_commit_for_each_run() {
    let lab = Lab::with(
        "process.quiet.command = 'sleep 1000'
         process.loop = { shell = '[ -e crashed ] || { touch crashed; exit 3; }', autostart = false, loop.min_period = '0s' }",
    );
    let mut daemon = lab.daemon();
    lab.ok("wait quiet --for ready");
    let mut follower = lab.spawn(lab.command("events -f --json").stdout(File::create(lab.path("seen")).unwrap()));
    lab.await_lines("seen", 3);
    lab.ok("start --no-wait loop");
    let commits = || lab.read("state/state.db-commits").trim().parse::<u64>().unwrap();
    let before = commits();
    lab.await_lines("seen", 900);
    assert!(commits() - before < 100, "{} commits for 300 runs", commits() - before);
    kill(lab.controller(), libc::SIGKILL);
    lab.await_lines("seen", lab.lines("seen").len() + 200);
    lab.ok("stop loop");

    let kept = events(&lab, "loop");
    assert!(kept.len() < 120, "{}", kept.len());
    assert!(story(&lab, "loop").starts_with("starting 1!, "));
    assert!(kept.iter().any(|event| event["event"] == "exited" && event["last_exit"]["code"] == 3));
    assert_eq!(story(&lab, "quiet"), "starting 1, started 1");

    let runs = number(&lab.status("loop")["runs"]);
    daemon.end(libc::SIGTERM);
    assert_eq!(follower.wait(), 0);
    let seen = parse(&lab.read("seen"));
    let exits = seen.iter().filter(|event| event["process"] == "loop" && event["event"] == "exited");
    assert_eq!(Vec::from_iter(exits.map(|event| number(&event["last_exit"]["run"]))), Vec::from_iter(1..=runs));
    assert_eq!(seen.iter().filter(|event| event["process"] == "quiet").count(), 5);
}

#[test]
fn events_are_shown_while_the_state_cannot_be_written_and_stored_afterwards() {
    let lab = Lab::with("process.a.command = 'sleep 1000'");
    let _daemon = lab.daemon();
    lab.pid("a");
    assert_eq!(story(&lab, "a"), "starting 1, started 1");
    let lock = rusqlite::Connection::open(lab.path("state/state.db")).unwrap();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    lab.ok("stop a");
    let expected = "starting 1, started 1, stopping 1!, exited 1!";
    assert_eq!(story(&lab, "a"), expected);
    drop(lock);
    await_until(|| lab.dacapo("status").err, |warnings| !warnings.contains("only in memory"));
    kill(lab.controller(), libc::SIGKILL);
    lab.ok("status");
    assert_eq!(story(&lab, "a"), expected);
}

#[test]
fn removed_names_share_one_bound() {
    let lab = Lab::with("process.a.command = 'sleep 1000'");
    let _daemon = lab.daemon();
    lab.pid("a");
    for name in ["first", "second", "third"] {
        lab.configure(&format!(
            "process.a.command = 'sleep 1000'\nprocess.{name} = {{ command = 'true', autostart = false, replicas = 5100 }}"
        ));
        lab.ok("reload");
    }
    assert_eq!(events(&lab, "first second").len(), 10_000);
    assert_eq!(story(&lab, "a"), "starting 1, started 1");
}

#[test]
fn a_loss_of_readiness_after_a_clean_exit_outlasts_the_clean_runs_that_follow() {
    let lab = Lab::with(
        "[process.a]
         shell = 'while [ $DACAPO_RUN = 2 ] && [ ! -e go ]; do sleep 0.05; done; [ $DACAPO_RUN -lt 70 ] || sleep 1000'
         loop.min_period = '0s'
         probe.readiness = { shell = '! test -e ill', period = '100ms', timeout = '20s' }",
    );
    let _daemon = lab.daemon();
    lab.await_status("a", |status| status["runs"] == 2 && status["ready"] == true);
    lab.write("ill", "");
    lab.await_status("a", |status| status["ready"] == false);
    lab.write("go", "");
    lab.await_status("a", |status| status["runs"] == 70);
    let story = story(&lab, "a");
    assert!(story.contains("changed 2,") && !story.contains("exited 3,"), "{story}");
}

#[test]
fn missed_slots_outlast_the_clean_runs_that_follow() {
    let lab = Lab::with(
        "[process.a]
         shell = 'while [ $DACAPO_RUN = 2 ] && [ ! -e go ]; do sleep 0.05; done; [ $DACAPO_RUN -lt 70 ] || sleep 1000'
         schedule.cron = '@every 1s'",
    );
    let _daemon = lab.daemon();
    let has_missed = |events: &Vec<Value>| events.iter().any(|it| it["run"] == 2 && it["missed"].is_object());
    await_until(|| events(&lab, "a"), has_missed);
    lab.write("go", "");
    // Without its schedule the job makes its clean runs in no time.
    lab.configure(&lab.read("dacapo.toml").replace("schedule.cron = '@every 1s'", "loop.min_period = '0s'"));
    lab.ok("reload");
    lab.await_status("a", |status| status["runs"] == 70);
    assert!(has_missed(&events(&lab, "a")));
    assert!(!story(&lab, "a").contains("exited 5,"));
}
