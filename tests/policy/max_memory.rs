//! When a run that is above `max_memory` is restarted.

use dacapo::policy::{CheckResult, Command, Event};

use crate::bench::Bench;

/// Reports this many MiB for each process every 2 s, until one is stopped. Returns the seconds that have passed.
fn use_memory(bench: &mut Bench, names: &str, mebibytes: u64, most_seconds: u32) -> Option<u32> {
    (0..=most_seconds).step_by(2).find(|_| {
        for name in names.split(' ') {
            let run = bench.process(name).record.runs;
            bench.send(Event::Checked { name: name.into(), run, result: CheckResult::Memory(mebibytes << 20) });
        }
        let is_stopping = names.split(' ').any(|name| bench.state(name) == "Stopping/MemoryReached");
        if !is_stopping {
            bench.pass(2.0);
        }
        is_stopping
    })
}

#[test]
fn spikes_are_let_pass_and_restarts_that_do_not_help_are_paced() {
    let mut bench = Bench::new("process.w.max_memory = '10MiB'");
    for mebibytes in [20, 5, 20, 5] {
        assert_eq!(use_memory(&mut bench, "w", mebibytes, 6), None);
    }
    for seconds in [8, 20, 40, 80, 160, 320, 600, 600] {
        assert_eq!(use_memory(&mut bench, "w", 20, 1000), Some(seconds));
        bench.exit("w", 0);
    }
    assert_eq!(use_memory(&mut bench, "w", 5, 60), None);
    assert_eq!(use_memory(&mut bench, "w", 20, 1000), Some(8));
}

#[test]
fn replicas_go_one_at_a_time_and_a_raised_limit_spares_the_rest() {
    let config = "process.w = { replicas = 3, max_memory = '10MiB', ready_after = 5 }";
    let mut bench = Bench::new(config);
    bench.take_actions();
    use_memory(&mut bench, "w:0 w:1 w:2", 20, 8);
    assert_eq!(bench.take_actions(), "stop w:0");
    bench.exit("w:0", 0);
    bench.pass(4.9);
    assert_eq!(bench.take_actions(), "start w:0");
    bench.pass(0.1);
    assert_eq!(bench.take_actions(), "stop w:1");
    bench.reload(&config.replace("10MiB", "30MiB"));
    bench.exit("w:1", 0);
    bench.pass(10.0);
    assert_eq!(bench.take_actions(), "start w:1");
}

#[test]
fn a_replica_that_is_above_it_again_before_it_is_ready_keeps_its_turn() {
    let mut bench = Bench::new("process.w = { replicas = 2, max_memory = '10MiB', ready_after = 30 }");
    bench.pass(30.0);
    for (seconds, stop) in [(8, "stop w:0"), (20, "stop w:0"), (30, "stop w:1")] {
        bench.take_actions();
        assert_eq!(use_memory(&mut bench, "w:0 w:1", 20, 100), Some(seconds));
        assert_eq!(bench.take_actions(), stop);
        bench.exit(&stop["stop ".len()..], 0);
    }
}

#[test]
fn a_long_run_below_it_ends_the_pacing_however_it_ends() {
    let mut bench = Bench::new("process.w.max_memory = '10MiB'");
    for seconds in [8, 20, 40] {
        assert_eq!(use_memory(&mut bench, "w", 20, 100), Some(seconds));
        bench.exit("w", 0);
    }
    bench.pass(3600.0);
    bench.exit("w", 0);
    assert_eq!(use_memory(&mut bench, "w", 20, 100), Some(8));
}

#[test]
fn a_restart_that_waits_for_a_dependency_is_called_off_once_it_is_not_needed() {
    let config = "process = { db = {}, w = { max_memory = '10MiB', after = { db = 'started' } } }";
    for is_raised in [false, true] {
        let mut bench = Bench::new(config);
        bench.command(Command::Stop, "db");
        bench.exit("db", 0);
        assert_eq!(use_memory(&mut bench, "w", 20, 10), None);
        assert!(bench.process("w").record.pending_restart.is_some());
        if is_raised {
            bench.reload(&config.replace("10MiB", "30MiB"));
        } else {
            use_memory(&mut bench, "w", 5, 0);
        }
        bench.command(Command::Start, "db");
        bench.pass(10.0);
        assert_eq!((bench.state("w").as_str(), bench.process("w").record.runs), ("Running", 1));
    }
}
