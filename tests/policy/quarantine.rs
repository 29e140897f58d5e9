//! Finding the process that takes the node down.

use dacapo::policy::*;

use crate::bench::*;

/// Runs a node on which each culprit kills the keeper a second after it starts. Returns how often that happened.
fn run_until_calm(bench: &mut Bench, culprits: &[&str]) -> usize {
    let (mut losses, mut calm) = (0, 0);
    while calm < 1000 {
        let is_doomed = culprits.iter().any(|name| bench.process(name).run().is_some());
        bench.pass(1.0);
        calm += 1;
        if is_doomed {
            bench.lose_keeper();
            (losses, calm) = (losses + 1, 0);
            assert!(losses < 20, "the culprits are never found");
        }
    }
    losses
}

fn not_running(bench: &Bench) -> Vec<String> {
    let down = bench.core.processes().filter(|process| process.state() != State::Running);
    down.map(|process| format!("{} {}", process.name, process.state())).collect()
}

#[test]
fn the_culprits_are_quarantined_and_every_bystander_is_cleared() {
    let cases: [(u32, &[&str], usize); 5] =
        [(1, &["p:0"], 3), (5, &["p:3"], 3), (56, &["p:0"], 4), (200, &["p:77"], 5), (60, &["p:1", "p:42"], 9)];
    for (count, culprits, most_losses) in cases {
        let mut bench = Bench::new(&format!("[process.p]\nreplicas = {count}"));
        let losses = run_until_calm(&mut bench, culprits);
        assert!((3..=most_losses).contains(&losses), "{losses} losses among {count}");
        assert_eq!(not_running(&bench), culprits.iter().map(|name| format!("{name} Quarantined")).collect::<Vec<_>>());
        assert!(
            bench
                .core
                .processes()
                .all(|process| process.record.tally.strikes == 0 || process.state() == State::Quarantined)
        );
    }
}

#[test]
fn suspects_start_in_at_most_eight_groups_a_window_apart() {
    let mut bench = Bench::new("[process.p]\nreplicas = 16\nbackoff.max = 0");
    bench.lose_keeper();
    bench.lose_keeper();
    for group in 1..=8 {
        assert_eq!(16 - not_running(&bench).len(), 2 * group);
        bench.pass(10.0);
    }
}

#[test]
fn outliving_the_window_or_exiting_clears_strikes() {
    let remedies: [fn(&mut Bench); 2] = [|bench| bench.pass(10.0), |bench| bench.exit("a", 1)];
    for remedy in remedies {
        let mut bench = Bench::new("[process.a]\nbackoff.max = 0");
        for _ in 0..4 {
            bench.lose_keeper();
            remedy(&mut bench);
        }
        assert_eq!(bench.state("a"), "Running");
    }
}

#[test]
fn quarantine_lasts_until_an_operator_acts_and_can_be_turned_off() {
    for (settings, state) in
        [("", "Quarantined/KeeperLost"), ("quarantine.strikes = 0", "Running"), ("profile = 'kubelet'", "Running")]
    {
        let mut bench = Bench::new(&format!("[process.a]\nbackoff.max = 0\n{settings}"));
        (0..12).for_each(|_| bench.lose_keeper());
        assert_eq!(bench.state("a"), state, "{settings}");
        bench.command(Command::Reset, "a");
        assert_eq!(bench.state("a"), "Running");
    }
}

/// Loses the keeper until the process is quarantined.
fn quarantine(bench: &mut Bench, name: &str) {
    while !bench.state(name).starts_with("Quarantined") {
        if bench.process(name).run().is_some() { bench.lose_keeper() } else { bench.pass(1.0) }
    }
}

#[test]
fn a_retry_comes_twice_as_late_each_time_that_it_takes_the_node_down() {
    let mut bench = Bench::new("[process.a]\nbackoff.max = 0\nquarantine.retry = '1h'");
    for _ in 0..2 {
        quarantine(&mut bench, "a");
        for hours in [1.0, 2.0, 4.0, 8.0] {
            // A loss for which it is not to blame neither shortens the wait nor lengthens it.
            bench.pass(hours * 1800.0);
            bench.lose_keeper();
            bench.pass(hours * 1800.0 - 1.0);
            assert_eq!(bench.state("a"), "Quarantined/KeeperLost");
            assert!(bench.core.explain(&"a".into(), bench.now).unwrap().next.starts_with("It is tried again in 1s"));
            bench.pass(1.0);
            assert_eq!(bench.state("a"), "Running");
            bench.lose_keeper();
        }
        // Outliving the window starts the series again.
        bench.pass(16.0 * 3600.0 + 10.0);
        assert_eq!(bench.process("a").record.tally.strikes, 0);
    }
}

#[test]
fn those_whose_retries_come_together_are_tried_one_at_a_time() {
    let config = |retry| format!("[process.p]\nreplicas = 3\nbackoff.max = 0\nquarantine.retry = '{retry}'");
    let mut bench = Bench::new(&config("0s"));
    run_until_calm(&mut bench, &["p:0", "p:1", "p:2"]);
    assert_eq!(bench.core.deadline(), None);
    bench.take_actions();
    bench.reload(&config("10m"));
    assert_eq!(bench.take_actions(), "start p:0");
    bench.pass(10.0);
    assert_eq!(bench.take_actions(), "start p:1");
    bench.lose_keeper();
    assert_eq!(not_running(&bench), ["p:1 Quarantined"]);
}
