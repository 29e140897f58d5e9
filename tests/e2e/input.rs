//! Whatever a config has in it gets an answer, keeps its secrets, and means the same when it is replayed.

use std::os::unix::fs::symlink;

use dacapo::config::{DaemonPid, Input};

use crate::lab::{Lab, Ran, assert_has, run};

const TOO_MUCH: &str = "more than the limit of 512 MiB";

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

/// The limit on CPU is generous, since a debug build is ten times as slow, but no quadratic cost fits in it.
fn within_limits(name: &str, text: &str) -> Ran {
    let lab = Lab::new();
    lab.write(name, text);
    let command = if name.ends_with(".conf") { "import supervisord" } else { "check --config" };
    let script = format!("ulimit -v 1048576; ulimit -t 100; exec $DACAPO {command} {name}");
    run(&mut lab.program("sh", &["-c", &script]))
}

#[track_caller]
fn refuses(name: &str, text: &str, cause: &str) {
    let Ran { code, err, .. } = within_limits(name, text);
    assert!(code == 2 && err.contains(cause) && err.len() < 1 << 20, "{code}: {err:.2000}");
}

#[track_caller]
fn loads(name: &str, text: &str) {
    let Ran { code, err, .. } = within_limits(name, text);
    assert_eq!(code, 0, "{err:.2000}");
}

fn deployment(replicas: usize, spec: &str) -> String {
    format!(
        "\n---\n{{kind: Deployment, metadata: {{name: d}}, spec: {{replicas: {replicas}, template: {{spec: {{{spec}}}}}}}}}"
    )
}

#[test]
fn what_replicas_and_defaults_multiply_is_refused() {
    let (names, long) = (each(5000, |n| format!("'t{n}',")), "x".repeat(100_000));
    for setting in [
        format!("tags = [{names}]"),
        format!("env_file = [{names}]"),
        format!("user = '{long}'"),
        format!("hooks.on_crash = 'true{}'", " {replica}".repeat(1000)),
        format!("hooks.on_crash = [{names}]"),
        format!("probe.liveness = {{ http = 'http://a/', headers.a = '{long}' }}"),
        format!("rules = [{}]", "{ action = 'fail' },".repeat(2000)),
    ] {
        refuses("a.toml", &format!("[process.a]\ncommand = 'true'\nreplicas = 10000\n{setting}"), TOO_MUCH);
    }
    let processes = each(10_000, |n| format!("[process.p{n}]\n"));
    refuses("a.toml", &format!("[defaults]\nshell = '{long}'\n{processes}"), TOO_MUCH);
}

#[test]
fn what_manifests_multiply_is_refused() {
    let map = format!("{{kind: ConfigMap, metadata: {{name: c}}, data: {{A: {}}}}}", "x".repeat(100_000));
    let volume = "volumes: [{name: v, configMap: {name: c}}]";
    let mount = "{name: v, mountPath: /v},";
    for (replicas, container) in [
        (10_000, format!("volumeMounts: [{mount}]")),
        (1, format!("volumeMounts: [{}]", mount.repeat(20_000))),
        (1, format!("envFrom: [{{configMapRef: {{name: c}}}}], args: [{}]", "$(A),".repeat(20_000))),
    ] {
        let spec = format!("{volume}, containers: [{{name: c, image: i, {container}}}]");
        refuses("a.yaml", &(map.clone() + &deployment(replicas, &spec)), TOO_MUCH);
    }
    let aliases = each(30, |n| format!("a{m}: &a{m} [*a{n}, *a{n}]\n", m = n + 1));
    refuses("a.yaml", &format!("a0: &a0 {}\n{aliases}", "x".repeat(1000)), TOO_MUCH);
}

#[test]
fn what_an_import_multiplies_is_bounded() {
    loads("a.conf", &format!("[program:a]\ncommand=true\n[include]\nfiles={}", "a.conf ".repeat(15_000)));
    let programs = each(10_000, |n| format!("[program:p{n}]\n"));
    refuses("a.conf", &format!("[DEFAULT]\ncommand={}\n{programs}", "x".repeat(200_000)), TOO_MUCH);
    let (long, uses) = ("x".repeat(100_000), "%(ENV_A)s".repeat(20_000));
    refuses("a.conf", &format!("[program:a]\nenvironment=A={long}\ncommand={uses}"), TOO_MUCH);
}

#[test]
fn errors_that_are_never_shown_cost_nothing() {
    let processes = each(10_000, |n| format!("[process.p{n}]\n"));
    refuses("a.toml", &format!("[defaults]\ncommand = 'true'\nafter = 'p1x'\n{processes}"), "stopped after 200 errors");
    refuses("a.toml", &"= =\n".repeat(40_000), "stopped after 200 errors");
    refuses("a.toml", &"= =\n".repeat(2 << 20), "error");
    refuses("a.toml", &each(100_000, |n| format!("a{n}.a.a.a.a.a.a.a=1\n")), TOO_MUCH);
}

