//! Programs that fork or hand over to a new master, and that ask for more time.

use crate::lab::*;
use crate::upgrade::install;

/// Runs a test with the cgroups that this machine has, and with none.
fn with_and_without_cgroups(config: &str, test: impl Fn(&Lab)) {
    for cgroups in ["auto", "off"] {
        let lab = Lab::with(&format!("daemon.cgroups = '{cgroups}'\ndefaults.restart = 'Never'\n{config}"));
        install(&lab, DACAPO);
        let _daemon = lab.daemon_by(&mut lab.program("./bin", &["daemon", "--config", "dacapo.toml"]));
        test(&lab);
    }
}

fn pid_in(lab: &Lab, file: &str) -> i32 {
    lab.await_lines(file, 1)[0].parse().unwrap()
}

fn await_main(lab: &Lab, name: &str, pid: i32) {
    lab.await_status(name, |status| status["state"] == "Running" && status["pid"] == pid && status["runs"] == 1);
}

fn replace_controller(lab: &Lab) {
    let controller = lab.controller();
    kill(controller, libc::SIGKILL);
    await_until(|| lab.dacapo("status").code == 0 && lab.controller() != controller, |is_new| *is_new);
}

#[test]
fn nginx_daemonizes_and_hands_over_to_a_new_master_in_one_run() {
    if !have(&["nginx"]) {
        return;
    }
    let config = r#"[process.web]
        shell = "exec $(command -v nginx) -p $PWD -e error.log -c nginx.conf"
        pid_file = "nginx.pid"
        autostart = false
        probe.readiness = { shell = "echo $DACAPO_PID > probed", period = "100ms" }"#;
    with_and_without_cgroups(config, |lab| {
        let address = format!("127.0.0.1:{}", free_port());
        let server = format!("access_log off; server {{ listen {address}; return 200 hi; }}");
        lab.write("nginx.conf", format!("pid nginx.pid; events {{}} http {{ {server} }}"));
        lab.ok("start web");
        let old = pid_in(lab, "nginx.pid");
        await_main(lab, "web", old);
        lab.ok("upgrade");
        lab.ok("signal web USR2");
        let new = await_until(|| pid_in(lab, "nginx.pid"), |pid| *pid != old);
        lab.ok("signal web QUIT");
        await_main(lab, "web", new);
        await_until(|| pid_in(lab, "probed"), |pid| *pid == new);
        assert_eq!(http(&address, "GET / HTTP/1.0\r\n\r\n"), Some((200, "hi".to_owned())));

        // The workers have no variable left to know them by, and must not outlive their master.
        kill(new, libc::SIGKILL);
        assert_eq!(lab.await_state("web", "Failed")["last_exit"]["code"], 137);
        assert_eq!(http(&address, "GET / HTTP/1.0\r\n\r\n"), None);
        lab.ok("start web");
        lab.ok("stop web");
        assert_eq!(lab.status("web")["last_exit"]["code"], 0);
    });
}

#[test]
fn a_late_pid_file_is_read_by_a_later_controller_and_the_daemons_status_is_the_runs() {
    let config = r#"[process.a]
        shell = """setsid sh -c 'trap "exit 7" USR1; until [ -e go ]; do sleep 0.02; done
                   echo $$ > pid; while :; do sleep 0.02; done' &"""
        pid_file = "pid"
        startup_timeout = "1m"
        [process.brief]
        shell = "sh -c 'sleep 0.1; echo $$ > brief.pid; exit 5' &"
        pid_file = "brief.pid""#;
    with_and_without_cgroups(config, |lab| {
        assert_eq!(lab.await_state("brief", "Failed")["last_exit"]["code"], 5);
        lab.await_status("a", |status| status["reason"] == "AwaitingPidFile" && status["pid"].is_null());
        replace_controller(lab);
        lab.ok("upgrade");
        await_until(|| lab.ok("explain a"), |text| text.contains("cannot read its pid_file"));
        lab.write("go", "");
        await_main(lab, "a", pid_in(lab, "pid"));
        lab.ok("signal a USR1");
        assert_eq!(lab.await_state("a", "Failed")["last_exit"]["code"], 7);
    });
}

#[test]
fn a_main_process_whose_parent_lives_is_missed_when_it_ends() {
    let config = r#"[process.a]
        shell = "sleep 1000 & echo $! > pid; wait; sleep 1000"
        pid_file = "pid"
        [process.b]
        shell = "sleep 1000 & echo $! > b.pid; until [ -e go ]; do sleep 0.02; done; exit 4"
        pid_file = "b.pid""#;
    with_and_without_cgroups(config, |lab| {
        let (a, b) = (pid_in(lab, "pid"), pid_in(lab, "b.pid"));
        await_main(lab, "a", a);
        await_main(lab, "b", b);
        lab.ok("upgrade");
        kill(a, libc::SIGKILL);
        let code = number(&lab.await_state("a", "Failed")["last_exit"]["code"]);
        assert!(code == 137 || code == 255, "{code}");
        lab.write("go", "");
        assert_eq!(lab.await_state("b", "Failed")["last_exit"]["code"], 4);
        assert!(!is_alive(b));
    });
}

