//! The core's cost grows with the work and no faster, in any shape.
//!
//! A scan allocates nothing and the core counts nothing, so the measure is this thread's CPU time, which load on the
//! machine hardly changes. The bound is three times a linear cost, and a fifth of a quadratic one.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use dacapo::policy::*;
use dacapo::spec::{Name, Spec};
use rustix::time::{ClockId, clock_gettime};

use crate::bench::*;

const FEW: usize = 100;
const SCALE: usize = 16;

/// `toml` makes a config of some size, and `work` is given a core that has just started with it.
#[track_caller]
fn assert_linear(toml: impl Fn(usize) -> String, work: impl Fn(&mut Bench)) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let cost = |spec: Arc<Spec>| {
        let before = cpu_time();
        work(&mut Bench::from(Now::default(), Resume::fresh(spec, Mode::Daemon)));
        cpu_time() - before
    };
    let [few, many] = [FEW, FEW * SCALE].map(|size| cost(spec(&toml(size))));
    let ratio = many.div_duration_f64(few);
    println!("{few:?} and {many:?}: {ratio:.1} times");
    assert!(ratio < 3.0 * SCALE as f64, "{SCALE} times the processes cost {ratio:.0} times as much");
}

fn each(size: usize, line: impl Fn(usize) -> String) -> String {
    (0..size).map(line).collect()
}

fn names(bench: &Bench) -> Vec<Name> {
    bench.core.processes().map(|process| process.name.clone()).collect()
}

/// Ends each run as soon as the core has taken this action for it, until it takes no more.
fn exit_on(bench: &mut Bench, action: &str, code: i32) {
    while !bench.actions.is_empty() {
        for taken in std::mem::take(&mut bench.actions) {
            if let Some(name) = taken.strip_prefix(action).filter(|name| bench.process(name).run().is_some()) {
                bench.exit(name, code);
            }
        }
    }
}

fn look_at_all(bench: &Bench) {
    let names = names(bench);
    assert_eq!(bench.core.explanations(&names, bench.now).len(), names.len());
}

fn begin_for_all(bench: &mut Bench, operation: Operation) {
    bench.begin(operation, &names(bench).join(" "));
}

fn lose_controller(bench: &mut Bench) {
    let reload = Some(Reload { number: bench.core.node().last_reload, mode: ReloadMode::AtOnce });
    let resume = Resume { saved: bench.core.saved(), reload, ..Resume::fresh(bench.core.spec().clone(), Mode::Daemon) };
    *bench = Bench::from(bench.now, resume);
}

/// A life for processes that are ready at once.
fn live_and_shut_down(bench: &mut Bench) {
    look_at_all(bench);
    begin_for_all(bench, Operation::Wait(None));
    let spec = bench.core.spec().clone();
    assert_eq!(bench.core.plan(&spec), ReloadPlan::default());
    bench.reload_as(spec, ReloadMode::AtOnce);
    begin_for_all(bench, Operation::RollingRestart { at_a_time: NonZeroUsize::MIN, until: Until::InEffect });
    exit_on(bench, "stop ", 0);
    assert_eq!(bench.take_results(), "okok");
    bench.send(Event::Shutdown);
    look_at_all(bench);
    lose_controller(bench);
    exit_on(bench, "stop ", 0);
    assert_eq!(bench.exit_status, Some(0));
}

const READY: &str = "defaults.ready_after = 0\n";

#[test]
#[ignore = "it is part of the benchmark"]
fn replicas_after_replicas() {
    let toml = |size| {
        format!("{READY}process.db.replicas = {size}\nprocess.web = {{ replicas = {size}, after.db = 'ready' }}")
    };
    assert_linear(toml, live_and_shut_down);
}

#[test]
#[ignore = "it is part of the benchmark"]
fn replicas_that_wait_for_crashing_replicas() {
    let toml =
        |size| format!("process.db.replicas = {size}\nprocess.web = {{ replicas = {size}, after.db = 'ready' }}");
    assert_linear(toml, |bench| {
        for name in names(bench).iter().rev().filter(|name| name.starts_with("db")) {
            bench.exit(name, 1);
        }
        look_at_all(bench);
        assert_eq!(bench.state("web:0"), "Pending/WaitingForDependency");
        bench.pass(5000.0);
        assert_eq!(bench.state("web:0"), "Running");
    });
}

