//! The machine for one process.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::counters::{Counter, Counters};
use super::event::{Action, Effect, RunUpdate, Start};
use super::exit::{Exit, Outcome, Reason, Termination};
use super::health::Heard;
use super::image::Pulls;
use super::record::{Awaits, Cause, Gate, InLaunch, Phase, Record, Run, StopStep, Tally, Then, Wait};
use super::singleton::LeaseStatus;
use super::time::{Now, Time};
use super::verdict::Finished;
use crate::spec::{HookKind, Name, ProbeKind, ProcessSpec};

/// How long the record of a name that has left the config is kept.
const REMEMBER_REMOVED: Duration = Duration::from_secs(86_400);

const RECENT_RUNS: usize = 10;

#[derive(Clone, Debug)]
pub struct Process {
    pub name: Name,
    pub spec: Arc<ProcessSpec>,
    pub record: Record,
    pub(super) heard: Heard,
    pub(super) pulls: Pulls,
    pub lease: LeaseStatus,
    /// It has been started since the core was made.
    launched: bool,
}

/// What a step of the machine is given, and where its effects go.
pub(super) struct Step<'a> {
    pub now: Now,
    pub seed: u64,
    pub effects: &'a mut Vec<Effect>,
}

impl Process {
    pub(super) fn new(name: Name, spec: Arc<ProcessSpec>, cause: Cause, now: Time) -> Self {
        let record = Record {
            phase: if spec.autostart { Phase::pending(cause, now) } else { Phase::Dormant },
            runs: 0,
            tally: Tally::default(),
            fingerprint: spec.exec.fingerprint(),
            last_exit: None,
            started_at: None,
            last_clean_at: None,
            removed: None,
            troubled: false,
            in_launch: InLaunch::default(),
            recent: String::new(),
            counters: Counters::default(),
        };
        Self::restored(name, spec, record)
    }

