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
