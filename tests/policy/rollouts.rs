//! Rollouts, rollbacks, and the other restarts that must not take down what serves.

use std::num::NonZeroUsize;

use dacapo::policy::*;

use crate::bench::*;

const ONE_BY_ONE: ReloadMode = ReloadMode::Rolling { at_a_time: NonZeroUsize::MIN, on_halt: OnHalt::Stay };
const OR_BACK: ReloadMode = ReloadMode::Rolling { at_a_time: NonZeroUsize::MIN, on_halt: OnHalt::RollBack };

fn web(command: &str) -> String {
    format!("process.w = {{ replicas = 3, command = '{command}' }}\n")
}

fn app(migration: &str, command: &str) -> String {
    format!(
        "process.m = {{ restart = 'Never', command = '{migration}' }}
         process.w = {{ replicas = 2, command = '{command}', after.m = 'succeeded' }}\n"
    )
}

fn pods(step: &str) -> String {
    format!("pod.p = {{ init = 'i', main = 'a', replicas = 2 }}\nprocess.i.command = '{step}'\nprocess.a = {{}}\n")
}

fn containers(image: &str) -> String {
    format!("process.c = {{ replicas = 2, image = '{image}' }}")
}

impl Bench {
    /// A core whose images are here, whose jobs have succeeded, and whose servers are ready.
    fn serving(toml: &str, jobs: &[&str]) -> Self {
        let mut bench = Bench::new(toml);
        bench.pull_all(Ok(()));
        for job in jobs {
            bench.exit(job, 0);
        }
        bench.pass(1.0);
        bench.take_actions();
        bench
    }

    fn pull_all(&mut self, result: Result<(), PullError>) {
        for action in std::mem::take(&mut self.actions) {
            let Some(name) = action.strip_prefix("pull ") else { continue };
            let Some(image) = self.process(name).spec.image().map(str::to_owned) else { continue };
            self.send(Event::Pulled { name: name.into(), image, result: result.clone() });
        }
    }

    fn restart_rolling(&mut self, at_a_time: usize, names: &str) -> OperationId {
        let at_a_time = NonZeroUsize::new(at_a_time).unwrap();
        self.begin(Operation::RollingRestart { at_a_time, until: Until::InEffect }, names)
    }

    fn deploy(&mut self, toml: &str, mode: ReloadMode) {
        self.reload_as(spec(toml), mode);
        self.follow();
    }

    fn follow(&mut self) {
        self.begin(Operation::Follow(self.core.node().last_rollout), "");
    }

    /// The old run ends, and the new one becomes ready.
    fn come_back(&mut self, name: &str) {
        self.exit(name, 0);
        self.pass(1.0);
    }

    /// The next controller has what is stored, and the keeper's runs.
    fn replace_controller(&mut self, resume: Resume) {
        let live = self.core.processes().filter_map(|process| Some((process, process.run()?)));
        let run_events = live.map(|(process, run)| Event::Run {
            name: process.name.clone(),
            run: process.record.runs,
            started: run.started,
            update: RunUpdate::Executed(run.main.unwrap()),
        });
        *self = Bench::from(self.now, Resume { run_events: run_events.collect(), ..resume });
    }

    fn stored(&self) -> Resume {
        let reload = Some(Reload { number: self.core.node().last_reload, mode: ReloadMode::AtOnce });
        Resume { saved: self.core.saved(), reload, ..Resume::fresh(self.core.spec().clone(), Mode::Daemon) }
    }

    #[track_caller]
    fn assert_result(&mut self, parts: &[&str]) {
        let result = self.take_results();
        assert!(parts.iter().all(|part| result.contains(part)), "{result:?} lacks one of {parts:?}");
    }
}

fn no_such_tag() -> Result<(), PullError> {
    Err(PullError::Failed("no such tag".to_owned()))
}

