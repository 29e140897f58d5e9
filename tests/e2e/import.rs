//! `import supervisord`, beside supervisord itself.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::lab::*;

fn lab() -> Lab {
    let lab = Lab::new();
    // What dacapo adds to an environment, and what it does not, is in the manual.
    lab.write(
        "report",
        format!(
            r#"#!/bin/sh
        {{ printf '<%s>' "$@"; pwd; id -u; id -g; [ "$1" != web ] || umask
          env | grep -Ev '^(DACAPO_|TMPDIR|HOME|USER|LOGNAME|SUPERVISOR_SERVER_URL)' | sort; }} > {0}$1.new
        mv {0}$1.new {0}$1.report; exec sleep 1000"#,
            lab.path("").display()
        ),
    );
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
    assert_has(&ran.err, &["[unix_http_server] is not carried over", "stdout_events_enabled", "pidfile"]);
    lab.configure(&ran.out);
    let all = lab.json("check --config dacapo.toml")["processes"].take();
    let (web, worker) = (&all["web"], &all["worker:3"]);
    assert_eq!(
        (&web["stop"], &web["log"]["to"]),
        (&json!({ "signal": "SIGQUIT", "grace": 10, "target": "group" }), &json!("inherit"))
    );
    assert_eq!(
        (&worker["after"], &worker["log"]["max_size"], &worker["log"]["max_files"]),
        (&json!({ "web": "ordered" }), &json!(1 << 20), &json!(4))
    );

    for (name, exits, runs, end) in [
        ("worker", "0*20", 6, "Failed"),
        ("worker", "1@3s*9,2@3s", 10, "Succeeded"),
        ("cron", "1*20", 4, "Failed"),
        ("cron", "1@3s*2", 1, "Failed"),
        ("cron", "0*20", 4, "Failed"),
        ("worker", "1*5,1@3s,1*5,0@3s", 12, "Succeeded"),
        ("web", "1*3,0@3s,1*3,1@3s,1*3", 11, "CrashLoopBackOff"),
    ] {
        let timeline = lab.json(&format!("simulate --config dacapo.toml {name} --exits {exits}"));
        let timeline = timeline.as_array().unwrap();
        assert_eq!((timeline.len(), text(&timeline.last().unwrap()["state"])), (runs, end), "{name} {exits}");
    }
    let timeline = lab.json("simulate --config dacapo.toml worker --exits 1*5,1@3s,1*2");
    let waits = Value::from_iter(timeline.as_array().unwrap().iter().map(|run| run["delay"].clone()));
    assert_eq!(waits, json!([1, 2, 3, 4, 5, 0, 1, 2]));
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

#[test]
fn variables_follow_the_daemons_environment_and_their_values_are_not_written_out() {
    let lab = Lab::new();
    lab.write(
        "a.conf",
        r#"[supervisord]
environment = TOKEN="%(ENV_SECRET)s"
[program:a]
command = sh -c 'printf "<%%s>" "$TOKEN" "${OWN}" "$@" > out$0; echo >> out$0; exec cat' %(process_num)d
    %(ENV_FLAGS)s "%(ENV_FLAGS)s" a|b "\$"
process_name = a%(process_num)d
numprocs = %(ENV_COUNT)s
autostart = %(ENV_ON)s
directory = %(ENV_FOLDER)s
environment = OWN=%(ENV_TOKEN)s"#,
    );
    let first = [("SECRET", "hunter2"), ("FLAGS", "-x"), ("COUNT", "1"), ("ON", "false"), ("FOLDER", "/")];
    let ran = run(lab.command("import supervisord a.conf").envs(first));
    assert!(ran.code == 0 && !format!("{ran:?}").contains("hunter2"), "{ran:#?}");
    assert_has(&ran.err, &["COUNT, FLAGS, FOLDER, ON, SECRET"]);
    lab.configure(&ran.out);
    let later = [("SECRET", "it's $new"), ("FLAGS", "-y -z"), ("COUNT", "2"), ("ON", "true")];
    let _daemon = lab.daemon_by(lab.command("daemon --config dacapo.toml").envs(later).env("FOLDER", lab.path("")));
    let line = r"<it's $new><it's $new><-y><-z><-y -z><a|b><\$>";
    await_until(|| lab.read("out1"), |text| text.trim() == line);
}

#[test]
fn logs_keep_their_extension_their_mode_and_their_streams() {
    let lab = Lab::new();
    let program = "command = sh -c 'echo out; echo err >&2; exec cat'";
    lab.write(
        "a.conf",
        format!(
            "[program:pool]\n{program}\nnumprocs = 2\nprocess_name = p%(process_num)d\nredirect_stderr = true\n\
             stdout_logfile = ~/logs/worker.log\n\
             [program:apart]\n{program}\nstdout_logfile = logs/out.log\nstderr_logfile = logs/err.log\n\
             [program:same]\n{program}\nstdout_logfile = logs/out.log\nstdout_logfile_maxbytes = 0"
        ),
    );
    lab.configure(&run(lab.command("import supervisord a.conf").env("HOME", lab.path(""))).out);
    let _daemon = lab.daemon();
    for (name, lines) in [
        ("worker-0", &["err", "out"][..]),
        ("worker-1", &["err", "out"]),
        ("out", &["out"]),
        ("err", &["err"]),
        ("out-same", &["out"]),
        ("out-stderr", &["err"]),
    ] {
        let mut found = lab.await_lines(&format!("logs/{name}.log"), lines.len());
        found.sort();
        assert_eq!(found, lines, "{name}");
        assert_eq!(lab.sh(&format!("stat -c %a logs/{name}.log")).trim(), "644");
    }
}

#[test]
fn a_log_file_does_not_take_the_smaller_limits_of_the_other_stream() {
    let lab = Lab::new();
    lab.write(
        "a.conf",
        "[program:a]\ncommand = true\nstdout_logfile = out.log\nstderr_logfile = err.log\n\
         stderr_logfile_maxbytes = 1MB\nstderr_logfile_backups = 0\n",
    );
    let ran = lab.dacapo("import supervisord a.conf");
    assert_has(&ran.out, &["log.max_size = \"50MiB\"", "log.max_files = 11"]);
    assert_has(&ran.err, &["rotated alike"]);
}
