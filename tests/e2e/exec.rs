//! `dacapo exec`, on the host and in both runtimes.

use std::process::Stdio;

use dacapo::sys::process::procfs;

use crate::lab::*;
use crate::registry::*;
use crate::terminal::Terminal;

const HOST: &str = "host";
/// Says that it has begun, and then waits.
const WAITER: &str = "exec app -- sh -c 'echo begun; sleep 1000'";

/// Runs a test on the host, under runc and under crun. The process `app` has `keys` too, and is running.
fn everywhere(keys: &str, test: impl Fn(&Lab, &mut Running, &str)) {
    for place in [HOST, "runc", "crun"] {
        let is_possible = if place == HOST { have(&["root"]) } else { have_containers() && have(&[place]) };
        if !is_possible {
            continue;
        }
        eprintln!("--- {place}");
        let lab = Lab::new();
        let mut top = String::new();
        if place != HOST {
            build_image(&lab);
            lab.sh("ln -s busybox root/bin/stty; ln -s busybox root/bin/yes");
            top = format!("daemon.runtime = '{place}'\ndefaults.rootfs = 'root'");
        }
        lab.configure(&format!(
            "{top}\n[process.app]\ncommand = 'sleep 1000'\nuser = '1234'\ngroup = '99'\nstop.grace = '100ms'\nenv.PATH = '/bin'\n{keys}"
        ));
        let mut daemon = lab.daemon();
        lab.pid("app");
        test(&lab, &mut daemon, place);
    }
}

/// Returns once the command has printed a line, which is in the file `out`.
fn begin(lab: &Lab, line: &str) -> Running {
    let client = lab.spawn(lab.command(line).stdout(std::fs::File::create(lab.path("out")).unwrap()));
    lab.await_lines("out", 1);
    client
}

/// The live processes that descend from the daemon, and whose command line has this word.
fn running(daemon: &Running, word: &str) -> Vec<i32> {
    let has_word =
        |pid: &i32| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|it| it.contains(word));
    procfs::with_descendants(&procfs::all(), [daemon.pid()]).into_iter().filter(has_word).collect()
}

#[test]
fn the_command_has_the_settings_of_the_process_and_none_of_its_sockets() {
    if !have(&["limits"]) {
        return;
    }
    let keys = "dir = '/etc'\nenv.A = 'own'\numask = '027'\nnice = 5\nrlimits.nofile = 99\nsockets = 'app.sock'
        resources = { memory = '64MiB', pids = 50 }";
    everywhere(keys, |lab, daemon, place| {
        let script = "echo $(id -u) $(id -g) $(pwd) $A $DACAPO_NAME $(umask) $(ulimit -n) ${LISTEN_FDS:-none} $CALLER
            set -- $(cat /proc/self/stat); echo ${19}; echo $(ls /proc/self/fd)";
        let ran = run(lab.command("exec app -- sh -c").arg(script).env("CALLER", "leaked"));
        // The fourth descriptor is the folder that `ls` reads.
        assert_eq!(ran.out, "1234 99 /etc own app 0027 99 none\n5\n0 1 2 3\n", "{place}: {ran:?}");

        let _client = begin(lab, "exec app -- sh -c 'echo begun; exec sleep 4321'");
        let (main, command) = (lab.pid("app"), await_until(|| running(daemon, "sleep\x004321"), |it| it.len() == 1)[0]);
        for controller in ["memory", "pids"] {
            assert!(cgroup_of(command, controller).starts_with(cgroup_of(main, controller)), "{place}: {controller}");
        }
        let confinement = |pid| {
            lab.sh(&format!(
                "cd /proc/{pid}; grep -E '^(Cap|NoNewPrivs|Seccomp)' status; cd ns; readlink mnt pid ipc uts net"
            ))
        };
        assert_eq!(confinement(command), confinement(main), "{place}");
    });
}