#[test]
fn a_rollout_takes_the_next_once_one_is_ready_and_halts_at_a_crash() {
    let mut bench = Bench::serving("[process.w]\nreplicas = 5", &[]);
    bench.restart_rolling(2, "w:0 w:1 w:2 w:3 w:4");
    assert_eq!(bench.take_actions(), "stop w:0, stop w:1");
    bench.come_back("w:0");
    assert_eq!(bench.take_actions(), "start w:0, stop w:2");
    bench.exit("w:1", 0);
    bench.exit("w:1", 1);
    bench.assert_result(&["cannot restart w:1: Run 2 crashed", "left 2 as they were"]);
    bench.come_back("w:2");
    assert!(!bench.take_actions().contains("stop"));
    assert!(bench.core.rollout_statuses()[0].message.starts_with("halted at w:1"));
    bench.command(Command::Reset, "w:1");
    assert_eq!(bench.core.rollout_statuses(), []);
}

#[test]
fn replicas_roll_from_0_upward_and_each_step_is_told() {
    let mut bench = Bench::serving("process.w = { replicas = 11, command = 'old' }", &[]);
    bench.deploy("process.w = { replicas = 11, command = 'new' }", ONE_BY_ONE);
    for replica in 0..11 {
        assert_eq!(bench.take_results(), "");
        bench.come_back(&format!("w:{replica}"));
    }
    assert_eq!(bench.take_results(), "ok");
    assert_eq!(bench.steps[..3], ["restarting w:0", "w:0 is ready", "restarting w:1"]);
}

#[test]
fn a_rollout_goes_on_without_its_client_and_its_controller() {
    let mut bench = Bench::serving(&web("x"), &[]);
    let id = bench.restart_rolling(1, "w:0 w:1 w:2");
    bench.operations.abandon(id);
    bench.come_back("w:0");
    bench.replace_controller(bench.stored());
    assert_eq!(bench.take_actions(), "stop w:1");
    bench.follow();
    bench.come_back("w:1");
    bench.come_back("w:2");
    assert_eq!((bench.take_results(), bench.process("w:0").record.runs), ("ok".to_owned(), 2));
}

#[test]
fn a_rolling_reload_that_was_never_stored_still_takes_one_at_a_time() {
    let mut bench = Bench::serving(&web("old"), &[]);
    let reload = Some(Reload { number: 1, mode: ONE_BY_ONE });
    bench.replace_controller(Resume { spec: spec(&web("new")), reload, ..bench.stored() });
    assert_eq!(bench.take_actions(), "stop w:0");
}

#[test]
fn a_new_run_must_stay_ready_for_the_pause_and_a_later_crash_still_halts() {
    let mut bench = Bench::serving("process.w = { replicas = 3, rollout = { pause = 30, timeout = 10 } }", &[]);
    bench.restart_rolling(1, "w:0 w:1 w:2");
    bench.come_back("w:0");
    bench.pass(29.9);
    assert_eq!(bench.take_actions(), "stop w:0, start w:0");
    bench.pass(0.1);
    assert_eq!(bench.take_actions(), "stop w:1");
    bench.exit("w:0", 1);
    bench.assert_result(&["cannot restart w:0", "left 1 as they were"]);
}

#[test]
fn a_step_that_takes_too_long_halts_and_a_server_that_exits_0_is_not_ready() {
    let mut bench = Bench::serving("process.w = { replicas = 2, probe.readiness.tcp = 1, rollout.timeout = 20 }", &[]);
    bench.restart_rolling(1, "w:0 w:1");
    bench.exit("w:0", 0);
    bench.exit("w:0", 0);
    bench.pass(19.0);
    assert_eq!(bench.take_results(), "");
    bench.pass(1.0);
    bench.assert_result(&["cannot restart w:0: it has timed out, after rollout.timeout = 20s"]);
}

