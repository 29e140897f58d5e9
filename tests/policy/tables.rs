//! Cases that read like the manual. The plain timelines are in `docs/restarts.md`, which a test holds to the core.

use dacapo::policy::*;
use dacapo::spec::Signal;

use crate::bench::*;

#[test]
fn rules_come_before_the_policy_and_the_first_match_wins() {
    let kill = || Termination::Signal(Signal::KILL);
    let cases = [
        ("Always", "{ codes = [78], action = 'fail' }", Termination::Code(78), "Failed/Rule", Reason::Error),
        ("Always", "{ codes = [78], action = 'fail' }", Termination::Code(1), "CrashLoopBackOff/Error", Reason::Error),
        ("Always", "{ codes = [0], action = 'fail' }", Termination::Code(0), "Failed/Rule", Reason::Rule),
        (
            "Always",
            "{ codes = [3], action = 'succeed' }, { action = 'fail' }",
            Termination::Code(3),
            "Succeeded/Rule",
            Reason::Error,
        ),
        (
            "Never",
            "{ not_codes = [0, 1], action = 'restart' }",
            Termination::Code(2),
            "CrashLoopBackOff/Error",
            Reason::Error,
        ),
        ("Never", "{ not_codes = [0, 1], action = 'restart' }", Termination::Code(1), "Failed/Error", Reason::Error),
        (
            "Never",
            "{ codes = [0], action = 'restart' }",
            Termination::Code(0),
            "CleanLoop/Completed",
            Reason::Completed,
        ),
        ("Never", "{ codes = [137], action = 'restart' }", kill(), "CrashLoopBackOff/Signaled", Reason::Signaled),
        ("Never", "{ signals = ['KILL'], action = 'restart' }", Termination::Code(137), "Failed/Error", Reason::Error),
        (
            "Never",
            "{ signals = ['KILL'], codes = [1], action = 'restart' }",
            kill(),
            "Failed/Signaled",
            Reason::Signaled,
        ),
        (
            "OnFailure",
            "{ shorter_than = '1s', action = 'crash' }",
            Termination::Code(0),
            "CrashLoopBackOff/Rule",
            Reason::Rule,
        ),
    ];
    for (policy, rules, end, state, reason) in cases {
        let mut bench = Bench::new(&format!("[process.a]\nrestart = '{policy}'\nrules = [{rules}]\nbackoff.first = 5"));
        bench.end("a", end.clone());
        let last = bench.process("a").record.last_exit.as_ref().unwrap().reason;
        assert_eq!((bench.state("a").as_str(), last), (state, reason), "{policy}, {rules}, {end:?}");
    }
}

#[test]
fn neither_rules_nor_limits_see_a_stop() {
    let mut bench = Bench::new("[process.a]\nrules = [{ action = 'fail' }]\nmax_restarts = 0");
    bench.command(Command::Restart, "a");
    bench.exit("a", 1);
    assert_eq!(bench.take_actions(), "start a, stop a, start a");
}

#[test]
fn an_uncounted_restart_spares_only_the_backoff_limit() {
    let mut bench = Bench::new(
        "[process.a]\nrules = [{ codes = [75], action = 'restart-uncounted' }]\nbackoff_limit = 0\nmax_restarts = 3\nbackoff.max = 0",
    );
    (0..4).for_each(|_| bench.exit("a", 75));
    assert_eq!(bench.state("a"), "Failed/RestartLimit");
}

#[test]
fn only_always_forgives_crashes_after_a_long_run() {
    for (policy, state) in [("Always", "Running"), ("OnFailure", "Failed/BackoffLimitExceeded")] {
        let mut bench = Bench::new(&format!("[process.a]\nrestart = '{policy}'\nbackoff_limit = 1"));
        bench.exit("a", 1);
        bench.pass(601.0);
        bench.exit("a", 1);
        assert_eq!(bench.state("a"), state, "{policy}");
    }
}

#[test]
fn a_limit_outranks_the_flap_cap() {
    let mut bench = Bench::new("[process.a]\nbackoff_limit = 1\nflap.crashes = 2");
    (0..2).for_each(|_| bench.exit("a", 1));
    assert_eq!(bench.state("a"), "Failed/BackoffLimitExceeded");
}

#[test]
fn crashes_slide_out_of_the_flap_window() {
    for (gap, state) in [(29.0, "Flapping/Cooldown"), (31.0, "Running")] {
        let mut bench = Bench::new("[process.a]\nflap.crashes = 3\nloop.min_period = 0");
        for _ in 0..3 {
            bench.exit("a", 0);
            bench.pass(gap);
            bench.exit("a", 1);
        }
        assert_eq!(bench.state("a"), state, "{gap} s apart");
    }
}

#[test]
fn jitter_only_shortens_and_differs_between_processes() {
    let mut bench = Bench::new("[process.a]\nreplicas = 50\nbackoff = { first = 100, jitter = 0.2 }");
    let mut waits: Vec<f64> = Vec::new();
    for name in (0..50).map(|index| format!("a:{index}")) {
        bench.exit(&name, 1);
        waits.push(bench.process(&name).backoff().as_secs_f64());
    }
    waits.sort_by(f64::total_cmp);
    assert!((80.0..85.0).contains(&waits[0]) && (95.0..=100.0).contains(&waits[49]), "{waits:?}");
}