#[test]
fn a_pid_that_is_not_the_runs_is_never_adopted_and_the_run_fails() {
    let config = r#"defaults.startup_timeout = "2s"
        process.other = { shell = "echo $$ > other.pid; exec sleep 1000", ready_after = 0 }
        process.thief = { shell = "sleep 1000 &", pid_file = "other.pid" }
        process.keeper = { shell = "echo $PPID > keeper.pid; sleep 1000 &", pid_file = "keeper.pid" }
        process.all = { shell = "echo -1 > all.pid; sleep 1000 &", pid_file = "all.pid" }
        process.fifo = { shell = "mkfifo fifo; sleep 1000 &", pid_file = "fifo" }
        process.empty = { command = "true", pid_file = "none" }
        process.bad = { shell = "sleep 1000 & exit 3", pid_file = "none" }"#;
    with_and_without_cgroups(config, |lab| {
        let causes = [
            ("thief", "no live process of this run"),
            ("keeper", "no live process of this run"),
            ("all", "no live process of this run"),
            ("fifo", "not a regular file"),
            ("empty", "left no live process"),
        ];
        for (name, cause) in causes {
            assert_has(text(&lab.await_state(name, "Failed")["last_exit"]["message"]), &[cause]);
        }
        assert_eq!(lab.await_state("bad", "Failed")["last_exit"]["code"], 3);
        await_main(lab, "other", pid_in(lab, "other.pid"));
    });
}

#[test]
fn mainpid_is_followed_even_if_the_sender_exits_at_once() {
    if !have(&["python3"]) {
        return;
    }
    let config = r#"[process.a]
        notify = true
        command = ["python3", "-c", """
import os, socket, time
def say(text): socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(text.encode(), os.environ['NOTIFY_SOCKET'])
child = os.fork()
if child == 0: time.sleep(1000)
print(child, file=open('pid', 'w'), flush=True)
say(f'MAINPID={os.getppid()}')
say(f'MAINPID={child}\\nREADY=1')
os._exit(0)"""]"#;
    with_and_without_cgroups(config, |lab| {
        await_main(lab, "a", pid_in(lab, "pid"));
        replace_controller(lab);
        lab.ok("stop a");
        assert_eq!(lab.status("a")["last_exit"]["code"], 143);
    });
}

#[test]
fn a_run_that_asks_for_more_time_gets_it_to_start_and_to_stop() {
    if !have(&["systemd-notify"]) {
        return;
    }
    let lab = Lab::with(
        r#"[process.a]
        shell = """more() { systemd-notify --no-block EXTEND_TIMEOUT_USEC=50000000; sleep 3; }
                   trap 'more; exit 9' TERM; more; systemd-notify --no-block --ready; while :; do sleep 0.02; done"""
        notify = true
        startup_timeout = "2s"
        stop = { grace = "2s", target = "main" }"#,
    );
    let _daemon = lab.daemon();
    lab.pid("a");
    lab.ok("stop a");
    assert_eq!(lab.history("a"), ["stopped/Requested"]);
    assert_eq!(lab.status("a")["last_exit"]["code"], 9);
}

#[test]
fn explain_says_when_a_clean_loop_looks_like_a_program_that_daemonizes() {
    let config = "process.forks = { shell = 'setsid sleep 1000 &', restart = 'Always' }
        process.plain = { command = 'true', restart = 'Always' }";
    with_and_without_cgroups(config, |lab| {
        assert_has(&await_until(|| lab.ok("explain forks"), |text| text.contains("daemonizes")), &["pid_file"]);
        lab.await_state("plain", "CleanLoop");
        assert!(!lab.ok("explain plain").contains("daemonizes"));
    });
}

#[test]
fn a_pid_file_that_cannot_work_is_refused() {
    let cases = [
        ("image = 'x', pid_file = 'p'", "cannot have a pid_file"),
        ("command = 'x', replicas = 2, pid_file = 'p'", "share one pid_file"),
        ("command = 'x', pid_file = ''", "it is empty"),
        ("command = 'x', dir = '/tmp', pid_file = '/tmp/p', sandbox.private_tmp = true", "in its private /tmp"),
    ];
    for (keys, error) in cases {
        let lab = Lab::with(&format!("process.a = {{ {keys} }}"));
        assert_has(&lab.fails("check --config dacapo.toml", 2), &[error]);
    }
}

#[test]
fn explain_also_knows_a_daemon_that_has_left_its_session_and_its_environment() {
    let config = r#"[process.a]
        shell = "env -i TITLE=x setsid sh -c 'echo > hidden; exec sleep 1000' & until [ -e hidden ]; do sleep 0.02; done""#;
    with_and_without_cgroups(config, |lab| {
        lab.await_state("a", "Succeeded");
        assert_has(&lab.ok("explain a"), &["daemonizes"]);
    });
}

#[test]
fn no_signal_is_said_to_be_sent_while_there_is_no_main_process() {
    let config = r#"[process.late]
        shell = "sleep 1000 &"
        pid_file = "none"
        startup_timeout = "1m"
        [process.gone]
        shell = "sleep 1000 & echo $$ > pid; until [ -e go ]; do sleep 0.02; done"
        pid_file = "pid"
        reload.signal = "HUP""#;
    with_and_without_cgroups(config, |lab| {
        lab.await_status("late", |status| status["reason"] == "AwaitingPidFile" && status["pid"].is_null());
        await_until(|| lab.dacapo("signal late CONT").code, |code| *code == 1);
        await_main(lab, "gone", pid_in(lab, "pid"));
        lab.write("go", "");
        lab.await_status("gone", |status| status["pid"].is_null());
        assert_has(&lab.fails("reload gone", 1), &["cannot reload gone"]);
    });
}

#[test]
fn the_wait_for_a_pid_file_is_part_of_the_runs_length() {
    let config = "process.a = { shell = 'sleep 1000 &', pid_file = 'none', startup_timeout = '2s' }";
    with_and_without_cgroups(config, |lab| {
        let status = lab.await_state("a", "Failed");
        let time = |key: &str| text(&status["last_exit"][key]).parse::<jiff::Timestamp>().unwrap();
        assert!(time("finished_at").duration_since(time("started_at")).as_secs() >= 1, "{status}");
    });
}
