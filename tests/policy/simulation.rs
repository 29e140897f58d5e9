//! The controller's real driver and the keeper's ledger, joined by a made-up disk and socket, with a crash between any
//! two steps.
//!
//! Messages are repeated, a dying controller's last ones are lost, and a commit that was under way may or may not
//! have reached the disk. Writes fail, spawns are refused, and the config is reloaded. What is checked is what the
//! workloads saw, and not what dacapo believes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use dacapo::controller::clock::Clocks;
use dacapo::controller::driver::{Driver, Remembered, RunReport};
use dacapo::controller::journal::{Released, WriteResult};
use dacapo::keeper::ledger::Ledger;
use dacapo::keeper::protocol::{Progress, RunEnd, RunId};
use dacapo::policy::*;
use dacapo::spec::{Name, Spec};
use dacapo::store::{Batch, KeeperRecord, Stored};
use dacapo::sys::spawn::{SpawnError, SpawnStep};
use fastrand::Rng;

use crate::bench::{seconds, spec};

const SEEDS: u64 = 10_000;
const CONFIG: &str = "
    daemon.history = 1
    defaults.backoff = { initial = 1, max = 4 }
    defaults.quarantine.strikes = 0
    process.job = { restart = 'OnFailure', backoff_limit = 3 }
    process.capped = { max_restarts = 3, loop.min_period = 0 }
    process.looper = { loop.min_period = 0, flap.crashes = 0 }
";
/// These processes are added in a fifth of the seeds. `sick` only ever ends by its probe, and `side` when it is
/// stopped.
const SERVICES: &str = "
    pod.p = { init = 'setup', sidecars = 'side', main = 'app', relaunch_after = 2, backoff_limit = 3 }
    process.setup = {}
    process.side = {}
    process.app.restart = 'OnFailure'
    process.sick = { restart = 'OnFailure', backoff_limit = 3, probe.liveness = { tcp = 1, failures = 2 } }
    process.cron = { restart = 'Never', schedule = { cron = '@every 20s', zone = 'UTC' } }
";

/// Each reload adds one of these to the rest, so `changing` is added, changed and removed.
const RELOADS: [&str; 3] = [
    "",
    "process.changing = { restart = 'Never', replicas = 2, command = 'old' }",
    "process.changing = { restart = 'Never', replicas = 2, command = 'new' }",
];

#[derive(Clone, Copy, Default, PartialEq)]
enum Sabotage {
    #[default]
    None,
    /// The disk says that a commit is over before it has begun.
    StartBeforeWriting,
}

#[derive(Clone)]
enum Request {
    Spawn(RunId),
    Acknowledge(RunId),
    Stop(RunId),
    HoldConfig(Arc<Spec>, Reload),
}

struct Controller {
    /// A waiter is an operator's `stop`.
    driver: Driver<()>,
    writing: Option<Batch>,
    /// The store keeps a batch that it could not write, and tries again.
    unsaved: Option<Batch>,
    stop_is_pending: bool,
    owes_rollback: bool,
}

/// What really happened to one process.
#[derive(Default)]
struct Truth {
    starts: u64,
    clean_exits: u64,
    is_live: bool,
}

#[derive(Default)]
struct Simulation {
    rng: Rng,
    configs: Vec<Arc<Spec>>,
    /// This is the config that the keeper holds for the next controller.
    held_config: Arc<Spec>,
    held_reload: Option<Reload>,
    /// A rollback goes back to this config.
    last_good: Arc<Spec>,
    sabotage: Sabotage,
    clocks: Clocks,
    keeper: KeeperRecord,
    disk: Stored,
    ledger: Ledger,
    live: BTreeSet<RunId>,
    signalled: BTreeSet<RunId>,
    earliest_wall: jiff::Timestamp,
    latest_wall: jiff::Timestamp,
    to_keeper: VecDeque<Request>,
    to_controller: VecDeque<RunReport>,
    controller: Option<Controller>,
    truth: BTreeMap<Name, Truth>,
    /// An operator was told that `looper` is stopped.
    looper_is_stopped: bool,
    keeper_lives: bool,
    socket_has_room: bool,
}