#[test]
fn a_later_command_supersedes_a_rollout_for_the_names_that_it_touches() {
    let mut bench = Bench::serving(&web("x"), &[]);
    bench.restart_rolling(1, "w:0 w:1 w:2");
    bench.command(Command::Stop, "w:1");
    bench.assert_result(&["superseded for w:1 by a later stop, and goes on with the rest"]);
    bench.exit("w:1", 0);
    bench.come_back("w:0");
    assert_eq!((bench.state("w:1"), bench.state("w:2")), ("Stopped/Requested".into(), "Stopping/Requested".into()));

    // The replica that is down goes first, or two would be down at once.
    bench.restart_rolling(1, "w:0 w:2");
    assert_eq!(bench.state("w:0"), "Running");
}

#[test]
fn a_hangup_leaves_a_rolling_reload_alone_and_a_reload_supersedes_it() {
    let mut bench = Bench::serving(&web("old"), &[]);
    bench.deploy(&web("new"), OR_BACK);
    bench.reload_as(spec(&web("new")), ReloadMode::Hangup);
    assert_eq!((bench.take_actions(), bench.take_results()), ("stop w:0".into(), String::new()));
    bench.reload(&web("old"));
    bench.assert_result(&["superseded for w:0 by a later reload"]);
    bench.come_back("w:0");
    assert_eq!((bench.take_actions(), bench.core.rollout_statuses()), ("start w:0".into(), Vec::new()));
}

#[test]
fn repeating_a_reload_that_has_halted_fails_again_and_takes_down_no_other_replica() {
    for (replicas, mode) in [(3, ONE_BY_ONE), (1, ONE_BY_ONE), (1, ReloadMode::Wait)] {
        let toml =
            |command| format!("process.w = {{ replicas = {replicas}, command = '{command}', backoff.first = '1h' }}");
        let mut bench = Bench::serving(&toml("old"), &[]);
        let first = bench.core.processes().next().unwrap().name.to_string();
        bench.deploy(&toml("bad"), mode);
        bench.exit(&first, 0);
        bench.exit(&first, 1);
        bench.assert_result(&["Run 2 crashed"]);
        bench.command(Command::Restart, &first);
        bench.exit(&first, 1);
        bench.take_actions();
        bench.deploy(&toml("bad"), mode);
        bench.assert_result(&["Run 3 crashed"]);
        assert!(bench.take_actions().is_empty() && bench.core.has_unfinished_reload());
    }
}

#[test]
fn a_command_to_the_replica_that_is_under_way_does_not_take_down_the_last_one() {
    for command in [Command::Restart, Command::Stop] {
        let mut bench = Bench::serving("process.w.replicas = 2", &[]);
        bench.restart_rolling(1, "w:0 w:1");
        bench.exit("w:0", 0);
        bench.command(command, "w:0");
        bench.exit("w:0", 0);
        assert_eq!(bench.state("w:1"), "Running");
        bench.pass(1.0);
        assert_eq!(bench.process("w:1").is_ready(), command == Command::Stop);
    }
}

#[test]
fn a_replica_that_loses_its_readiness_holds_up_the_rest() {
    let mut bench = Bench::serving("process.w = { replicas = 3, probe.readiness = { tcp = 1, failures = 1 } }", &[]);
    let probe = |bench: &mut Bench, name: &str, result| {
        let result = CheckResult::Probe(dacapo::spec::ProbeKind::Readiness, result);
        bench.send(Event::Checked { name: name.into(), run: 2, result });
    };
    bench.restart_rolling(1, "w:0 w:1 w:2");
    bench.exit("w:0", 0);
    probe(&mut bench, "w:0", ProbeResult::Passed(String::new()));
    probe(&mut bench, "w:0", ProbeResult::Failed("503".into()));
    bench.exit("w:1", 0);
    probe(&mut bench, "w:1", ProbeResult::Passed(String::new()));
    bench.pass(600.0);
    bench.assert_result(&["cannot restart w:0", "its readiness probe said: 503", "left 1 as they were"]);
}

