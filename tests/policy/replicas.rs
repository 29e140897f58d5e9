//! The replicas of a StatefulSet, and those of a work queue.

use std::num::NonZeroUsize;
use std::sync::Arc;

use dacapo::config::{Input, Origin, ReportStyle, Source};
use dacapo::policy::*;
use dacapo::spec::Spec;

use crate::bench::*;

fn workload(kind: &str, fields: &str, restart: &str, containers: &str) -> Arc<Spec> {
    let text = format!(
        "{{kind: {kind}, metadata: {{name: w, annotations: {{dacapo/runtime: host}}}}, spec: {{{fields},
          template: {{spec: {{restartPolicy: {restart}, containers: [{containers}]}}}}}}}}"
    );
    let source = Source { path: "/test.yaml".into(), text };
    let loaded =
        Input::new(Origin::Files { path: source.path.clone(), sources: vec![source], is_pid_one: false }).replay();
    Arc::new(loaded.spec.unwrap_or_else(|| panic!("{}", loaded.report.render(ReportStyle::Plain))))
}

fn set(fields: &str, command: &str) -> Arc<Spec> {
    workload("StatefulSet", fields, "Always", &format!("{{name: c, command: [{command}]}}"))
}

fn start(spec: Arc<Spec>) -> Bench {
    Bench::from(Now::default(), Resume::fresh(spec, Mode::Daemon))
}

fn three_ready() -> Bench {
    let mut bench = start(set("replicas: 3", "x"));
    assert_eq!(bench.state("w.c:2"), "Pending/WaitingForDependency");
    for index in 0..3 {
        assert_eq!(bench.take_actions(), format!("start w.c:{index}"));
        bench.pass(1.0);
    }
    bench
}

#[test]
fn a_stateful_set_starts_in_order_and_stops_in_reverse() {
    let mut bench = three_ready();
    bench.send(Event::Shutdown);
    for name in ["w.c:2", "w.c:1", "w.c:0"] {
        assert_eq!(bench.take_actions(), format!("stop {name}"));
        bench.exit(name, 143);
    }
    let mut bench = three_ready();
    bench.reload_as(set("replicas: 1", "x"), ReloadMode::AtOnce);
    for name in ["w.c:2", "w.c:1"] {
        assert_eq!(bench.take_actions(), format!("stop {name}"));
        bench.exit(name, 143);
    }
    let mut parallel = start(set("replicas: 2, podManagementPolicy: Parallel", "x"));
    assert_eq!(parallel.take_actions(), "start w.c:0, start w.c:1");
}

#[test]
fn the_order_holds_up_no_replica_that_has_run() {
    let mut bench = three_ready();
    bench.command(Command::Stop, "w.c:0");
    bench.exit("w.c:0", 143);
    bench.take_actions();
    bench.exit("w.c:1", 1);
    assert_eq!(bench.take_actions(), "start w.c:1");

    let mut bench = three_ready();
    bench.lose_keeper();
    bench.pass(0.5);
    assert_eq!(["w.c:0", "w.c:1", "w.c:2"].map(|name| bench.process(name).record.runs), [2; 3]);
}

#[test]
fn a_rollout_mends_a_set_whose_first_replica_was_never_ready() {
    let mut bench = start(set("replicas: 2", "broken"));
    bench.exit("w.c:0", 1);
    bench.exit("w.c:0", 1);
    bench.reload_as(
        set("replicas: 3", "x"),
        ReloadMode::Rolling { at_a_time: NonZeroUsize::MIN, on_halt: OnHalt::Stay },
    );
    bench.pass(30.0);
    assert!(["w.c:0", "w.c:1", "w.c:2"].iter().all(|name| bench.process(name).is_ready()), "{:?}", bench.steps);
}

