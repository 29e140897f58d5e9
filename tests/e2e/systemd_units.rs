//! `import systemd`, on made-up units and on those that Debian ships.

use serde_json::{Value, json};

use crate::lab::*;

/// Imports the files, and makes the result the lab's config. Returns its processes, and the warnings.
#[track_caller]
fn import(lab: &Lab, files: &str) -> (Value, String) {
    let ran = lab.dacapo(&format!("import systemd {files}"));
    assert_eq!(ran.code, 0, "{}\n{}", ran.out, ran.err);
    lab.configure(&ran.out);
    (toml::from_str::<Value>(&ran.out).unwrap()["process"].clone(), ran.err)
}

/// A lab with a program that adds a line of its arguments to `said`.
fn lab_with_say() -> (Lab, String) {
    let lab = Lab::new();
    lab.write("say", format!("#!/bin/sh\necho \"$(printf '<%s>' \"$@\")\" >> {}\n", lab.path("said").display()));
    lab.sh("chmod 755 say");
    let say = lab.path("say").display().to_string();
    (lab, say)
}

#[test]
fn a_command_is_split_and_expanded_by_systemds_rules() {
    let cases: [(&str, &[&str]); 9] = [
        (r#"a "b c" 'd "e"' f"g h"i """#, &["a", "b c", "d \"e\"", "fg hi", ""]),
        (r"\x41\101\u00e9\s\t '\n' \d \\", &["AAé \t", "\n", "\\d", "\\"]),
        (
            "/ >/dev/null & \\; \";\" \\\n# a comment \\\n; another\n  ls # x",
            &["/", ">/dev/null", "&", ";", ";", "ls", "#", "x"],
        ),
        ("$ONE $TWO $EMPTY $UNSET", &["one", "two two", "too"]),
        ("${ONE} ${TWO} ${EMPTY} a${UNSET}b", &["one", "'two two' too", "", "ab"]),
        ("a$ONE $$ONE $${ONE} ${ONE:-x} ${ONE", &["a$ONE", "$ONE", "${ONE}", "${ONE:-x}", "${ONE"]),
        ("%n %N %p %P %i %I", &["x-y@a-b\\x20c.service", "x-y@a-b\\x20c", "x-y", "x/y", "a-b\\x20c", "a/b c"]),
        ("%j %f %t/%u %% 100% %%i", &["y", "/a/b c", "/run/root", "%", "100%", "%i"]),
        ("{replica} ~ *", &["{replica}", "~", "*"]),
    ];
    let lab = Lab::new();
    for (line, expected) in cases {
        let variables = "Environment=ONE=one \"TWO='two two' too\" EMPTY=";
        lab.write("x-y@.service", format!("\u{feff}[Service]\r\n{variables}\r\n\tExecStart = /bin/echo {line} \r\n"));
        let (processes, _) = import(&lab, r"'x-y@a-b\x20c.service'");
        assert_eq!(processes["x-y-a-b-x20c"]["command"], json!([&["/bin/echo"], expected].concat()), "{line}");
    }
}

#[test]
fn an_environment_file_is_read_at_each_start_and_its_values_stay_text() {
    let (lab, say) = lab_with_say();
    let file = lab.path("vars").display().to_string();
    lab.write(
        "a.service",
        format!(
            "[Service]\nType=oneshot\nEnvironment=ARGS=default \"B=b b\"\nEnvironmentFile=-{file}\n\
             ExecStart={say} first $ARGS x${{B}} $B $DACAPO_STATE_DIR\nExecStart=-/bin/false\n\
             ExecStart=:{say} $ARGS\nExecStart=@/bin/sh name -c '{say} \"$0\" \"$PWD\"'\n"
        ),
    );
    import(&lab, "a.service");
    let _daemon = lab.daemon();
    lab.await_state("a", "Succeeded");
    assert_eq!(lab.lines("said"), ["<first><default><xb b><b><b>", "<$ARGS>", "<name></>"]);

    lab.write("vars", r#"ARGS="--x='1 2' \"it's\" '' * $(id) ; a\\ b é""#);
    lab.ok("start a");
    assert_eq!(lab.await_lines("said", 6)[3], "<first><--x=1 2><it's><><*><$(id)><;><a b><é><xb b><b><b>");
}

#[test]
fn drop_ins_apply_in_systemds_order() {
    let lab = Lab::new();
    let service = |path: &str, lines: &str| lab.write(path, format!("[Service]\n{lines}\n"));
    service("lib/systemd/system/a-b@.service", "ExecStart=/bin/old\nEnvironment=GONE=1\nNice=5");
    service("lib/systemd/system/a-b@.service.d/10.conf", "ExecStart=\nExecStart=/bin/new %i\nEnvironment=\nNice=");
    service("lib/systemd/system/a-b@.service.d/20.conf", "Environment=HIDDEN_BY_INSTANCE=1");
    service("lib/systemd/system/a-b@1.service.d/20.conf", "Environment=INSTANCE=1 LAST=instance");
    service("lib/systemd/system/a-b@1.service.d/30.conf", "Environment=HIDDEN_BY_ETC=1");
    service("etc/systemd/system/a-.service.d/30.conf", "Environment=PREFIX=1");
    service("etc/systemd/system/service.d/20.conf", "Environment=HIDDEN_BY_NAME=1");
    service("lib/systemd/system/service.d/40.conf", "Environment=LAST=type");
    service("lib/systemd/system/service.d/50.conf", "Environment=MASKED=1");
    service("lib/systemd/system/service.d/60.conf.old", "Environment=NO_DROP_IN=1");
    lab.sh("cd etc/systemd/system; ln -s /dev/null service.d/50.conf; mkdir multi-user.target.wants
        ln -s ../../../../lib/systemd/system/a-b@.service multi-user.target.wants/a-b@1.service");
    for file in [
        "lib/systemd/system/a-b@1.service",
        "lib/systemd/system/a-b@.service",
        "etc/systemd/system/multi-user.target.wants/a-b@1.service",
    ] {
        let process = &import(&lab, file).0["a-b-1"];
        assert_eq!((&process["command"], &process["nice"]), (&json!(["/bin/new", "1"]), &Value::Null), "{file}");
        assert_eq!(process["env"], json!({ "INSTANCE": "1", "PREFIX": "1", "LAST": "type" }), "{file}");
    }
}

#[test]
fn each_restart_policy_does_what_systemds_table_says() {
    // The exits are a success, a failure, a clean signal and an unclean one.
    let exits = [("ok", "exit 0"), ("code", "exit 3"), ("term", "kill -TERM $$$$"), ("kill", "kill -KILL $$$$")];
    let (again, done, failed) = ("again", "Succeeded", "Failed");
    let policies = [
        ("no", [done, failed, done, failed]),
        ("always", [again, again, again, again]),
        ("on-success", [again, failed, again, failed]),
        ("on-failure", [done, again, done, again]),
        ("on-abnormal", [done, failed, done, again]),
        ("on-abort", [done, failed, done, again]),
        ("on-watchdog", [done, failed, done, failed]),
        ("always\nRestartPreventExitStatus=NOTIMPLEMENTED SIGTERM", [again, failed, done, again]),
        ("no\nSuccessExitStatus=3\nRestartForceExitStatus=KILL", [done, done, done, again]),
    ];
    let (lab, mut expected) = (Lab::new(), Vec::new());
    for (index, (policy, states)) in policies.into_iter().enumerate() {
        for ((exit, script), state) in exits.into_iter().zip(states) {
            let unit = format!("[Service]\nExecStart=/bin/sh -c '{script}'\nRestartSec=1h\nRestart={policy}\n");
            lab.write(&format!("{exit}{index}.service"), unit);
            expected.push((format!("{exit}{index}"), state));
        }
    }
    lab.write("limit.service", "[Service]\nExecStart=/bin/false\nRestart=always\n[Unit]\nStartLimitIntervalSec=1h");
    import(&lab, &lab.sh("echo *.service"));
    let _daemon = lab.daemon();
    for (name, state) in expected {
        let states = if state == again { vec!["CleanLoop", "CrashLoopBackOff"] } else { vec![state] };
        lab.await_status(&name, |status| states.contains(&text(&status["state"])));
    }
    assert_eq!(lab.await_state("limit", "Flapping")["reason"], "Hold");
    assert_eq!(lab.history("limit").len(), 5);
}

#[test]
fn a_timer_becomes_a_schedule_only_where_that_is_exact() {
    let cases = [
        ("OnCalendar=weekly", Ok("0 0 * * 1")),
        ("OnCalendar=quarterly", Ok("0 0 1 1,4,7,10 *")),
        ("OnCalendar=*-*-* 6,18:00", Ok("0 6,18 * * *")),
        ("OnCalendar=Mon..Fri,Sunday 02:30:00 UTC", Ok("30 2 * * 0-5")),
        ("OnCalendar=*:0/15", Ok("*/15 * * * *")),
        ("OnCalendar=*-*-1/10 8..17/4:5/20", Ok("5,25,45 8,12,16 1,11,21,31 * *")),
        ("OnCalendar=daily\nOnCalendar=\nOnCalendar=03:00\nOnCalendar=15:00", Ok("0 3,15 * * *")),
        ("OnCalendar=*:*:0/10", Ok("@every 10s")),
        ("OnBootSec=1min\nOnUnitActiveSec=1h 30min", Ok("@every 90m")),
        ("OnCalendar=Sat *-*-1..7 18:00", Err("both the date and the weekday")),
        ("OnCalendar=12:00:30", Err("no seconds")),
        ("OnCalendar=2031-01-01", Err("no years")),
        ("OnCalendar=*-02~03", Err("end of a month")),
        ("OnCalendar=*-02-30", Err("never comes")),
    ];
    let lab = Lab::new();
    lab.write("job.service", "[Service]\nType=oneshot\nExecStart=/bin/true\n");
    for (lines, expected) in cases {
        lab.write("job.timer", format!("[Timer]\n{lines}\n"));
        let (processes, warnings) = import(&lab, "job.service");
        assert_eq!(processes, import(&lab, "job.timer job.service").0);
        let job = &processes["job"];
        assert_eq!((job["schedule"]["cron"].as_str(), text(&job["restart"])), (expected.ok(), "Never"), "{lines}");
        if let Err(cause) = expected {
            assert_has(&warnings, &["job.timer:2", cause]);
            assert_eq!(job["autostart"], false, "{lines}");
        }
    }
}

#[test]
fn sockets_hooks_and_order_work_under_the_daemon() {
    let (lab, say) = lab_with_say();
    let socket = lab.path("web.sock").display().to_string();
    lab.write("web.socket", format!("[Socket]\nListenStream={socket}\nSocketMode=0600\nListenFIFO=/run/fifo\n"));
    lab.write(
        "web.service",
        format!(
            "[Unit]\nRequires=web.socket setup.service\nAfter=setup.service job.service\n[Service]\nExecStartPre=-/bin/false\n\
             ExecStartPre={say} pre\nExecStart=/bin/sh -c '{say} $LISTEN_FDS $LISTEN_FDNAMES; exec sleep 1000'\n\
             ExecReload={say} reload $MAINPID\nExecStop={say} stop\nExecStopPost={say} post\n"
        ),
    );
    lab.write(
        "setup.service",
        format!("[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={say} up\nExecStop={say} down\n"),
    );
    let job = format!("[Unit]\nAfter=setup.service\n[Service]\nType=oneshot\nExecStart=sleep 0.5\nExecStart={say} job");
    lab.write("job.service", job);
    assert_has(
        &import(&lab, "web.socket setup.service job.service").1,
        &["ListenFIFO= is not carried over", "web.socket:4"],
    );
    let mut daemon = lab.daemon();
    let reload = format!("<reload><{}>", lab.pid("web"));
    lab.await_lines("said", 4);
    assert_eq!(lab.sh("stat -c %a web.sock").trim(), "600");
    lab.ok("reload web");
    lab.await_lines("said", 5);
    assert_eq!(lab.status("job")["state"], "Succeeded");
    daemon.end(libc::SIGTERM);
    assert_eq!(lab.lines("said"), ["<up>", "<job>", "<pre>", "<1><web.socket>", &reload, "<stop>", "<post>", "<down>"]);
}

#[test]
fn each_command_of_a_oneshot_succeeds_or_fails_by_itself() {
    let (lab, say) = lab_with_say();
    let cases = [
        ("early", "ExecStart=/bin/false\nExecStartPost=-/bin/true".to_owned(), "Failed"),
        ("late", "ExecStart=/bin/true\nExecStart=-/bin/false".to_owned(), "Succeeded"),
        ("listed", format!("ExecStart=/bin/sh -c 'exit 3'\nExecStart={say} listed"), "Succeeded"),
        ("other", format!("ExecStart=/bin/sh -c 'exit 5'\nExecStart={say} other"), "Failed"),
        ("path", "Environment=PATH=/nowhere\nExecStart=true".to_owned(), "Succeeded"),
    ];
    for (name, lines, _) in &cases {
        lab.write(&format!("{name}.service"), format!("[Service]\nType=oneshot\nSuccessExitStatus=3 4\n{lines}\n"));
    }
    import(&lab, &lab.sh("echo *.service"));
    let _daemon = lab.daemon();
    for (name, _, state) in cases {
        lab.await_state(name, state);
    }
    assert_eq!(lab.lines("said"), ["<listed>"]);
}

#[test]
fn a_start_that_will_not_happen_and_a_daemon_that_will_be_killed_are_named() {
    let lab = Lab::new();
    lab.write("job.service", "[Service]\nType=oneshot\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n");
    lab.write("job.timer", "[Timer]\nOnCalendar=daily\n");
    let lines = "Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\nExecStop=/bin/true";
    lab.write("app.service", format!("[Unit]\nWants=job.service\n[Service]\n{lines}\n"));
    assert_has(
        &import(&lab, "app.service job.service").1,
        &["not also at boot", "job.service runs only at the slots", "that its commands leave behind is killed"],
    );
}

#[test]
fn a_daemon_outlives_a_starter_that_may_fail() {
    let lab = Lab::new();
    let file = lab.path("pid").display().to_string();
    let start = format!("ExecStart=-/bin/sh -c 'setsid sleep 1000 & echo $! > {file}; exit 1'");
    lab.write("db.service", format!("[Service]\nType=forking\nPIDFile={file}\nTimeoutStartSec=0\n{start}\n"));
    assert_eq!(import(&lab, "db.service").0["db"]["startup_timeout"], "3650d");
    let _daemon = lab.daemon();
    let pid = number(&lab.await_status("db", |status| status["ready"] == true)["pid"]);
    assert_eq!(lab.lines("pid"), [pid.to_string()]);
    lab.ok("stop db");
    assert!(!is_alive(pid as i32));
}

#[test]
fn what_is_not_carried_over_is_named_with_its_line_in_a_warning_and_a_comment() {
    let lab = Lab::new();
    lab.write(
        "a.service",
        "[Service]\nExecStart=/bin/true\nSystemCallFilter=@system-service\nProtectHome=yes\nPrivateTmp=maybe\n\
         OOMScoreAdjust=-900\nPrivateNetwork=no\nUser=nobody\nCapabilityBoundingSet=CAP_NET_RAW CAP_KILL\n\
         AmbientCapabilities=CAP_KILL\n[Unit]\nNoNewPrivileges=yes\nAfter=b.service\n[Service]\nMemorySwapMax=0\n",
    );
    let (processes, warnings) = import(&lab, "a.service");
    let named = [
        (3, "confinement is lost: SystemCallFilter="),
        (4, "confinement is lost: ProtectHome="),
        (5, "confinement is lost: PrivateTmp="),
        (6, "OOMScoreAdjust= is not carried over"),
        (12, "confinement is lost: NoNewPrivileges="),
        (13, "After= is not carried over: this import does not have b.service"),
        (15, "confinement is lost: MemorySwapMax="),
    ];
    for (line, message) in named {
        assert_has(&warnings, &[&format!("a.service:{line}:"), message]);
        assert_has(&lab.read("dacapo.toml"), &[&format!("a.service:{line}: {message}")]);
    }
    assert_eq!(warnings.matches("warning:").count(), named.len(), "{warnings}");
    // What is only in the bounding set is neither granted nor dropped.
    let capabilities = &processes["a"]["capabilities"];
    assert_eq!(capabilities["add"], json!(["KILL"]));
    assert!(["SYS_ADMIN", "NET_RAW"].map(|it| capabilities["drop"].to_string().contains(it)) == [true, false]);
}

#[test]
fn a_unit_that_cannot_run_is_refused_with_the_cause_and_nothing_is_printed() {
    let expanding = format!("Environment=A={}\nExecStart=/bin/a {}", "x".repeat(100_000), "${A} ".repeat(1000));
    let cases = [
        ("a.service", "ExecStart=/bin/a 'b", "a quote is never closed"),
        ("a.service", "ExecStart=/bin/date +%F", "%F is no specifier"),
        ("a.service", "ExecStart=bin/a", "absolute path"),
        ("a.service", "ExecStart=/bin/a\nExecStart=/bin/b", "only Type=oneshot"),
        ("a.service", "User=a", "no ExecStart="),
        ("a.service", "ExecStart=/bin/a\nUser=%z", "User="),
        ("a.service", &expanding, "limit of 8 MiB"),
        ("a@.service", "ExecStart=/bin/a %i", "a@INSTANCE.service"),
        ("a.txt", "ExecStart=/bin/a", "not that of a unit"),
        ("b.timer", "", "b.service"),
    ];
    let lab = Lab::new();
    for (file, lines, cause) in cases {
        lab.write(file, format!("[Service]\n{lines}\n"));
        let ran = lab.dacapo(&format!("import systemd {file}"));
        assert_eq!((ran.code, &*ran.out), (2, ""), "{cause}");
        assert_has(&ran.err, &[cause]);
    }
}

#[test]
fn every_unit_of_this_machine_loads_or_is_refused_with_a_cause() {
    if !have(&["/lib/systemd/system/prometheus.service"]) {
        return;
    }
    for path in glob::glob("/lib/systemd/system/*.[st][eoi][rcm]*").unwrap().flatten().filter(|path| path.is_file()) {
        let path = path.display().to_string().replace("@.", "@x.");
        let ran = run(std::process::Command::new(DACAPO).args(["import", "systemd", &path]));
        assert!(ran.code == 0 || (ran.out.is_empty() && ran.err.contains("error: cannot import")), "{path}: {ran:?}");
    }
    let prometheus = &import(&Lab::new(), "/lib/systemd/system/prometheus.service").0["prometheus"];
    assert_eq!(prometheus["reload"], json!({ "signal": "SIGHUP" }));
    assert_eq!(prometheus["env_file"], json!(["/etc/default/prometheus"]));
}

#[test]
fn debians_nginx_and_redis_run_from_their_own_units() {
    let units = ["/lib/systemd/system/nginx.service", "/lib/systemd/system/redis-server.service"];
    if !have(&["root", "unshare", "nsenter", "ip", "curl", "redis-cli", units[0], units[1]]) {
        return;
    }
    let lab = Lab::new();
    import(&lab, &units.join(" "));
    // The test may lack the right to raise this limit, as it does in a container.
    let most_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum.unwrap_or(u64::MAX);
    lab.configure(&lab.read("dacapo.toml").replace("nofile = 65535", &format!("nofile = {}", most_files.min(65535))));
    let script = "set -e; ip link set lo up
        for folder in /run /var/log /var/lib/nginx /var/lib/redis; do mount -t tmpfs -o mode=755 tmpfs $folder; done
        mkdir /var/log/nginx /var/log/redis; chown redis: /var/log/redis /var/lib/redis
        exec $DACAPO daemon --config dacapo.toml";
    let mut daemon = lab.daemon_by(&mut lab.program("unshare", &["--mount", "--net", "sh", "-c", script]));
    let keeper = daemon.pid();
    let inside = |script: &str| {
        run(&mut lab.program("nsenter", &["-t", &keeper.to_string(), "-m", "-n", "sh", "-c", script]))
            .out
            .trim()
            .to_owned()
    };
    let ready = |name: &str, other_than: i32| {
        let status = lab.await_status(name, |status| status["ready"] == true && status["pid"] != other_than);
        number(&status["pid"]) as i32
    };

    let nginx = ready("nginx", 0);
    assert_eq!(inside("cat /run/nginx.pid"), nginx.to_string());
    assert_eq!(inside("curl -s --noproxy '*' -o /dev/null -w '%{http_code}' http://127.0.0.1/"), "200");
    let workers = || inside(&format!("cat /proc/{nginx}/task/{nginx}/children"));
    let old_workers = workers();
    lab.ok("reload nginx");
    await_until(workers, |workers| *workers != old_workers);
    assert_eq!(lab.pid("nginx"), nginx);

    let redis = ready("redis-server", 0);
    assert_eq!(inside("redis-cli set key kept; redis-cli save"), "OK\nOK");
    assert_eq!(inside("stat -c '%U %a' /run/redis"), "redis 2755");
    assert_has(
        &inside(&format!("cat /proc/{redis}/status")),
        &["NoNewPrivs:\t1", "CapBnd:\t0000000000000000", "Umask:\t0007"],
    );
    let is_writable = |path| inside(&format!("test -w /proc/{redis}/root{path} && echo yes")) == "yes";
    assert_eq!(["/var/log", "/var/lib/redis", "/run/redis"].map(is_writable), [false, true, true]);
    kill(redis, libc::SIGKILL);
    ready("redis-server", redis);
    assert_eq!(inside("redis-cli get key"), "kept");

    lab.ok("stop nginx redis-server");
    await_until(|| inside("ls /run | grep -e nginx -e redis"), String::is_empty);
    assert_eq!(lab.history("nginx"), ["stopped/Requested"]);
    assert_eq!(daemon.end(libc::SIGTERM), 0);
}