#[test]
fn a_server_that_exits_0_for_good_has_failed_and_a_rollback_starts_it_again() {
    let toml = |command| format!("process.a = {{ command = '{command}', restart = 'OnFailure', notify = true }}");
    let mut bench = Bench::serving(&toml("serve"), &[]);
    bench.deploy(&toml("usage"), OR_BACK);
    bench.exit("a", 0);
    bench.exit("a", 0);
    assert!(bench.take_actions().ends_with("roll back"));
    bench.reload_as(spec(&toml("serve")), ReloadMode::Rollback);
    assert_eq!(bench.take_actions(), "start a");
}

#[test]
fn a_relaunch_waits_for_new_results_and_a_rollback_runs_no_finished_pod_again() {
    let toml = |step| {
        format!("pod.p = {{ init = 'i', main = 'j' }}\nprocess.i.command = '{step}'\nprocess.j.restart = 'Never'")
    };
    let mut bench = Bench::serving(&toml("old"), &["i"]);
    bench.deploy(&toml("new"), ONE_BY_ONE);
    assert!(!bench.steps.iter().any(|step| step.contains("succeeded")), "{:?}", bench.steps);

    let mut bench = Bench::serving(&toml("old"), &["i", "j"]);
    bench.deploy(&toml("bad"), OR_BACK);
    bench.exit("i", 1);
    bench.reload_as(spec(&toml("old")), ReloadMode::Rollback);
    bench.exit("i", 0);
    bench.pass(60.0);
    bench.assert_result(&["rolled back"]);
    assert_eq!((bench.state("j"), bench.process("j").record.runs), ("Succeeded/Completed".into(), 1));
    assert_eq!(bench.state("i"), "Succeeded/RolledBack");
}

#[test]
fn a_migration_goes_before_those_that_do_not_wait_for_it_too() {
    let toml = format!(
        "{}process.beat = {{}}\nprocess.db = {{}}",
        app("x", "x").replace("'Never'", "'Never', after.db = 'started'")
    );
    let mut bench = Bench::serving(&toml, &["m"]);
    bench.restart_rolling(5, "beat m w:0 w:1");
    bench.exit("m", 1);
    assert_eq!(bench.take_actions(), "start m");
}

#[test]
fn max_lifetime_stops_no_run_whose_successor_could_not_start() {
    let mut bench = Bench::serving(&app("x", "x").replace("replicas = 2", "replicas = 2, max_lifetime = 100"), &["m"]);
    bench.command(Command::Start, "m");
    bench.exit("m", 1);
    bench.pass(500.0);
    bench.command(Command::Start, "m");
    assert_eq!(bench.take_actions(), "start m, start m");
    bench.exit("m", 0);
    assert_eq!(bench.take_actions(), "stop w:0");
}

#[test]
fn reload_wait_has_the_result_of_all_that_it_started() {
    for (code, result) in [(0, "ok"), (3, "cannot restart m: Run 2 crashed with code 3")] {
        let mut bench = Bench::serving(&app("one", "old"), &["m"]);
        bench.deploy(&format!("{}process.cron.schedule.cron = '@daily'", app("two", "new")), ReloadMode::Wait);
        bench.pass(5.0);
        assert_eq!((bench.take_actions(), bench.take_results()), ("start m".into(), String::new()));
        bench.exit("m", code);
        for stopped in bench.take_actions().split(", ").filter_map(|action| action.strip_prefix("stop ")) {
            bench.come_back(stopped);
        }
        assert!(bench.process("w:1").is_ready());
        bench.assert_result(&[result]);
    }
}

#[test]
fn a_migration_runs_first_and_if_it_fails_nothing_else_is_touched() {
    for (code, actions) in [(0, "stop w:0, stop w:1"), (1, "")] {
        let mut bench = Bench::serving(&app("x", "x"), &["m"]);
        bench.restart_rolling(5, "m w:0 w:1");
        bench.pass(60.0);
        assert_eq!(bench.take_actions(), "start m");
        bench.exit("m", code);
        assert_eq!(bench.take_actions(), actions);
    }
    let mut bench = Bench::serving(&app("x", "x"), &["m"]);
    bench.begin(Operation::Command { command: Command::Restart, until: Until::InEffect }, "m");
    bench.pass(60.0);
    assert_eq!(bench.take_results(), "");
    bench.exit("m", 1);
    bench.assert_result(&["cannot restart m"]);
    bench.restart_rolling(1, "w:0 w:1");
    bench.assert_result(&["it needs m to be succeeded, and m is Failed", "left 2 as they were"]);
}