#[test]
fn streams_and_exit_codes_are_passed_on() {
    everywhere("", |lab, _, place| {
        let ran = lab.dacapo("exec app -- sh -c 'echo out >/dev/stdout; echo err >/dev/stderr; exit 7'");
        assert_eq!((ran.code, &*ran.out, &*ran.err), (7, "out\n", "err\n"), "{place}");
        lab.sh("head -c 3000000 /dev/urandom > in; cat in | $DACAPO exec app cat > copy; cmp in copy");
        assert_eq!(lab.sh("$DACAPO exec app -- sh -c 'echo a; echo b >&2; echo c' 2>&1"), "a\nb\nc\n");
        assert_eq!(lab.sh("$DACAPO exec app yes | head -1"), "y\n");
        assert_eq!(lab.ok("exec app -- sh -c 'sleep 1000 & echo left'"), "left\n");
        assert_has(&lab.sh("! $DACAPO exec app echo lost 2>&1 >/dev/full"), &["no space"]);
        lab.fails("exec app -- sh -c 'kill -9 $$'", 137);
        for (command, status) in [("nowhere", 127), ("/no/where", 127), ("/etc/passwd", 126), ("/etc", 126)] {
            assert_has(&lab.fails(&format!("exec app {command}"), status), &["error: cannot"]);
        }
    });
}

