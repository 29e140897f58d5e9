//! `dacapo run`: in a script, as PID 1 and on a terminal.

use crate::lab::*;
use crate::terminal::Terminal;

#[test]
fn a_clean_command_loops_once_a_second_and_never_backs_off() {
    let lab = Lab::new();
    let _daemon = lab.daemon_by(&mut lab.command("run --state-dir state -- sh -c 'sleep 0.2'"));
    lab.await_status("main", |status| number(&status["runs"]) >= 4);
    let history = lab.json("history main");
    let starts: Vec<jiff::Timestamp> =
        history.as_array().unwrap().iter().map(|run| text(&run["started_at"]).parse().unwrap()).collect();
    assert!(starts.windows(2).all(|pair| pair[1].duration_since(pair[0]).as_millis() >= 990), "{starts:?}");
    let events = lab.ok("events --json");
    assert!(events.contains("CleanLoop") && !events.contains("CrashLoopBackOff"), "{events}");
}

#[test]
fn the_policy_and_limits_decide_how_often_it_runs_and_what_dacapo_exits_with() {
    let cases = [
        ("--restart OnFailure --backoff-limit 6 --set backoff.initial=10ms", "false", 7, 1),
        ("--restart never", "exit 7", 1, 7),
        ("--restart never", "kill -9 $$", 1, 137),
        ("--restart never", "kill -37 $$", 1, 165),
        ("--restart on-failure --set backoff.max=0", "test $DACAPO_RUN = 3", 3, 0),
        ("--max-restarts 2 --set loop.min_period=0", "true", 3, 0),
        ("--backoff-limit 0 --set loop.min_period=0", "test $DACAPO_RUN != 4 || exit 9", 4, 9),
        ("--set 'rules=[{codes=[78], action=\"fail\"}]'", "exit 78", 1, 78),
        ("--restart never --set 'rules=[{codes=[0], action=\"crash\"}]'", "true", 1, 1),
    ];
    for (flags, script, runs, code) in cases {
        let ran = Lab::new().dacapo(&format!("run {flags} -- sh -c 'echo ran; {script}'"));
        assert_eq!((ran.out.lines().count(), ran.code), (runs, code), "{flags} -- {script}: {ran:#?}");
    }
}

#[test]
fn a_command_that_cannot_start_names_the_cause() {
    let lab = Lab::new();
    lab.write("plain", "#!/bin/sh\n");
    lab.write("bad.env", "A=1\nnonsense\n");
    let cases = [
        ("-- no-such-program", "cannot execute no-such-program: not found in PATH"),
        ("-- ./plain", "cannot execute ./plain: permission denied"),
        ("--set dir=/no/such/dir -- true", "cannot enter the directory /no/such/dir"),
        ("--set env_file=bad.env -- true", "bad.env: line 2 is not NAME=value"),
    ];
    for (arguments, cause) in cases {
        assert_has(&lab.fails(&format!("run --restart Never {arguments}"), 128), &["StartError", cause]);
    }
}

#[test]
fn it_forwards_signals_stops_for_good_on_term_and_leaves_no_state() {
    let lab = Lab::new();
    let script = "trap \"echo hup >>log\" HUP; trap \"echo rt >>log\" 40; trap \"exit 5\" TERM; echo up >>log; while :; do sleep 0.05; done";
    let mut wrapper = lab.spawn(&mut lab.command(&format!("run -- sh -c '{script}'")));
    for (lines, signal) in [(1, libc::SIGHUP), (2, 40)] {
        lab.await_lines("log", lines);
        kill(wrapper.pid(), signal);
    }
    lab.await_lines("log", 3);
    assert_eq!(wrapper.end(libc::SIGTERM), 5);
    assert_eq!(lab.lines("log"), ["up", "hup", "rt"]);
    assert!(!lab.path("state").exists());
}

#[test]
fn stdin_is_inherited() {
    let lab = Lab::new();
    let ran = run(&mut lab.program("sh", &["-c", "echo hello | $DACAPO run --restart Never -- cat"]));
    assert_eq!((ran.code, ran.out.as_str()), (0, "hello\n"));
}