fn name_of(id: &RunId) -> &str {
    id.slot.process().unwrap()
}

fn no_words(_: &Name, _: SpawnError) -> String {
    String::new()
}

type Verdict = Result<(), String>;

fn ensure(holds: bool, broken: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(broken()) }
}

impl Simulation {
    fn core(&self) -> Option<&Core> {
        self.controller.as_ref().map(|controller| controller.driver.core())
    }

    /// The controller, if there is one, and its idea of the time.
    fn controller(&mut self) -> Option<(&mut Controller, Now)> {
        let controller = self.controller.as_mut()?;
        let now = controller.driver.now(self.clocks);
        Some((controller, now))
    }

    fn start_controller(&mut self) {
        let runs = self.ledger.runs().map(|(id, state)| RunReport { name: name_of(&id).into(), run: id.run, state });
        let remembered = Remembered {
            spec: self.held_config.clone(),
            reload: self.held_reload,
            mode: Mode::Daemon,
            seed: 0,
            stored: self.disk.clone(),
            keeper: self.keeper.clone(),
            runs: runs.collect(),
        };
        let driver = Driver::resume(self.clocks, remembered, no_words);
        self.controller =
            Some(Controller { driver, writing: None, unsaved: None, stop_is_pending: false, owes_rollback: false });
    }

    fn controller_hears(&mut self) {
        let Some(report) = receive(&mut self.to_controller, &mut self.rng) else { return };
        if let Some((controller, now)) = self.controller() {
            controller.driver.hear_of_run(now, report, no_words);
        }
    }

    fn controller_does_what_is_due(&mut self) {
        let sabotage = self.sabotage;
        let Some((controller, now)) = self.controller() else { return };
        controller.driver.tick(now);
        if let Some(batch) = controller.driver.take_batch(now) {
            controller.writing = merged(controller.writing.take(), Some(batch));
            if sabotage == Sabotage::StartBeforeWriting {
                controller.driver.written(WriteResult::Committed);
            }
        }
        let mut requests = Vec::new();
        for released in controller.driver.take_released(now) {
            match released {
                Released::Act(Action::Start(start)) => {
                    requests.push(Request::Spawn(RunId::of_process(&start.name, start.run)));
                }
                Released::Act(Action::Stop { name, run, .. }) => {
                    requests.push(Request::Stop(RunId::of_process(&name, run)))
                }
                Released::Act(Action::SyncChecks(_) | Action::EndLaunch(_)) | Released::ClosePipes(..) => {}
                Released::Acknowledge(name, run) => requests.push(Request::Acknowledge(RunId::of_process(&name, run))),
                Released::Act(Action::RollBack) => controller.owes_rollback = true,
                Released::Waiter(()) => controller.stop_is_pending = false,
                other => unreachable!("{other:?}"),
            }
        }
        let rolls_back = std::mem::take(&mut controller.owes_rollback)
            && controller.driver.core().rollout_awaiting_rollback().is_some();
        self.to_keeper.extend(requests);
        if rolls_back {
            self.reload_as(self.last_good.clone(), ReloadMode::Rollback);
        }
    }

    fn reload(&mut self) {
        let rolling = |on_halt| ReloadMode::Rolling { at_a_time: NonZeroUsize::MIN, on_halt };
        let modes = [
            ReloadMode::AtOnce,
            ReloadMode::Hangup,
            ReloadMode::Wait,
            rolling(OnHalt::Stay),
            rolling(OnHalt::RollBack),
        ];
        let (spec, mode) = (self.rng.choice(&self.configs).unwrap().clone(), self.rng.choice(modes).unwrap());
        self.reload_as(spec, mode);
    }

    fn reload_as(&mut self, spec: Arc<Spec>, mode: ReloadMode) {
        if let Some(core) = self.core().filter(|core| !core.has_unfinished_reload()) {
            self.last_good = core.spec().clone();
        }
        let Some((controller, now)) = self.controller() else { return };
        let reload = Reload { number: controller.driver.core().node().last_reload + 1, mode };
        controller.driver.apply(now, Event::Reload { spec: spec.clone(), reload });
        self.to_keeper.push_back(Request::HoldConfig(spec, reload));
    }