#[test]
fn a_rollback_touches_only_what_had_changed_and_outlasts_its_controller() {
    let mut bench = Bench::serving(&web("old"), &[]);
    bench.deploy(&web("bad"), OR_BACK);
    bench.come_back("w:0");
    bench.exit("w:1", 0);
    bench.exit("w:1", 1);
    assert_eq!(bench.take_results(), "");
    bench.replace_controller(bench.stored());
    assert_eq!(bench.take_actions(), "roll back");
    bench.deploy(&web("old"), ReloadMode::Rollback);
    assert_eq!(bench.take_actions(), "stop w:1");
    bench.come_back("w:1");
    bench.come_back("w:0");
    bench.assert_result(&["cannot restart w:1", "rolled back"]);
    assert_eq!(bench.process("w:2").record.runs, 1);
    assert!(!bench.core.has_unfinished_reload());
}

#[test]
fn a_rollback_runs_no_finished_job_again_and_what_needs_it_can_still_start() {
    for code in [0, 1] {
        let mut bench = Bench::serving(&app("one", "old"), &["m"]);
        bench.deploy(&app("two", "bad"), OR_BACK);
        bench.exit("m", code);
        if code == 0 {
            bench.exit("w:0", 0);
            bench.exit("w:0", 1);
        }
        bench.reload_as(spec(&app("one", "old")), ReloadMode::Rollback);
        if code == 0 {
            bench.come_back("w:0");
        }
        bench.assert_result(&["rolled back"]);
        assert_eq!(bench.state("m"), ["Succeeded/Completed", "Succeeded/RolledBack"][code as usize]);
        bench.exit("w:1", 1);
        assert_eq!((bench.state("w:1"), bench.process("m").record.runs), ("Running".into(), 2));
    }
}

#[test]
fn no_command_starts_a_member_before_the_init_steps_have_succeeded() {
    let mut bench = Bench::new(&pods("x"));
    bench.take_actions();
    for (replica, code, result) in [(0, 0, "ok"), (1, 1, "cannot restart i:1")] {
        let member = format!("a:{replica}");
        bench.begin(Operation::Command { command: Command::Restart, until: Until::InEffect }, &member);
        bench.pass(5.0);
        assert_eq!((bench.state(&member), bench.take_results()), ("Pending/PodInitializing".into(), String::new()));
        bench.exit(&format!("i:{replica}"), code);
        bench.pass(1.0);
        bench.assert_result(&[result]);
    }
}

#[test]
fn a_pod_whose_init_step_has_changed_is_launched_afresh() {
    let mut bench = Bench::serving(&pods("old"), &["i:0", "i:1"]);
    assert_eq!(bench.core.plan(&spec(&pods("new"))).restart.len(), 4);
    bench.reload(&pods("new"));
    assert_eq!(bench.take_actions(), "stop a:0, stop a:1");

    let mut bench = Bench::serving(&pods("old"), &["i:0", "i:1"]);
    bench.deploy(&pods("new"), OR_BACK);
    bench.exit("a:0", 0);
    bench.replace_controller(bench.stored());
    bench.follow();
    assert_eq!((bench.take_actions(), bench.core.pod("p:0").unwrap().record.launch), (String::new(), 2));
    bench.exit("i:0", 1);
    bench.reload_as(spec(&pods("old")), ReloadMode::Rollback);
    bench.exit("i:0", 0);
    bench.come_back("i:0");
    bench.assert_result(&["cannot restart i:0", "rolled back"]);
    assert_eq!(["a:0", "a:1", "i:1"].map(|name| bench.process(name).record.runs), [2, 1, 1]);
}

