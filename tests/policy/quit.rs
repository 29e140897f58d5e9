//! What follows a QUIT that `dacapo run` has forwarded.

use dacapo::policy::*;
use dacapo::spec::Signal;

use crate::bench::*;

fn wrapper() -> Bench {
    Bench::from(
        Now::default(),
        Resume::fresh(spec("process.main = { essential = true, stop.grace = 30 }"), Mode::Wrapper),
    )
}

#[test]
fn only_a_command_that_ends_on_quit_stays_ended() {
    let cases = [
        (0.0, Termination::Code(0), Some(0)),
        (30.0, Termination::Code(3), Some(3)),
        (1.0, Termination::Signal(Signal(libc::SIGQUIT)), Some(131)),
        (1.0, Termination::Signal(Signal::KILL), None),
        (31.0, Termination::Code(1), None),
        (31.0, Termination::Code(0), None),
    ];
    for (after, end, status) in cases {
        let mut bench = wrapper();
        bench.send(Event::Quit("main".into()));
        bench.pass(after);
        bench.end("main", end.clone());
        bench.pass(5.0);
        let runs = if status.is_some() { 1 } else { 2 };
        assert_eq!((bench.exit_status, bench.process("main").record.runs), (status, runs), "{end:?} after {after}");
    }
}

#[test]
fn quit_during_a_back_off_shuts_down() {
    let mut bench = wrapper();
    bench.exit("main", 4);
    bench.exit("main", 4);
    bench.send(Event::Quit("main".into()));
    assert_eq!(bench.exit_status, Some(4));
}
