//! `dacapo up` and Procfiles.

use std::fs::File;
use std::process::Command;

use crate::lab::*;
use crate::terminal::Terminal;

/// A command of a user who has named no state directory.
fn here(lab: &Lab, line: &str) -> Command {
    let mut command = lab.command(line);
    command.env_remove("DACAPO_STATE_DIR").env_remove("PORT").env("XDG_STATE_HOME", lab.path("home"));
    command
}

fn up(lab: &Lab) -> Running {
    lab.spawn(here(lab, "up").stdout(File::create(lab.path("out")).unwrap()))
}

fn with_procfile(text: &str) -> Lab {
    let lab = Lab::new();
    lab.write("Procfile", text);
    lab
}

fn await_pid(lab: &Lab, count: usize) -> i32 {
    lab.await_lines("pids", count)[count - 1].parse().unwrap()
}

const SLEEPER: &str = "web: echo $$ >> pids; echo hello; exec sleep 600";

#[test]
fn a_procfile_and_its_import_run_alike_with_ports_variables_and_the_release_first() {
    let lab = with_procfile(
        "\u{feff}# A comment.\r\nweb: echo $PORT $PS \"$WORD\" $(cat released); exec sleep 600 \r\n\r\n\
         release:\tsleep 0.2; echo done > released\r\n\
         a-worker : perl -e 'print \"$ENV{PORT}\\n\"; sleep 600'",
    );
    let lines_of = |mut daemon: Running| {
        let mut lines = lab.await_lines("out", 2);
        assert_eq!(daemon.end(libc::SIGINT), 0);
        lab.sh("rm released");
        lines.sort();
        lines
    };
    assert_eq!(lines_of(up(&lab)), ["a-worker | 5200", "web | 5000 web.1  done"]);

    lab.write(".env", "PORT=3000\nexport WORD='a $secret'\n");
    let expected = ["a-worker | 3200", "web | 3000 web.1 a $secret done"];
    assert_eq!(lines_of(up(&lab)), expected);

    let toml = lab.ok("import procfile");
    assert!(!toml.contains("secret"), "{toml}");
    lab.configure(&toml);
    let out = || File::create(lab.path("out")).unwrap();
    assert_eq!(lines_of(lab.spawn(lab.command("daemon --config dacapo.toml").stdout(out()))), expected);

    lab.write("other/saved.toml", lab.sh("mkdir other; cd other; $DACAPO import procfile ../Procfile"));
    assert_eq!(lines_of(lab.spawn(here(&lab, "up --config other/saved.toml").stdout(out()))), expected);
}

#[test]
fn a_watcher_in_a_procfile_has_a_stdin_that_stays_open() {
    let lab = with_procfile("release: cat\ncss: timeout 0.2 cat; echo $?; exec sleep 600");
    let _up = up(&lab);
    assert_eq!(lab.await_lines("out", 1), ["css | 124"]);
}

#[test]
fn a_no_break_space_in_a_command_is_named() {
    let ran = with_procfile("web: true\nworker: sleep\u{a0}1").dacapo("import procfile");
    assert_eq!(ran.code, 0);
    assert_has(&ran.err, &["Procfile:2", "no-break space"]);
}

#[test]
fn what_is_wrong_with_a_procfile_is_named() {
    assert_has(&run(&mut here(&Lab::new(), "up")).err, &["cannot find dacapo.toml or a Procfile"]);
    let cases = [
        ("web: a\nworker b --url http://c", "", &["not NAME: COMMAND", "Procfile:2"][..]),
        ("web: a\nweb: b", "", &["already defined", "Procfile:2"]),
        ("web:", "", &["has no command"]),
        ("a/b: c", "", &["not a valid name"]),
        ("web: a \\\n b", "", &["cannot go on in the next line"]),
        ("# web: a", "", &["it has no process"]),
        ("web: a", "PORT=http", &["PORT from .env"]),
        ("web: a\nworker: b", "PORT=65500", &["over 65535", "Procfile:2"]),
        ("web: a", "A=1\nB", &[".env", "line 2"]),
    ];
    for (procfile, env_file, parts) in cases {
        let lab = with_procfile(procfile);
        lab.write(".env", env_file);
        for command in ["up", "import procfile"] {
            let ran = run(&mut here(&lab, command));
            assert_eq!((ran.code, &*ran.out), (2, ""), "{ran:?}");
            assert_has(&ran.err, parts);
        }
    }
}

