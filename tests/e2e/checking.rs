//! What tells an operator that all is not well: `status --check`, and the warnings of `check` and of a new daemon.

use crate::lab::*;

#[test]
fn status_check_fails_unless_each_process_is_well() {
    let lab = Lab::with(
        "[process]
        server = { command = 'sleep 1000', ready_after = '10ms' }
        worker = { command = 'sleep 0.01', loop.min_period = '0s', ready_after = '1h' }
        job = { command = 'true', restart = 'Never' }
        nightly = { command = 'true', schedule.cron = '@yearly' }
        manual = { command = 'sleep 1000', autostart = false, ready_after = '1h' }
        broken = { command = 'false', restart = 'Never', autostart = false }",
    );
    let _daemon = lab.daemon();
    await_until(|| lab.dacapo("status --check"), |ran| ran.code == 0);
    for _ in 0..10 {
        assert_has(&lab.ok("status --check worker"), &["worker"]);
    }
    assert_has(&lab.fails("status --check server manual", 1), &["manual is Stopped (AutostartOff)"]);

    lab.ok("start manual --no-wait");
    lab.await_state("manual", "Running");
    assert_has(&lab.fails("status --check --json", 1), &["manual is Running, but not ready"]);
    lab.fails("start broken", 1);
    lab.ok("stop server");
    assert_has(&lab.fails("status --check", 1), &["broken is Failed (Error), and 2 more"]);
    lab.ok("status");
}

#[test]
fn a_new_daemon_warns_of_what_it_holds_down() {
    let lab = Lab::with(
        "[process]
        spent = { command = 'false', backoff_limit = 0 }
        paused.command = 'sleep 1000'
        manual = { command = 'true', autostart = false }",
    );
    let mut first = lab.daemon();
    lab.await_state("spent", "Failed");
    lab.ok("stop paused");
    first.end(libc::SIGTERM);
    let log = lab.dacapo("daemon --config dacapo.toml --until-done").err;
    assert_has(&log, &["Still Failed (BackoffLimitExceeded); `dacapo reset spent`", "`dacapo resume paused`"]);
    assert!(!log.contains("manual"), "{log}");
}

#[test]
fn check_warns_of_no_process_and_of_an_essential_one_that_never_finishes() {
    let essential = |keys| format!("process.a = {{ command = 'true', essential = true{keys} }}");
    for (config, warning) in [
        ("include = 'conf.d/*.toml'".to_owned(), "has no process"),
        (essential(""), "never finishes"),
        (essential(", backoff_limit = 3"), ""),
        (essential(", restart = 'OnFailure'"), ""),
    ] {
        let ran = Lab::with(&config).dacapo("check --config dacapo.toml");
        assert_eq!((ran.code, ran.err.is_empty()), (0, warning.is_empty()), "{config}: {}", ran.err);
        assert_has(&ran.err, &[warning]);
    }
}

#[test]
fn a_word_of_supervisorctls_gets_ours_in_its_error() {
    let lab = Lab::with("process.web = { command = 'sleep 1000', tags = 'shop' }");
    let _daemon = lab.daemon();
    for (line, code, ours) in [
        ("restart all", 1, "'*'"),
        ("stop 'shop:*'", 1, "@shop"),
        ("status shop:web", 1, "as web"),
        ("update", 2, "dacapo reload"),
        ("tail -f web", 2, "dacapo logs"),
        ("clear web", 2, "log.max_size"),
        ("version", 2, "dacapo --version"),
        ("pid web", 2, "dacapo status"),
    ] {
        assert_has(&lab.fails(line, code), &[ours]);
    }
}