#[test]
fn a_pattern_that_multiplies_is_refused() {
    let lab = Lab::with(&format!("include = '{}x.toml'", "*/../".repeat(40)));
    lab.sh("mkdir a b c");
    assert_has(&lab.fails("check --config dacapo.toml", 2), &[TOO_MUCH]);
}

#[test]
fn big_configs_load() {
    let env = each(40, |n| format!("env.VARIABLE_{n} = 'a value of an ordinary length'\n"));
    loads("a.toml", &format!("[process.a]\ncommand = 'true'\nreplicas = 10000\n{env}"));
    let members = each(5000, |n| format!("[process.m{n}]\n[process.f{n}]\nafter = 'p'\n"));
    let main = each(5000, |n| format!("'m{n}',"));
    loads("a.toml", &format!("[defaults]\ncommand = '/bin/true'\n[pod.p]\nmain = [{main}]\n{members}"));
    loads(
        "a.toml",
        "process.a.command = 'true'\npod.p = { main = 'a', replicas = 9999, schedule.cron = '0 0 29 2 *' }",
    );
}

fn config_map(bytes: usize) -> String {
    format!("{{kind: ConfigMap, metadata: {{name: c}}, data: {{A: {}}}}}", "x".repeat(bytes))
}

fn pods(count: usize, spec: &str) -> String {
    each(count, |n| format!("\n---\n{{kind: Pod, metadata: {{name: p{n}}}, spec: {{{spec}}}}}"))
}

#[test]
fn the_256_mib_of_volume_files_that_the_first_release_took_still_load() {
    let spec = "volumes: [{name: v, configMap: {name: c}}], \
                containers: [{name: c, image: i, volumeMounts: [{name: v, mountPath: /v}]}]";
    loads("a.yaml", &(config_map(1 << 20) + &deployment(256, spec)));
    loads("a.yaml", &(config_map((256 << 20) / 10_000) + &deployment(10_000, spec)));
    loads("a.yaml", &(config_map(1 << 20) + &pods(256, spec)));
}

#[test]
fn the_256_mib_of_commands_and_variables_that_the_first_release_took_still_load() {
    let processes = each(10_000, |n| format!("[process.p{n}]\n"));
    loads("a.toml", &format!("[defaults]\nshell = '{}'\n{processes}", "x".repeat(26_700)));
    let replicas = "[process.a]\nreplicas = 10000\n";
    loads("a.toml", &format!("{replicas}command = 'true{}'", " x".repeat(1070)));
    loads("a.toml", &format!("{replicas}command = 'true'\n{}", each(500, |n| format!("env.V{n} = 'x'\n"))));
    let container = "name: c, image: i, envFrom: [{configMapRef: {name: c}}]";
    loads("a.yaml", &(config_map(1 << 20) + &pods(255, &format!("containers: [{{{container}}}]"))));
    loads("a.yaml", &(config_map(1 << 20) + &pods(127, &format!("containers: [{{{container}, args: [$(A)]}}]"))));
}

#[test]
fn a_full_file_of_dotted_keys_loads() {
    let env = each(40, |n| format!("env.NAME_{n} = 'x'\n"));
    loads("a.toml", &each(10_000, |n| format!("[process.p{n}]\ncommand = 'true'\n{env}")));
}

#[test]
fn a_command_has_a_limit_on_the_globs_that_search_every_name() {
    let lab = Lab::with("process.a = { command = 'true', replicas = 300, autostart = false }");
    let _daemon = lab.daemon_by(&mut lab.command("daemon --config dacapo.toml"));
    let status = |count, glob: fn(usize) -> String| format!("status{}", each(count, glob));
    assert_has(&lab.ok(&status(256, |n| format!(" '*:{n}'"))), &["a:0", "a:255"]);
    assert_has(&lab.fails(&status(257, |n| format!(" '*:{n}'")), 2), &["257 globs", "the limit is 256"]);
    assert_has(&lab.ok(&status(300, |n| format!(" 'a:{n}*'"))), &["a:299"]);
}

