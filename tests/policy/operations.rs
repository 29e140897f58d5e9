//! When commands have a result, and how often event hooks run.

use dacapo::policy::*;
use dacapo::spec::{HookKind, Name};

use crate::bench::*;

#[test]
fn a_restart_succeeds_once_the_new_run_is_ready_or_clean_and_fails_if_it_crashes() {
    type NextEvent = fn(&mut Bench);
    let endings: [(NextEvent, &str); 4] = [
        (|bench| bench.pass(1.0), "ok"),
        (|bench| bench.exit("a", 0), "ok"),
        (|bench| bench.exit("a", 3), "cannot restart a: Run 2 crashed with code 3"),
        (|bench| bench.command(Command::Stop, "a"), "cannot restart a: it is Stopped (Requested)"),
    ];
    for (ending, result) in endings {
        let mut bench = Bench::new("[process.a]");
        bench.begin(Operation::Command { command: Command::Restart, until: Until::InEffect }, "a");
        bench.exit("a", 0);
        assert_eq!(bench.take_results(), "");
        ending(&mut bench);
        if bench.state("a").starts_with("Stopping") {
            bench.exit("a", 0);
        }
        assert!(bench.take_results().starts_with(result), "{result}");
    }
}

#[test]
fn a_wait_ends_as_soon_as_its_goal_is_out_of_reach() {
    let mut bench = Bench::new("process.server = {}\nprocess.job.restart = 'Never'");
    bench.begin(Operation::Wait(Some(State::Succeeded)), "server job");
    assert_eq!(bench.take_results(), r#"server will not become Succeeded by itself: it has restart = "Always""#);
    bench.begin(Operation::Wait(Some(State::Succeeded)), "job");
    bench.exit("job", 1);
    assert_eq!(bench.take_results(), "job will not become Succeeded by itself: it is Failed (Error)");
}

#[test]
fn an_event_hook_runs_ten_times_in_a_burst_and_then_once_in_six_seconds_for_the_latest() {
    let (bench, mut queues) = (Bench::new("[process.a]"), HookQueues::default());
    let (change, mut runs) = (bench.process("a").as_change(ChangeKind::Exited, bench.now), Vec::new());
    for tenth in 0..=120 {
        let now = Time::default() + std::time::Duration::from_millis(100 * tenth);
        queues.push(HookKind::OnCrash, change.clone(), now);
        if let Some(event) = queues.take_due(now) {
            runs.push((tenth, event.skipped));
            queues.finished(Name::from("a"), HookKind::OnCrash, now);
        }
    }
    assert_eq!(runs, (0..10).map(|tenth| (tenth, 0)).chain([(60, 50), (120, 59)]).collect::<Vec<_>>());
}
