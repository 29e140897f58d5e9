//! Dependencies and pods.

use dacapo::policy::*;

use crate::bench::*;

const POD: &str = "
    process = { setup = {}, proxy = {}, agent = {}, app = { restart = 'OnFailure' } }
    [pod.p]
    init = ['setup']
    sidecars = ['proxy', 'agent']
    main = ['app']
";
const ALL: &str = "setup proxy agent app";

fn launched(toml: &str) -> Bench {
    let mut bench = Bench::new(toml);
    assert_eq!(
        (bench.take_actions().as_str(), bench.state("app").as_str()),
        ("start setup", "Pending/PodInitializing")
    );
    bench.exit("setup", 0);
    assert_eq!(bench.take_actions(), "start proxy, start agent, start app");
    bench
}

/// Each is asked to stop only once the one before has ended.
#[track_caller]
fn assert_stops(bench: &mut Bench, names: &str) {
    for name in names.split(' ') {
        assert_eq!(bench.take_actions(), format!("stop {name}"));
        bench.exit(name, 143);
    }
}

#[test]
fn sidecars_stop_last_and_in_reverse_and_never_decide_the_result() {
    let mut bench = launched(POD);
    bench.exit("proxy", 1);
    assert_eq!(bench.take_actions(), "start proxy");
    bench.exit("app", 0);
    assert_stops(&mut bench, "agent proxy");
    assert_eq!([bench.state("app"), bench.state("proxy")], ["Succeeded/Completed", "Succeeded/PodSucceeded"]);

    let mut bench = launched(POD);
    bench.send(Event::Shutdown);
    assert_stops(&mut bench, "app agent proxy");
    assert_eq!(bench.exit_status, Some(0));
}

#[test]
fn a_sidecar_may_start_among_the_init_steps() {
    let mut bench = Bench::new(&POD.replace("['setup']", "['proxy', 'setup']"));
    assert_eq!(bench.take_actions(), "start proxy, start setup");
}

#[test]
fn a_failed_init_step_fails_the_pod_and_an_essential_member_ends_the_daemon() {
    let mut bench = Bench::new(
        &POD.replace("setup = {}", "setup.restart = 'Never'").replace("app = {", "app = { essential = true,"),
    );
    bench.exit("setup", 3);
    assert_eq!((bench.state("app").as_str(), bench.exit_status), ("Failed/PodFailed", Some(1)));
}

#[test]
fn a_relaunch_is_no_way_around_back_off_or_limits() {
    let mut bench = launched(&format!("{}relaunch_after = 2", POD.replace("app = {", "app = { backoff_limit = 3,")));
    bench.exit("app", 1);
    assert_eq!(bench.take_actions(), "start app");
    bench.exit("app", 1);
    assert_stops(&mut bench, "agent proxy");
    bench.pass(9.0);
    assert_eq!((bench.take_actions().as_str(), bench.state("proxy").as_str()), ("", "Pending/PodRestart"));
    bench.pass(1.0);
    bench.exit("setup", 0);
    assert_eq!(bench.take_actions(), "start setup, start proxy, start agent, start app");
    bench.exit("app", 1);
    bench.pass(20.0);
    bench.take_actions();
    bench.exit("app", 1);
    assert_stops(&mut bench, "agent proxy");
    bench.lose_keeper();
    assert_eq!((bench.state("app").as_str(), bench.take_actions().as_str()), ("Failed/BackoffLimitExceeded", ""));

    bench.command(Command::Reset, "app");
    assert_eq!(bench.take_actions(), "start setup");
}

#[test]
fn a_rule_restarts_the_pod_under_any_policy() {
    let rules = "'Never', rules = [{ codes = [42], action = 'restart-pod' }]";
    let mut bench = launched(&POD.replace("'OnFailure'", rules));
    bench.exit("app", 42);
    assert_stops(&mut bench, "agent proxy");
    assert_eq!(bench.take_actions(), "start setup");
}

