//! When a run that is above `max_memory` is restarted.

use dacapo::policy::{CheckResult, Event};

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
    assert_eq!(bench.take_actions(), "");
    bench.pass(0.1);
    assert_eq!(bench.take_actions(), "stop w:1");
    bench.reload(&config.replace("10MiB", "30MiB"));
    bench.exit("w:1", 0);
    bench.pass(10.0);
    assert_eq!(bench.take_actions(), "");
}
