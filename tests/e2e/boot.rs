//! One mistake does not keep a host down when the daemon starts.

use std::process::Command;

use crate::lab::*;

const GOOD: &str = "include = 'more.toml'\ndaemon.listen = '127.0.0.1:0'";

fn lab() -> Lab {
    let lab = Lab::with(GOOD);
    lab.write("more.toml", "process.a.command = 'sleep 1000'");
    lab
}

fn with_fallback(lab: &Lab) -> Command {
    let mut command = lab.command("daemon --config dacapo.toml");
    command.env("DACAPO_FALLBACK", "1");
    command
}

#[test]
fn an_unknown_user_or_group_fails_only_its_own_process_at_boot() {
    let lab = Lab::with(
        "daemon.control_group = 'no-such-group'
         [process]
         fine.command = 'sleep 1000'
         user = { command = 'true', user = 'no-such-user' }
         group = { command = 'true', group = 'no-such-group' }",
    );
    let _daemon = lab.daemon();
    lab.pid("fine");
    for name in ["user", "group"] {
        let status = lab.await_state(name, "CrashLoopBackOff");
        assert_eq!(status["reason"], "StartError");
        assert_has(text(&status["last_exit"]["message"]), &[&format!("there is no {name}")]);
    }
    for line in ["reload", "check --config dacapo.toml", "run --set user=no-such-user -- true"] {
        assert_has(&lab.fails(line, 2), &["there is no user"]);
    }
}

#[test]
fn a_config_that_does_not_load_gives_way_to_the_last_accepted_one_and_that_is_said() {
    let lab = lab();
    let mut first = lab.daemon_by(&mut with_fallback(&lab));
    lab.write("more.toml", "process.b.shell = 'env >env; sleep 1000'");
    lab.ok("reload");
    lab.write("more.toml", "process.c.comand = 'sleep 1000'");
    lab.fails("reload", 2);
    first.end(libc::SIGTERM);
    assert_eq!(lab.sh("stat -c %a state/accepted-config.json"), "600\n");
    assert_has(&lab.fails("daemon --config dacapo.toml", 2), &["comand"]);

    let _second = lab.daemon_by(&mut with_fallback(&lab));
    lab.pid("b");
    assert!(!lab.await_lines("env", 3).concat().contains("DACAPO_FALLBACK"));
    let said = || {
        let in_status = lab.dacapo("status").err.contains("last config that it accepted");
        let in_json = lab.json("status")["daemon"]["config_fallback"] == true;
        [in_status, in_json, lab.metric("dacapo_config_last_reload_successful") == 0.0]
    };
    await_until(|| lab.read("daemon.log"), |log| log.contains("last config that it accepted"));
    kill(lab.controller(), libc::SIGKILL);
    lab.fails("status no-such-process", 1);
    lab.fails("reload", 2);
    assert_eq!(said(), [true; 3]);

    lab.write("more.toml", "process.c.command = 'sleep 1000'");
    lab.ok("reload");
    lab.pid("c");
    assert_eq!(said(), [false; 3]);
}

#[test]
fn a_new_address_that_is_taken_gives_way_to_the_last_accepted_config_too() {
    let lab = lab();
    lab.daemon().end(libc::SIGTERM);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    lab.configure(&GOOD.replace("127.0.0.1:0", &taken.local_addr().unwrap().to_string()));
    let _daemon = lab.daemon_by(&mut with_fallback(&lab));
    lab.pid("a");
    assert_eq!(lab.metric("dacapo_config_last_reload_successful"), 0.0);
    assert_has(&lab.read("daemon.log"), &["address already in use"]);
}

#[test]
fn with_nothing_whole_to_fall_back_on_the_config_is_refused() {
    let lab = Lab::with("typo");
    for kept in [None, Some("{\"sources\": [")] {
        kept.inspect(|kept| lab.write("state/accepted-config.json", kept));
        let ran = run(&mut with_fallback(&lab));
        assert_eq!(ran.code, 2);
        assert_has(&ran.err, &["dacapo.toml:1", "cannot fall back"]);
    }
}

#[test]
fn a_config_is_kept_before_the_fallback_is_on_unless_it_has_secrets() {
    let lab = lab();
    let _daemon = lab.daemon();
    assert!(lab.path("state/accepted-config.json").exists());
    lab.write("secret.yaml", "{kind: Secret, metadata: {name: s}, stringData: {key: sesame}}");
    lab.configure("include = 'secret.yaml'");
    lab.ok("reload");
    assert!(!lab.path("state/accepted-config.json").exists());
}
