//! A bad disk, a bad state file, a second daemon, no descriptors or pids, and bad clients. None ends a workload.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::lab::*;

const WORK: &str = r#"daemon.listen = "127.0.0.1:0"
    process.sleeper.command = "sleep 1000"
    process.crasher = { shell = "seq 2000; sleep 0.05; false", backoff.max = 0, flap.crashes = 0 }
"#;

fn await_more_runs(lab: &Lab) {
    let runs = number(&lab.status("crasher")["runs"]);
    lab.await_status("crasher", |status| number(&status["runs"]) > runs + 3);
}

#[test]
fn a_second_daemon_is_refused_and_removes_nothing() {
    let lab = Lab::with(WORK);
    let daemon = lab.daemon();
    let (pid, address) = (lab.pid("sleeper"), lab.address());
    assert_has(&lab.fails("daemon --config dacapo.toml", 1), &["already running", &daemon.pid().to_string()]);
    assert_eq!((lab.pid("sleeper"), lab.address(), lab.get("/healthz").0), (pid, address, 200));
}

#[test]
fn a_copy_of_a_live_daemons_state_does_not_end_its_workloads() {
    let (lab, copy) = (Lab::with("process.a.command = 'sleep 1000'"), Lab::with(""));
    let _daemon = lab.daemon();
    let pid = lab.pid("a");
    lab.ok("history a");
    for file in ["state/state.db", "state/state.db-wal"] {
        copy.write(file, std::fs::read(lab.path(file)).unwrap());
    }
    let _other = copy.daemon();
    assert!(is_alive(pid));
}

#[test]
fn a_corrupt_or_newer_state_file_is_refused_and_left_as_it_is() {
    let good = std::fs::read(format!("{REPO}/tests/fixtures/state-v1.db")).unwrap();
    let with = |range: std::ops::Range<usize>, byte| {
        [&good[..range.start], &vec![byte; range.len()], &good[range.end..]].concat()
    };
    let cases = [
        (b"not a database".repeat(100), "corrupt"),
        (good[..good.len() / 2].to_vec(), "corrupt"),
        (with(good.len() - 4096..good.len(), 0xff), "corrupt"),
        (with(63..64, 99), "newer release"),
    ];
    for (bytes, cause) in cases {
        let lab = Lab::with("process.a.shell = 'touch ran'");
        lab.write("state/state.db", &bytes);
        assert_has(&lab.fails("daemon --config dacapo.toml", 1), &["state.db", cause, "help: "]);
        assert!(std::fs::read(lab.path("state/state.db")).unwrap() == bytes && !lab.path("ran").exists());
    }
}

/// A daemon whose state is on a small disk in a mount namespace of its own. The lab reaches it through `/proc`.
pub fn on_a_small_disk(lab: &Lab) -> Running {
    let script = "mkdir disk; mount -t tmpfs -o size=4m none disk; ln -s /proc/$$/root$PWD/disk/state state; exec $DACAPO daemon --config dacapo.toml --state-dir disk/state";
    lab.daemon_by(&mut lab.program("unshare", &["--mount", "sh", "-c", script]))
}