    fn disk_writes(&mut self, succeeds: bool) {
        let Some(controller) = &mut self.controller else { return };
        controller.driver.written(match (controller.writing.is_some(), succeeds) {
            (true, true) => WriteResult::Committed,
            (true, false) => WriteResult::CommitFailed,
            (false, true) => WriteResult::Retried,
            (false, false) => WriteResult::RetryFailed,
        });
        let Some(batch) = merged(controller.unsaved.take(), controller.writing.take()) else { return };
        if !succeeds {
            controller.unsaved = Some(batch);
            return;
        }
        self.disk.saved.processes.extend(batch.records.into_iter().map(|(name, record)| (name, (*record).clone())));
        self.disk.saved.pods.extend(batch.pods.into_iter().filter_map(|(name, record)| Some((name, record?))));
        (self.disk.saved.node, self.disk.clock, self.disk.keeper) = (batch.node, Some(batch.clock), Some(batch.keeper));
    }

    fn report(&mut self, id: &RunId, progress: Progress) {
        let state = self.ledger.advance(&id.slot, progress).unwrap();
        self.to_controller.push_back(RunReport { name: name_of(id).into(), run: id.run, state });
    }

    fn keeper_hears(&mut self) -> Verdict {
        match receive(&mut self.to_keeper, &mut self.rng) {
            Some(Request::Spawn(id)) if self.ledger.begin(&id, self.clocks.monotonic) => self.spawn(id)?,
            Some(Request::Acknowledge(id)) => self.ledger.acknowledge(&id),
            Some(Request::Stop(id)) => {
                self.signalled.insert(id);
            }
            Some(Request::HoldConfig(spec, reload)) => (self.held_config, self.held_reload) = (spec, Some(reload)),
            Some(Request::Spawn(refused)) => {
                let (id, state) = self.ledger.latest(refused.slot).unwrap();
                self.to_controller.push_back(RunReport { name: name_of(&id).into(), run: id.run, state });
            }
            None => {}
        }
        Ok(())
    }

    fn spawn(&mut self, id: RunId) -> Verdict {
        let name = name_of(&id);
        self.check_pod(name)?;
        let truth = self.truth.entry(name.into()).or_default();
        ensure(!truth.is_live, || format!("two copies of {id:?} ran at once"))?;
        ensure(!(self.looper_is_stopped && name == "looper"), || "a stopped process started".to_owned())?;
        truth.starts += 1;
        // A refusal in the pod would change how often it is launched, which is checked exactly.
        let is_broken = self.held_config.processes.get(name).is_some_and(|it| it.tags == ["broken"]);
        let is_web = name.starts_with("web");
        if is_broken || (!is_web && !matches!(name, "setup" | "side") && self.rng.u8(..10) == 0) {
            let end = RunEnd::NotStarted(SpawnError { step: SpawnStep::Fork, errno: libc::EAGAIN });
            self.report(&id, Progress::Ended { at: self.clocks.monotonic, end });
            return Ok(());
        }
        truth.is_live = true;
        self.report(&id, Progress::Executed { pid: 2, born: 0 });
        self.live.insert(id);
        Ok(())
    }

    /// A launch begins with nothing of the last one alive, and its main process follows its init step.
    fn check_pod(&mut self, starting: &str) -> Verdict {
        let is_live = |name: &str| self.live.iter().any(|id| name_of(id) == name);
        ensure(starting != "setup" || !(is_live("side") || is_live("app")), || {
            "a launch began beside the last".to_owned()
        })?;
        let is_set_up = self.truth.get("setup").is_some_and(|setup| setup.clean_exits > 0 && !setup.is_live);
        ensure(starting != "app" || is_set_up, || "app started before its init step was done".to_owned())
    }

