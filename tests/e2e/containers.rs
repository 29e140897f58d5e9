//! Containers, on a real runtime.

use std::path::PathBuf;

use crate::lab::*;
use crate::registry::*;

fn lab_with(config: &str) -> Lab {
    let lab = Lab::with(&format!("defaults = {{ image = 'oci:layout:base', stop.grace = '200ms' }}\n{config}"));
    build_image(&lab);
    lab
}

/// The cgroups and folders that the daemon with this pid has.
fn leftovers(lab: &Lab, keeper: i32) -> Vec<PathBuf> {
    let places = dacapo::sys::cgroup::own_in_every_tree().into_iter().chain(["/dev/shm".into(), lab.path("state")]);
    let paths = places.flat_map(|place| std::fs::read_dir(place).unwrap().map(|entry| entry.unwrap().path()));
    let is_its =
        |name: &str| [format!("dacapo-{keeper}-"), format!("containers-{keeper}-")].iter().any(|it| name.contains(it));
    paths.filter(|path| is_its(path.file_name().unwrap().to_str().unwrap())).collect()
}

#[test]
fn exits_and_failures_to_start_are_told_truly() {
    if !have_containers() || !have(&["crun", "limits"]) {
        return;
    }
    for runtime in ["runc", "crun"] {
        let lab = lab_with(&format!(
            r#"daemon.runtime = '{runtime}'
            [process]
            code = {{ restart = 'Never', shell = 'echo out; echo err >/dev/stderr; exit 7', user = 'app', replicas = 1 }}
            missing = {{ restart = 'Never', command = 'nowhere' }}
            nobody = {{ restart = 'Never', command = 'true', user = 'nobody-at-all' }}
            unmounted = {{ restart = 'Never', command = 'true', mounts = 'absent:/data' }}
            greedy = {{ restart = 'Never', command = 'tail /dev/zero', resources.memory = '32MiB' }}
            killed = {{ restart = 'Never', command = 'sleep 1000' }}"#
        ));
        let _daemon = lab.daemon();
        let exit = |name| lab.await_state(name, "Failed")["last_exit"].take();
        assert_eq!(exit("code")["code"], 7);
        assert_has(&lab.ok("logs code"), &["out\n", "err\n"]);
        for (name, cause) in
            [("missing", "nowhere"), ("nobody", "no user \"nobody-at-all\""), ("unmounted", "absent at /data")]
        {
            assert_eq!(exit(name)["reason"], "StartError");
            assert_has(text(&exit(name)["message"]), &[cause]);
        }
        assert_eq!(exit("greedy")["reason"], "OOMKilled", "{runtime}");
        kill(lab.pid("killed"), libc::SIGKILL);
        assert_eq!((text(&exit("killed")["reason"]), number(&exit("killed")["code"])), ("Signaled", 137));
    }
}

#[test]
fn an_images_settings_are_honoured_and_can_be_overridden() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        "[process]\nplain.stop.grace = '10s'\nargs.args = 'other'\nown = { shell = 'echo $(id -u) $PWD $A', user = '5', dir = '/etc', env.A = 'own' }",
    );
    lab.sh(r#"umoci config --image layout:base --config.user app --config.workingdir /home/app --config.env A=image \
        --config.stopsignal SIGUSR1 --config.entrypoint sh --config.entrypoint -c --config.cmd usual --config.entrypoint \
        'trap "exit 3" USR1; echo $0 $(id -u) $(id -G) $PWD $HOME $A $DACAPO_NAME ${DACAPO:-clean}; sleep 1000 & wait'"#);
    let _daemon = lab.daemon();
    let first_line = |name| {
        await_until(|| lab.ok(&format!("logs {name}")), |out| !out.is_empty()).lines().next().unwrap().to_owned()
    };
    assert_eq!(first_line("plain"), "usual 1234 99 77 /home/app /home/app image plain clean");
    assert_has(&first_line("args"), &["other 1234"]);
    assert_eq!(first_line("own"), "5 /etc own");
    lab.ok("reload");
    lab.ok("stop plain");
    assert_eq!(lab.status("plain")["last_exit"]["code"], 3);
}