#[test]
fn on_a_full_disk_restarts_go_on_and_when_it_is_freed_all_is_written() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let lab = Lab::with(WORK);
    let _daemon = on_a_small_disk(&lab);
    let pid = lab.pid("sleeper");
    assert!(std::fs::write(lab.path("state/filler"), vec![0; 5 << 20]).is_err());
    await_until(|| lab.metric("dacapo_store_healthy"), |healthy| *healthy == 0.0);
    await_until(|| lab.metric(r#"dacapo_log_dropped_bytes_total{process="crasher"}"#), |bytes| *bytes > 0.0);
    await_more_runs(&lab);
    assert_has(&lab.dacapo("status").err, &["warning", "full", "only in memory"]);
    assert_has(&lab.fails("upgrade", 1), &["only in memory"]);
    kill(lab.controller(), libc::SIGKILL);
    await_more_runs(&lab);
    lab.ok("stop crasher");

    std::fs::remove_file(lab.path("state/filler")).unwrap();
    await_until(|| lab.metric("dacapo_store_healthy"), |healthy| *healthy == 1.0);
    let stopped = lab.await_status("crasher", |status| status["log_error"].is_null());
    kill(lab.controller(), libc::SIGKILL);
    assert_eq!((lab.status("crasher"), lab.pid("sleeper")), (stopped, pid));
    lab.fails("start crasher", 1);
    assert_eq!(lab.ok("logs crasher --previous").lines().count(), 2000);
}

#[test]
fn on_a_disk_that_refuses_writes_restarts_go_on() {
    if !have(&["root", "unshare", "chattr"]) {
        return;
    }
    let lab = Lab::with(WORK);
    let _daemon = on_a_small_disk(&lab);
    let pid = lab.pid("sleeper");
    // A file system with open files cannot be remounted read-only by hand, so its files are made unwritable instead.
    assert_eq!(run(&mut lab.program("sh", &["-c", "chattr +i state/ state/state.db* state/controller.lock"])).code, 0);
    kill(lab.controller(), libc::SIGKILL);
    await_until(|| lab.metric("dacapo_store_healthy"), |healthy| *healthy == 0.0);
    await_more_runs(&lab);
    assert_eq!(lab.pid("sleeper"), pid);
}

#[test]
fn with_no_descriptors_left_starts_fail_clearly_and_then_recover() {
    let lab = Lab::with(&WORK.replace("backoff.max = 0", "backoff = { first = '50ms', max = '50ms' }"));
    let daemon = lab.daemon();
    let (pid, controller) = (lab.pid("sleeper"), lab.controller());
    for (starved, cause) in [
        (daemon.pid(), "cannot give it its output pipes: too many open files"),
        (controller, "cannot make its output pipes: too many open files"),
    ] {
        let limit = rustix::process::getrlimit(Resource::Nofile);
        let set = |current| prlimit(Pid::from_raw(starved), Resource::Nofile, Rlimit { current, ..limit }).unwrap();
        set(Some(3));
        await_until(|| lab.read("daemon.log"), |log| log.contains(cause));
        set(limit.maximum);
        lab.await_status("crasher", |status| status["last_exit"]["reason"] == "Error");
    }
    assert_eq!((lab.pid("sleeper"), lab.controller()), (pid, controller));
}

#[test]
fn with_no_pids_left_starts_fail_clearly_and_then_recover() {
    if !have(&["root", "setpriv", "prlimit"]) {
        return;
    }
    let lab = Lab::with(&WORK.replace("backoff.max = 0", "backoff = { first = '50ms', max = '50ms' }"));
    run(&mut lab.program("install", &[DACAPO, "bin"]));
    let as_user = |arguments: &[&str]| {
        lab.program("setpriv", &[&["--reuid=61234", "--regid=61234", "--clear-groups"], arguments].concat())
    };
    let daemon = lab.daemon_by(&mut as_user(&["./bin", "daemon", "--config", "dacapo.toml"]));
    let pid = lab.pid("sleeper");
    let set_limit =
        |limit: &str| assert_eq!(run(&mut as_user(&["prlimit", "--pid", &daemon.pid().to_string(), limit])).code, 0);
    set_limit("--nproc=1:");
    let failed = lab.await_status("crasher", |status| status["last_exit"]["reason"] == "StartError");
    assert_has(text(&failed["last_exit"]["message"]), &["cannot make a process"]);
    kill(lab.controller(), libc::SIGKILL);
    await_until(|| lab.read("daemon.log"), |log| log.contains("cannot start a controller"));
    set_limit("--nproc=1000:");
    lab.await_status("crasher", |status| status["last_exit"]["reason"] == "Error");
    assert_eq!(lab.pid("sleeper"), pid);
}

#[test]
fn clients_that_hang_or_send_rubbish_hold_up_nobody() {
    let lab = Lab::with(WORK);
    let mut daemon = lab.daemon();
    let pids = (lab.pid("sleeper"), lab.controller());
    let connect = || UnixStream::connect(lab.path("state/control.sock")).unwrap();
    let _silent: Vec<_> = (0..300).map(|_| connect()).collect();
    let mut deaf = connect();
    deaf.write_all(b"{\"events\":{\"follow\":true}}\n").unwrap();
    for rubbish in [&b"\xff\x00\n"[..], b"{\"status\":7}\n", &b"[".repeat(100_000), &b"x".repeat(3 << 20)] {
        let mut client = connect();
        let _ = client.write_all(rubbish).and_then(|()| client.shutdown(std::net::Shutdown::Write));
        let mut answer = String::new();
        let _ = client.read_to_string(&mut answer);
        assert_has(&answer, &["cannot read the request"]);
    }
    await_more_runs(&lab);
    assert_eq!((lab.pid("sleeper"), lab.controller()), pids);
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}
