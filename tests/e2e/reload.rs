//! `reload` and SIGHUP.

use crate::lab::*;

const SAME: &str =
    "daemon.listen = '127.0.0.1:0'\ndefaults.command = 'sleep 1000'\nprocess.same.env = { Z = 1, A = 2, M = 3 }\n";

#[test]
fn only_what_has_changed_is_touched() {
    let lab = Lab::with(&format!(
        "{SAME}process.changed.env.V = 1\nprocess.tuned = {{}}\nprocess.gone = {{}}\nprocess.scaled.replicas = 2"
    ));
    let _daemon = lab.daemon();
    let kept = ["same", "tuned", "scaled:0", "scaled:1"];
    let (pids, changed, gone) = (kept.map(|name| lab.pid(name)), lab.pid("changed"), lab.pid("gone"));
    assert_eq!(lab.ok("reload"), "no process changes\n");

    lab.configure(&format!("{SAME}process.changed.env.V = 2\nprocess.tuned.restart = 'Never'\nprocess.new = {{}}\nprocess.scaled.replicas = 3"));
    assert_eq!(
        lab.ok("reload --dry-run"),
        "would stop gone\nwould start new\nwould start scaled:2\nwould restart changed\nwould update tuned\n"
    );
    assert_eq!((lab.pid("changed"), lab.pid("gone")), (changed, gone));

    lab.ok("reload");
    lab.ok("wait new scaled changed --for Running");
    assert_eq!(kept.map(|name| lab.pid(name)), pids);
    assert!(!is_alive(gone) && !is_alive(changed));
    assert_eq!(lab.history("changed"), ["stopped/Reloaded"]);
    assert!(!lab.get("/metrics").1.contains("gone"));
    kill(pids[1], libc::SIGKILL);
    lab.await_state("tuned", "Failed");
}

#[test]
fn an_invalid_config_changes_nothing_and_a_good_one_outlives_the_controller() {
    let lab = Lab::with(SAME);
    let daemon = lab.daemon();
    let pid = lab.pid("same");
    lab.configure("[process.same]\ncomand = 'x'");
    assert_has(&lab.fails("reload", 2), &["nothing has changed", "dacapo.toml:2", "did you mean"]);
    assert_eq!(lab.metric("dacapo_config_last_reload_successful"), 0.0);

    lab.configure(&format!("{SAME}process.new = {{}}"));
    kill(daemon.pid(), libc::SIGHUP);
    await_until(|| lab.dacapo("wait new --for Running"), |ran| ran.code == 0);
    let new = lab.pid("new");
    lab.configure("");
    kill(lab.controller(), libc::SIGKILL);
    assert_eq!((lab.pid("same"), lab.pid("new"), lab.metric("dacapo_config_last_reload_successful")), (pid, new, 1.0));
}

#[test]
fn removals_finish_before_additions_start() {
    let script = "shell = 'exec 9>lock; flock -n 9 || echo >>overlaps; trap \"sleep 0.3; exit\" TERM; echo >>up; sleep 1000 & wait'";
    let lab = Lab::with(&format!("process.old.{script}"));
    let _daemon = lab.daemon();
    lab.await_lines("up", 1);
    lab.configure(&format!("process.new.{script}"));
    lab.ok("reload");
    lab.await_lines("up", 2);
    assert_eq!(lab.read("overlaps"), "");
}

#[test]
fn reloading_again_and_again_resets_nothing_in_a_crash_loop() {
    let lab = Lab::with("[process.a]\nshell = 'echo >>runs; false'\nbackoff_limit = 4\nbackoff.initial = '50ms'");
    let _daemon = lab.daemon();
    await_until(|| (lab.ok("reload"), lab.status("a")), |(_, status)| status["state"] == "Failed");
    lab.ok("reload");
    assert_eq!((lab.lines("runs").len(), number(&lab.status("a")["runs"])), (5, 5));
}

#[test]
fn a_moved_link_or_a_changed_env_file_is_no_change_and_the_next_start_sees_them() {
    let lab = Lab::with(
        "[process.a]\nshell = 'echo $(cat release) $V >>../log; sleep 1000'\ndir = 'current'\nenv_file = 'vars'\nready_after = 0",
    );
    let deploy = |release: &str| {
        lab.write(&format!("{release}/release"), release);
        lab.write("vars", format!("V={release}"));
        run(&mut lab.program("ln", &["-sfn", release, "current"]));
    };
    deploy("one");
    let _daemon = lab.daemon();
    lab.await_lines("log", 1);
    deploy("two");
    assert_eq!(lab.ok("reload"), "no process changes\n");
    lab.ok("restart a");
    assert_eq!(lab.await_lines("log", 2), ["one one", "two two"]);
}

#[test]
fn the_address_can_be_changed_or_closed() {
    let lab = Lab::with("");
    let _daemon = lab.daemon();
    assert_eq!(lab.address(), "");
    lab.configure("daemon.listen = '127.0.0.1:0'");
    lab.ok("reload");
    let address = lab.address();
    assert_eq!(lab.get("/healthz").0, 200);
    lab.configure("");
    lab.ok("reload");
    await_until(|| std::net::TcpStream::connect(&address).is_ok(), |open| !open);
}