#[test]
fn the_old_container_runs_on_until_the_new_image_is_here() {
    let mut bench = Bench::serving(&containers("app:1"), &[]);
    bench.reload(&containers("app:2"));
    assert_eq!(bench.state("c:0"), "Running/PullingImage");
    bench.pull_all(no_such_tag());
    bench.replace_controller(bench.stored());
    bench.pull_all(no_such_tag());
    bench.begin(Operation::Command { command: Command::Restart, until: Until::InEffect }, "c:1");
    bench.pull_all(no_such_tag());
    bench.assert_result(&["cannot restart c:1: it is Running (ImagePullBackOff)"]);
    bench.pass(60.0);
    assert!(bench.process("c:0").is_ready());
    bench.pull_all(Ok(()));
    assert_eq!(bench.take_actions(), "stop c:0, stop c:1");
}

#[test]
fn a_rollout_whose_image_cannot_be_pulled_halts_with_nothing_stopped() {
    let mut bench = Bench::serving(&containers("app:1"), &[]);
    bench.deploy(&containers("app:typo"), ONE_BY_ONE);
    bench.pull_all(no_such_tag());
    bench.assert_result(&["its image cannot be pulled: no such tag", "left 2 as they were"]);
    assert_eq!((bench.state("c:0"), bench.state("c:1")), ("Running/ImagePullBackOff".into(), "Running".into()));
    bench.reload(&containers("app:1"));
    assert_eq!((bench.take_actions(), bench.state("c:0")), (String::new(), "Running".into()));
}

#[test]
fn a_pod_is_not_stopped_until_the_image_of_its_init_step_is_here() {
    let toml = |image| format!("pod.p = {{ init = 'i', main = 'a' }}\nprocess.i.image = '{image}'\nprocess.a = {{}}");
    let mut bench = Bench::serving(&toml("app:1"), &["i"]);
    bench.reload(&toml("app:2"));
    bench.pull_all(no_such_tag());
    bench.pass(60.0);
    assert_eq!((bench.state("i"), bench.state("a")), ("Succeeded/ImagePullBackOff".into(), "Running".into()));
    bench.pull_all(Ok(()));
    assert_eq!(bench.take_actions(), "stop a");
}

#[test]
fn resume_undoes_a_stop_and_runs_no_job() {
    let toml = "process.cron.schedule.cron = '@every 1m'\nprocess.job.restart = 'Never'\nprocess.web = {}";
    let mut bench = Bench::serving(toml, &["job"]);
    bench.command(Command::Stop, "cron job web");
    bench.exit("web", 0);
    bench.pass(200.0);
    bench.take_actions();
    bench.command(Command::Resume, "cron job web");
    assert_eq!((bench.take_actions(), bench.state("job")), ("start web".into(), "Succeeded/Completed".into()));
    bench.pass(60.0);
    assert_eq!(bench.take_actions(), "start cron");
}

#[test]
fn max_lifetime_takes_replicas_one_at_a_time() {
    let mut bench = Bench::serving("process.w = { replicas = 3, max_lifetime = 100 }", &[]);
    bench.pass(99.0);
    assert_eq!(bench.take_actions(), "stop w:0");
    bench.exit("w:0", 0);
    bench.exit("w:0", 1);
    bench.replace_controller(bench.stored());
    bench.pass(0.9);
    assert_eq!(bench.take_actions(), "");
    bench.pass(0.1);
    assert_eq!(bench.take_actions(), "stop w:1");
}

#[test]
fn a_draining_replica_holds_up_nothing_that_is_added() {
    let mut bench = Bench::serving("process.w.replicas = 3", &[]);
    bench.reload("process.w.replicas = 2\nprocess.other = {}");
    assert_eq!((bench.state("w:2"), bench.state("other")), ("Stopping/Reloaded".into(), "Running".into()));
}