#[test]
fn without_state_the_loss_of_the_controller_ends_the_run() {
    let lab = Lab::new();
    let mut wrapper = lab.spawn(&mut lab.command("run -- sh -c 'echo $$ >>pids; exec sleep 1000'"));
    let workload: i32 = lab.await_lines("pids", 1)[0].parse().unwrap();
    let controller = dacapo::sys::process::procfs::all()
        .into_iter()
        .find(|stat| stat.parent == wrapper.pid() && stat.pid != workload);
    kill(controller.unwrap().pid, libc::SIGKILL);
    assert_eq!(wrapper.wait(), 1);
    assert!(!is_alive(workload));
}

#[test]
fn as_pid_one_it_reaps_orphans_and_exits_as_its_command_did() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let no_zombies = "(sleep 0.05 &); sleep 0.3; while grep -q ' Z ' /proc/[0-9]*/stat; do sleep 0.1; done; test $PPID = 1 && exit 7";
    for (script, code) in [(no_zombies, 7), ("kill -9 $$", 137), ("kill -TERM 1; sleep 1000", 143)] {
        let arguments =
            ["--pid", "--fork", "--mount-proc", DACAPO, "run", "--restart", "Never", "--", "sh", "-c", script];
        let ran = run(&mut Lab::new().program("unshare", &arguments));
        assert_eq!(ran.code, code, "{script}: {ran:#?}");
    }
}

#[test]
fn on_a_terminal_the_command_reads_it_and_ctrl_c_ends_the_run() {
    if !have(&["tmux", "bash"]) {
        return;
    }
    let lab = Lab::new();
    let terminal = Terminal::open(&lab);
    terminal.type_line("$DACAPO run -- sh -c 'echo asks$((1+1)); read a; echo got-$a; read b; echo got-$b; exec sleep 1000'; echo status=$?");
    terminal.await_text("asks2");
    terminal.type_line("one");
    terminal.await_text("got-one");
    terminal.type_line("two");
    terminal.await_text("got-two");
    terminal.tmux(&["send-keys", "C-c"]);
    terminal.await_text("status=130");

    terminal.type_line("clear; $DACAPO run -- sh -c 'echo asks$((2+1)); read a; echo got-$a; exec sleep 1000'");
    terminal.await_text("asks3");
    terminal.tmux(&["send-keys", "C-z"]);
    terminal.await_text("Stopped");
    terminal.type_line("fg");
    terminal.type_line("three");
    terminal.await_text("got-three");
    terminal.tmux(&["send-keys", "C-c"]);
    terminal.await_text("Shutdown");
}

#[test]
fn an_interactive_shell_has_job_control_and_the_terminal_outlives_it() {
    if !have(&["tmux", "bash"]) {
        return;
    }
    let lab = Lab::new();
    let terminal = Terminal::open(&lab);
    terminal.type_line(
        "$DACAPO run --restart OnFailure -- bash -c 'PS1=inner$DACAPO_RUN: exec bash --norc'; echo status=$?",
    );
    terminal.await_text("inner1:");
    terminal.type_line("sh -c 'echo job$((1+1)); exec sleep 1000'");
    terminal.await_text("job2");
    terminal.tmux(&["send-keys", "C-c"]);
    terminal.type_line("echo job=$? run=$DACAPO_RUN; kill -9 $$");
    terminal.await_text("job=130 run=1");
    terminal.await_text("inner2:");
    terminal.type_line("exit 0");
    terminal.await_text("status=0");
}

#[test]
fn quit_is_forwarded_and_a_command_that_ends_on_it_stays_ended() {
    let lab = Lab::new();
    let script = "trap \"exit 6\" QUIT; echo up >>log; while :; do sleep 0.05; done";
    let mut wrapper = lab.spawn(&mut lab.command(&format!("run -- sh -c '{script}'")));
    lab.await_lines("log", 1);
    assert_eq!((wrapper.end(libc::SIGQUIT), lab.lines("log").len()), (6, 1));
}