    fn probe_fails(&mut self) {
        let Some((controller, now)) = self.controller() else { return };
        let Some(run) = controller.driver.core().process("sick").map(|sick| sick.record.runs) else { return };
        let result =
            CheckResult::Probe(dacapo::spec::ProbeKind::Liveness, dacapo::policy::ProbeResult::Failed(String::new()));
        controller.driver.apply(now, Event::Checked { name: "sick".into(), run, result });
    }

    fn workload_exits(&mut self) {
        let can_end = |id: &&RunId| {
            !(matches!(name_of(id), "sick" | "side") || name_of(id).starts_with("web")) || self.signalled.contains(id)
        };
        let Some(id) = self.rng.choice(Vec::from_iter(self.live.iter().filter(can_end))).cloned() else { return };
        self.live.remove(&id);
        let code = match name_of(&id) {
            "job" | "app" => 1,
            "setup" | "sick" => 0,
            _ => i32::from(self.rng.u8(..4) == 0),
        };
        let truth = self.truth.get_mut(name_of(&id)).unwrap();
        (truth.is_live, truth.clean_exits) =
            (false, truth.clean_exits + u64::from(code == 0 && name_of(&id) != "sick"));
        self.report(&id, Progress::Ended { at: self.clocks.monotonic, end: RunEnd::Code(code) });
    }

    fn kill_controller(&mut self) -> Verdict {
        // After a failed write the keeper has the only other copy of the counts, and nobody has the reason for a stop.
        // So the disk recovers first where those would be lost, as the manual says that they are.
        let has_unsaved = self.controller.as_ref().is_some_and(|controller| controller.unsaved.is_some());
        let has_stops = !self.signalled.is_empty() || self.to_keeper.iter().any(|it| matches!(it, Request::Stop(_)));
        if self.rng.bool() || (has_unsaved && (!self.keeper_lives || self.looper_is_stopped || has_stops)) {
            self.disk_writes(true);
        }
        self.controller = None;
        // The keeper reads what had reached the socket. A config is sent at once, unless the socket is full.
        let config = self.to_keeper.iter().rposition(|it| matches!(it, Request::HoldConfig(..)));
        let sent = config.filter(|_| self.socket_has_room).map_or(0, |place| place + 1);
        self.to_keeper.truncate(self.rng.usize(sent..=self.to_keeper.len()));
        while !self.to_keeper.is_empty() {
            self.keeper_hears()?;
        }
        Ok(())
    }

    fn kill_keeper(&mut self, power_cut: bool) -> Verdict {
        self.kill_controller()?;
        self.ledger = Ledger::default();
        self.live.clear();
        self.signalled.clear();
        self.truth.values_mut().for_each(|truth| truth.is_live = false);
        self.keeper.identity.pid += 1;
        if power_cut {
            self.keeper.identity.boot.push('+');
            self.clocks.monotonic = Duration::ZERO;
            self.clocks.wall += jiff::SignedDuration::from_secs(self.rng.i64(-60..60));
        }
        Ok(())
    }

    fn pass(&mut self, span: Duration) {
        // A disk that takes seconds is another fault, under which the guarantees are weaker.
        if self.controller.as_ref().is_none_or(|controller| controller.writing.is_none()) {
            self.clocks.monotonic += span;
            self.clocks.wall += span;
        }
    }

    fn step(&mut self) -> Verdict {
        (self.earliest_wall, self.latest_wall) =
            (self.earliest_wall.min(self.clocks.wall), self.latest_wall.max(self.clocks.wall));
        match self.rng.u8(..13) {
            _ if self.controller.is_none() && self.rng.bool() => {
                self.to_controller.clear();
                self.start_controller();
            }
            0..3 => self.controller_hears(),
            3..5 => self.controller_does_what_is_due(),
            5 | 6 => {
                let succeeds = self.rng.u8(..10) > 0;
                self.disk_writes(succeeds);
            }
            7..10 => self.keeper_hears()?,
            10 => self.workload_exits(),
            11 => self.probe_fails(),
            _ => {
                let span = seconds(self.rng.f64() * 2.0);
                self.pass(span);
            }
        }
        Ok(())
    }

