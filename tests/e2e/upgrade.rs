//! `upgrade`, and the files that cross releases.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::lab::*;
use crate::survival::edit_state;

/// By another process, since a file that this one has open for writing could leak into a child and be unexecutable.
pub fn install(lab: &Lab, source: &str) {
    assert_eq!(run(&mut lab.program("install", &[source, "bin"])).code, 0);
}

fn installed_daemon(lab: &Lab) -> Running {
    install(lab, DACAPO);
    lab.daemon_by(&mut lab.program("./bin", &["daemon", "--config", "dacapo.toml"]))
}

#[test]
fn the_keeper_becomes_the_new_binary_with_the_same_pids_and_no_output_lost() {
    let lab = Lab::with(
        r#"daemon.listen = "127.0.0.1:0"
        [process.writer]
        shell = "i=0; until test -e enough; do i=$((i+1)); printf $i; sleep 0.002; echo; done; echo $i >count; exit 3"
        restart = "Never"
        [process.looper]
        shell = "echo $DACAPO_RUN"
        loop.min_period = "10ms"
        [process.limits]
        shell = "ulimit -Sn; env | grep HANDOVER; ls /proc/$$/fd | wc -l >&2; sleep 1000"
        ready_after = 0"#,
    );
    let mut daemon = installed_daemon(&lab);
    let (writer, address) = (lab.pid("writer"), lab.address());
    for _ in 0..5 {
        install(&lab, DACAPO);
        let controller = lab.controller();
        lab.ok("upgrade");
        assert_ne!(lab.controller(), controller);
        let inode = |path: String| std::fs::metadata(lab.path(&path)).unwrap().ino();
        assert_eq!(inode(format!("/proc/{}/exe", daemon.pid())), inode("bin".to_owned()));
    }
    assert_eq!(
        (lab.pid("writer"), lab.address(), lab.metric("dacapo_controller_restarts_total")),
        (writer, address, 0.0)
    );
    assert_has(&lab.fails("daemon --config dacapo.toml", 1), &["already running"]);

    lab.write("enough", "");
    assert_eq!(lab.await_state("writer", "Failed")["last_exit"]["code"], 3);
    let counts_to = |name: &str, last: u64| {
        lab.ok(&format!("logs {name}")).starts_with(&(1..=last).map(|n| format!("{n}\n")).collect::<String>())
    };
    assert!(counts_to("writer", lab.read("count").trim().parse().unwrap()));
    assert!(counts_to("looper", number(&lab.status("looper")["last_exit"]["run"])));

    lab.ok("restart limits");
    let lines = await_until(|| lab.ok("logs limits"), |log| log.lines().count() >= 4);
    let limit = lines.lines().next().unwrap();
    assert!(lines.lines().filter(|line| *line == limit).count() == 2 && !lines.contains("HANDOVER"), "{lines}");
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}

#[test]
fn a_binary_that_cannot_take_over_is_refused_before_anything_changes() {
    const CONFIG: &str = "process.a.command = 'sleep 1000'";
    let lab = Lab::with(CONFIG);
    let _daemon = installed_daemon(&lab);
    let pids = (lab.pid("a"), lab.controller());
    lab.write("future", "#!/bin/sh\nsed 's/version\\\\\": 1/version\\\\\": 2/' | $DACAPO \"$@\"");
    lab.write("rubbish", "rubbish");
    for (binary, cause) in
        [("/bin/true", "not a dacapo"), ("rubbish", "exec format error"), ("future", "hand-over record")]
    {
        install(&lab, binary);
        assert_has(&lab.fails("upgrade", 1), &["nothing has changed", cause]);
    }
    install(&lab, DACAPO);
    lab.configure("typo");
    assert_has(&lab.fails("upgrade", 1), &["dacapo.toml:1"]);
    lab.configure(CONFIG);
    edit_state(&lab, "PRAGMA busy_timeout = 10000; PRAGMA user_version = 99");
    assert_has(&lab.fails("upgrade", 1), &["newer release"]);
    assert_eq!((lab.pid("a"), lab.controller()), pids);
}

