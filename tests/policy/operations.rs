//! When commands have a result, how rollouts go on, and how often event hooks run.

use std::num::NonZeroUsize;

use dacapo::policy::*;
use dacapo::spec::{HookKind, Name};

use crate::bench::*;

fn rolling(at_a_time: usize) -> Operation {
    Operation::Rollout {
        cause: RolloutCause::Command(Command::Restart),
        at_a_time: NonZeroUsize::new(at_a_time).unwrap(),
    }
}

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
        bench.begin(Operation::Command { command: Command::Restart, wait: true }, "a");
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
fn a_rollout_takes_the_next_once_one_is_ready_and_halts_at_a_crash() {
    let mut bench = Bench::new("[process.w]\nreplicas = 5");
    bench.take_actions();
    bench.begin(rolling(2), "w:0 w:1 w:2 w:3 w:4");
    assert_eq!(bench.take_actions(), "stop w:0, stop w:1");
    bench.exit("w:0", 0);
    bench.pass(1.0);
    assert_eq!(bench.take_actions(), "start w:0, stop w:2");
    bench.exit("w:1", 0);
    bench.exit("w:1", 1);
    assert_eq!(bench.take_results(), "");
    bench.exit("w:2", 0);
    bench.pass(1.0);
    let result = bench.take_results();
    assert!(result.starts_with("cannot restart w:1") && result.ends_with("left 2 as they were"), "{result}");
    assert!(!bench.take_actions().contains("stop"));
}

#[test]
fn a_rollout_that_is_abandoned_takes_no_further_step() {
    let mut bench = Bench::new("[process.w]\nreplicas = 2");
    let id = bench.begin(rolling(1), "w:0 w:1");
    bench.operations.abandon(id);
    bench.take_actions();
    bench.exit("w:0", 0);
    bench.pass(5.0);
    assert_eq!(bench.take_actions(), "start w:0");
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
