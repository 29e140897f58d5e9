//! `expand_env` and `$DACAPO_CONFIG`.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::lab::{Lab, Ran, assert_has, await_until, have, kill, run};

fn check(lab: &Lab, flags: &str, variables: &[(&str, &str)]) -> Ran {
    run(lab.command(&format!("check {flags}")).env("DACAPO_CONFIG", "dacapo.toml").envs(variables.iter().copied()))
}

#[test]
fn variables_expand_in_any_value_of_the_file_that_asks_for_it() {
    let lab = Lab::with(
        r#"
        expand_env = true
        include = "${MORE}.toml"
        [process.a]
        command = "sh -c 'printf \"[%s]\" \"$@\" \"$V\" > out{replica}' sh ${WORDS} ${OPERATOR}"
        env.V = "${QUOTES} $$ $${X} $X ${EMPTY}. ${EMPTY:-d} ${UNSET:-${N}{replica}} ${N:-${UNSET}} ${UNSET:-}$"
        replicas = "${N}"
        restart = "${POLICY}"
        [process.off]
        command = "false"
        autostart = "${UNSET:-false}"
        "#,
    );
    lab.write("more.toml", "[process.b]\nshell = 'echo \"$V\" > plain'\nenv.V = '${N} $$'\nrestart = 'Never'");
    let variables = [
        ("MORE", "more"),
        ("WORDS", "one two"),
        ("OPERATOR", "a;b"),
        ("QUOTES", "\"${N}\\"),
        ("EMPTY", ""),
        ("N", "2"),
        ("POLICY", "never"),
        ("DACAPO_CONFIG", "dacapo.toml"),
    ];
    let _daemon = lab.daemon_by(lab.command("daemon").envs(variables).stdout(Stdio::null()));
    lab.ok("wait a b --for Succeeded");
    assert_eq!(lab.read("out1"), r#"[one][two][a;b]["${N}\ $ ${X} $X . d 21 2 $]"#);
    assert_eq!(lab.read("plain"), "${N} $$\n");
    assert_eq!(lab.status("off")["state"], "Stopped");
}

#[test]
fn what_cannot_be_expanded_is_one_error_with_its_line() {
    let deep = "${A:-".repeat(100_000);
    let cases = [
        ("${NOT_SET}", "cannot expand ${NOT_SET}: it is not set"),
        ("${A:-1", "never closed"),
        ("${A%.*}", "write $${"),
        ("${1}", "the name of a variable"),
        (&deep, "limit of 64 levels"),
        (&"${BIG}".repeat(10_000), "limit of 512 MiB"),
    ];
    for (value, message) in cases {
        let lab = Lab::with(&format!("expand_env = true\n[process.a]\ncommand = 'true'\nreplicas = '{value}'"));
        let Ran { code, err, .. } = check(&lab, "", &[("BIG", &"x".repeat(100_000))]);
        assert_has(&err, &[message, "dacapo.toml:4"]);
        assert_eq!((code, err.matches("error:").count()), (2, 1), "{err}");
    }
}

#[test]
fn check_shows_variables_as_they_were_written() {
    let config = r#"
        expand_env = true
        [process.a]
        command = "echo ${WORDS} last"
        env = { A = "<${PW}>", B = "${UNSET:-plain}" }
        max_restarts = "${N}"
        restart = "${POLICY}"
        autostart = "${UNSET:-true}"
        hooks.on_crash.shell = "alert ${PW}"
        probe.liveness = { http = "http://127.0.0.1:1/?t=${TOKEN}", headers.Authorization = "Bearer ${TOKEN}" }
        "#;
    let lab = Lab::with(config);
    let variables = [("PW", "pw"), ("WORDS", "w1 w2"), ("N", "4821"), ("TOKEN", "hunter2"), ("POLICY", "Never")];
    let Ran { out, err, .. } = check(&lab, "--json", &variables);
    assert!(variables.iter().all(|(_, value)| !out.contains(&format!("{value}\""))) && err.is_empty(), "{out}{err}");
    let process = &serde_json::from_str::<Value>(&out).unwrap()["processes"]["a"];
    assert_eq!(process["command"], json!(["echo", "${WORDS}", "${WORDS}", "last"]));
    assert_eq!(process["env"], json!({ "A": "<${PW}>", "B": "plain" }));
    assert_eq!(process["max_restarts"], "${N}");
    assert_eq!(process["probe"]["liveness"]["headers"]["Authorization"], "Bearer ${TOKEN}");

    if have(&["/usr/bin/jsonschema"]) {
        lab.write("schema.json", lab.ok("schema"));
        lab.write("config.json", serde_json::to_string(&toml::from_str::<toml::Table>(config).unwrap()).unwrap());
        lab.sh("/usr/bin/jsonschema -i config.json schema.json");
    }
}

#[test]
fn check_shows_no_value_inside_lists_probes_and_hooks_or_in_a_tidied_path() {
    let lab = Lab::with(
        r#"
        expand_env = true
        [process.a]
        command = "true"
        env_file = "${DIR}/env"
        sandbox.writable = ["${DIR}"]
        hooks.pre_start = [{ command = "true", timeout = "${N}s" }]
        probe.liveness = { http = "http://127.0.0.1:1/", period = "${N}s", headers.X = "${SHORT}" }
        rlimits.nofile = "${N}"
        success_codes = ["${CODE}", 0]
        [process.job]
        command = "true"
        schedule = { cron = "@daily", zone = "${ZONE}" }
        "#,
    );
    let variables = [("DIR", "./hunter//2"), ("N", "4821"), ("SHORT", "z!"), ("CODE", "77"), ("ZONE", "asia/tokyo")];
    let Ran { out, err, .. } = check(&lab, "--json", &variables);
    assert!(["hunter", "Tokyo", "z!"].iter().all(|value| !format!("{out}{err}").contains(value)), "{out}{err}");
    let process = &serde_json::from_str::<Value>(&out).unwrap()["processes"]["a"];
    assert_eq!(process["env_file"], json!(["${DIR}/env"]));
    assert_eq!(process["hooks"]["pre_start"]["timeout"], "${N}s");
    assert_eq!(process["probe"]["liveness"]["period"], "${N}s");
    assert_eq!(process["rlimits"]["nofile"], json!({ "soft": "${N}", "hard": "${N}" }));
    assert_eq!(process["success_codes"], json!(["${CODE}", 0]));
}

#[test]
fn no_message_quotes_a_value() {
    let keys = "replicas restart timeout stop.signal user dir env_file tags after sockets schedule.cron schedule.zone \
        image rlimits.nofile probe.liveness.http resources.memory mounts ports hooks.on_crash umask";
    for key in keys.split_whitespace() {
        let lab = Lab::with(&format!("expand_env = true\n[process.a]\ncommand = 'true'\n{key} = '${{PW}}'"));
        for value in ["Hunter2:\"x", "1 hunter2 * * *"] {
            let Ran { out, err, .. } = check(&lab, "--json", &[("PW", value)]);
            assert!(!format!("{out}{err}").to_lowercase().contains("hunter"), "{key}: {out}{err}");
        }
    }
}

#[test]
fn the_daemon_keeps_to_its_own_environment_and_stores_none_of_it() {
    let config = |name| format!("expand_env = true\n[process.a]\nshell = 'echo ${{{name}}} >> out; exec sleep 600'");
    let lab = Lab::with(&config("ONE"));
    let variables = [("ONE", "hunter1"), ("TWO", "hunter2")];
    let _daemon = lab.daemon_by(lab.command("daemon --config dacapo.toml").envs(variables).stdout(Stdio::null()));
    let (pid, controller) = (lab.pid("a"), lab.controller());
    kill(controller, libc::SIGKILL);
    await_until(|| lab.dacapo("status --json"), |ran| ran.code == 0);
    lab.ok("upgrade");
    assert_eq!(run(lab.command("reload").env("ONE", "the client's")).code, 0);
    assert_eq!(lab.pid("a"), pid);

    lab.configure(&config("TWO"));
    lab.ok("reload");
    assert_eq!(lab.await_lines("out", 2), ["hunter1", "hunter2"]);
    await_until(|| lab.read("state/accepted-config.json"), |kept| kept.contains("${TWO}"));
    assert_eq!(lab.sh("grep -rl hunter state || true"), "");
}
