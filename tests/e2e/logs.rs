//! Output, from the pipe to `dacapo logs`.

use std::fs::File;
use std::process::Stdio;

use crate::lab::*;

fn numbers(range: std::ops::RangeInclusive<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn huge_lines_binary_bytes_and_a_last_line_with_no_newline_are_kept() {
    let lab = Lab::with(
        "defaults = { command = 'cat data', restart = 'Never' }\nprocess.cri = {}\nprocess.raw.log.format = 'raw'",
    );
    let data = [&b"\xff\x00\x1b\r\n\n"[..], &b"x".repeat(1_000_000), b"\nlast"].concat();
    lab.write("data", &data);
    let _daemon = lab.daemon();
    lab.ok("wait '*' --for Succeeded");
    let printed = |line| lab.command(line).output().unwrap().stdout;
    assert!(printed("logs cri") == [&data[..], b"\n"].concat());
    assert!(printed("logs raw") == data);
    assert!(std::fs::read(lab.path("state/logs/raw/current.log")).unwrap() == data);
    assert_eq!(printed("logs cri --tail 2").len(), 1_000_006);
    assert_eq!(printed("logs raw --tail 2").len(), 1_000_005);

    let file = lab.lines("state/logs/cri/current.log");
    let (time, rest) = file[2].split_once(' ').unwrap();
    assert!(time.parse::<jiff::Timestamp>().is_ok(), "{time}");
    assert_eq!(rest, format!("stdout P {}", "x".repeat(16_384)));
    assert!(file.last().unwrap().ends_with(" stdout F last"));
}

#[test]
fn files_rotate_within_their_limits_and_are_read_as_one() {
    let lab =
        Lab::with("[process.a]\ncommand = 'seq 5000'\nrestart = 'Never'\nlog = { max_size = '10KiB', max_files = 3 }");
    let _daemon = lab.daemon();
    lab.await_state("a", "Succeeded");
    let sizes: Vec<u64> = std::fs::read_dir(lab.path("state/logs/a"))
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len())
        .collect();
    assert!(sizes.len() == 3 && sizes.iter().all(|size| *size <= 10_240), "{sizes:?}");
    let log = lab.ok("logs a");
    assert_eq!(log, numbers(log.lines().next().unwrap().parse().unwrap()..=5000));
    assert_eq!(lab.ok("logs a --tail 300"), numbers(4701..=5000));
    assert_eq!(lab.ok("logs a --tail 0"), "");
    assert_eq!(lab.ok("logs a --tail 99999"), log);
}

#[test]
fn logs_span_runs_and_previous_is_the_last_that_ended() {
    let lab = Lab::with(
        "[process.a]\nshell = 'seq ${DACAPO_RUN}001 ${DACAPO_RUN}400 >&2; test $DACAPO_RUN = 3 && sleep 1000'\nbackoff.max = 0\nlog = { max_size = '7KiB', max_files = 20 }",
    );
    let _daemon = lab.daemon();
    await_until(
        || lab.ok("logs a"),
        |log| *log == numbers(1001..=1400) + &numbers(2001..=2400) + &numbers(3001..=3400),
    );
    assert_eq!(lab.ok("logs a --previous"), numbers(2001..=2400));
    assert_eq!(lab.ok("logs a --previous --tail 2"), numbers(2399..=2400));
    assert!(lab.ok("logs a --timestamps --tail 1").ends_with("Z 3400\n"));
    lab.ok("stop a");
    assert_eq!(lab.ok("logs a --previous"), numbers(3001..=3400));
}

#[test]
fn following_misses_nothing_across_runs_and_rotations() {
    let lab = Lab::with(
        "[process.a]\nshell = 'seq $((DACAPO_RUN * 50 - 49)) $((DACAPO_RUN * 50))'\nloop.min_period = '20ms'\nmax_restarts = 39\nlog = { max_size = '2KiB', max_files = 100 }",
    );
    let _daemon = lab.daemon();
    let _follower = lab.spawn(lab.command("logs -f a").stdout(File::create(lab.path("followed")).unwrap()));
    lab.await_lines("followed", 2000);
    assert_eq!(lab.read("followed"), numbers(1..=2000));
}