#[test]
fn a_pods_limit_counts_the_crashes_of_all_its_members() {
    let mut bench = Bench::new(
        "defaults.restart = 'Never'\nprocess = { a = {}, b = {} }\npod.p = { init = 'a', main = 'b', backoff_limit = 2 }",
    );
    for (name, code) in [("a", 1), ("a", 0), ("b", 1), ("a", 0), ("b", 1)] {
        bench.exit(name, code);
        bench.pass(60.0);
    }
    assert_eq!(bench.take_actions(), "start a, start a, start b, start a, start b");
    assert_eq!(bench.state("b"), "Failed/BackoffLimitExceeded");
}

#[test]
fn a_pods_timeout_spans_its_retries() {
    let mut bench = launched(&format!("{POD}timeout = 60"));
    bench.pass(50.0);
    bench.exit("app", 1);
    bench.take_actions();
    bench.pass(10.0);
    assert_stops(&mut bench, "app agent proxy");
    assert_eq!(bench.state("app"), "Failed/DeadlineExceeded");
}

#[test]
fn commands_to_a_whole_pod_go_through_its_init_steps() {
    let mut bench = launched(POD);
    bench.command(Command::Start, ALL);
    bench.command(Command::Restart, "app");
    assert_stops(&mut bench, "app");
    assert_eq!(bench.take_actions(), "start app");
    for commands in [&[Command::Restart][..], &[Command::Stop, Command::Start]] {
        commands.iter().for_each(|command| bench.command(*command, ALL));
        assert_stops(&mut bench, "app agent proxy");
        bench.exit("setup", 0);
        assert_eq!(bench.take_actions(), "start setup, start proxy, start agent, start app");
    }
    bench.lose_keeper();
    assert_eq!(bench.take_actions(), "start setup");
}

#[test]
fn a_dependency_holds_back_every_start_but_an_operators() {
    let mut bench = Bench::new(
        "process = { db = { replicas = 2, restart = 'Never' }, web.after.db = 'ready', cron.after.web = 'started' }",
    );
    assert_eq!(
        (bench.take_actions().as_str(), bench.state("web").as_str()),
        ("start db:0, start db:1", "Pending/WaitingForDependency")
    );
    bench.pass(1.0);
    assert_eq!(bench.take_actions(), "start web, start cron");
    bench.exit("db:1", 1);
    bench.exit("web", 1);
    bench.exit("cron", 1);
    assert_eq!([bench.state("web"), bench.state("cron")], ["Pending/DependencyFailed"; 2]);
    bench.command(Command::Start, "web");
    assert_eq!(bench.take_actions(), "start web, start cron");

    bench.reload("process.other = {}");
    assert_stops(&mut bench, "cron web db:0");
}

#[test]
fn pre_stop_uses_the_grace_period_and_leaves_two_seconds_of_it() {
    let mut bench = Bench::new("process.a = { hooks.pre_stop = 'x', stop.grace = 10 }");
    bench.command(Command::Stop, "a");
    bench.pass(9.9);
    assert_eq!((bench.take_actions().as_str(), bench.process("a").checks()), ("start a", vec![Check::PreStop]));
    bench.pass(0.1);
    assert_eq!(bench.take_actions(), "stop a");
    let deadline = bench.process("a").run().unwrap().ending.as_ref().unwrap().deadline;
    assert_eq!(deadline.since(bench.now.time), seconds(2.0));
}

#[test]
fn the_replicas_of_a_job_take_turns_and_share_its_limit() {
    let mut bench = Bench::new(
        "process.a.restart = 'OnFailure'\npod.p = { main = 'a', replicas = 4, parallelism = 2, backoff_limit = 1 }",
    );
    assert_eq!(
        (bench.take_actions().as_str(), bench.state("a:2").as_str()),
        ("start a:0, start a:1", "Pending/WaitingForTurn")
    );
    bench.exit("a:0", 0);
    bench.exit("a:1", 1);
    assert_eq!(bench.take_actions(), "start a:2, start a:1");
    bench.exit("a:2", 1);
    assert_stops(&mut bench, "a:1");
    assert_eq!([bench.state("a:0"), bench.state("a:3")], ["Succeeded/Completed", "Failed/BackoffLimitExceeded"]);
    assert_eq!(bench.take_actions(), "");
}
