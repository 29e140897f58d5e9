//! Trouble that is the daemon's own. No workload pays for it, and the operator is heard throughout.

use std::time::Duration;

use crate::lab::*;

#[test]
fn a_keeper_that_was_suspended_with_its_controller_does_not_blame_it() {
    let lab = Lab::with("process.a.command = 'sleep 1000'");
    let daemon = lab.daemon();
    let controller = lab.controller();
    kill(controller, libc::SIGSTOP);
    // The keeper is by then waiting for an answer.
    std::thread::sleep(Duration::from_secs(3));
    kill(daemon.pid(), libc::SIGSTOP);
    std::thread::sleep(Duration::from_secs(30));
    kill(daemon.pid(), libc::SIGCONT);
    std::thread::sleep(Duration::from_millis(300));
    kill(controller, libc::SIGCONT);
    assert_eq!(lab.controller(), controller);
}

#[test]
fn an_environment_that_is_too_large_is_a_start_error() {
    let lab = Lab::with("process.a = { command = 'true', env_file = ['0', '1', '2', '3', '4'], backoff.first = '1h' }");
    for file in 0..5 {
        let line = |line| format!("V{file}_{line}={}\n", "x".repeat(100_000));
        lab.write(&file.to_string(), (0..70).map(line).collect::<String>());
    }
    let _daemon = lab.daemon();
    let status = lab.await_status("a", |status| status["last_exit"]["reason"] == "StartError");
    assert_has(text(&status["last_exit"]["message"]), &["6 MiB"]);
    assert!(!lab.read("daemon.log").contains("the controller"));
}

#[test]
fn with_more_processes_than_descriptors_commands_are_answered() {
    let lab = Lab::with("process.a = { shell = 'echo up; exec sleep 1000', replicas = 150 }");
    let script = "ulimit -n 256; exec $DACAPO daemon --config dacapo.toml";
    let mut daemon = lab.daemon_by(&mut lab.program("sh", &["-c", script]));
    await_until(|| lab.ok("status"), |table| table.contains("StartError") && !table.contains("Starting"));
    assert_has(&lab.read("daemon.log"), &["descriptors", "256", "LimitNOFILE"]);
    let pid = lab.pid("a:0");
    kill(lab.controller(), libc::SIGKILL);
    lab.ok("stop a:1");
    assert_eq!((lab.pid("a:0"), &*lab.dacapo("status").err), (pid, ""));
    lab.ok("shutdown");
    assert_eq!(daemon.wait(), 0);
}

#[test]
fn an_env_file_that_hangs_costs_one_thread_and_no_healthy_process() {
    let lab = Lab::with(
        "process.a = { command = 'sleep 1000', env_file = 'env', probe.liveness = { exec = 'true', period = '50ms', timeout = '50ms', failures = 100000 } }",
    );
    lab.write("env", "A=1");
    let _daemon = lab.daemon();
    let (pid, controller) = (lab.pid("a"), lab.controller());
    let threads = || std::fs::read_dir(format!("/proc/{controller}/task")).unwrap().count();
    let before = threads();
    lab.sh("mkfifo fifo; mv fifo env");
    std::thread::sleep(Duration::from_secs(2));
    assert!(threads() <= before + 2);
    assert_eq!(lab.pid("a"), pid);
}

#[test]
fn a_config_that_hangs_is_refused_and_the_next_reload_works() {
    let lab = Lab::with("");
    let _daemon = lab.daemon();
    lab.sh("mkfifo fifo; mv fifo dacapo.toml");
    assert_has(&lab.fails("reload", 2), &["dacapo.toml", "pipe"]);
    lab.sh("rm dacapo.toml");
    lab.configure("process.a.command = 'sleep 1000'");
    lab.ok("reload");
    lab.pid("a");
}

#[test]
fn a_hangup_during_an_upgrade_is_a_reload_after_it() {
    let lab = Lab::with("");
    lab.sh("ln -s $DACAPO installed");
    let daemon = lab.daemon_by(&mut lab.program(lab.path("installed"), &["daemon", "--config", "dacapo.toml"]));
    let slow = "#!/bin/sh\necho >>asked; until [ -e go ]; do sleep 0.02; done; exec $DACAPO \"$@\"";
    lab.write("slow", slow);
    lab.sh("chmod +x slow; ln -sf slow installed");
    let mut upgrade = lab.spawn(&mut lab.command("upgrade"));
    lab.await_lines("asked", 1);
    lab.configure("process.a.command = 'sleep 1000'");
    kill(daemon.pid(), libc::SIGHUP);
    // A script between the two would not keep the signal blocked, so the upgrade itself executes the binary.
    lab.sh("ln -sf $DACAPO installed; touch go");
    assert_eq!(upgrade.wait(), 0);
    await_until(|| lab.dacapo("status a").code, |code| *code == 0);
}

