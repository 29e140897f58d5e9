//! The real core, journal and ledger, joined by a made-up disk and socket, with a crash between any two steps.
//!
//! Messages are repeated, a dying controller's last ones are lost, and a commit that was under way may or may not
//! have reached the disk. What is checked is what the workloads saw, and not what dacapo believes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dacapo::controller::clock::Clock;
use dacapo::controller::journal::{Journal, Released};
use dacapo::keeper::ledger::Ledger;
use dacapo::keeper::protocol::{Fate, Progress, RunId, RunState};
use dacapo::policy::*;
use dacapo::spec::{Name, Spec};
use dacapo::store::{Batch, Stored, Tenure};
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
/// Laid beside those in a fifth of the seeds. `sick` only ever ends by its probe, and `side` when it is stopped.
const SERVICES: &str = "
    pod.p = { init = 'setup', sidecars = 'side', main = 'app', relaunch_after = 2, backoff_limit = 3 }
    process.setup = {}
    process.side = {}
    process.app.restart = 'OnFailure'
    process.sick = { restart = 'OnFailure', backoff_limit = 3, probe.liveness = { tcp = 1, failures = 2 } }
    process.cron = { restart = 'Never', schedule = { cron = '@every 20s', zone = 'UTC' } }
";

#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    None,
    StartBeforeWriting,
}

#[derive(Clone)]
enum Order {
    Spawn(RunId),
    Acknowledge(RunId),
    Stop(RunId),
}

struct Controller {
    core: Core,
    clock: Clock,
    /// A waiter is an operator's `stop`.
    journal: Journal<()>,
    writing: Option<Batch>,
    stop_is_pending: bool,
}

/// What really happened to one process.
#[derive(Default)]
struct Truth {
    starts: u64,
    clean_exits: u64,
    is_live: bool,
}

struct World {
    rng: Rng,
    spec: Arc<Spec>,
    sabotage: Sabotage,
    monotonic: Duration,
    wall: jiff::Timestamp,
    tenure: Tenure,
    disk: Stored,
    ledger: Ledger,
    live: BTreeSet<RunId>,
    signalled: BTreeSet<RunId>,
    earliest_wall: jiff::Timestamp,
    latest_wall: jiff::Timestamp,
    to_keeper: VecDeque<Order>,
    to_controller: VecDeque<(RunId, RunState)>,
    controller: Option<Controller>,
    truth: BTreeMap<Name, Truth>,
    /// An operator was told that `looper` is stopped.
    looper_is_stopped: bool,
}

type Verdict = Result<(), String>;

fn ensure(holds: bool, broken: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(broken()) }
}

impl World {
    fn now(&self, clock: &Clock) -> Now {
        Now { time: clock.0.time(self.monotonic), wall: self.wall }
    }

    fn start_controller(&mut self) {
        let clock = Clock(Anchor::resume(self.disk.clock.clone(), &self.tenure.keeper.boot, self.monotonic, self.wall));
        let last = self.disk.tenure.as_ref().filter(|last| **last != self.tenure);
        let new_keeper = last.map(|_| (Reason::KeeperLost, clock.0.seen.time));
        let news = self.ledger.runs().map(|(id, state)| clock.news(&id, &state, |_| String::new())).collect();
        let now = self.now(&clock);
        let (core, effects) = Core::resume(
            now,
            Resume {
                saved: self.disk.saved.clone(),
                new_keeper,
                news,
                ..Resume::fresh(self.spec.clone(), Mode::Daemon)
            },
        );
        let mut journal = Journal::new(now.time);
        self.ledger.runs().filter(|(_, state)| state.has_ended()).for_each(|(id, _)| journal.acknowledge(id, now.time));
        self.controller = Some(Controller { core, clock, journal, writing: None, stop_is_pending: false });
        self.absorb(effects, now);
    }

    fn absorb(&mut self, mut effects: Vec<Effect>, now: Now) {
        for effect in &mut effects {
            if let Effect::Act(Action::Start(start)) = effect {
                start.at_once |= self.sabotage == Sabotage::StartBeforeWriting;
            }
        }
        let controller = self.controller.as_mut().unwrap();
        controller.journal.absorb(effects, &controller.core, now.time);
    }

    fn apply(&mut self, event: Event) {
        let Some(now) = self.controller.as_ref().map(|controller| self.now(&controller.clock)) else { return };
        let effects = self.controller.as_mut().unwrap().core.handle(now, event);
        self.absorb(effects, now);
    }

    fn controller_hears(&mut self) {
        let Some(controller) = &mut self.controller else { return };
        let Some((id, state)) = receive(&mut self.to_controller, &mut self.rng) else { return };
        let (event, now) =
            (controller.clock.news(&id, &state, |_| String::new()), controller.clock.0.time(self.monotonic));
        self.apply(event);
        if state.has_ended() {
            self.controller.as_mut().unwrap().journal.acknowledge(id, now);
        }
    }

