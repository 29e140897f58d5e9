//! What must hold under any settings and any exits. A failure prints its seed.

use dacapo::policy::simulate::{Scripted, timeline};
use dacapo::policy::*;
use fastrand::Rng;

use crate::bench::*;

const SEEDS: u64 = 400;

fn settings(rng: &mut Rng) -> String {
    let mut one_of = |choices: &[&str]| rng.choice(choices).unwrap().to_string();
    [
        one_of(&["restart = 'Always'", "restart = 'Always'", "restart = 'OnFailure'", "restart = 'Never'"]),
        one_of(&["", "", "", "profile = 'kubelet'"]),
        one_of(&[
            "",
            "backoff = { first = 1, initial = 2, factor = 3, max = 50, reset_after = 20 }",
            "backoff.max = 0",
        ]),
        one_of(&["", "loop.min_period = 0", "loop = { min_period = 2, max_period = 30, delay = 1 }"]),
        one_of(&["", "flap = { crashes = 3, window = 10, cooldown = 40 }", "flap.crashes = 0"]),
        one_of(&["", "", "max_restarts = 0", "max_restarts = 7"]),
        one_of(&["", "", "backoff_limit = 0", "backoff_limit = 4"]),
    ]
    .join("\n")
}

fn script(rng: &mut Rng) -> Vec<Scripted> {
    let crashiness = rng.f64();
    (0..30)
        .map(|_| Scripted {
            code: u8::from(rng.f64() < crashiness),
            length: seconds(*rng.choice(&[0.0, 0.5, 5.0, 700.0]).unwrap()),
        })
        .collect()
}

#[test]
fn no_limit_is_exceeded_and_every_wait_ends() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let spec = spec(&format!("[process.a]\n{}", settings(&mut rng)));
        let process = &spec.processes["a"];
        let rows = timeline(&spec.daemon, process, &script(&mut rng));
        assert!(process.max_restarts.is_none_or(|limit| rows.len() <= limit as usize + 1), "seed {seed}");
        let longest = process
            .backoff
            .max
            .max(process.flap.cooldown)
            .max(process.pace.max_period.unwrap_or(process.pace.min_period));
        let mut crashes = 0;
        for row in &rows {
            let forgiven = row.length > process.backoff.reset_after && process.restart == dacapo::spec::Restart::Always;
            crashes = if row.outcome == Outcome::Clean {
                0
            } else if forgiven {
                1
            } else {
                crashes + 1
            };
            assert!(
                process.backoff_limit.is_none_or(|limit| crashes <= limit || row.state == State::Failed),
                "seed {seed}"
            );
            assert!(row.delay.map_or(row.state.is_final(), |delay| delay <= longest), "seed {seed}: {row:?}");
        }
    }
}

#[test]
fn a_clean_exit_never_lengthens_a_back_off() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let spec = spec("[process.a]\nflap.crashes = 0");
        let mut script = script(&mut rng);
        let backoffs = |script: &[Scripted]| -> Vec<_> {
            timeline(&spec.daemon, &spec.processes["a"], script)
                .into_iter()
                .filter(|row| row.outcome == Outcome::Crash)
                .map(|row| row.delay)
                .collect()
        };
        let before = backoffs(&script);
        script.insert(rng.usize(..script.len()), Scripted { code: 0, length: seconds(rng.f64()) });
        assert!(backoffs(&script).iter().zip(&before).all(|(after, before)| after <= before), "seed {seed}");
    }
}

#[test]
fn whatever_happens_a_process_never_has_two_live_runs_and_a_stop_holds() {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let config = |rng: &mut Rng| format!("[process.a]\nenv.V = {}\n{}", rng.u8(..2), settings(rng));
        let mut bench = Bench::new(&config(&mut rng));
        let (mut is_live, mut is_stopped) = (false, false);
        for _ in 0..40 {
            for _ in bench.actions.drain(..).filter(|order| order == "start a") {
                assert!(!is_live && !is_stopped, "seed {seed}");
                is_live = true;
            }
            match rng.u8(..10) {
                0..4 if is_live => {
                    is_live = false;
                    bench.exit("a", rng.i32(0..2));
                }
                4 | 5 => {
                    let command =
                        rng.choice([Command::Start, Command::Stop, Command::Restart, Command::Reset]).unwrap();
                    is_stopped = command == Command::Stop || (is_stopped && command == Command::Reset);
                    bench.command(command, "a");
                }
                6 => bench.reload(&if rng.u8(..4) == 0 { String::new() } else { config(&mut rng) }),
                7 => {
                    is_live = false;
                    bench.lose_keeper();
                }
                _ => bench.pass(rng.f64() * 30.0),
            }
        }
    }
}
