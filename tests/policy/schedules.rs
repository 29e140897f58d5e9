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

fn schedule(bench: &Bench) -> ScheduleStatus {
    bench.core.schedule_status(bench.process("job"), bench.now).unwrap()
}

#[test]
fn a_slot_behind_a_hung_job_is_missed_at_its_deadline_or_at_the_next_slot() {
    for (settings, missed) in [("", [0, 0, 1, 8]), ("schedule.deadline = '10m'", [0, 1, 1, 9])] {
        let mut bench = hourly(settings);
        for (hours, missed) in [1.1, 0.1, 0.9, 7.4].into_iter().zip(missed) {
            bench.pass(hours * HOUR);
            assert_eq!(schedule(&bench).missed, missed, "{settings}");
            assert!(schedule(&bench).next_slot.unwrap() > bench.now.wall);
        }
        assert_eq!(schedule(&bench).overdue.as_secs_f64().round(), 8.5 * HOUR);
        bench.exit("job", 0);
        assert_eq!(schedule(&bench).last_success, Some(bench.now.wall));
        assert_eq!(bench.take_actions(), if settings.is_empty() { "start job" } else { "" });
        assert_eq!(schedule(&bench).overdue.is_zero(), settings.is_empty());
    }
}

#[test]
fn a_slot_behind_after_is_missed_and_only_one_that_is_in_time_runs() {
    let cases = [
        ("", 2, "start db, start job"),
        ("schedule.overlap = 'replace'", 2, "start db, start job"),
        ("schedule.deadline = '40m'", 2, "start db, start job"),
        ("schedule.deadline = '10m'", 3, "start db"),
    ];
    for (settings, missed, actions) in cases {
        let mut bench = Bench::new(&format!(
            "process.db.autostart = false\n[process.job]\nschedule.cron = '0 * * * *'\nschedule.zone = 'UTC'\nafter.db = 'ready'\n{settings}"
        ));
        bench.pass(2.5 * HOUR);
        bench.lose_keeper();
        bench.pass(HOUR);
        assert_eq!((schedule(&bench).missed, schedule(&bench).overdue), (missed, seconds(2.5 * HOUR)), "{settings}");
        bench.command(Command::Start, "db");
        bench.pass(60.0);
        if bench.process("job").run().is_some() {
            bench.exit("job", 0);
        }
        assert_eq!((bench.take_actions().as_str(), schedule(&bench).missed), (actions, missed), "{settings}");
    }
}

#[test]
fn the_slots_of_any_downtime_are_counted_once() {
    for (cron, days, missed) in
        [("@every 1s", 3650, 315_359_999), ("* * * * *", 365, 525_599), ("* * * * *", 3650, 5_255_999)]
    {
        let mut bench = Bench::new(&format!("[process.job]\nschedule = {{ cron = '{cron}', zone = 'UTC' }}"));
        bench.now = bench.now.advanced_to(bench.now.time + seconds(f64::from(days) * 24.0 * HOUR));
        for _ in 0..2 {
            bench.lose_keeper();
            assert_eq!(schedule(&bench).missed, missed, "{cron} for {days} days");
        }
    }
}

#[test]
fn a_stopped_schedule_misses_nothing() {
    let mut bench = hourly("");
    bench.command(Command::Stop, "job");
    bench.exit("job", 143);
    bench.pass(3.5 * HOUR);
    bench.now = bench.now.advanced_to(bench.now.time + seconds(5.0 * HOUR));
    bench.lose_keeper();
    assert_eq!(schedule(&bench).next_slot, None);
    bench.command(Command::Resume, "job");
    assert_eq!((schedule(&bench).missed, schedule(&bench).overdue), (0, seconds(0.0)));
}
