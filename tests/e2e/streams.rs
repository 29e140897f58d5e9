//! `stdin` and `tty`.

use crate::lab::*;
use crate::registry::*;
use crate::upgrade::install;

#[test]
fn an_open_stdin_and_a_terminal_outlive_a_controller_and_an_upgrade() {
    let lab = Lab::with(
        r#"[process]
        reader = { command = "cat /dev/stdin", stdin = "open" }
        plain = { command = "cat", restart = "Never" }
        [process.talker]
        shell = "mkfifo lines; test -t 1 && test -t 2 && echo up >/dev/stderr && sed s/a/b/ <>lines"
        tty = true"#,
    );
    install(&lab, DACAPO);
    let _daemon = lab.daemon_by(&mut lab.program("./bin", &["daemon", "--config", "dacapo.toml"]));
    lab.await_state("plain", "Succeeded");
    let pids = || [lab.pid("reader"), lab.pid("talker")];
    let (before, mut expected) = (pids(), "up\n".to_owned());
    let mut says_a_line = || {
        await_until(|| lab.dacapo("logs talker").out, |log| *log == expected);
        lab.sh("echo a > lines");
        expected += "b\n";
        await_until(|| lab.dacapo("logs talker").out, |log| *log == expected);
    };
    says_a_line();
    kill(lab.controller(), libc::SIGKILL);
    says_a_line();
    lab.ok("upgrade");
    says_a_line();
    assert_eq!(pids(), before);
    assert_eq!(lab.history("reader"), [""; 0]);
}

#[test]
fn a_terminal_loses_nothing_at_an_exit_and_adds_no_carriage_return() {
    let lab = Lab::with(
        r#"[process.a]
        shell = "seq 20000; printf end"
        tty = true
        restart = "Never"
        log = { path = "a.log", format = "raw" }"#,
    );
    let _daemon = lab.daemon();
    let expected = (1..=20000).map(|number| format!("{number}\n")).collect::<String>() + "end";
    await_until(|| lab.read("a.log").trim_end() == expected, |is_whole| *is_whole);

    let out = lab.ok("run --restart Never --set tty=true -- sh -c 'test -t 1 && seq 20000; printf end'");
    assert!(out == expected, "{} bytes of {}", out.len(), expected.len());
    lab.ok("run --restart Never --set tty=true --set log.to=none -- sh -c 'test -t 1 && seq 20000'");
}

#[test]
fn under_run_stdin_is_inherited_unless_the_key_is_set() {
    let lab = Lab::new();
    let read =
        |flag| lab.sh(&format!("echo typed | $DACAPO run --restart Never {flag} -- sh -c 'timeout 1 cat; echo $?'"));
    assert_eq!(read(""), "typed\n0\n");
    assert_eq!(read("--set stdin=null"), "0\n");
    assert_eq!(read("--set stdin=open"), "124\n");
}

#[test]
fn a_container_has_both_too() {
    if !have_containers() {
        return;
    }
    let lab = Lab::with(
        r#"[process.a]
        image = "oci:layout:base"
        shell = "test -t 1 && test -p /dev/stdin && grep NoNewPrivs /proc/self/status > /dev/stdout && cat"
        stdin = "open"
        tty = true
        sandbox.no_new_privileges = true
        stop.grace = "100ms""#,
    );
    build_image(&lab);
    let _daemon = lab.daemon();
    await_until(|| lab.dacapo("logs a").out, |log| log == "NoNewPrivs:\t1\n");
    lab.ok("wait a --for ready");
    assert_eq!(lab.history("a"), [""; 0]);
}
