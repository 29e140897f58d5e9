//! The unit, and the notifications, on a socket of the test's own.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::lab::*;

#[test]
fn the_keeper_tells_systemd_of_readiness_reloads_life_and_long_stops() {
    let lab = Lab::with("[process.a]\nshell = 'env >env; sleep 1000'\nstop.grace = '10m'");
    let name = lab.path("abstract").display().to_string();
    let sockets = [
        (UnixDatagram::bind(lab.path("notify")), lab.path("notify").display().to_string()),
        (UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()), format!("@{name}")),
    ];
    for (socket, address) in sockets {
        let socket = socket.unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let await_message = |start: &str| loop {
            let mut buffer = [0; 256];
            let length = socket.recv(&mut buffer).unwrap();
            if let Some(rest) = str::from_utf8(&buffer[..length]).unwrap().strip_prefix(start) {
                break rest.to_owned();
            }
        };
        let mut daemon = lab.spawn(
            lab.command("daemon --config dacapo.toml").env("NOTIFY_SOCKET", address).env("WATCHDOG_USEC", "1000000"),
        );
        await_message("READY=1");
        lab.pid("a");
        await_message("WATCHDOG=1");
        kill(daemon.pid(), libc::SIGHUP);
        assert!(await_message("RELOADING=1\nMONOTONIC_USEC=").parse::<u64>().is_ok());
        await_message("READY=1");
        let env = lab.await_lines("env", 3).join("\n");
        assert!(!env.contains("NOTIFY_SOCKET") && !env.contains("WATCHDOG"), "{env}");
        kill(daemon.pid(), libc::SIGTERM);
        await_message("STOPPING=1");
        assert!(await_message("EXTEND_TIMEOUT_USEC=").parse::<u64>().unwrap() > 600_000_000);
        assert_eq!(daemon.wait(), 0);
    }
}

#[test]
fn the_unit_passes_systemd_analyze() {
    if !have(&["systemd-analyze"]) {
        return;
    }
    let lab = Lab::new();
    for unit in ["dacapo.service", "dacapo-announce-shutdown.service"] {
        lab.write(unit, lab.read(&format!("{REPO}/systemd/{unit}")).replace("/usr/bin/dacapo", DACAPO));
        let ran = run(&mut lab.program("systemd-analyze", &["verify", &format!("./{unit}")]));
        assert!(ran.code == 0 && !ran.err.contains(unit), "{ran:#?}");
    }
}

#[test]
fn the_unit_waits_for_users_mounts_and_the_time_and_restarts_after_any_failure() {
    let unit = crate::docs::page("systemd/dacapo.service");
    let after = unit.lines().find(|line| line.starts_with("After=")).unwrap();
    assert_has(after, &["nss-user-lookup.target", "remote-fs.target", "time-sync.target"]);
    assert_has(&unit, &["\nEnvironment=DACAPO_FALLBACK=1\n", "\nRestart=on-failure\n", "\nRestartSec=5\n"]);
    assert!(!unit.contains("RestartPreventExitStatus"));
}

#[test]
fn each_line_has_its_priority_only_where_stderr_is_the_journal() {
    let lab = Lab::with("process.a = { command = 'false', backoff.first = '1h' }");
    let start = |stream: &str| {
        let script = format!("JOURNAL_STREAM=$(stat -c %d:%i {stream}) exec $DACAPO daemon --config dacapo.toml");
        lab.program("sh", &["-c", &script])
    };
    let mut daemon = lab.daemon_by(&mut start("daemon.log"));
    lab.await_state("a", "CrashLoopBackOff");
    let controller = lab.controller();
    lab.write("dacapo.toml", "typo");
    lab.fails("reload", 2);
    await_until(|| lab.read("daemon.log"), |log| log.contains("typo"));
    kill(controller, libc::SIGKILL);
    await_until(|| lab.controller(), |new| *new != controller);
    daemon.end(libc::SIGTERM);
    assert_eq!(lab.spawn(&mut start("daemon.log")).wait(), 2);
    let log = lab.read("daemon.log");
    assert!(log.lines().all(|line| ["<3>", "<4>", "<6>"].iter().any(|it| line.starts_with(it))), "{log}");
    assert_has(
        &log,
        &["<6>Run 1 started", "<4>Run 1 crashed", "<3>cannot reload", "<3>dacapo: the controller", "<3>error"],
    );

    assert!(run(&mut start("dacapo.toml")).err.starts_with("error"));
}

#[test]
fn systemd_tmpfiles_leaves_the_folders_of_live_runs_alone() {
    if !have(&["systemd-tmpfiles"]) {
        return;
    }
    let lab = Lab::with(
        "pod.p.main = 'a'\nprocess.a.shell = 'touch $TMPDIR/mine $DACAPO_POD_DIR/ours; echo >>touched; sleep 1000'",
    );
    lab.sh("mkdir tmp; echo \"e $PWD/tmp - - - 0\" >tmpfiles.conf");
    let _daemon = lab.daemon_by(lab.command("daemon --config dacapo.toml").env("TMPDIR", lab.path("tmp")));
    for round in 1..=2 {
        lab.await_lines("touched", round);
        kill(lab.controller(), libc::SIGKILL);
        lab.sh("mkdir tmp/stale; touch tmp/stale/file; systemd-tmpfiles --clean $PWD/tmpfiles.conf");
        assert_eq!(lab.sh("find tmp -type f -printf '%f\\n' | sort"), "mine\nours\n");
        // A root that is made again is locked again.
        lab.sh("rm -r tmp/*");
        lab.ok("status");
        lab.ok("restart --no-wait a");
    }
}