    fn controller_pumps(&mut self) {
        let Some(controller) = &self.controller else { return };
        let now = self.now(&controller.clock);
        if controller.core.deadline().is_some_and(|deadline| deadline <= now.time) {
            self.apply(Event::Tick);
        }
        let controller = self.controller.as_mut().unwrap();
        if let Some(batch) = controller.journal.take_batch(&controller.core, now.time) {
            controller.clock.0.seen = now;
            controller.writing =
                Some(Batch { clock: controller.clock.0.clone(), tenure: self.tenure.clone(), ..batch });
        }
        for released in controller.journal.take_released(now.time) {
            match released {
                Released::Act(Action::Start(start)) => {
                    self.to_keeper.push_back(Order::Spawn(RunId { slot: start.name, run: start.run }))
                }
                Released::Act(Action::Stop { name, run, .. }) => {
                    self.to_keeper.push_back(Order::Stop(RunId { slot: name, run }))
                }
                Released::Act(Action::Attend(_) | Action::EndLaunch(_)) => {}
                Released::Acknowledge(id) => self.to_keeper.push_back(Order::Acknowledge(id)),
                Released::Waiter(()) => controller.stop_is_pending = false,
                other => unreachable!("{other:?}"),
            }
        }
    }

    fn disk_writes(&mut self) {
        let Some(controller) = &mut self.controller else { return };
        let Some(batch) = controller.writing.take() else { return };
        controller.journal.written();
        self.disk.saved.processes.extend(batch.records);
        self.disk.saved.pods.extend(batch.pods.into_iter().filter_map(|(name, record)| Some((name, record?))));
        (self.disk.saved.node, self.disk.clock, self.disk.tenure) = (batch.node, Some(batch.clock), Some(batch.tenure));
    }

    fn report(&mut self, id: &RunId, progress: Progress) {
        let state = self.ledger.advance(&id.slot, progress).unwrap();
        self.to_controller.push_back((id.clone(), state));
    }

    fn keeper_hears(&mut self) -> Verdict {
        match receive(&mut self.to_keeper, &mut self.rng) {
            Some(Order::Spawn(id)) if self.ledger.begin(&id, self.monotonic) => {
                self.check_pod(&id.slot)?;
                let truth = self.truth.entry(id.slot.clone()).or_default();
                ensure(!truth.is_live, || format!("two copies of {id:?} ran at once"))?;
                ensure(!(self.looper_is_stopped && &*id.slot == "looper"), || "a stopped process started".to_owned())?;
                (truth.starts, truth.is_live) = (truth.starts + 1, true);
                self.live.insert(id.clone());
                self.report(&id, Progress::Executed { pid: 2, born: 0 });
            }
            Some(Order::Acknowledge(id)) => self.ledger.acknowledge(&id),
            Some(Order::Stop(id)) => _ = self.signalled.insert(id),
            Some(Order::Spawn(_)) | None => {}
        }
        Ok(())
    }

    /// A launch begins with nothing of the last one alive, and its main process follows its init step.
    fn check_pod(&mut self, starting: &str) -> Verdict {
        let is_live = |name: &str| self.live.iter().any(|id| &*id.slot == name);
        ensure(starting != "setup" || !(is_live("side") || is_live("app")), || {
            "a launch began beside the last".to_owned()
        })?;
        let is_set_up = self.truth.get("setup").is_some_and(|setup| setup.clean_exits > 0 && !setup.is_live);
        ensure(starting != "app" || is_set_up, || "app started before its init step was done".to_owned())
    }

    fn probe_fails(&mut self) {
        let Some(run) = self.controller.as_ref().and_then(|it| it.core.process("sick")).map(|sick| sick.record.runs)
        else {
            return;
        };
        let finding = Finding::Probe(dacapo::spec::ProbeKind::Liveness, Err(String::new()));
        self.apply(Event::Finding { name: "sick".into(), run, finding });
    }

    fn workload_exits(&mut self) {
        let can_end = |id: &&RunId| !matches!(&*id.slot, "sick" | "side") || self.signalled.contains(id);
        let Some(id) = self.rng.choice(Vec::from_iter(self.live.iter().filter(can_end))).cloned() else { return };
        self.live.remove(&id);
        let code = match &*id.slot {
            "job" | "app" => 1,
            "setup" | "sick" => 0,
            _ => i32::from(self.rng.u8(..4) == 0),
        };
        let truth = self.truth.get_mut(&id.slot).unwrap();
        (truth.is_live, truth.clean_exits) = (false, truth.clean_exits + u64::from(code == 0 && &*id.slot != "sick"));
        self.report(&id, Progress::Ended { at: self.monotonic, end: Fate::Code(code) });
    }