#[test]
fn roots_mounts_and_capabilities_are_as_configured() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        r#"[process]
        usual = { rootfs = 'root', restart = 'Never', shell = 'touch /new; grep CapEff /proc/self/status' }
        [process.strict]
        restart = 'Never'
        shell = 'touch /new /in/new /out/new; cat /in/file; grep CapEff /proc/self/status; ulimit -n'
        read_only = true
        rlimits.nofile = 99
        capabilities = { drop = 'all', add = 'cap_kill' }
        mounts = ['in:/in:ro', { source = 'out', target = '/out' }]"#,
    );
    lab.sh("mkdir in out; echo hello > in/file");
    assert_eq!(lab.dacapo("daemon --config dacapo.toml --until-done").code, 0);
    assert_has(&lab.ok("logs usual"), &["00000000a80425fb"]);
    assert_has(&lab.ok("logs strict"), &["/new: Read-only", "/in/new: Read-only", "hello", "0000000000000020", "99"]);
    assert_eq!(["root/new", "in/new", "out/new"].map(|path| lab.path(path).exists()), [false, false, true]);
}

#[test]
fn probes_and_hooks_run_inside_and_event_hooks_outside() {
    if !have_containers() {
        return;
    }
    let lab = lab_with(
        r#"[process.a]
        shell = 'trap "exit 0" TERM; sleep 1000 & wait'
        stop.grace = '30s'
        restart = 'Never'
        mounts = '.:/lab'
        hooks = { post_start = 'touch /up', pre_stop.shell = 'ls /up > /lab/seen', on_crash = 'touch "$LAB"' }
        probe.readiness = { exec = 'test -e /up', period = '100ms', timeout = '20s' }
        probe.liveness = { shell = 'echo no good; test ! -e /lab/ill', period = '100ms', timeout = '20s', failures = 1 }"#,
    );
    lab.configure(&lab.read("dacapo.toml").replace("$LAB", lab.path("told").to_str().unwrap()));
    let _daemon = lab.daemon();
    lab.ok("wait a --for ready");
    lab.write("ill", "");
    let exit = lab.await_state("a", "Failed")["last_exit"].take();
    assert_eq!((text(&exit["reason"]), number(&exit["code"]), lab.read("seen").as_str()), ("ProbeFailed", 0, "/up\n"));
    assert_has(text(&exit["message"]), &["no good"]);
    await_until(|| lab.path("told").exists(), |is_there| *is_there);
}

#[test]
fn a_container_outlives_a_controller_and_an_upgrade_and_nothing_outlives_the_daemon() {
    if !have_containers() {
        return;
    }
    let lab = lab_with("process.a = { shell = 'trap \"exit 9\" USR1; sleep 1000 & wait', resources.pids = 50 }");
    let mut first = lab.daemon();
    let pid = lab.pid("a");
    kill(lab.controller(), libc::SIGKILL);
    assert_eq!(lab.pid("a"), pid);
    lab.ok("upgrade");
    lab.ok("wait a --for ready");
    assert_eq!(lab.pid("a"), pid);
    lab.ok("signal a USR1");
    assert_eq!(lab.await_status("a", |status| status["runs"] == 2)["last_exit"]["code"], 9);

    let (pid, controller) = (lab.pid("a"), lab.controller());
    kill(controller, libc::SIGSTOP);
    first.end(libc::SIGKILL);
    dacapo::sys::process::signal::kill(controller, libc::SIGKILL);
    assert!(is_alive(pid) && !leftovers(&lab, first.pid()).is_empty());
    let mut second = lab.daemon();
    assert!(!is_alive(pid));
    lab.ok("start a");
    assert_eq!(second.end(libc::SIGTERM), 0);
    assert_eq!([leftovers(&lab, first.pid()), leftovers(&lab, second.pid())].concat(), [] as [PathBuf; 0]);
    assert!(!std::fs::read_to_string("/proc/self/mountinfo").unwrap().contains(lab.path("").to_str().unwrap()));
}

#[test]
fn a_missing_image_waits_in_back_off_and_starts_once_it_is_pushed() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let registry = Registry::start(&lab);
    lab.configure(&format!(
        "defaults = {{ command = 'sleep 1000', backoff.max = '200ms', stop.grace = 0, restart = 'Never' }}
        process.a = {{ image = '{0}/late', replicas = 2 }}
        process.b = {{ image = '{0}/never', startup_timeout = 3 }}",
        registry.address
    ));
    let _daemon = lab.daemon();
    assert_eq!(lab.await_status("a:1", |status| status["reason"] == "ImagePullBackOff")["state"], "Pending");
    assert_has(&lab.ok("explain a:1"), &["manifest unknown"]);
    assert_has(&lab.fails("start a:0", 1), &["ImagePullBackOff"]);
    assert_eq!(lab.await_state("b", "Failed")["last_exit"]["reason"], "StartupTimeout");
    registry.push(&lab, "base", "late", "");
    assert_eq!(["a:0", "a:1"].map(|name| number(&lab.await_state(name, "Running")["restarts"])), [0, 0]);
}