#[test]
fn a_binary_that_would_refuse_the_daemons_arguments_is_refused_beforehand() {
    let lab = Lab::with("process.a.command = 'sleep 1000'");
    let _daemon = installed_daemon(&lab);
    let pids = (lab.pid("a"), lab.controller());
    lab.write("older", "#!/bin/sh\nexec $DACAPO $(echo \"$@\" | sed s/--config/--newer/)");
    install(&lab, "older");
    assert_has(&lab.fails("upgrade", 1), &["nothing has changed", "does not take the arguments", "--newer"]);
    assert_eq!((lab.pid("a"), lab.controller()), pids);
}

fn with_first_release_state() -> Lab {
    let lab = Lab::with(&lab_file("state-v1.toml"));
    lab.write("state/state.db", std::fs::read(format!("{REPO}/tests/fixtures/state-v1.db")).unwrap());
    lab
}

fn lab_file(name: &str) -> String {
    std::fs::read_to_string(format!("{REPO}/tests/fixtures/{name}")).unwrap()
}

#[test]
fn the_first_releases_state_opens_whole() {
    let lab = with_first_release_state();
    let _daemon = lab.daemon();
    let expected = [
        ("limited", "Failed", 3),
        ("held", "Flapping", 2),
        ("stopped", "Stopped", 1),
        ("once", "Succeeded", 1),
        ("waiting", "CrashLoopBackOff", 1),
    ];
    for (name, state, runs) in expected {
        let status = lab.status(name);
        assert_eq!((&status["state"], &status["runs"]), (&json!(state), &json!(runs)), "{name}");
    }
    assert_eq!(lab.history("limited"), ["crash/Error"; 3]);
    assert_eq!(lab.history("running"), ["lost/NodeLost"]);
    assert_eq!(lab.metric(r#"dacapo_restarts_total{process="limited",cause="crash"}"#), 2.0);
    assert_eq!(lab.metric(r#"dacapo_flap_trips_total{process="held"}"#), 1.0);
}

#[test]
fn the_first_releases_pods_open_whole() {
    use dacapo::cluster::{pod_table::PodTable, pods::Pod};
    let lab = with_first_release_state();
    edit_state(&lab, &lab_file("state-v1-additions.sql"));
    let stored = dacapo::store::load(&lab.path("state"), dacapo::store::Verify::AllPages).unwrap();
    assert_eq!((stored.saved.pods["nightly"].launch, &*stored.saved.pods["nightly"].schedule), (3, "@daily UTC"));
    let table = PodTable::restore(stored.cluster);
    let pod = Pod::new(&json!({ "metadata": { "namespace": "default", "name": "web", "uid": "u" } }));
    let counts = &table.counts(&pod).containers["app"];
    assert_eq!((counts.of_any_cause(), counts.not_clean(), table.summary().decisions[0].1), (6, 3, 4));
}

#[test]
fn the_first_releases_setup_is_understood() {
    let lab = Lab::with("");
    lab.write("request", json!({"handover": lab_file("../../src/keeper/handover-v1.json"), "setup": serde_json::from_str::<serde_json::Value>(&lab_file("setup-v1.json").replace("DIR/", lab.path("").to_str().unwrap())).unwrap()}).to_string());
    let ran = run(&mut lab.program("sh", &["-c", "$DACAPO check-upgrade <request"]));
    assert_eq!(ran.out, "dacapo can take over\n", "{ran:#?}");
}

#[test]
fn a_later_releases_state_opens_if_it_says_that_we_can_read_it() {
    let later = |oldest| {
        let lab = with_first_release_state();
        let format = json!({"schema": 900, "oldest_schema": oldest, "oldest_release": "9.0.0"});
        edit_state(
            &lab,
            &format!(
                "PRAGMA user_version = 900; CREATE TABLE later (a); UPDATE meta SET value = '{format}' WHERE key = 'format'"
            ),
        );
        edit_state(
            &lab,
            "UPDATE process SET record = json_set(record, '$.later', 1); INSERT INTO counter VALUES ('limited', 'later', 1)",
        );
        lab
    };
    assert_has(&later(900).fails("daemon --config dacapo.toml", 1), &["newer release", "install dacapo 9.0.0"]);
    let lab = later(1);
    let _daemon = lab.daemon();
    lab.ok("stop running");
    assert_eq!(lab.status("limited")["runs"], 3);
}