#[test]
fn each_destination_gets_what_it_should() {
    let lab = Lab::with(
        r#"defaults = { shell = "echo from $DACAPO_NAME", restart = "Never" }
        process.both.log.to = "both"
        process.inherit.log.to = "inherit"
        process.none.log.to = "none"
        process.path.log = { path = "made/it.log", format = "raw" }
        process.stdout.log.to = "stdout""#,
    );
    let mut lines: Vec<String> =
        lab.ok("daemon --config dacapo.toml --until-done").lines().map(str::to_owned).collect();
    lines.sort();
    assert_eq!(lines, ["both | from both", "from inherit", "stdout | from stdout"]);
    assert_eq!((lab.ok("logs both"), lab.read("made/it.log")), ("from both\n".to_owned(), "from path\n".to_owned()));
    assert_eq!(std::fs::read_dir(lab.path("state/logs")).unwrap().count(), 1);
}

#[test]
fn a_reader_that_keeps_up_loses_nothing_on_stdout() {
    let lab = Lab::with("[process.a]\ncommand = 'seq 300000'\nrestart = 'Never'\nlog.to = 'stdout'");
    assert_eq!(lab.ok("daemon --config dacapo.toml --until-done").lines().count(), 300_000);
}

#[test]
fn unread_streams_hold_up_nothing_and_their_drops_are_counted() {
    let lab = Lab::with(
        r#"daemon.listen = "127.0.0.1:0"
        process.noisy = { shell = "while :; do seq 20000; sleep 0.01; done", log.to = "both" }
        process.fifo = { shell = "echo lost; sleep 1000", log.path = "fifo" }
        process.quiet = { command = "echo tick", loop.min_period = "10ms" }"#,
    );
    run(&mut lab.program("mkfifo", &["fifo"]));
    let mut daemon = lab
        .daemon_by(lab.program("sh", &["-c", "exec $DACAPO daemon --config dacapo.toml 2>&1"]).stdout(Stdio::piped()));
    let _stalled = lab.spawn(lab.command("logs -f noisy").stdout(Stdio::piped()));
    await_until(|| lab.metric(r#"dacapo_log_dropped_bytes_total{process="noisy"}"#), |bytes| *bytes > 0.0);
    await_until(|| lab.metric(r#"dacapo_log_dropped_bytes_total{process="fifo"}"#), |bytes| *bytes == 5.0);
    let runs = number(&lab.status("quiet")["runs"]);
    await_until(|| lab.ok("logs quiet").lines().count() as u64, |lines| *lines > runs + 10);
    lab.ok("stop noisy");
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}

#[test]
fn a_fast_loop_does_not_flood_the_daemons_own_log() {
    let lab = Lab::with(
        "daemon.log_format = 'json'\n[process.a]\ncommand = 'true'\nloop.min_period = 0\nrestart = 'OnFailure'\nmax_restarts = 500\nrules = [{ action = 'restart' }]",
    );
    let log = lab.dacapo("daemon --config dacapo.toml --until-done").err;
    let lines: Vec<serde_json::Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.len() < 10 && lines.iter().all(|line| line["process"] == "a"), "{log}");
    assert_has(&log, &["499 more runs"]);
}

#[test]
fn stderr_has_files_of_its_own_and_is_still_shown_in_order() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "for i in 1 3 5; do echo $i; until grep -qs F.$i out-0; do sleep 0.01; done; echo $((i + 1)) >&2; until grep -qs F.$((i + 1)) err-0; do sleep 0.01; done; done"
        replicas = 1
        restart = "Never"
        log = { path = "out-{replica}", stderr_path = "err-{replica}", max_size = 100 }
        [process.bad]
        shell = "echo cause-$DACAPO_RUN >&2; exit 1"
        restart = "Never"
        probe.readiness.exec = ["false"]
        log = { stderr_path = "bad.err", format = "raw" }
        [process.device]
        shell = "echo kept; echo passed on >&2"
        restart = "Never"
        log = { stderr_path = "/dev/null", format = "raw" }"#,
    );
    let mut daemon = lab.daemon();
    lab.await_state("a:0", "Succeeded");
    assert!(lab.read("err-0").ends_with(" stderr F 6\n") && lab.lines("err-0.1").len() == 2);
    assert!(!lab.read("out-0.1").contains("stderr"));
    assert_eq!((lab.ok("logs a"), lab.ok("logs a --tail 3")), (numbers(1..=6), numbers(4..=6)));
    lab.await_state("device", "Succeeded");
    assert_eq!(lab.ok("logs device"), "kept\n");

    lab.await_state("bad", "Failed");
    assert_has(&lab.ok("explain bad"), &["cause-1"]);
    assert_has(&lab.fails("start bad", 1), &["cause-2"]);
    assert_eq!(lab.ok("logs bad --previous"), "cause-2\n");
    daemon.end(libc::SIGTERM);
    assert_eq!((lab.ok("logs a:0"), lab.ok("logs bad")), (numbers(1..=6), "cause-1\ncause-2\n".to_owned()));
}

#[test]
fn log_keys_that_clash_or_cannot_work_are_refused() {
    for (keys, cause) in [
        ("a.log = { path = 'x', stderr_path = 'x' }", "its log.stderr_path is also its log.path"),
        ("a.log.path = 'x'\nb.log.stderr_path = 'x'", "its log.stderr_path is also the log.path of \"a\""),
        ("a = { replicas = 2, log.stderr_path = 'x' }", "its log.stderr_path is also that of \"a\""),
        ("a.log = { to = 'journal', mode = '0644' }", "log.mode is for a log file"),
        ("a.log.mode = 644", "an octal mode"),
        ("a.log.owner = 'no-such-user'", "there is no user"),
    ] {
        let lab = Lab::with(&format!("defaults.command = 'true'\n[process]\n{keys}"));
        assert_has(&lab.fails("check --config dacapo.toml", 2), &[cause]);
    }
}

#[test]
fn a_size_of_zero_never_rotates() {
    let lab = Lab::with("[process.a]\ncommand = 'seq 300000'\nrestart = 'Never'\nlog.max_size = 0");
    lab.ok("daemon --config dacapo.toml --until-done");
    assert!(lab.read("state/logs/a/current.log").len() > 10 << 20);
    assert_eq!(std::fs::read_dir(lab.path("state/logs/a")).unwrap().count(), 1);
}

#[test]
fn with_no_prefix_long_lines_stay_whole_and_stderr_stays_apart() {
    let lab = Lab::with(
        r#"daemon.log_format = "json"
        [process.a]
        shell = "cat out-$DACAPO_NAME & cat err-$DACAPO_NAME >&2; wait"
        replicas = 2
        restart = "Never"
        log = { to = "stdout", prefix = false }"#,
    );
    let line = |file: &str| format!("{{\"text\":\"{}\"}}\n", file.repeat(20_000));
    for file in ["out-a:0", "out-a:1", "err-a:0", "err-a:1"] {
        lab.write(file, line(file).repeat(10));
    }
    let count = |text: &str, file| text.split_inclusive('\n').filter(|it| *it == line(file)).count();
    let ran = lab.dacapo("daemon --config dacapo.toml --until-done");
    assert_eq!((count(&ran.out, "out-a:0"), count(&ran.out, "out-a:1"), ran.out.lines().count()), (10, 10, 20));
    assert_eq!((count(&ran.err, "err-a:0"), count(&ran.err, "err-a:1")), (10, 10));

    let together = lab.sh("rm -r state; $DACAPO daemon --config dacapo.toml --until-done 2>&1 | cat");
    assert!(together.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    assert_eq!(together.lines().filter(|line| line.starts_with("{\"text")).count(), 40);
}

#[test]
fn logs_are_merged_and_cut_by_time_across_files_with_or_without_a_daemon() {
    let lab = Lab::with(
        "defaults = { command = 'echo x', restart = 'Never' }\nprocess.a.tags = ['t']\nprocess.b = { replicas = 1, tags = ['t'] }",
    );
    let mut daemon = lab.daemon();
    lab.ok("wait '*' --for Succeeded");
    await_until(|| lab.ok("logs @t").lines().count(), |lines| *lines == 2);
    let time = |second: i64| jiff::Timestamp::from_second(1_700_000_000 + second).unwrap();
    let record = |second: i64, text: String| format!("{:.9} stdout {text}\n", time(second));
    let records = |seconds: std::ops::Range<i64>| -> String {
        seconds.step_by(2).map(|second| record(second, format!("F {second}"))).collect()
    };
    lab.write("state/logs/a/current.log.1", records(0..10_000));
    lab.write("state/logs/a/current.log", records(10_000..20_000));
    let long = record(20_001, "P lo".into()) + &record(20_005, "F ng".into());
    lab.write("state/logs/b:0/current.log", records(1..20_000) + &long);
    let merged = |seconds: std::ops::RangeInclusive<i64>| -> String {
        seconds.map(|second| format!("{} | {second}\n", ["a", "b:0"][second as usize % 2])).collect()
    };
    assert!(lab.ok("logs @t") == merged(0..=19_999) + "b:0 | long\n");
    daemon.end(libc::SIGTERM);
    let window = format!("--since {} --until {}", time(9_990), time(10_010));
    assert_eq!(lab.ok(&format!("logs b a {window}")), merged(9_990..=10_010));
    assert_eq!(lab.ok(&format!("logs '*' {window} --tail 2 -f")), merged(10_007..=10_010));
    assert_eq!(lab.ok(&format!("logs b --since {} --until {}", time(20_000), time(20_002))), "long\n");
    assert_eq!(lab.ok(&format!("logs b --since {}", time(20_002))) + &lab.ok("logs a --since 1h"), "");
    assert_has(&lab.fails("logs a --since yesterday", 2), &["RFC 3339"]);
    assert_has(&lab.fails("logs a --since 1m --until 1h", 2), &["is after"]);
}

#[test]
fn more_logs_than_descriptors_are_merged_with_long_lines_whole() {
    let lab = Lab::with("[process.a]\ncommand = 'cat data'\nreplicas = 40\nrestart = 'Never'\nlog.max_size = '50KiB'");
    let line = "x".repeat(70_000);
    lab.write("data", format!("{line}\n"));
    lab.ok("daemon --config dacapo.toml --until-done");
    let log = lab.sh("ulimit -n 24; $DACAPO logs a --since 1h");
    assert_eq!(log.lines().filter(|it| it.split_once(" | ").is_some_and(|(_, text)| text == line)).count(), 40);
}

#[test]
fn a_run_is_shown_by_its_number_until_it_is_no_longer_kept() {
    let lab = Lab::with(
        "[process.a]\nshell = 'seq ${DACAPO_RUN}001 ${DACAPO_RUN}100'\nloop.min_period = 0\nmax_restarts = 8\nlog = { max_size = '3KiB', max_files = 8 }",
    );
    let _daemon = lab.daemon();
    await_until(|| lab.ok("logs a --tail 1"), |log| log == "9100\n");
    assert_eq!(lab.ok("logs a --run 6"), numbers(6001..=6100));
    assert_eq!(lab.ok("logs a --run 9 -f --tail 2"), numbers(9099..=9100));
    assert_has(&lab.fails("logs a --run 1", 1), &["no longer kept"]);
    assert_has(&lab.fails("logs a --run 10", 1), &["has not begun"]);
}

#[test]
fn a_log_that_cannot_be_merged_gets_a_note_and_does_not_fail_the_rest() {
    let lab = Lab::with(
        "defaults = { command = 'printf hi', restart = 'Never' }\n[process]\na = {}\nj = { command = 'true', log.to = 'journal' }\nquiet.command = 'true'\nraw.log.format = 'raw'",
    );
    let _daemon = lab.daemon();
    lab.ok("wait a quiet raw --for Succeeded");
    let ran = lab.dacapo("logs '*'");
    assert_eq!((ran.code, &*ran.out), (0, "raw | hi\na | hi\n"));
    assert_has(&ran.err, &["journalctl -t j", "quiet: the log is missing", "raw: a raw log"]);
    assert_eq!(lab.ok("logs a raw --since 1h"), "a | hi\n");
    assert_has(&lab.fails("logs raw --since 1h", 2), &["keeps no times"]);
}

#[test]
fn following_picks_up_new_replicas_after_a_controllers_death() {
    let config = |replicas| format!("[process.a]\nshell = 'echo first; exec sleep 1000'\nreplicas = {replicas}");
    let lab = Lab::with(&config(2));
    let _daemon = lab.daemon();
    let _follower = lab.spawn(lab.command("logs -f a").stdout(File::create(lab.path("followed")).unwrap()));
    lab.await_lines("followed", 2);
    let controller = lab.controller();
    kill(controller, libc::SIGKILL);
    await_until(|| lab.controller(), |now| *now != controller);
    lab.configure(&config(3));
    lab.ok("reload");
    assert_eq!(lab.await_lines("followed", 3)[2..], ["a:2 | first"]);
}

#[test]
fn the_last_time_there_is_can_be_given_and_a_wrong_date_is_told_why() {
    let lab = Lab::with("process.a = { command = 'echo x', restart = 'Never' }");
    lab.ok("daemon --config dacapo.toml --until-done");
    assert_eq!(lab.ok("logs a --until 9999-12-31T23:59:59Z"), "x\n");
    assert_has(&lab.fails("logs a --since 2026-02-30T00:00:00Z", 2), &["RFC 3339", "day"]);
}
