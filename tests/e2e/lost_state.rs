//! State that is deleted, cut short or not written. There is never a second copy, and no count is forgotten in silence.

use crate::faults::on_a_small_disk;
use crate::lab::*;

const WORK: &str = r#"daemon.listen = "127.0.0.1:0"
    process.a.shell = "echo $$ >>copies; exec sleep 1000"
    process.job = { shell = "echo >>runs; false", restart = "OnFailure", backoff_limit = 3, backoff.max = 0 }
"#;

#[test]
fn a_swept_state_directory_is_made_again_with_all_that_it_had() {
    let sweeps = [
        "rm -rf state",
        "find state -maxdepth 1 ! -type d -size -2 -delete",
        "rm state/state.db-wal",
        "rm state/state.db; echo other >state/state.db",
        "cp state/state.db backup; mv backup state/state.db",
        "mv state old",
    ];
    for sweep in sweeps {
        let lab = Lab::with(WORK);
        let mut daemon = lab.daemon();
        lab.await_state("job", "Failed");
        let (history, address) = (lab.history("job"), lab.address());
        lab.sh(sweep);
        // Only a move leaves no trace of the lock for a second daemon to find.
        if sweep.starts_with("mv") {
            await_until(|| lab.path("state/control.sock").exists(), |is_there| *is_there);
        }
        assert_has(&lab.fails("daemon --config dacapo.toml", 1), &["already running", &daemon.pid().to_string()]);
        lab.ok("stop a");
        await_until(|| (lab.address(), lab.dacapo("status").err), |seen| *seen == (address.clone(), String::new()));
        assert_has(&lab.fails("daemon --config dacapo.toml", 1), &["already running"]);

        kill(lab.controller(), libc::SIGKILL);
        assert_eq!((lab.history("job"), &lab.status("a")["state"]), (history, &"Stopped".into()), "{sweep}");
        assert_eq!(daemon.end(libc::SIGTERM), 0);
        let _next = lab.daemon();
        assert_eq!((&lab.status("job")["state"], &*lab.dacapo("status").err), (&"Failed".into(), ""), "{sweep}");
        assert_eq!((lab.lines("runs").len(), lab.lines("copies").len()), (4, 1), "{sweep}");
    }
}

#[test]
fn a_new_daemon_gets_its_address_from_the_last_ones_controller() {
    for is_suspended in [false, true] {
        let lab = Lab::with(&WORK.replace(":0", &format!(":{}", free_port())));
        let mut first = lab.daemon();
        let pid = lab.pid("a");
        if is_suspended {
            kill(lab.controller(), libc::SIGSTOP);
        }
        first.end(libc::SIGKILL);
        let second = lab.daemon();
        await_until(|| lab.json("status")["daemon"]["keeper_pid"].take(), |keeper| *keeper == second.pid());
        assert!(lab.get("/healthz").0 == 200 && !is_alive(pid));
    }
}

#[test]
fn a_state_that_has_lost_commits_is_refused_or_owned_up_to() {
    let damage_wal_at =
        |offset: &str| format!("printf damage | dd of=state/state.db-wal bs=1 seek={offset} conv=notrunc");
    let cases = [
        (": >state/state.db".to_owned(), Err("it is empty")),
        (damage_wal_at("16"), Err("WAL is damaged")),
        ("rm state/state.db-wal".to_owned(), Err("WAL is damaged")),
        (damage_wal_at("$(($(stat -c %s state/state.db-wal) - 100))"), Ok("lacks its last 1 commits")),
        ("rm state/state.db".to_owned(), Ok("state file was missing")),
    ];
    for (damage, expected) in cases {
        let lab = Lab::with(WORK);
        let mut daemon = lab.daemon();
        lab.await_state("job", "Failed");
        lab.ok("stop a");
        let controller = lab.controller();
        kill(controller, libc::SIGSTOP);
        daemon.end(libc::SIGKILL);
        // The kernel ends it by itself if its process group has been orphaned.
        dacapo::sys::process::signal::kill(controller, libc::SIGKILL);
        await_until(|| is_alive(controller), |is_alive| !is_alive);
        lab.sh(&format!("cp -r state whole; {damage}"));
        match expected {
            Err(cause) => assert_has(&lab.fails("daemon --config dacapo.toml", 1), &["state.db", cause, "help: "]),
            Ok(cause) => {
                let _next = lab.daemon();
                assert_has(&lab.dacapo("status").err, &[cause, "may have been lost"]);
            }
        }
        // A daemon with the whole state clears up what the killed one left.
        lab.sh("rm -r state; mv whole state");
        lab.daemon();
    }
}

#[test]
fn a_limit_that_was_spent_on_a_full_disk_outlives_the_controller() {
    if !have(&["root", "unshare"]) {
        return;
    }
    let lab = Lab::with(&WORK.replace("echo >>runs;", "until [ -e go ]; do sleep 0.02; done; echo >>runs;"));
    let _daemon = on_a_small_disk(&lab);
    lab.pid("job");
    lab.ok("history job");
    assert!(std::fs::write(lab.path("state/filler"), vec![0; 5 << 20]).is_err());
    lab.write("go", "");
    lab.await_state("job", "Failed");
    lab.ok("history job");
    kill(lab.controller(), libc::SIGKILL);
    assert_eq!((&lab.await_state("job", "Failed")["runs"], lab.lines("runs").len()), (&4.into(), 4));
}

#[test]
fn a_process_whose_record_has_gone_can_be_added_again() {
    let lab = Lab::with(WORK);
    let mut daemon = lab.daemon();
    lab.ok("restart a");
    lab.configure("");
    lab.ok("reload");
    let controller = lab.controller();
    kill(controller, libc::SIGSTOP);
    lab.sh("rm state/state.db*");
    kill(controller, libc::SIGKILL);
    assert_has(&lab.dacapo("status").err, &["state file was missing"]);
    lab.configure(WORK);
    lab.ok("reload");
    assert!(is_alive(lab.pid("a")));
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}

#[test]
fn a_state_directory_that_is_a_link_is_followed_when_the_link_changes() {
    for change in ["rm state", "ln -sfn other state"] {
        let lab = Lab::with(WORK);
        lab.sh("mkdir real other; ln -s real state");
        let _daemon = lab.daemon();
        lab.await_state("job", "Failed");
        lab.sh(change);
        await_until(|| lab.path("state/state.db").exists(), |is_there| *is_there);
        assert_has(&lab.fails("daemon --config dacapo.toml", 1), &["already running"]);
        assert_eq!(lab.history("job").len(), 4);
    }
}
