//! Probes that dacapo could not make.

use dacapo::policy::ProbeResult::{Failed, Inconclusive, Passed};
use dacapo::policy::*;
use dacapo::spec::ProbeKind::{self, Liveness, Readiness};

use crate::bench::*;

fn probed(bench: &mut Bench, kind: ProbeKind, result: fn(String) -> ProbeResult) {
    bench.send(Event::Checked { name: "a".into(), run: 1, result: CheckResult::Probe(kind, result(String::new())) });
}

#[test]
fn an_inconclusive_probe_neither_adds_to_a_streak_nor_ends_it() {
    let mut bench = Bench::new("process.a = { command = 'x', probe.liveness = { tcp = 1, failures = 2 } }");
    probed(&mut bench, Liveness, Failed);
    (0..5).for_each(|_| probed(&mut bench, Liveness, Inconclusive));
    assert_eq!((bench.process("a").state(), bench.process("a").inconclusive_probes().count()), (State::Running, 1));
    probed(&mut bench, Liveness, Failed);
    assert_eq!(bench.state("a"), "Stopping/ProbeFailed");
}

#[test]
fn the_startup_timeout_stands_still_while_a_probe_is_inconclusive() {
    for (last, state) in [(Failed as fn(_) -> _, State::Stopping), (Passed, State::Running)] {
        let mut bench = Bench::new("process.a = { command = 'x', startup_timeout = 10, probe.readiness.tcp = 1 }");
        bench.pass(0.5);
        probed(&mut bench, Readiness, Inconclusive);
        bench.pass(50.0);
        probed(&mut bench, Readiness, Failed);
        bench.pass(3.5);
        probed(&mut bench, Readiness, Inconclusive);
        bench.pass(100.0);
        probed(&mut bench, Readiness, last);
        bench.pass(5.9);
        assert_eq!(bench.process("a").state(), State::Running);
        bench.pass(0.1);
        assert_eq!(bench.process("a").state(), state);
    }
}