#[test]
fn a_secret_is_shown_nowhere() {
    let lab = Lab::new();
    let secret = "{kind: Secret, metadata: {name: s}, stringData: {PW: sesame}}";
    let spec = |sub_path: &str| {
        let container = format!(
            "name: c, image: i, envFrom: [{{secretRef: {{name: s}}}}], env: [{{name: URL, value: 'a:$(PW)@b'}}], \
             command: [$(PW)], args: [$(URL)], livenessProbe: {{exec: {{command: [try, $(URL)]}}}}, \
             volumeMounts: [{{name: v, mountPath: /v, subPathExpr: {sub_path}}}]"
        );
        secret.to_owned()
            + &deployment(
                2,
                &format!("volumes: [{{name: v, secret: {{secretName: s}}}}], containers: [{{{container}}}]"),
            )
    };
    lab.write("a.yaml", spec("$(PW)"));
    let json = lab.ok("check --config a.yaml --json");
    assert!(!json.contains("sesame") && json.matches("a:(secret)@b").count() == 6, "{json}");
    let mut input = Input::files(lab.path("a.yaml"), DaemonPid::Other);
    let loaded = input.read();
    let debug = format!("{input:?} {:?} {:?}", loaded.spec, loaded.report);
    assert!(!debug.contains("sesame") && !debug.contains("115, 101, 115"), "{debug}");
    assert_eq!(loaded.spec.unwrap().processes["d.c:0"].exec.env["URL"].expose(), "a:sesame@b");

    let broken = [
        "stringData: {a: sesame",
        "stringData: sesame",
        "stringData:\n  a: sesame: x",
        "stringData:\n  a: *sesame",
        "stringData:\n  a: \"sesame\n",
        "stringData:\n  a: |\n    one\n   sesame",
        "stringData:\n  a: |\nsesame: x",
        "stringData:\n  a: |\n---\nsesame",
        "stringData:\n  sesame: 1\n  sesame: 2",
        "data: {a: sesame!}",
        "data: {a: [sesame]}",
    ];
    let broken = broken.map(|data| format!("kind: Secret\nmetadata: {{name: s}}\n{data}"));
    for text in broken.into_iter().chain([spec("../$(PW)")]) {
        for name in ["a.yaml", "named-wrongly.toml"] {
            lab.write(name, &text);
            let error = lab.fails(&format!("check --config {name}"), 2);
            assert!(!error.contains("sesame") && error.contains(&format!("{name}:")), "{text}\n{error}");
        }
    }
}

#[test]
fn an_error_does_not_act_on_a_terminal() {
    let lab = Lab::with("[process.a]\ncommand = 'true'\ndir = \"a\\u001b\\n\u{9b}\u{202e}\"\n'\u{9b}' = 1");
    let error = lab.fails("check --config dacapo.toml", 2);
    assert!(!error.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{error:?}");
}

#[test]
fn a_replay_has_the_facts_of_the_reading_and_a_reload_has_fresh_ones() {
    let lab = Lab::new();
    let env = "env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]";
    lab.write("a.yaml", deployment(1, &format!("containers: [{{name: c, image: i, {env}}}]")));
    let node = |loaded: dacapo::config::Loaded| loaded.spec.unwrap().processes["d.c:0"].exec.env["NODE"].to_string();
    let mut input = Input::files(lab.path("a.yaml"), DaemonPid::Other);
    let now = node(input.read());
    input.machine.as_mut().unwrap().host_name = "before".to_owned();
    let mut input: Input = serde_json::from_slice(&serde_json::to_vec(&input).unwrap()).unwrap();
    assert_eq!(node(input.replay()), "before");
    assert_eq!(node(input.read()), now);
}

#[test]
fn a_daemon_that_was_started_through_a_link_follows_it() {
    for line in ["daemon --config dacapo.toml", "run --state-dir ../state -- sh app"] {
        let lab = Lab::new();
        for release in ["one", "two"] {
            lab.write(&format!("{release}/dacapo.toml"), "process.main.command = 'sh app'");
            lab.write(&format!("{release}/app"), format!("echo {release} >> ../ran; exec sleep 1000"));
        }
        symlink("one", lab.path("current")).unwrap();
        let _daemon = lab.daemon_by(lab.command(line).current_dir(lab.path("current")).env("PWD", lab.path("current")));
        lab.await_lines("ran", 1);
        lab.sh("ln -sfn two current && rm -r one");
        if line.starts_with("daemon") {
            lab.ok("reload");
        }
        lab.ok("restart main");
        assert_eq!(lab.await_lines("ran", 2), ["one", "two"]);
    }
}

#[test]
fn check_looks_for_a_program_as_a_start_would() {
    let lab = Lab::with("process.a = { command = 'tool', env_file = ['env', 'pipe'] }");
    lab.write("bin/tool", "#!/bin/sh\n");
    lab.write("env", "PATH=bin");
    lab.sh("chmod +x bin/tool && mkfifo pipe");
    assert_eq!(lab.dacapo("check --config dacapo.toml").err, "");
    lab.write("bin/tool", "#!/bin/sh\r\n");
    assert_has(&lab.dacapo("check --config dacapo.toml").err, &["CRLF"]);
    assert_has(&lab.fails("check --config pipe", 2), &["it is a pipe"]);
}