    fn kill_controller(&mut self) -> Verdict {
        if self.rng.bool() {
            self.disk_writes();
        }
        self.controller = None;
        // The keeper reads what had reached the socket.
        self.to_keeper.truncate(self.rng.usize(..=self.to_keeper.len()));
        while !self.to_keeper.is_empty() {
            self.keeper_hears()?;
        }
        Ok(())
    }

    fn kill_keeper(&mut self, power_cut: bool) -> Verdict {
        self.kill_controller()?;
        (self.ledger, self.live, self.signalled) = Default::default();
        self.truth.values_mut().for_each(|truth| truth.is_live = false);
        self.tenure.keeper.pid += 1;
        if power_cut {
            self.tenure.keeper.boot.push('+');
            self.monotonic = Duration::ZERO;
            self.wall += jiff::SignedDuration::from_secs(self.rng.i64(-60..60));
        }
        Ok(())
    }

    fn pass(&mut self, span: Duration) {
        // A disk that takes seconds is another fault, under which the guarantees are weaker.
        if self.controller.as_ref().is_none_or(|controller| controller.writing.is_none()) {
            self.monotonic += span;
            self.wall += span;
        }
    }

    fn step(&mut self) -> Verdict {
        (self.earliest_wall, self.latest_wall) = (self.earliest_wall.min(self.wall), self.latest_wall.max(self.wall));
        match self.rng.u8(..13) {
            _ if self.controller.is_none() && self.rng.bool() => {
                self.to_controller.clear();
                self.start_controller();
            }
            0..3 => self.controller_hears(),
            3..5 => self.controller_pumps(),
            5 | 6 => self.disk_writes(),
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
        let Some(now) = self.controller.as_ref().map(|controller| self.now(&controller.clock)) else { return Ok(()) };
        self.apply(Event::Operator { command: Command::Stop, names: vec!["looper".into()] });
        let controller = self.controller.as_mut().unwrap();
        controller.journal.notify((), now.time);
        controller.stop_is_pending = true;
        while self
            .controller
            .as_ref()
            .is_some_and(|it| it.stop_is_pending || it.core.process("looper").unwrap().run().is_some())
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
                || process.state_and_reason().1 == Some("Scheduled")
        };
        self.live.is_empty()
            && self.controller.as_ref().is_some_and(|controller| controller.core.processes().all(is_done))
    }

    fn judge(&self, keeper_lived: bool) -> Verdict {
        let core = &self.controller.as_ref().unwrap().core;
        let starts_of = |name| self.truth.get(name).map_or(0, |truth: &Truth| truth.starts);
        let slots = self.latest_wall.max(self.wall).as_second() / 20 - self.earliest_wall.as_second().div_euclid(20);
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

fn simulate(seed: u64, spec: &Arc<Spec>, sabotage: Sabotage) -> Verdict {
    let (monotonic, wall, tenure, disk, ledger, live, to_keeper, to_controller, controller, truth, looper_is_stopped) =
        Default::default();
    let (signalled, earliest_wall, latest_wall) = Default::default();
    let (rng, spec) = (Rng::with_seed(seed), spec.clone());
    let mut world = World {
        rng,
        spec,
        sabotage,
        monotonic,
        wall,
        tenure,
        disk,
        ledger,
        live,
        signalled,
        earliest_wall,
        latest_wall,
        to_keeper,
        to_controller,
        controller,
        truth,
        looper_is_stopped,
    };
    let keeper_lives = seed.is_multiple_of(2);
    let stop_at = world.rng.usize(100..600);
    for step in 0..300 {
        match world.rng.u8(..100) {
            0 | 1 => world.kill_controller()?,
            2 if !keeper_lives => {
                let power_cut = world.rng.bool();
                world.kill_keeper(power_cut)?;
            }
            _ if step == stop_at => world.stop_looper()?,
            _ => world.step()?,
        }
    }
    for _ in 0..20_000 {
        if world.is_settled() {
            return world.judge(keeper_lives);
        }
        if world.looper_is_stopped { world.step()? } else { world.step().and_then(|()| world.stop_looper())? }
    }
    Err("it never settled".to_owned())
}

#[test]
fn no_crash_makes_it_exceed_a_limit_run_two_copies_or_forget_a_count() {
    let specs = [spec(CONFIG), spec(&format!("{CONFIG}{SERVICES}"))];
    let seeds = std::env::var("SEED").map_or(0..SEEDS, |seed| seed.parse().map(|seed| seed..seed + 1).unwrap());
    for seed in seeds {
        simulate(seed, &specs[usize::from(seed.is_multiple_of(5))], Sabotage::None)
            .unwrap_or_else(|broken| panic!("SEED={seed}: {broken}"));
    }
}

#[test]
fn without_the_write_before_a_start_a_limit_is_exceeded() {
    let spec = spec(CONFIG);
    let mut failures = (0..SEEDS).filter_map(|seed| simulate(seed, &spec, Sabotage::StartBeforeWriting).err());
    assert!(failures.any(|broken| broken.contains("job ran 5 times")));
}