    pub(super) fn restored(name: Name, spec: Arc<ProcessSpec>, record: Record) -> Self {
        Self {
            name,
            spec,
            record,
            heard: Heard::default(),
            pulls: Pulls::default(),
            lease: LeaseStatus::Unknown,
            launched: false,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let Phase::Live(run) = &self.record.phase { Some(run) } else { None }
    }

    pub(super) fn run_mut(&mut self) -> Option<&mut Run> {
        if let Phase::Live(run) = &mut self.record.phase { Some(run) } else { None }
    }

    pub fn last_outcome(&self) -> Option<Outcome> {
        self.record.last_exit.as_ref().map(|exit| exit.outcome)
    }

    /// When [`Self::tick`] next has something to do.
    pub(super) fn deadline(&self) -> Option<Time> {
        match (&self.record.phase, self.record.removed) {
            (Phase::Live(run), _) => {
                let hook_ends =
                    run.ending.iter().filter(|ending| ending.step == StopStep::PreStop).map(|ending| ending.deadline);
                let checkpoints = self.checkpoints(run).into_iter().flatten().map(|age| run.started + age);
                self.milestones(run).filter(|milestone| *milestone > run.seen).chain(checkpoints).chain(hook_ends).min()
            }
            (_, Some(removed)) => Some(removed + REMEMBER_REMOVED),
            (Phase::Waiting { until, .. }, None) => Some(*until),
            (Phase::Pending { .. }, None) => self.image_deadline(),
            (Phase::Quarantined, None) => self.retry_at(),
            (Phase::Held | Phase::Stopped | Phase::Dormant | Phase::Done { .. }, None) => None,
        }
    }

    /// The ages at which a run earns something. Each is stored when it is reached, so a run that is lost later
    /// still has the credit.
    fn milestones(&self, run: &Run) -> impl Iterator<Item = Time> {
        let (spec, tally) = (&self.spec, &self.record.tally);
        let beyond = |age: Duration| age + Duration::from_nanos(1);
        let ages = [
            self.can_be_quarantined().then_some(spec.quarantine.window),
            (tally.series > 0).then_some(beyond(spec.backoff.reset_after)),
            tally.flapped.then_some(beyond(spec.flap.window)),
        ];
        ages.into_iter().flatten().map(|age| run.started + age)
    }

    pub(super) fn tick(&mut self, step: &mut Step<'_>) {
        let now = step.now.time;
        match &mut self.record.phase {
            Phase::Live(run) => {
                run.seen = run.seen.max(now);
                let age = now.since(run.started);

                if age >= self.spec.quarantine.window {
                    self.record.tally.clear_strikes();
                }
                if run.ending.as_ref().is_some_and(|ending| ending.step == StopStep::PreStop && ending.deadline <= now)
                {
                    self.send_signal(step);
                }
                self.examine(step);
            }
            Phase::Waiting { until, .. } if *until <= now => self.record.phase = Phase::pending(Cause::Policy, *until),
            Phase::Pending { .. } => self.tick_image(step),
            Phase::Quarantined => {
                if self.retry_at().is_some_and(|retry| retry <= now) {
                    self.record.phase = Phase::pending(Cause::Launch, now);
                }
            }
            Phase::Waiting { .. } | Phase::Held | Phase::Stopped | Phase::Dormant | Phase::Done { .. } => {}
        }
    }

    /// Starts the next run. Called once the gates have admitted it.
    pub(super) fn start(&mut self, cause: Cause, step: &mut Step<'_>) {
        // A daemon's first start is always stored, so that a run which takes the node down gets its strike.
        let at_once = self.launched
            && cause == Cause::Policy
            && self.last_outcome() == Some(Outcome::Clean)
            && self.spec.max_restarts.is_none();
        self.launched = true;
        self.begin_run(self.record.runs + 1, step.now.time, step.now);
        let pulled_for = self.use_image(step.now.time);
        self.run_mut().into_iter().for_each(|run| run.pulled_for = pulled_for);
        step.effects.push(Effect::Act(self.start_action(at_once)));
    }

    pub(super) fn start_action(&self, at_once: bool) -> Action {
        let (name, spec) = (self.name.clone(), self.spec.clone());
        Action::Start(Start { name, run: self.record.runs, spec, last_outcome: self.last_outcome(), at_once })
    }

    pub(super) fn begin_run(&mut self, number: u64, started: Time, now: Now) {
        let record = &mut self.record;
        if let Some(exit) = &record.last_exit {
            record.counters.add(Counter::Restarts(exit.outcome), 1);
        }
        record.runs = number;
        record.started_at = Some(now.wall_at(started));
        let (spec, stop) = (&self.spec, self.spec.stop);
        self.heard = Heard::default();
        record.phase = Phase::Live(Run {
            started,
            birth: None,
            ready: false,
            seen: started,
            fingerprint: record.fingerprint,
            stop: (stop.signal, stop.target, stop.grace),
            ending: None,
            unkillable: false,
            awaits: Awaits {
                post_start: spec.hooks.contains_key(&HookKind::PostStart),
                startup_probe: spec.probes.contains_key(&ProbeKind::Startup),
                notify: spec.notify,
            },
            was_ready: false,
            notifies: spec.notify,
            watchdog: spec.watchdog,
            spared: None,
            pulled_for: Duration::ZERO,
        });
    }

    pub(super) fn hear(&mut self, number: u64, started: Time, news: RunUpdate, step: &mut Step<'_>) {
        // A run ahead of the record is one that an earlier controller started without waiting for the disk.
        if number > self.record.runs {
            self.begin_run(number, started, step.now);
        }
        let record = &mut self.record;
        // RunUpdate comes twice when the controller is replaced; an exit counts once.
        let Phase::Live(run) = &mut record.phase else { return };
        if number != record.runs {
            return;
        }
        if run.birth.is_none() {
            run.started = started;
            record.started_at = Some(step.now.wall_at(started));
        }
        match news {
            RunUpdate::Spawning => {}
            RunUpdate::Executed(birth) => {
                run.birth = Some(birth);
                self.tick(step);
            }
            RunUpdate::Unkillable => run.unkillable = true,
            RunUpdate::Ended { end, at } => {
                let length = at.since(run.started);
                self.finish(end, length, at, step);
            }
        }
    }

    /// Records the end of the live run, and decides what follows.
    pub(super) fn finish(&mut self, end: Termination, length: Duration, at: Time, step: &mut Step<'_>) {
        let Some(ending) = self.run().map(|run| run.ending.clone()) else { return };
        let (reason, rule) = end.classify(&self.spec, ending.as_ref().map(|ending| ending.reason), length);
        let mut finished = Finished { outcome: reason.outcome(), rule, length, at, luck: self.luck(step.seed) };
        self.record.tally.credit(&self.spec, &finished);
        if end == Termination::Unknown(Reason::Fenced) && matches!(self.lease, LeaseStatus::Held(_)) {
            self.lease = LeaseStatus::Unknown;
        }
        if reason == Reason::StartError {
            // Its image may have been pruned.
            self.pulls = Pulls::default();
        }
        if finished.outcome != Outcome::Lost {
            self.record.tally.clear_strikes();
        }
        self.record.phase = match ending.as_ref().map(|ending| ending.then) {
            Some(Then::Start(cause)) if reason == Reason::Shutdown => {
                Phase::Pending { cause, since: at, gate: Gate::Shutdown }
            }
            Some(Then::Start(cause)) => Phase::pending(cause, at),
            Some(Then::StayStopped) => Phase::Stopped,
            None if finished.outcome == Outcome::Stopped => Phase::pending(Cause::Launch, at),
            Some(Then::Finish { succeeded, by }) => Phase::Done { succeeded, by },
            Some(Then::Policy) | None => {
                self.count_for_pod(&mut finished);
                self.record.tally.decide(&self.spec, &finished)
            }
        };

        let (spec, record) = (&self.spec, &mut self.record);
        record.counters.count_exit(reason, length);
        record.recent.push(finished.outcome.mark());
        if record.recent.len() > RECENT_RUNS {
            record.recent.remove(0);
        }
        if matches!(record.phase, Phase::Held | Phase::Waiting { wait: Wait::Cooldown, .. }) {
            record.counters.add(Counter::FlapTrips, 1);
        }
        if matches!(record.phase, Phase::Waiting { wait: Wait::Pace, .. }) && length < spec.pace.min_period {
            record.counters.add(Counter::Paced, 1);
        }
        let finished_at = step.now.wall_at(at);
        if finished.outcome == Outcome::Clean {
            record.last_clean_at = Some(finished_at);
        }
        let exit = Exit {
            run: record.runs,
            outcome: finished.outcome,
            reason,
            code: end.code(),
            signal: end.signal(),
            started_at: record.started_at.unwrap_or(finished_at),
            finished_at,
            message: if let Termination::StartError(message) = end {
                Some(message)
            } else {
                ending.and_then(|ending| ending.message)
            },
        };
        step.effects.push(Effect::Archive(self.name.clone(), exit.clone()));
        record.last_exit = Some(exit);
    }

    /// A number from 0 to 1 that looks random, and is the same whenever this exit is replayed.
    fn luck(&self, seed: u64) -> f64 {
        let mut hasher = DefaultHasher::new();
        (seed, &self.name, self.record.runs).hash(&mut hasher);
        hasher.finish() as f64 / u64::MAX as f64
    }
}
