//! `import supervisord`, beside supervisord itself.

use std::process::Stdio;

use serde_json::json;

use crate::lab::*;

fn lab() -> Lab {
    let lab = Lab::new();
    // What dacapo adds to an environment, and what it does not, is in the manual.
    lab.write("report", format!(r#"#!/bin/sh
        {{ printf '<%s>' "$@"; pwd; id -u; id -g; [ "$1" != web ] || umask
          env | grep -Ev '^(DACAPO_|TMPDIR|HOME|USER|LOGNAME|SUPERVISOR_ENABLED|SUPERVISOR_SERVER_URL)' | sort; }} > {0}$1.new
        mv {0}$1.new {0}$1.report; exec sleep 1000"#, lab.path("").display()));
    lab.sh(&format!("cp -r {REPO}/tests/fixtures/supervisord/* .; chmod 755 report"));
    lab
}

#[test]
fn each_program_runs_as_it_does_under_supervisord() {
    if !have(&["root", "supervisord"]) {
        return;
    }
    let lab = lab();
    lab.write("supervisord.conf", lab.read("supervisord.conf").replace('\n', "\r\n"));
    let reports = || {
        let names = ["web", "worker-1", "worker-2", "worker-3", "worker-4", "cron", "shard-09", "shard-10"];
        let reports = names.map(|name| lab.await_lines(&format!("{name}.report"), 1));
        lab.sh("rm *.report");
        reports
    };
    let clean = |line: &str| lab.program("sh", &["-c", &format!("exec env -i PATH=/usr/bin:/bin LANG=C.UTF-8 {line}")]);
    let mut supervisord = lab.spawn(clean("supervisord -c supervisord.conf").stdout(Stdio::null()));
    let theirs = reports();
    supervisord.end(libc::SIGTERM);

    lab.configure(&lab.ok("import supervisord supervisord.conf"));
    let _daemon = lab.daemon_by(clean("$DACAPO daemon --config dacapo.toml --state-dir state").stdout(Stdio::null()));
    assert_eq!(reports(), theirs);
    assert_eq!(lab.json("status @back")["processes"].as_array().unwrap().len(), 5);
}

#[test]
fn policies_are_carried_over_and_the_rest_is_named() {
    let lab = lab();
    let ran = lab.dacapo("import supervisord supervisord.conf");
    assert_has(
        &ran.err,
        &[
            "[unix_http_server] is not carried over",
            "stdout_events_enabled",
            "pidfile",
            "both streams in one log",
            "priority",
        ],
    );
    lab.configure(&ran.out);
    let all = lab.json("check --config dacapo.toml")["processes"].take();
    let (web, worker) = (&all["web"], &all["worker:3"]);
    assert_eq!(
        (&web["stop"], &web["log"]["to"]),
        (&json!({ "signal": "SIGQUIT", "grace": 10, "target": "group" }), &json!("inherit"))
    );
    assert_eq!(
        (&worker["after"], &worker["log"]["max_size"], &worker["log"]["max_files"]),
        (&json!({ "web": "started" }), &json!(1 << 20), &json!(4))
    );

    for (name, exits, runs, end) in [
        ("worker", "0*20", 6, "Failed"),
        ("worker", "1@3s*9,2@3s", 10, "Succeeded"),
        ("cron", "1*20", 4, "Failed"),
        ("cron", "1@3s*2", 1, "Failed"),
        ("web", "1*3,0@3s,1*3,1@3s,1*3", 11, "Flapping"),
    ] {
        let timeline = lab.json(&format!("simulate --config dacapo.toml {name} --exits {exits}"));
        let timeline = timeline.as_array().unwrap();
        assert_eq!((timeline.len(), text(&timeline.last().unwrap()["state"])), (runs, end), "{name} {exits}");
    }
}

#[test]
fn what_supervisord_refuses_is_refused_with_its_line() {
    let lab = Lab::new();
    for (line, cause) in [
        ("command = date +%Y", "%%"),
        ("command = %(ENV_NOT_SET_ANYWHERE)s", "$NOT_SET_ANYWHERE is not set"),
        ("environment = A=b c", "near \"A\""),
        ("autorestart = maybe", "unexpected"),
        ("just words", "KEY=VALUE"),
    ] {
        lab.write("a.conf", format!("[program:a]\ncommand = true\n{line}\n"));
        assert_has(&lab.fails("import supervisord a.conf", 2), &[cause, "a.conf:3"]);
    }
}
