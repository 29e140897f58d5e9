//! `check`, and configs as people write them.

use serde_json::json;

use crate::lab::*;

#[test]
fn one_pass_reports_every_error_with_its_place_and_a_suggestion() {
    let lab = Lab::with(
        "include = 'more.toml'\n[daemon]\nlisten = 9757\n[process.web]\ncommand = 'a | b'\nrestart = 'OnFailur'\nbackof.max = '1s'\ngrace = 3\n",
    );
    lab.write(
        "more.toml",
        "[process.web]\nshell = 'x'\n[process.-x]\nshell = 'x'\nrules = [{ code = 1 }]\nstop.grace = 10s\n",
    );
    let expected = [
        "dacapo.toml:3:10",
        "an address and a port",
        "dacapo.toml:5:11",
        "use `shell`",
        "dacapo.toml:6:11",
        "did you mean \"OnFailure\"?",
        "dacapo.toml:7:1",
        "did you mean \"backoff\"?",
        "dacapo.toml:8:1",
        "did you mean \"stop.grace\"?",
        "more.toml:1:10",
        "already defined at",
        "more.toml:3:10",
        "not a valid name",
        "did you mean \"codes\"?",
        "a rule needs an action",
        "more.toml:6:14",
        "text goes in quotes",
    ];
    assert_has(&lab.fails("check --config dacapo.toml", 2), &expected);
    lab.fails("daemon --config dacapo.toml", 2);
    assert!(!lab.path("state").exists());
}

#[test]
fn bad_values_are_refused_by_name() {
    let cases = [
        ("shell = 'b'", "both `command` and `shell`"),
        ("backoff.jitter = 2", "a number from 0 to 1"),
        ("backoff.factor = nan", "a number from 1"),
        ("backoff.max = '-1s'", "not a duration"),
        ("max_restarts = -1", "a whole number from 0"),
        ("success_codes = [256]", "from 0 to 255"),
        ("loop = { min_period = 5, max_period = 1 }", "less than loop.min_period"),
        ("stop.signal = 'TREM'", "not a signal"),
        ("stop = 5", "expected a table"),
        ("umask = 22", "an octal mask"),
        ("user = 'no-such-user'", "there is no user"),
        ("env = { 'A=B' = 'c' }", "cannot be the name of a variable"),
        ("env.A = \"\\u0000\"", "NUL"),
        ("rlimits.nofiles = 5", "did you mean \"nofile\"?"),
        ("rlimits.nofile = '9:8'", "soft limit is above"),
        ("replicas = 2\nlog.path = 'shared.log'", "{replica}"),
        ("replicas = 10001", "to 10000"),
        ("replicas = 6000\n[process.b]\ncommand = 'b'\nreplicas = 6000", "10,000 processes"),
        ("nice = “5”", "curly quotes"),
        (&format!("x = {}{}", "[".repeat(70), "]".repeat(70)), "64 levels"),
        (&format!("x = {}", "[".repeat(100_000)), "64 levels"),
        (&format!("{}y = 1", "x.".repeat(100_000)), "64 levels"),
        (&"#".repeat(9 << 20), "8 MiB"),
    ];
    for (line, cause) in cases {
        let lab = Lab::with(&format!("[process.a]\ncommand = 'true'\n{line}\n"));
        assert_has(&lab.fails("check --config dacapo.toml", 2), &[cause]);
    }
}

#[test]
fn includes_defaults_and_replicas_combine() {
    let lab = Lab::with(
        "include = ['conf.d/*.toml', 'none/*.toml']\n[defaults]\nstop.grace = '1m30s'\nenv = { A = 'a', B = 'b' }\nlog.path = 'logs/{replica}.log'",
    );
    let web = "include = '../dacapo.toml'\n[process.web]\ncommand = \"serve --port {replica+8000} 'a b'\"\nreplicas = 2\nstop.signal = 'sigint'\nenv.B = '{replica}'";
    lab.write("conf.d/web.toml", web);
    lab.write("conf.d/.#web.toml", "an editor's lock");
    let web = &lab.json("check --config dacapo.toml")["processes"]["web:1"];
    assert_eq!(web["command"], json!(["serve", "--port", "8001", "a b"]));
    assert_eq!(web["stop"], json!({"signal": "SIGINT", "grace": 90, "target": "main"}));
    assert_eq!(web["env"], json!({"A": "a", "B": "1"}));
    assert_eq!((&web["dir"], &web["log"]["path"]), (&json!(lab.path("conf.d")), &json!(lab.path("logs/1.log"))));
}

#[test]
fn a_file_as_people_save_it_is_the_same_as_a_clean_one() {
    let clean =
        "[process.cafe]\nshell = \"\"\"\necho café\necho two\"\"\"\nrestart = \"OnFailure\"\nbackoff_limit = 3\n";
    let lab = Lab::with(clean);
    let expected = lab.json("check --config dacapo.toml");
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace("\"OnFailure\"", "  ' on_failure '  # retried").replace("= 3\n", "=\t'3'"),
    ];
    for variant in variants {
        lab.configure(&variant);
        assert_eq!(lab.json("check --config dacapo.toml"), expected, "{variant:?}");
    }
    lab.write("dacapo.toml", b"[process.a]\nshell = 'echo caf\xe9'");
    assert_has(&lab.fails("check --config dacapo.toml", 2), &["line 2 is not UTF-8"]);
}

#[test]
fn check_warns_of_what_is_legal_but_unwise() {
    let ran =
        Lab::with("[process.a]\ncommand = './missing $HOME'\nmax_restarts = 3").dacapo("check --config dacapo.toml");
    assert_eq!(ran.code, 0);
    assert_has(&ran.err, &["ends a healthy loop", "not an executable file", "`$` is passed on"]);
}

#[test]
fn flags_are_checked_like_keys() {
    let lab = Lab::new();
    assert_has(
        &lab.fails("run --restart Alway --set backof.max=1 --set nonsense -- true", 2),
        &["\"Always\"?", "\"backoff\"?", "KEY=VALUE"],
    );
    assert_has(&lab.fails("run --set replicas=2 -- true", 2), &["exactly one"]);
    assert_has(&lab.fails("run --set log.to=file -- true", 2), &["--state-dir"]);
    assert_has(&lab.fails("simulate --exits '1*'", 2), &["CODE[@DURATION][*COUNT]"]);
    assert_eq!(lab.ok("run --restart Never --set env.A.B=[1] -- printenv A.B"), "[1]\n");
}

#[test]
fn simulate_takes_its_settings_from_a_config_and_ends_where_no_start_follows() {
    let lab = Lab::with(
        "[process.job]\ncommand = 'x'\nreplicas = 2\nrestart = 'OnFailure'\nbackoff_limit = 1\nbackoff.first = '1.5s'",
    );
    let expected = json!([
        {"run": 1, "start": 0, "code": 1, "outcome": "crash", "state": "CrashLoopBackOff", "delay": 1.5},
        {"run": 2, "start": 3.5, "code": 1, "outcome": "crash", "state": "Failed", "delay": null},
    ]);
    assert_eq!(lab.json("simulate --config dacapo.toml job --exits '1@2s*5'"), expected);
}