#[test]
fn the_budget_serves_the_longest_waiter_and_only_crashes_need_it() {
    let mut bench = Bench::new(
        "daemon.restart_budget = { per_second = 0.1, burst = 1 }\n[process]\na = {}\nb = {}\nc = {}\nd = {}\ne.profile = 'kubelet'",
    );
    bench.take_actions();
    for name in ["a", "c", "b"] {
        bench.exit(name, 1);
        bench.pass(1.0);
    }
    bench.exit("d", 0);
    bench.exit("e", 1);
    assert_eq!(
        (bench.take_actions().as_str(), bench.state("c").as_str()),
        ("start a, start d, start e", "Throttled/RestartBudget")
    );
    let next_start = bench.core.statuses(&["b".into()], bench.now)[0].next_start;
    assert_eq!(next_start.unwrap().as_second(), 20);
    bench.pass(7.0);
    assert_eq!(bench.take_actions(), "start c");
    bench.pass(10.0);
    assert_eq!(bench.take_actions(), "start b");
}

#[test]
fn operators_win_in_every_state() {
    // How to get there, and the state after `start`, `reset` and `stop`.
    let cases = [
        ("", None, "Running", ["Running", "Running", "Stopping/Requested"]),
        ("autostart = false", None, "Stopped/AutostartOff", ["Running", "Stopped/AutostartOff", "Stopped/Requested"]),
        ("", Some(0), "CleanLoop/Completed", ["Running", "Running", "Stopped/Requested"]),
        ("backoff.first = 9", Some(1), "CrashLoopBackOff/Error", ["Running", "Running", "Stopped/Requested"]),
        ("flap.crashes = 1", Some(1), "Flapping/Cooldown", ["Running", "Running", "Stopped/Requested"]),
        (
            "flap = { crashes = 1, action = 'hold' }",
            Some(1),
            "Flapping/Hold",
            ["Running", "Running", "Stopped/Requested"],
        ),
        ("backoff_limit = 0", Some(1), "Failed/BackoffLimitExceeded", ["Running", "Running", "Stopped/Requested"]),
        ("restart = 'Never'", Some(0), "Succeeded/Completed", ["Running", "Succeeded/Completed", "Stopped/Requested"]),
    ];
    for (settings, code, before, after) in cases {
        for (command, after) in [Command::Start, Command::Reset, Command::Stop].into_iter().zip(after) {
            let mut bench = Bench::new(&format!("[process.a]\n{settings}"));
            code.into_iter().for_each(|code| bench.exit("a", code));
            assert_eq!(bench.state("a"), before);
            bench.command(command, "a");
            bench.pass(3600.0);
            assert_eq!(bench.state("a"), after, "{command} when {before}");
            assert!(command == Command::Stop || bench.process("a").record.tally == LimitCounts::default());
        }
    }
}

#[test]
fn an_unkillable_tree_holds_up_only_its_own_restart() {
    let mut bench = Bench::new("process = { a = {}, b = {} }");
    bench.command(Command::Restart, "a");
    bench.report_run("a", RunUpdate::Unkillable);
    bench.pass(3600.0);
    assert_eq!(bench.state("a"), "Stopping/Unkillable");
    bench.send(Event::Shutdown);
    bench.exit("b", 0);
    assert_eq!((bench.take_actions().as_str(), bench.exit_status), ("start a, start b, stop a, stop b", Some(0)));
}

#[test]
fn a_reload_clears_counts_only_when_what_it_runs_has_changed() {
    let failed = |settings: &str| {
        let mut bench = Bench::new(&format!("[process.a]\nbackoff_limit = 0\n{settings}"));
        bench.exit("a", 1);
        bench
    };
    let cases = [
        ("", "backoff.max = 1", "Failed/BackoffLimitExceeded"),
        ("", "env.A = 1", "Running"),
        ("run_once = true", "env.A = 1", "Failed/BackoffLimitExceeded"),
    ];
    for (settings, change, state) in cases {
        let mut bench = failed(settings);
        bench.reload(&format!("[process.a]\nbackoff_limit = 0\n{settings}\n{change}"));
        assert_eq!(bench.state("a"), state, "{settings}, {change}");
    }
    for (away, state) in [(86_399.0, "Failed/BackoffLimitExceeded"), (86_401.0, "Running")] {
        let mut bench = failed("");
        bench.reload("");
        bench.pass(away);
        bench.reload("[process.a]\nbackoff_limit = 0");
        assert_eq!(bench.state("a"), state, "removed for {away} s");
    }
}

#[test]
fn a_jump_in_wall_time_moves_no_wait_and_empties_no_window() {
    for hours in [-1, 1] {
        let mut bench = Bench::new("[process.a]\nbackoff.first = 10\nflap.crashes = 2");
        bench.exit("a", 1);
        bench.now.wall += jiff::SignedDuration::from_hours(hours);
        bench.pass(9.9);
        assert_eq!(bench.state("a"), "CrashLoopBackOff/Error");
        bench.pass(0.1);
        bench.exit("a", 0);
        bench.pass(1.0);
        bench.exit("a", 1);
        assert_eq!(bench.state("a"), "Flapping/Cooldown");
    }
}