#[test]
fn a_probe_has_its_containers_user_directory_and_confinement_and_a_pod_shares_its_folders() {
    if !have_containers() || !have(&["crun"]) {
        return;
    }
    for runtime in ["runc", "crun"] {
        let lab = lab_with(&format!(
            r#"daemon.runtime = '{runtime}'
            pod.p = {{ init = 'first', main = 'a' }}
            process.first = {{ shell = 'echo one > $DACAPO_POD_DIR/f; echo two > /v/f', mounts = {{ volume = 'v', target = '/v' }} }}
            [process.a]
            shell = 'test -w $NOTIFY_SOCKET && sleep 1000'
            user = 'app'
            dir = '/etc'
            watchdog = '1h'
            capabilities.drop = 'ALL'
            mounts = {{ volume = 'v', target = '/w' }}
            probe.readiness = {{ shell = 'echo $(id -u) $PWD $(cat $DACAPO_POD_DIR/f /w/f; grep CapBnd /proc/self/status)', timeout = 20 }}"#
        ));
        let _daemon = lab.daemon();
        lab.ok("wait a --for ready --timeout 50");
        assert_has(&lab.ok("explain a"), &["1234 /etc one two CapBnd: 0000000000000000"]);
    }
}

/// Writes a runtime that fails for want of descriptors while the file `short` is there.
fn wrap_runtime(lab: &Lab, runtime: &str) {
    let dir = lab.path("");
    let script = format!("#!/bin/sh\ncd {}\ntest ! -e short || ulimit -n 4\nexec {runtime} \"$@\"\n", dir.display());
    lab.write(&format!("{runtime}-wrapped"), script);
    lab.sh(&format!("chmod +x {runtime}-wrapped"));
    lab.configure(&format!("daemon.runtime = '{}{runtime}-wrapped'\n{}", dir.display(), lab.read("dacapo.toml")));
}

#[test]
fn a_probe_is_inconclusive_if_the_runtime_fails_and_fails_if_its_command_does() {
    if !have_containers() || !have(&["crun"]) {
        return;
    }
    for runtime in ["runc", "crun"] {
        let probed = |name: &str, command: &str| {
            let probe = format!("{{ exec = '{command}', period = '200ms', timeout = '30s', failures = 1 }}");
            format!("process.{name} = {{ command = 'sleep 1000', restart = 'Never', probe.liveness = {probe} }}\n")
        };
        let failing = [
            ("searched", "nowhere"),
            ("absent", "/nowhere"),
            ("plain", "/etc/passwd"),
            ("folder", "/etc"),
            ("false", "false"),
        ];
        let lab = lab_with(&(failing.map(|(name, command)| probed(name, command)).concat() + &probed("well", "true")));
        wrap_runtime(&lab, runtime);
        let _daemon = lab.daemon();
        for (name, _) in failing {
            assert_eq!(lab.await_state(name, "Failed")["last_exit"]["reason"], "ProbeFailed", "{runtime} {name}");
        }
        let pid = lab.pid("well");
        let await_probe = |words: &str| await_until(|| lab.ok("explain well"), |said| said.contains(words));
        lab.write("short", "");
        await_probe("inconclusive");
        lab.sh("rm short");
        await_probe("passed");
        lab.sh(&format!("rm {runtime}-wrapped"));
        assert_has(&await_probe("cannot find the container runtime"), &["inconclusive"]);
        assert_eq!(lab.pid("well"), pid);
    }
}

#[test]
fn a_probe_or_hook_that_the_workload_keeps_from_starting_fails() {
    if !have_containers() || !have(&["limits"]) {
        return;
    }
    let replace = |file: &str, how: &str| format!("busybox rm {file}; busybox {how} {file}");
    let cases = [
        ("throttled", "for i in $(busybox seq 32); do while :; do :; done & done".to_owned(), "cpu = 0.05", "1s"),
        ("fifo", replace("/etc/passwd", "mkfifo"), "", "1s"),
        ("folder", replace("/etc/passwd", "mkdir"), "", "30s"),
        ("groups", replace("/etc/group", "mkdir"), "", "30s"),
    ];
    for (name, harm, limit, timeout) in cases {
        let lab = lab_with(&format!(
            "daemon.runtime = 'runc'
            [process.a]
            shell = '{harm}; exec sleep 1000'
            restart = 'Never'
            resources = {{ {limit} }}
            probe.liveness = {{ exec = 'true', delay = '2s', period = '200ms', timeout = '{timeout}', failures = 2 }}
            stop = {{ signal = 'KILL', grace = '40s' }}
            hooks.pre_stop = {{ command = 'true', timeout = '{timeout}' }}"
        ));
        let _daemon = lab.daemon();
        assert_eq!(lab.await_state("a", "Failed")["last_exit"]["reason"], "ProbeFailed", "{name}");
        let log = lab.read("daemon.log");
        assert!(!log.contains("inconclusive") && log.contains("pre_stop failed"), "{name}: {log}");
    }
}