#[test]
fn quit_shuts_the_daemon_down() {
    let lab = Lab::with("process.a.command = 'sleep 1000'");
    let mut daemon = lab.daemon();
    let pid = lab.pid("a");
    assert!(daemon.end(libc::SIGQUIT) == 0 && !is_alive(pid));
}

#[test]
fn a_daemon_that_is_the_user_already_runs_it_whatever_its_group() {
    if !have(&["root", "setpriv"]) {
        return;
    }
    let lab = Lab::new();
    let run = "./dacapo run --restart Never --set user=www-data -- id -u";
    assert_eq!(lab.sh(&format!("cp $DACAPO dacapo; setpriv --reuid 33 --regid 0 --clear-groups {run}")), "33\n");
}

#[test]
fn time_in_the_queue_of_probes_does_not_count_towards_startup_timeout() {
    let lab = Lab::with(
        "process.a = { command = 'sleep 1000', replicas = 300, startup_timeout = '6s', log.to = 'none', probe.readiness = { exec = 'sleep 0.4', timeout = '5s', period = '1h' } }",
    );
    let _daemon = lab.daemon();
    let all =
        |status: &serde_json::Value, key| status["processes"].as_array().unwrap().iter().all(|it| it[key] == true);
    let status = await_until(|| lab.json("status"), |status| all(status, "ready"));
    assert!(status["processes"].as_array().unwrap().iter().all(|it| it["runs"] == 1));
}

#[test]
fn a_startup_timeout_stands_still_through_a_new_controller_while_its_probe_cannot_be_made() {
    let lab = Lab::with(
        "process.a = { shell = 'rm env; exec sleep 1000', env_file = 'env', startup_timeout = '3s', probe.readiness = { exec = 'test -e go', period = '100ms' } }",
    );
    lab.write("env", "A=1");
    let _daemon = lab.daemon();
    await_until(|| lab.dacapo("status").err, |warnings| warnings.contains("inconclusive"));
    std::thread::sleep(Duration::from_secs(4));
    kill(lab.controller(), libc::SIGKILL);
    lab.sh("touch go; echo A=1 >env");
    assert_eq!(lab.await_status("a", |status| status["ready"] == true)["runs"], 1);
}

#[test]
fn exits_that_share_one_sigchld_are_all_reaped_among_many_children() {
    let lab = Lab::with("process.a = { command = 'sleep 1000', replicas = 400, log.to = 'none', restart = 'Never' }");
    let daemon = lab.daemon();
    let pids = ["a:1", "a:200", "a:399"].map(|name| lab.pid(name));
    lab.ok("wait a --for Running --timeout 60");
    kill(daemon.pid(), libc::SIGSTOP);
    for pid in pids {
        kill(pid, libc::SIGKILL);
        await_until(|| is_alive(pid), |is_alive| !is_alive);
    }
    kill(daemon.pid(), libc::SIGCONT);
    await_until(|| lab.ok("status").matches("Failed").count(), |failed| *failed == 3);
}

#[test]
fn the_daemon_works_with_no_proc_mounted() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let lab = Lab::with(
        "process.a = { shell = 'test -e /proc/self || echo none >seen; exec sleep 1000', probe.readiness.exec = 'true' }",
    );
    let script = "while test -e /proc/self; do umount --lazy /proc; done; exec $DACAPO daemon --config dacapo.toml";
    let mut daemon =
        lab.daemon_by(&mut lab.program("unshare", &["--mount", "--propagation=private", "sh", "-ec", script]));
    lab.ok("wait a --for ready --timeout 60");
    assert_eq!(lab.await_lines("seen", 1), ["none"]);
    let first = lab.pid("a");
    lab.ok("restart a");
    let second = lab.pid("a");
    assert!(!is_alive(first) && is_alive(second));
    assert_eq!(daemon.end(libc::SIGTERM), 0);
    assert!(!is_alive(second));
}