#[test]
fn commands_in_the_folder_reach_it_only_while_it_lives_and_no_directory_is_named() {
    let lab = with_procfile("unused: true");
    lab.configure("[process.web]\nshell = 'echo hello; exec sleep 600'\nlog.path = 'web.log'");
    let mut daemon = up(&lab);
    assert_eq!(lab.await_lines("out", 1), ["web | hello"]);
    await_until(|| run(&mut here(&lab, "logs web")).out, |out| out == "hello\n");
    assert_has(&lab.fails("status", 1), &["none is running"]);
    assert_eq!(run(&mut here(&lab, "--state-dir elsewhere status")).code, 1);
    assert_has(&run(&mut here(&lab, "up")).err, &["already running in this folder"]);

    // An upgrade leaves it a daemon that HUP ends.
    assert_eq!(run(&mut here(&lab, "upgrade")).code, 0);
    assert_eq!(daemon.end(libc::SIGHUP), 0);
}

#[test]
fn survivors_are_dead_and_the_state_is_cleared_at_each_start_but_not_for_a_new_controller() {
    let lab = with_procfile(&format!("{SLEEPER}\nother: sleep 600"));
    let status = |name: &str| -> serde_json::Value {
        let ran = await_until(|| run(&mut here(&lab, &format!("status {name} --json"))), |ran| ran.code == 0);
        serde_json::from_str(&ran.out).unwrap()
    };
    let mut first = up(&lab);
    let survivor = await_pid(&lab, 1);
    assert_eq!(run(&mut here(&lab, "stop other")).code, 0);
    kill(number(&status("web")["daemon"]["controller_pid"]) as i32, libc::SIGKILL);
    assert_eq!(status("other")["processes"][0]["state"], "Stopped");
    // A controller that outlived its keeper would end the workloads itself.
    let controller = number(&status("web")["daemon"]["controller_pid"]) as i32;
    kill(first.pid(), libc::SIGSTOP);
    kill(controller, libc::SIGKILL);
    first.end(libc::SIGKILL);
    assert!(is_alive(survivor));

    let _second = up(&lab);
    await_pid(&lab, 2);
    assert!(!is_alive(survivor));
    await_until(|| status("other"), |status| status["processes"][0]["state"] == "Running");
    assert_eq!(run(&mut here(&lab, "history web --json")).out.trim(), "[]");
    await_until(|| run(&mut here(&lab, "logs web")).out, |out| out == "hello\n");

    lab.write("Procfile", format!("{SLEEPER}\nnew: echo $PORT; exec sleep 600"));
    assert_eq!(run(&mut here(&lab, "reload")).code, 0);
    await_until(|| lab.read("out"), |out| out.contains("new | 5100"));
}

#[test]
fn a_daemons_state_is_never_cleared() {
    let lab = Lab::with("process.a.command = 'sleep 600'");
    lab.daemon().end(libc::SIGTERM);
    assert_has(&run(&mut here(&lab, "up --state-dir state")).err, &["`up` clears its state"]);
}

#[test]
fn it_ends_with_a_terminal_that_sends_no_hangup_and_colours_names_only_there() {
    const ON_A_TERMINAL: &str = "import os, subprocess
ours, theirs = os.openpty()
up = subprocess.Popen([os.environ['DACAPO'], 'up'], stdout=theirs)
with open(ours) as terminal:
    print(terminal.readline())
try:
    exit(up.wait(60))
finally:
    up.terminate()";
    if !have(&["python3"]) {
        return;
    }
    for (no_colour, expected) in [("", "\x1b[36mweb\x1b[0m | hello"), ("1", "web | hello")] {
        let lab = with_procfile(SLEEPER);
        let mut python = lab.program("python3", &["-c", ON_A_TERMINAL]);
        let ran = run(python.env("XDG_STATE_HOME", lab.path("home")).env("NO_COLOR", no_colour).env("TERM", "xterm"));
        assert_eq!((ran.code, ran.out.trim()), (0, expected), "{}", ran.err);
        assert!(!is_alive(await_pid(&lab, 1)));
    }
}

#[test]
fn the_first_ctrl_c_asks_and_the_second_kills() {
    if !have(&["tmux"]) {
        return;
    }
    let lab = Lab::with(
        "[process.web]\nshell = 'trap \"echo asked\" TERM; echo $$ > pids; while :; do sleep 0.1; done'\nstop.grace = '1h'",
    );
    let terminal = Terminal::open(&lab);
    terminal.type_line("XDG_STATE_HOME=$PWD/home $DACAPO up; echo status $?");
    let pid = await_pid(&lab, 1);
    terminal.tmux(&["send-keys", "C-c"]);
    terminal.await_text("web | asked");
    assert!(is_alive(pid));
    terminal.tmux(&["send-keys", "C-c"]);
    terminal.await_text("status 0");
    assert!(!is_alive(pid));
}