    /// `dacapo stop looper`, from the request until the command returns. A crash meanwhile leaves it undecided.
    fn stop_looper(&mut self) -> Verdict {
        let Some((controller, now)) = self.controller() else { return Ok(()) };
        controller.driver.apply(now, Event::Operator { command: Command::Stop, names: vec!["looper".into()] });
        controller.driver.after_commit(now, ());
        controller.stop_is_pending = true;
        while self
            .controller
            .as_ref()
            .is_some_and(|it| it.stop_is_pending || it.driver.core().process("looper").unwrap().run().is_some())
        {
            self.step()?;
        }
        self.looper_is_stopped = true;
        Ok(())
    }

    fn is_settled(&self) -> bool {
        let is_done = |process: &Process| {
            process.state().is_final()
                || process.state() == State::Stopped
                || matches!(process.state_and_reason(), (_, Some(StateReason::Scheduled)))
        };
        self.live.is_empty() && self.core().is_some_and(|core| core.processes().all(is_done))
    }

    fn judge(&self, keeper_lived: bool) -> Verdict {
        let core = self.core().unwrap();
        let starts_of = |name| self.truth.get(name).map_or(0, |truth: &Truth| truth.starts);
        let slots =
            self.latest_wall.max(self.clocks.wall).as_second() / 20 - self.earliest_wall.as_second().div_euclid(20);
        ensure(starts_of("cron") as i64 <= slots, || format!("{slots} slots ran {} times", starts_of("cron")))?;
        ensure(starts_of("setup") == starts_of("app") / 2 || !keeper_lived, || {
            format!("the pod was launched {} times", starts_of("setup"))
        })?;
        for (name, limit) in [("job", 4), ("capped", 4), ("app", 4), ("sick", 4)]
            .into_iter()
            .filter(|(name, _)| core.process(name).is_some())
        {
            let starts = starts_of(name);
            ensure(starts == limit || (starts < limit && !keeper_lived), || {
                format!("{name} ran {starts} times, and its limit is {limit}")
            })?;
        }
        for (name, truth) in self.truth.iter().filter(|_| keeper_lived) {
            let record = &core.process(name).unwrap().record;
            let exits = |counted: fn(Reason) -> bool| -> u64 {
                record
                    .counters
                    .iter()
                    .filter(|(counter, _)| matches!(counter, Counter::Exits(reason) if counted(*reason)))
                    .map(|(_, n)| n)
                    .sum()
            };
            // A stop may catch a run that has not been executed yet, or one that has just ended by itself.
            let stopped = exits(|reason| reason.outcome() == Outcome::Stopped);
            let clean = exits(|reason| reason == Reason::Completed);
            let holds = exits(|_| true) == record.runs
                && (truth.starts..=truth.starts + stopped).contains(&record.runs)
                && (clean..=clean + stopped).contains(&truth.clean_exits);
            ensure(holds, || {
                format!(
                    "{name} ran {} times, {} of them clean, but its record is {record:?}",
                    truth.starts, truth.clean_exits
                )
            })?;
        }
        Ok(())
    }
}

/// The next message, which is sometimes left to come again.
fn receive<T: Clone>(queue: &mut VecDeque<T>, rng: &mut Rng) -> Option<T> {
    if rng.u8(..8) == 0 { queue.front().cloned() } else { queue.pop_front() }
}

fn merged(earlier: Option<Batch>, later: Option<Batch>) -> Option<Batch> {
    earlier.into_iter().chain(later).reduce(|mut earlier, later| {
        earlier.merge(later);
        earlier
    })
}

fn configs(common: &str) -> Vec<Arc<Spec>> {
    RELOADS.iter().map(|more| spec(&format!("{common}{more}"))).collect()
}