#[test]
fn a_server_that_exits_0_after_its_step_halts_the_rollout() {
    let mut bench = Bench::serving("process.w = { replicas = 3, restart = 'OnFailure', notify = true }", &[]);
    bench.restart_rolling(1, "w:0 w:1 w:2");
    bench.exit("w:0", 0);
    bench.send(Event::Checked { name: "w:0".into(), run: 2, result: CheckResult::Ready });
    bench.exit("w:0", 0);
    bench.assert_result(&["cannot restart w:0: it is Succeeded", "left 1 as they were"]);
}

#[test]
fn a_config_is_good_once_a_later_deploy_has_succeeded_or_its_halt_has_healed() {
    let seed = "process.seed = { restart = 'Never', run_once = true }";
    let mut bench = Bench::serving("process.w.command = 'one'", &[]);
    bench.deploy(&format!("process.w.command = 'one'\n{seed}"), ReloadMode::Wait);
    bench.exit("seed", 1);
    bench.assert_result(&["cannot start seed"]);
    bench.deploy(&format!("process.w.command = 'one'\n{seed}"), ReloadMode::Wait);
    bench.assert_result(&["it is Failed"]);
    bench.deploy(&format!("process.w.command = 'two'\n{seed}"), OR_BACK);
    bench.come_back("w");
    assert_eq!((bench.take_results(), bench.core.has_unfinished_reload()), ("ok".into(), false));

    bench.deploy("process.w = { command = 'slow', ready_after = 20, rollout.timeout = 10 }", ONE_BY_ONE);
    bench.exit("w", 0);
    bench.pass(10.0);
    assert!(bench.take_results().contains("timed out") && bench.core.has_unfinished_reload());
    bench.pass(10.0);
    assert!(!bench.core.has_unfinished_reload());
}

#[test]
fn a_job_that_is_still_running_is_awaited_by_the_next_deploy_too() {
    let toml = |migration, other| format!("{}process.other.command = '{other}'", app(migration, "x"));
    let mut bench = Bench::serving(&toml("one", "good"), &["m"]);
    bench.deploy(&toml("two", "bad"), ReloadMode::Wait);
    bench.exit("other", 0);
    bench.exit("other", 1);
    bench.assert_result(&["cannot restart other"]);
    bench.pass(5.0);
    bench.deploy(&toml("two", "good"), ReloadMode::Wait);
    bench.come_back("other");
    assert_eq!(bench.take_results(), "");
    bench.exit("m", 1);
    bench.assert_result(&["cannot restart m"]);
}

#[test]
fn a_plain_reload_stops_in_reverse_order_also_when_it_has_waited_for_a_migration() {
    let toml = |db, rest| {
        format!(
            "process.db.command = '{db}'
             process.m = {{ command = '{rest}', restart = 'Never', after.db = 'started' }}
             process.api = {{ command = '{rest}', after = {{ db = 'ready', m = 'succeeded' }} }}
             process.web = {{ command = '{rest}', after.api = 'ready' }}"
        )
    };
    for (db, order) in
        [("new", "stop web, stop api, stop db, start db, start m"), ("old", "start m, stop web, stop api, start api")]
    {
        let mut bench = Bench::serving(&toml("old", "old"), &["m"]);
        bench.pass(1.0);
        bench.take_actions();
        bench.reload(&toml(db, "new"));
        let ends: &[&str] = if db == "new" { &["web", "api", "db"] } else { &["m", "web", "api"] };
        for name in ends {
            bench.exit(name, 0);
        }
        assert_eq!(bench.take_actions(), order);
    }
}

/// A stack with a migration, a pod, containers and lifetimes. Each part has one of two releases, or may be missing.
fn stack(rng: &mut fastrand::Rng) -> String {
    let [db, migration, web, step, main, image] = [(); 6].map(|()| rng.u8(..2));
    let (replicas, extra) = (rng.u8(2..4), if rng.bool() { "process.extra.after.w = 'ready'" } else { "" });
    format!(
        "defaults.flap.crashes = 0
         process.db.command = 'db{db}'
         process.m = {{ command = 'm{migration}', restart = 'OnFailure', after.db = 'ready' }}
         process.w = {{ command = 'w{web}', replicas = {replicas}, max_lifetime = 5000, rollout.pause = 2, after = {{ m = 'succeeded', db = 'ready' }} }}
         pod.p = {{ init = 'i', sidecars = 's', main = 'a', replicas = 2 }}
         process.i.image = 'step:{step}'
         process.s = {{}}
         process.a = {{ command = 'a{main}', after.m = 'succeeded' }}
         process.c = {{ image = 'app:{image}', replicas = 2, pull = 'Always', after.w = 'ready' }}
         {extra}"
    )
}