#[test]
fn signals_reach_the_command_and_a_killed_client_ends_it() {
    everywhere("", |lab, daemon, _| {
        assert_eq!(begin(lab, WAITER).end(libc::SIGTERM), 143);
        let mut client = begin(lab, r#"exec app -- sh -c 'trap "exit 9" USR1; echo begun; sleep 1000 & wait'"#);
        assert_eq!(client.end(libc::SIGUSR1), 9);
        begin(lab, r#"exec app -- sh -c 'trap "" HUP; echo begun; sleep 4321; true'"#).end(libc::SIGKILL);
        await_until(|| running(daemon, "4321"), Vec::is_empty);
        assert_eq!(lab.status("app")["runs"], 1);
    });
}

#[test]
fn the_command_ends_with_the_run_and_holds_nothing_up() {
    everywhere("", |lab, daemon, _| {
        let stubborn = r#"exec app -- sh -c 'trap "" HUP TERM; echo begun; sleep 1000'"#;
        for command in ["restart app", "stop app"] {
            let mut client = begin(lab, stubborn);
            lab.ok(command);
            assert_eq!(client.wait(), 137);
        }
        assert_has(&lab.fails("exec app true", 1), &["app: it is not running"]);
        lab.ok("start app");
        let mut client = begin(lab, stubborn);
        lab.ok("shutdown");
        assert_eq!(daemon.wait(), 0);
        assert_ne!(client.wait(), 0);
    });
}

#[test]
fn the_command_outlives_a_controller_and_an_upgrade_and_leaves_nothing() {
    everywhere("", |lab, daemon, _| {
        let sockets = || lab.sh(&format!("ls -l /proc/{}/fd | grep -c socket:", daemon.pid()));
        let before = sockets();
        let mut client = begin(lab, r#"exec app -- sh -c 'trap "exit 9" USR1; echo begun; sleep 1000 & wait'"#);
        kill(lab.controller(), libc::SIGKILL);
        lab.ok("upgrade");
        assert_eq!(client.end(libc::SIGUSR1), 9);

        // This command ends while no controller can hear of it.
        let mut client = begin(lab, "exec app -- sh -c 'echo begun; exec sleep 4321'");
        let (controller, command) = (lab.controller(), await_until(|| running(daemon, "4321"), |it| it.len() == 1)[0]);
        kill(controller, libc::SIGSTOP);
        kill(command, libc::SIGTERM);
        await_until(|| procfs::stat(command).is_none(), |is_reaped| *is_reaped);
        kill(controller, libc::SIGKILL);
        assert_eq!(client.wait(), 143);

        await_until(sockets, |now| *now == before);
        let find =
            format!("find /dev/shm /sys/fs/cgroup -path '*-{}-*' -name 'exec-*' 2>/dev/null || true", daemon.pid());
        assert_eq!(lab.sh(&find), "");
    });
}

#[test]
fn the_commands_of_an_earlier_controller_count_towards_the_share_of_descriptors() {
    let lab = Lab::with("process.app.command = 'sleep 1000'");
    let _daemon = lab.spawn(&mut lab.program("sh", &["-c", "ulimit -n 128; exec $DACAPO daemon --config dacapo.toml"]));
    await_until(|| lab.dacapo("wait app --for ready").code, |code| *code == 0);
    let mut clients: Vec<_> = (0..128 / 4).map(|_| begin(&lab, WAITER)).collect();
    lab.ok("upgrade");
    assert_has(&lab.fails("exec app true", 1), &["too many clients"]);
    assert_eq!(clients[0].end(libc::SIGTERM), 143);
    await_until(|| lab.dacapo("exec app true").code, |code| *code == 0);
}

#[test]
fn a_shell_gets_a_terminal_of_its_own() {
    if !have(&["tmux"]) {
        return;
    }
    everywhere("env.PS1 = 'inner:'", |lab, daemon, place| {
        let terminal = Terminal::open(lab);
        terminal
            .type_line("stty -g > before; tty > outer; TERM=ours $DACAPO exec app sh; echo status=$?; stty -g > after");
        terminal.await_text("inner:");
        terminal.type_line("echo $TERM $(stty size) >/dev/tty");
        terminal.await_text("ours 24 80");
        terminal.tmux(&["resize-window", "-x", "100", "-y", "30"]);
        terminal.type_line("until stty size | grep 100; do sleep 0.1; done; sleep 4321");
        terminal.await_text("30 100");

        let command = await_until(|| running(daemon, "4321"), |it| it.len() == 1)[0];
        let identity = |path: &str| lab.sh(&format!("stat -Lc %d:%i {path}"));
        for fd in 0..3 {
            assert_ne!(identity(&format!("/proc/{command}/fd/{fd}")), identity(lab.read("outer").trim()), "{place}");
        }
        terminal.tmux(&["send-keys", "C-c"]);
        await_until(|| running(daemon, "4321"), Vec::is_empty);
        terminal.type_line("exit 5");
        terminal.await_text("status=5");
        assert_eq!(lab.await_lines("after", 1), lab.lines("before"));

        terminal.type_line("clear; $DACAPO exec app nowhere; echo status=$?");
        terminal.await_text("status=127");
        // With a stream that is no terminal the command has pipes, and Ctrl-C comes as a signal.
        terminal.type_line(&format!("$DACAPO {WAITER} > out; echo status=$?"));
        lab.await_lines("out", 1);
        terminal.tmux(&["send-keys", "C-c"]);
        terminal.await_text("status=130");
    });
}

#[test]
fn the_name_must_be_that_of_one_process() {
    let lab = Lab::with("[process]\nweb = { command = 'sleep 1000', replicas = 2 }");
    let _daemon = lab.daemon();
    lab.pid("web:1");
    assert_has(&lab.fails("exec web true", 2), &["it is 2 processes", "web:0, web:1"]);
    assert_has(&lab.fails("exec wbe true", 1), &["no process matches"]);
    assert_eq!(lab.ok("exec web:1 sh -c 'echo $DACAPO_REPLICA'"), "1\n");
}

#[test]
fn the_control_group_may_not_and_a_daemons_own_user_may() {
    if !have(&["root", "setpriv"]) {
        return;
    }
    let lab = Lab::with("daemon.control_group = 'nogroup'\nprocess.app.command = 'sleep 1000'");
    lab.sh("cp $DACAPO dacapo");
    let as_nobody = |line: &str| {
        let mut command = lab.program("setpriv", &["--reuid=65534", "--regid=65534", "--clear-groups", "./dacapo"]);
        command.args(shlex::split(line).unwrap());
        command
    };
    let mut daemon = lab.daemon();
    lab.pid("app");
    assert_eq!(run(&mut as_nobody("status")).code, 0);
    let ran = run(&mut as_nobody("exec app touch ran"));
    assert_eq!((ran.code, lab.path("ran").exists()), (1, false));
    assert_has(&ran.err, &["only the daemon's user and root may"]);
    daemon.end(libc::SIGTERM);

    // This daemon has no cgroups, so it is the controller that ends the command with the run.
    lab.sh("rm -r state");
    let _daemon = lab.spawn(as_nobody("daemon --config dacapo.toml").stdout(Stdio::null()));
    await_until(|| run(&mut as_nobody("exec app -- id -u")).out, |out| out == "65534\n");
    let mut client = begin(&lab, WAITER);
    lab.ok("stop app");
    assert_eq!(client.wait(), 137);
}

#[test]
fn a_run_on_the_host_that_has_an_older_config_is_refused() {
    let lab = Lab::with("process.web = { command = 'sleep 1000', replicas = 2 }");
    let _daemon = lab.daemon();
    lab.ok("wait web --for ready");
    lab.configure("process.web = { command = 'false', replicas = 2 }");
    lab.fails("reload --rolling", 1);
    assert_has(&lab.fails("exec web:1 true", 1), &["settings that the config no longer has"]);
}
