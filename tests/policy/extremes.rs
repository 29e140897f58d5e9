//! The longest times, and processes that `simulate` has to do without the world for.

use dacapo::policy::Time;
use dacapo::policy::simulate::{is_cut_short, parse_exits, timeline};

use crate::bench::*;

/// The number of rows, and whether runs were left out.
fn simulate(settings: &str, exits: &str) -> (usize, bool) {
    let (spec, script) = (spec(&format!("[kubernetes]\n[process.a]\n{settings}")), parse_exits(exits).unwrap());
    let rows = timeline(&spec.daemon, &spec.processes["a"], &script);
    (rows.len(), is_cut_short(&rows, &script))
}

#[test]
fn a_simulation_ends_before_the_timeline_does() {
    assert_eq!(simulate("", "1@3650d*40"), (26, true));
    assert_eq!(simulate("loop.delay = '3650d'", "0@3650d*100000"), (13, true));
    assert_eq!(simulate("backoff = { first = '3650d', initial = '3650d', max = '3650d' }", "1*100000"), (26, true));
    assert_eq!(simulate("loop.min_period = 0\nbackoff.max = 0\nflap.crashes = 0", "0*500,1*500"), (1000, false));
}

#[test]
fn an_image_or_a_lease_is_taken_to_come_at_once() {
    for settings in ["image = 'oci:/layout'\npull = 'Always'", "singleton.lease = 'l'"] {
        assert_eq!(simulate(settings, "1*3"), (3, false));
    }
}

#[test]
fn no_timer_stays_due_at_the_end_of_the_timeline() {
    let mut bench = Bench::new("process.a = {}");
    bench.now.time = Time::LAST;
    for _ in 0..2 {
        bench.exit("a", 1);
        assert_eq!(bench.core.deadline(), None);
    }
}
