//! What `ordered` waits for, and what `limits_reset` clears.

use dacapo::policy::*;

use crate::bench::*;

const PAIR: &str = "process.a.after.z = 'ordered'\n[process.z]\n";

#[test]
fn ordered_orders_start_up_and_shutdown_and_the_start_after_a_power_cut() {
    let mut bench = Bench::new(&format!("{PAIR}notify = true"));
    for _ in 0..2 {
        bench.pass(20.0);
        assert_eq!(bench.take_actions(), "start z");
        assert_eq!(bench.state("a"), "Pending/WaitingForDependency");
        bench.lose_keeper();
        bench.command(Command::Reset, "a z");
    }

    let mut bench = Bench::new(PAIR);
    bench.pass(20.0);
    bench.lose_keeper();
    bench.pass(0.0);
    assert_eq!(bench.take_actions(), "start z, start a");
    bench.send(Event::Shutdown);
    assert_eq!(bench.take_actions(), "stop a");
    bench.exit("a", 0);
    bench.exit("z", 0);
    bench.lose_keeper();
    assert_eq!(bench.take_actions(), "start z, start a");
}

#[test]
fn ordered_waits_for_one_try_and_not_for_what_will_not_start() {
    let mut bench = Bench::new(&format!("{PAIR}notify = true"));
    bench.exit("z", 1);
    bench.pass(0.0);
    assert_eq!(bench.state("a"), "Running");
    for settings in ["autostart = false", "schedule.cron = '@daily'"] {
        assert_eq!(Bench::new(&format!("{PAIR}{settings}")).take_actions(), "start a", "{settings}");
    }
}

#[test]
fn ordered_holds_no_restart_back() {
    let mut bench = Bench::new(PAIR);
    bench.command(Command::Stop, "z");
    bench.exit("z", 0);
    bench.reload(&format!("{PAIR}notify = true"));
    bench.command(Command::Start, "z");
    bench.take_actions();
    bench.exit("a", 1);
    bench.pass(0.0);
    assert_eq!(bench.take_actions(), "start a");
    bench.reload(&format!("process.a.command = 'new'\n{PAIR}notify = true"));
    bench.exit("a", 0);
    assert_eq!(bench.take_actions(), "stop a, start a");
    assert_eq!(bench.state("z"), "Starting/AwaitingNotify");
}

#[test]
fn a_new_daemon_clears_the_limits_of_a_process_that_asks_for_it() {
    for (settings, state) in [
        ("backoff_limit = 0", "Running"),
        ("max_restarts = 0", "Running"),
        ("backoff.first = '1m'", "Running"),
        ("flap = { crashes = 1, action = 'hold' }", "Running"),
        ("backoff_limit = 0\n[pod.p]\nmain = ['a']", "Running"),
        ("backoff_limit = 0\nrun_once = true", "Failed/BackoffLimitExceeded"),
        ("backoff_limit = 0\nautostart = false", "Stopped/AutostartOff"),
    ] {
        let mut bench = Bench::new(&format!("[process.a]\nlimits_reset = 'daemon'\n{settings}"));
        bench.command(Command::Start, "a");
        bench.exit("a", 1);
        bench.lose_keeper();
        assert_eq!(bench.state("a"), state, "{settings}");
        assert_eq!(bench.process("a").record.recent.len(), 1, "{settings}");
    }
}

#[test]
fn lost_runs_do_not_add_up_under_limits_reset_and_a_stop_holds() {
    let mut bench = Bench::new("process.a = { limits_reset = 'daemon', backoff_limit = 0 }");
    for _ in 0..4 {
        bench.pass(20.0);
        bench.lose_keeper();
        assert_eq!(bench.state("a"), "Running");
    }
    bench.command(Command::Stop, "a");
    bench.exit("a", 0);
    bench.lose_keeper();
    assert_eq!(bench.state("a"), "Stopped/Requested");
}