/// The bench reports each start by recursion, so these come up by their age.
#[test]
#[ignore = "it is part of the benchmark"]
fn a_chain() {
    let link = |index| format!("process.p{}.after.p{index} = 'ready'\n", index + 1);
    assert_linear(
        |size| format!("process.p0 = {{}}\n{}", each(size, link)),
        |bench| {
            bench.command(Command::Stop, "p0");
            bench.exit("p0", 0);
            assert_eq!(bench.state(&format!("p{FEW}")), "Pending/DependencyFailed");
            bench.command(Command::Start, "p0");
            bench.pass(5000.0);
            for name in names(bench) {
                bench.command(Command::Restart, &name);
                bench.exit(&name, 0);
            }
            begin_for_all(bench, Operation::Command { command: Command::Stop, until: Until::InEffect });
            exit_on(bench, "stop ", 0);
            assert_eq!(bench.take_results(), "ok");
        },
    );
}

#[test]
#[ignore = "it is part of the benchmark"]
fn replicas_that_stop_behind_an_idle_chain() {
    let link = |index| format!("process.p{}.after.p{index} = 'ready'\n", index + 1);
    assert_linear(
        |size| format!("process.p0.replicas = {size}\n{}process.tail.after.p{size} = 'ready'", each(size, link)),
        |bench| {
            bench.pass(5000.0);
            let heads: Vec<Name> = names(bench).into_iter().filter(|name| name.starts_with("p0")).collect();
            bench.command(Command::Stop, &format!("tail {}", heads.join(" ")));
            look_at_all(bench);
            exit_on(bench, "stop ", 0);
            assert_eq!(bench.state("p0:0"), "Stopped/Requested");
        },
    );
}

#[test]
#[ignore = "it is part of the benchmark"]
fn many_commands_that_wait_at_once() {
    assert_linear(
        |size| format!("process.a.replicas = {size}"),
        |bench| {
            for name in names(bench) {
                bench.begin(Operation::Command { command: Command::Restart, until: Until::InEffect }, &name);
            }
            exit_on(bench, "stop ", 0);
            bench.pass(5.0);
            assert_eq!(bench.take_results(), "ok".repeat(names(bench).len()));
        },
    );
}

#[test]
#[ignore = "it is part of the benchmark"]
fn one_after_many() {
    let pair = |index| format!("process.p{index}.restart = 'Never'\nprocess.last.after.p{index} = 'succeeded'\n");
    assert_linear(
        |size| each(size, pair),
        |bench| {
            names(bench)[1..].iter().rev().for_each(|name| bench.exit(name, 0));
            assert_eq!(bench.state("last"), "Running");
        },
    );
}

fn pod(size: usize, list: &str, rest: &str) -> String {
    let processes = each(size, |index| format!("process.p{index} = {{}}\n"));
    format!(
        "{READY}{processes}process.m = {{}}\npod.p = {{ {list} = [{}], {rest} }}",
        each(size, |index| format!("'p{index}',"))
    )
}

#[test]
#[ignore = "it is part of the benchmark"]
fn a_pod_of_many_members() {
    assert_linear(|size| pod(size, "main", "sidecars = ['m']"), live_and_shut_down);
}

#[test]
#[ignore = "it is part of the benchmark"]
fn a_pod_of_many_init_steps() {
    assert_linear(
        |size| pod(size, "init", "main = 'm'"),
        |bench| {
            look_at_all(bench);
            while bench.state("m") != "Running" {
                let actions = bench.take_actions();
                bench.exit(actions.strip_prefix("start ").unwrap(), 0);
            }
        },
    );
}

#[test]
#[ignore = "it is part of the benchmark"]
fn a_job_of_many_replicas() {
    let toml = |size| {
        format!(
            "process.a.restart = 'Never'\npod.p = {{ main = 'a', replicas = {size}, parallelism = 4, backoff_limit = 6 }}"
        )
    };
    for (code, state) in [(0, State::Succeeded), (1, State::Failed)] {
        assert_linear(toml, |bench| {
            for _ in 0..10 {
                exit_on(bench, "start ", code);
                bench.pass(300.0);
            }
            look_at_all(bench);
            assert!(bench.core.processes().all(|process| process.state() == state));
        });
    }
}

#[test]
#[ignore = "it is part of the benchmark"]
fn schedules_that_are_due_together() {
    assert_linear(
        |size| each(size, |index| format!("process.p{index}.schedule.cron = '@every 1m'\n")),
        |bench| {
            bench.pass(61.0);
            exit_on(bench, "start ", 0);
            assert!(bench.core.processes().all(|process| process.state() == State::Succeeded));
        },
    );
}

#[test]
#[ignore = "it is part of the benchmark"]
fn suspects_on_trial() {
    assert_linear(
        |size| format!("process.a.replicas = {size}"),
        |bench| {
            bench.lose_keeper();
            bench.pass(5.0);
            bench.lose_keeper();
            bench.pass(10.0);
            assert!(names(bench).iter().any(|name| bench.state(name) == "Pending/QuarantineTrial"));
            bench.pass(200.0);
            assert!(bench.core.processes().all(Process::is_ready));
        },
    );
}
