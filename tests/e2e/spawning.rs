//! A child between its fork and its `exec`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use dacapo::sys::cgroup;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::lab::*;

/// Starts a daemon for which `clone3` fails, as it does under Docker's seccomp profile.
fn daemon_without_clone3(lab: &Lab) -> Running {
    let (rules, refusal) =
        (BTreeMap::from([(libc::SYS_clone3, Vec::new())]), SeccompAction::Errno(libc::ENOSYS as u32));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into().unwrap());
    let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
    // A filter binds only the thread that applies it, and that thread's children.
    let start = || {
        seccompiler::apply_filter(&filter).unwrap();
        lab.daemon()
    };
    std::thread::scope(|scope| scope.spawn(start).join().unwrap())
}

#[test]
fn without_clone3_runs_start_in_their_cgroups_and_failures_are_named() {
    if !have(&["cgroups"]) {
        return;
    }
    // With this many, the keeper would have children share its table of descriptors.
    let lab = Lab::with(
        r#"[process]
        many = { shell = "echo up; exec sleep 1000", replicas = 40 }
        missing = { command = "./absent", restart = "Never", after.many = "started" }"#,
    );
    let daemon = daemon_without_clone3(&lab);
    assert_has(&lab.read(&format!("/proc/{}/status", daemon.pid())), &["Seccomp:\t2"]);
    assert_has(text(&lab.await_state("missing", "Failed")["last_exit"]["message"]), &["cannot execute ./absent"]);
    assert!(cgroup_of(lab.pid("many:39"), "v2").ends_with("p.many:39"));
    await_until(|| lab.ok("logs many:39"), |log| log == "up\n");
}

/// Freezes the cgroup of `held`, and starts it there, so that it hangs before its `exec`.
fn start_frozen(lab: &Lab) -> PathBuf {
    let frozen = cgroup_of(lab.pid("other"), "v2").with_file_name("p.held");
    fs::create_dir_all(&frozen).unwrap();
    fs::write(frozen.join("cgroup.freeze"), "1").unwrap();
    lab.ok("start --no-wait held");
    await_until(|| cgroup::members(&frozen), |members| members.len() == 1);
    frozen
}

fn lab_with_held(settings: &str) -> Lab {
    Lab::with(&format!(
        "process.other = {{ command = 'sleep 1000', env.PASSWORD = 'sesame' }}
         [process.held]\nshell = 'touch executed'\nautostart = false\n{settings}"
    ))
}

#[test]
fn a_child_that_hangs_before_its_exec_holds_up_nobody_and_is_killed_after_its_grace() {
    if !have(&["cgroups"]) {
        return;
    }
    for start in [Lab::daemon, daemon_without_clone3] {
        let lab = lab_with_held("stop = { signal = 'WINCH', grace = '300ms' }");
        let _daemon = start(&lab);
        start_frozen(&lab);
        lab.ok("restart other");
        assert_eq!(lab.status("held")["reason"], "Spawning");
        lab.ok("stop held");
        assert_eq!(lab.status("held")["last_exit"]["signal"], libc::SIGKILL);
        assert!(!lab.path("executed").exists());
    }
}

#[test]
fn a_stop_before_the_exec_dumps_no_core_of_the_keeper() {
    if !have(&["root", "cgroups"]) {
        return;
    }
    for (start, user) in [(Lab::daemon as fn(&Lab) -> Running, ""), (daemon_without_clone3, "user = 'nobody'")] {
        let lab = lab_with_held(&format!("stop.signal = 'QUIT'\nrlimits.core = 'unlimited'\n{user}"));
        let _daemon = start(&lab);
        let frozen = start_frozen(&lab);
        let child = cgroup::members(&frozen)[0];
        lab.ok("stop --no-wait held");
        let is_quit_pending = |status: &String| status.lines().any(|it| it.starts_with("ShdPnd") && it.ends_with('4'));
        await_until(|| lab.read(&format!("/proc/{child}/status")), is_quit_pending);
        fs::write(frozen.join("cgroup.freeze"), "0").unwrap();
        assert_eq!(lab.await_state("held", "Stopped")["last_exit"]["signal"], libc::SIGQUIT);
        assert_eq!(lab.sh("find . -name 'core*' -o -name executed"), "");
    }
}

#[test]
fn a_script_with_crlf_line_ends_is_named_as_the_cause() {
    let lab = Lab::with(
        r#"defaults.restart = "Never"
        [process]
        relative = { command = "./script", dir = "bin" }
        searched = { command = "script", env_file = "env" }
        missing = { command = "./absent" }"#,
    );
    lab.write("bin/script", "#!/bin/sh\r\ntrue\r\n");
    lab.sh("chmod +x bin/script; echo PATH=$PWD/bin >env");
    let _daemon = lab.daemon();
    for (name, cause) in [("relative", "ends in CRLF"), ("searched", "ends in CRLF"), ("missing", "the interpreter")] {
        let exit = lab.await_state(name, "Failed")["last_exit"].take();
        assert_eq!(exit["reason"], "StartError");
        assert_has(text(&exit["message"]), &[cause]);
    }
}