#[test]
fn a_runtime_short_of_threads_fails_a_probe_only_at_the_containers_own_limit() {
    if !have_containers() || !have(&["limits"]) {
        return;
    }
    let lab = lab_with(
        "[process.a]
        shell = 'until test -e /lab/fill; do sleep 0.1; done; for i in $(busybox seq 19); do sleep 1000 & done; exec sleep 1000'
        mounts = '.:/lab:ro'
        restart = 'Never'
        resources.pids = 20
        probe.liveness = { exec = 'true', period = '200ms', timeout = '30s', failures = 1 }",
    );
    wrap_runtime(&lab, "runc");
    // runc starts its threads while it is being moved into the cgroup. The file `first` settles that race.
    lab.write("runc-wrapped.new", format!("#!/bin/sh\ncd {:?}\n. ./first\nexec runc \"$@\"\n", lab.path("")));
    lab.sh("touch first; cp runc-wrapped.new runc-wrapped");
    let _daemon = lab.daemon();
    let cgroup = cgroup_of(lab.pid("a"), "pids");
    let do_first = |script: &str| lab.sh(&format!("echo '{script}' > next; mv next first"));
    do_first("echo pthread_create failed: Resource temporarily unavailable; exit 1");
    await_until(|| lab.ok("explain a"), |said| said.contains("inconclusive"));
    lab.write("fill", "");
    await_until(|| std::fs::read_to_string(cgroup.join("pids.current")).unwrap(), |count| count == "20\n");
    do_first(&format!("echo $$ > {}/cgroup.procs", cgroup.display()));
    assert_eq!(lab.await_state("a", "Failed")["last_exit"]["reason"], "ProbeFailed");
}

#[test]
fn no_probe_hook_or_runtime_shows_a_secret() {
    if !have_containers() {
        return;
    }
    let lab = Lab::new();
    build_image(&lab);
    let env = "env: [{name: PW, valueFrom: {secretKeyRef: {name: s, key: pw}}}]";
    let probe = |script| {
        format!(
            "livenessProbe: {{exec: {{command: [sh, -c, '{script}; exit 1']}}, failureThreshold: 1, timeoutSeconds: 30}}"
        )
    };
    let sleep = "command: [sleep, '1000']";
    let pods = [
        ("variable", format!("{sleep}, {env}, {}", probe("echo $PW")), "exit code 1 (the output is hidden"),
        (
            "file",
            format!("{sleep}, volumeMounts: [{{name: v, mountPath: /s}}], {}", probe("cat /s/pw")),
            "output is hidden",
        ),
        (
            "hook",
            format!("{sleep}, {env}, lifecycle: {{postStart: {{exec: {{command: [sh, -c, 'echo $PW; exit 1']}}}}}}"),
            "output is hidden",
        ),
        ("program", format!("command: ['$(PW)'], {env}"), "cannot execute the command: not found in PATH"),
        ("none", format!("{sleep}, {}", probe("cat /dev/stdin; echo shown")), "exit code 1: shown"),
    ];
    let mut manifest = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {pw: hunter2}}\n".to_owned();
    for (name, settings, _) in &pods {
        manifest += &format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{restartPolicy: Never, \
             terminationGracePeriodSeconds: 1, volumes: [{{name: v, secret: {{secretName: s}}}}], \
             containers: [{{name: c, image: 'oci:layout:base', {settings}}}]}}}}\n"
        );
    }
    lab.write("pods.yaml", manifest);
    let _daemon = lab.daemon_by(&mut lab.command("daemon --config pods.yaml"));
    for (name, _, message) in pods {
        assert_has(text(&lab.await_state(name, "Failed")["last_exit"]["message"]), &[message]);
    }
    // The runtime names a missing program in the container's own log, which `explain` quotes.
    let commands = ["status --json", "history '*'", "explain variable", "explain file", "explain hook"];
    for shown in commands.map(|command| lab.ok(command)).into_iter().chain([lab.read("daemon.log")]) {
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
