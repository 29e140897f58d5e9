//! Slots of a schedule. The made-up clock begins on the hour.

use dacapo::policy::*;
use jiff::SignedDuration;

use crate::bench::*;

const HOUR: f64 = 3600.0;

fn hourly(settings: &str) -> Bench {
    let mut bench = Bench::new(&format!("[process.job]\nschedule.cron = '@hourly'\nschedule.zone = 'UTC'\n{settings}"));
    bench.pass(HOUR - 1.0);
    assert_eq!(bench.state("job"), "Pending/Scheduled");
    bench.pass(1.0);
    assert_eq!(bench.take_actions(), "start job");
    bench
}

#[test]
fn each_slot_has_six_retries_of_its_own() {
    let mut bench = hourly("backoff.max = 0\nflap.crashes = 0");
    for slot in 1..=2 {
        (0..7).for_each(|_| bench.exit("job", 1));
        assert_eq!(
            (bench.state("job").as_str(), bench.process("job").record.runs),
            ("Failed/BackoffLimitExceeded", 7 * slot)
        );
        bench.pass(HOUR);
    }
}

#[test]
fn a_slot_runs_once_across_a_new_daemon_and_a_clock_set_back() {
    let mut bench = hourly("restart = 'Never'");
    bench.lose_keeper();
    assert_eq!(bench.state("job"), "Failed/KeeperLost");
    bench.now.wall -= SignedDuration::from_mins(90);
    bench.lose_keeper();
    bench.pass(2.5 * HOUR - 1.0);
    assert_eq!(bench.take_actions(), "");
    bench.pass(1.0);
    assert_eq!(bench.take_actions(), "start job");
}

#[test]
fn downtime_gets_one_catch_up_unless_that_is_too_late() {
    for (settings, orders) in
        [("", "start job"), ("schedule.deadline = '20m'", "start job"), ("schedule.deadline = '5m'", "")]
    {
        let mut bench = hourly(settings);
        bench.exit("job", 0);
        bench.now = bench.now.advanced_to(bench.now.time + seconds(5.25 * HOUR));
        bench.lose_keeper();
        if !orders.is_empty() {
            bench.exit("job", 0);
        }
        bench.pass(0.5 * HOUR);
        assert_eq!(bench.take_actions(), orders, "{settings}");
    }
}

#[test]
fn a_slot_that_overlaps_waits_or_replaces() {
    for (overlap, at_the_slot) in [("forbid", ""), ("replace", "stop job")] {
        let mut bench = hourly(&format!("schedule.overlap = '{overlap}'"));
        bench.pass(1.1 * HOUR);
        assert_eq!(bench.take_actions(), at_the_slot);
        bench.exit("job", 0);
        bench.exit("job", 0);
        assert_eq!((bench.take_actions().as_str(), bench.state("job").as_str()), ("start job", "Succeeded/Completed"));
    }
}

#[test]
fn a_stopped_job_skips_its_slots_and_a_start_runs_it_once() {
    let mut bench = hourly("");
    bench.command(Command::Stop, "job");
    bench.exit("job", 143);
    bench.pass(3.5 * HOUR);
    bench.command(Command::Start, "job");
    bench.exit("job", 0);
    assert_eq!(bench.take_actions(), "stop job, start job");
    bench.pass(0.5 * HOUR);
    assert_eq!(bench.take_actions(), "start job");
}