#[test]
fn whatever_has_happened_every_command_gets_a_result_and_a_good_deploy_goes_through() {
    let heal = |bench: &mut Bench, seconds: usize| {
        for _ in 0..seconds / 5 {
            bench.pull_all(Ok(()));
            let ends =
                |it: &&Process| it.run().is_some_and(|run| run.ending.is_some() || it.name.starts_with(['m', 'i']));
            let ended = bench.core.processes().find(ends).map(|process| process.name.clone());
            if let Some(name) = ended {
                bench.exit(&name, 0);
            }
            bench.pass(5.0);
        }
    };
    let seeds = std::env::var("SEED").map_or(0..300, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    for seed in seeds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut last_good, mut bench) = (stack(&mut rng), Bench::new(&stack(&mut rng)));
        let mut waiting = 0;
        for _ in 0..80 {
            let name = rng.choice(Vec::from_iter(bench.core.spec().processes.keys())).unwrap().to_string();
            let all = Vec::from_iter(bench.core.spec().processes.keys().map(|name| &**name)).join(" ");
            match rng.u8(..16) {
                _ if bench.core.rollout_awaiting_rollback().is_some() => {
                    bench.reload_as(spec(&last_good), ReloadMode::Rollback)
                }
                0 => {
                    last_good = stack(&mut rng);
                    let mode =
                        rng.choice([ReloadMode::AtOnce, ReloadMode::Hangup, ReloadMode::Wait, ONE_BY_ONE, OR_BACK]);
                    bench.reload_as(spec(&stack(&mut rng)), mode.unwrap());
                }
                1 => {
                    bench.restart_rolling(rng.usize(1..3), if rng.bool() { &all } else { &name });
                    waiting += 1;
                }
                2 => {
                    let command =
                        rng.choice([Command::Start, Command::Stop, Command::Restart, Command::Resume]).unwrap();
                    bench.begin(
                        Operation::Command { command, until: Until::InEffect },
                        if rng.bool() { &all } else { &name },
                    );
                    waiting += 1;
                }
                3 => {
                    bench.replace_controller(bench.stored());
                    waiting = 0;
                }
                4 if bench.process(&name).run().is_some() => bench.exit(&name, 1),
                5 => bench.pull_all(no_such_tag()),
                _ => heal(&mut bench, 5),
            }
        }
        if bench.core.rollout_awaiting_rollback().is_some() {
            bench.reload_as(spec(&last_good), ReloadMode::Rollback);
        }
        let stopped = bench.core.processes().map(|process| &*process.name).collect::<Vec<_>>().join(" ");
        bench.command(Command::Resume, &format!("{stopped} w:2 extra"));
        heal(&mut bench, 1500);
        let states = |bench: &Bench| {
            Vec::from_iter(bench.core.processes().map(|it| format!("{} {}", it.name, bench.state(&it.name))))
        };
        assert_eq!(bench.operations.take_results().len(), waiting, "SEED={seed}: {:?}", states(&bench));

        bench.deploy(&stack(&mut rng), ONE_BY_ONE);
        heal(&mut bench, 1000);
        assert_eq!(bench.take_results(), "ok", "SEED={seed}: {:?}", states(&bench));
        let is_well = |it: &Process| (it.is_ready() && !it.has_outdated_run()) || it.state() == State::Succeeded;
        assert!(
            bench.core.processes().all(is_well) && !bench.core.has_unfinished_reload(),
            "SEED={seed}: {:?}",
            states(&bench)
        );
    }
}