#[test]
fn a_rollout_restarts_an_unready_replica_before_it_waits_for_those_behind_it() {
    let probed = |fields, command| {
        let server = format!("{{name: c, command: [{command}], readinessProbe: {{tcpSocket: {{port: 1}}}}}}");
        workload("StatefulSet", fields, "Always", &server)
    };
    let mut bench = start(probed("replicas: 2", "broken"));
    bench.pass(5.0);
    bench.take_actions();
    bench.reload_as(
        probed("replicas: 3", "x"),
        ReloadMode::Rolling { at_a_time: NonZeroUsize::MIN, on_halt: OnHalt::Stay },
    );
    assert_eq!(bench.take_actions(), "stop w.c:0");
}

#[test]
fn a_replica_that_exits_clean_before_it_is_ready_holds_up_no_other() {
    for restart in ["Always", "Never"] {
        let mut bench = start(workload("StatefulSet", "replicas: 2", restart, "{name: c, command: [x]}"));
        bench.exit("w.c:0", 0);
        assert_eq!(bench.state("w.c:1"), "Running", "{restart}");
    }
    let server = "{name: c, command: [x], readinessProbe: {tcpSocket: {port: 1}}}";
    let mut bench = start(workload("StatefulSet", "replicas: 2", "Always", server));
    bench.exit("w.c:0", 0);
    assert_eq!(bench.state("w.c:1"), "Pending/WaitingForDependency");
}

#[test]
fn starting_one_member_of_a_waiting_replica_leaves_no_other_behind() {
    let containers = "{name: a, command: [x]}, {name: b, command: [x]}";
    let mut bench = start(workload("StatefulSet", "replicas: 2", "Always", containers));
    bench.command(Command::Start, "w.a:1");
    bench.pass(5.0);
    assert_eq!(bench.state("w.b:1"), "Running");
}

#[test]
fn a_new_daemon_keeps_the_order_of_replicas_that_have_not_run() {
    let mut bench = start(set("replicas: 3", "x"));
    bench.pass(1.0);
    bench.lose_keeper();
    assert_eq!(bench.state("w.c:2"), "Pending/WaitingForDependency");
    bench.pass(60.0);
    assert!(bench.process("w.c:2").is_ready());
}

#[test]
fn a_work_queue_that_is_started_again_replaces_its_pods_again() {
    let mut bench = start(workload("Job", "parallelism: 2", "Never", "{name: c, command: [x]}"));
    bench.exit("w.c:0", 0);
    bench.exit("w.c:1", 1);
    bench.lose_keeper();
    bench.pass(60.0);
    assert_eq!(bench.take_actions(), "");
    bench.command(Command::Start, "w.c:0 w.c:1");
    assert_eq!(bench.take_actions(), "start w.c:0, start w.c:1");
    bench.exit("w.c:1", 1);
    assert_eq!(bench.take_actions(), "start w.c:1");
}

#[test]
fn a_work_queue_replaces_no_pod_once_one_has_succeeded() {
    let job = |fields| start(workload("Job", fields, "Never", "{name: c, command: [x]}"));
    let mut bench = job("parallelism: 3");
    assert_eq!(bench.take_actions(), "start w.c:0, start w.c:1, start w.c:2");
    bench.exit("w.c:1", 1);
    assert_eq!(bench.take_actions(), "start w.c:1");
    bench.exit("w.c:1", 1);
    bench.exit("w.c:0", 0);
    assert_eq!([bench.state("w.c:1"), bench.state("w.c:2")], ["Succeeded/PodSucceeded", "Running"]);
    bench.exit("w.c:2", 1);
    bench.pass(600.0);
    assert_eq!([bench.take_actions(), bench.state("w.c:2")], ["", "Succeeded/PodSucceeded"]);

    let mut bench = job("parallelism: 2, completions: 2");
    bench.exit("w.c:0", 0);
    bench.take_actions();
    bench.exit("w.c:1", 1);
    assert_eq!(bench.take_actions(), "start w.c:1");

    let mut bench = job("parallelism: 2, backoffLimit: 0");
    bench.exit("w.c:0", 0);
    bench.exit("w.c:1", 1);
    assert_eq!(bench.state("w.c:1"), "Failed/BackoffLimitExceeded");
}