fn simulate(seed: u64, configs: &[Arc<Spec>], sabotage: Sabotage) -> Verdict {
    let (rng, held_config) = (Rng::with_seed(seed), configs[0].clone());
    let keeper_lives = seed.is_multiple_of(2);
    let mut simulation = Simulation {
        rng,
        configs: configs.to_vec(),
        last_good: configs[0].clone(),
        held_config,
        sabotage,
        keeper_lives,
        ..Simulation::default()
    };
    let stop_at = simulation.rng.usize(100..600);
    for step in 0..300 {
        match simulation.rng.u8(..100) {
            0 | 1 => simulation.kill_controller()?,
            2 if !keeper_lives => {
                let power_cut = simulation.rng.bool();
                simulation.kill_keeper(power_cut)?;
            }
            3 => simulation.reload(),
            _ if step == stop_at => simulation.stop_looper()?,
            _ => simulation.step()?,
        }
    }
    for _ in 0..20_000 {
        if simulation.is_settled() {
            return simulation.judge(keeper_lives);
        }
        if simulation.looper_is_stopped {
            simulation.step()?
        } else {
            simulation.step().and_then(|()| simulation.stop_looper())?
        }
    }
    Err("it never settled".to_owned())
}

/// Deploys follow and overtake each other while controllers die. One of the releases cannot start.
fn simulate_deploys(seed: u64, releases: &[Arc<Spec>]) -> Verdict {
    let (rng, held_config) = (Rng::with_seed(seed), releases[0].clone());
    let mut simulation =
        Simulation { rng, held_config, keeper_lives: true, socket_has_room: true, ..Simulation::default() };
    let serving = |simulation: &Simulation| simulation.live.difference(&simulation.signalled).count();
    let is_settled = |simulation: &Simulation| {
        let is_done = |core: &Core| core.rollout_statuses().is_empty() && core.processes().all(Process::is_ready);
        serving(simulation) == 3 && simulation.to_keeper.is_empty() && simulation.core().is_some_and(is_done)
    };
    while !is_settled(&simulation) {
        simulation.step()?;
    }
    for step in 0..20_000 {
        match simulation.rng.u8(..100) {
            _ if step > 600 && is_settled(&simulation) => return Ok(()),
            _ if step > 600 => simulation.step()?,
            0..3 => simulation.kill_controller()?,
            3 => {
                let release = simulation.rng.choice(releases).unwrap().clone();
                let mode = ReloadMode::Rolling { at_a_time: NonZeroUsize::MIN, on_halt: OnHalt::RollBack };
                simulation.reload_as(release, mode);
            }
            _ => simulation.step()?,
        }
        ensure(serving(&simulation) >= 2, || "two replicas were down at once".to_owned())?;
    }
    Err("a deploy neither finished nor was rolled back".to_owned())
}

#[test]
fn no_crash_makes_a_rollout_take_down_two_replicas_or_leave_a_broken_release() {
    let releases = ["command = 'one'", "command = 'two'", "command = 'three', tags = ['broken']"]
        .map(|release| spec(&format!("defaults.quarantine.strikes = 0\nprocess.web = {{ replicas = 3, {release} }}")));
    let seeds = std::env::var("SEED").map_or(0..SEEDS / 10, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    for seed in seeds {
        simulate_deploys(seed, &releases).unwrap_or_else(|broken| panic!("SEED={seed}: {broken}"));
    }
}

#[test]
fn no_crash_makes_it_exceed_a_limit_run_two_copies_or_forget_a_count() {
    let specs = [configs(CONFIG), configs(&format!("{CONFIG}{SERVICES}"))];
    let seeds = std::env::var("SEED").map_or(0..SEEDS, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    for seed in seeds {
        simulate(seed, &specs[usize::from(seed.is_multiple_of(5))], Sabotage::None)
            .unwrap_or_else(|broken| panic!("SEED={seed}: {broken}"));
    }
}

#[test]
fn without_the_write_before_a_start_a_limit_is_exceeded() {
    let spec = configs(CONFIG);
    let mut failures = (0..SEEDS).filter_map(|seed| simulate(seed, &spec, Sabotage::StartBeforeWriting).err());
    assert!(failures.any(|broken| broken.contains("job ran 5 times")));
}
