//! Starts that are granted ahead of time.

use dacapo::policy::*;
use fastrand::Rng;

use crate::bench::Bench;

const LOOP: &str = "[process.work]\nloop.min_period = 0\n";

fn grant(bench: &Bench) -> Option<Start> {
    bench.core.grant_after("work", bench.process("work").record.runs)
}

#[test]
fn only_a_start_that_nothing_but_a_command_can_prevent_is_granted() {
    for settings in ["", "essential = true", "backoff_limit = 0", "nice = 5", "log.to = 'none'"] {
        assert_eq!(grant(&Bench::new(&format!("{LOOP}{settings}"))).map(|start| start.run), Some(2), "{settings}");
    }
    let obstacles = [
        "max_restarts = 5",
        "restart = 'OnFailure'",
        "profile = 'kubelet'",
        "success_codes = [3]",
        "loop.delay = '1ms'",
        "timeout = 5",
        "max_memory = '1GiB'",
        "probe.liveness.tcp = 1",
        "hooks.post_stop = 'x'",
        "env_file = 'variables'",
        "user = 'nobody'",
        "resources.pids = 9",
        "after.other = 'started'\n[process.other]",
        "[process.other]\nessential = true",
    ];
    for settings in obstacles {
        assert!(grant(&Bench::new(&format!("{LOOP}{settings}"))).is_none(), "{settings}");
    }
    assert!(grant(&Bench::new("[process.work]")).is_none());
}

#[test]
fn whatever_else_happens_a_clean_exit_is_followed_by_the_granted_start() {
    let configs = ["command = 'one'", "command = 'two'", "max_restarts = 2", "restart = 'Never'"]
        .map(|work| crate::bench::spec(&format!("process.other.flap.crashes = 2\n{LOOP}{work}")));
    let rolling = ReloadMode::Rolling { at_a_time: std::num::NonZeroUsize::MIN, on_halt: OnHalt::Stay };
    let mut grants = 0;
    for seed in 0..300 {
        let (mut rng, mut bench) = (Rng::with_seed(seed), Bench::new(&format!("[process.other]\n{LOOP}")));
        for _ in 0..40 {
            match rng.u8(..8) {
                0 => bench.reload_as(rng.choice(&configs).unwrap().clone(), ReloadMode::AtOnce),
                1 => bench.reload_as(rng.choice(&configs).unwrap().clone(), rolling),
                2 => bench.command(rng.choice([Command::Stop, Command::Start, Command::Restart]).unwrap(), "work"),
                3 => bench.lose_keeper(),
                _ => {}
            }
            let granted = grant(&bench);
            bench.take_actions();
            bench.pass(rng.f64() * 100.0);
            if bench.process("other").run().is_some() {
                bench.exit("other", rng.i32(0..2));
            }
            let Some(granted) = granted else {
                if bench.process("work").run().is_some() {
                    bench.exit("work", rng.i32(0..2));
                }
                continue;
            };
            assert!(!bench.take_actions().contains("work"), "seed {seed}");
            bench.exit("work", 0);
            assert!(bench.take_actions().contains("start work"), "seed {seed}");
            let work = bench.process("work");
            assert_eq!((work.record.runs, &work.spec), (granted.run, &granted.spec), "seed {seed}");
            grants += 1;
        }
    }
    assert!(grants > 1000, "{grants}");
}
