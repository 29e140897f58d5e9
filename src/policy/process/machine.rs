//! The machine for one process.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::transient::{CheckHistory, PullState};
use super::verdict::EndedRun;
use crate::copy_on_write::CopyOnWrite;
use crate::policy::model::{
    Action, AfterStop, Awaits, Cause, Counter, Counters, Effect, Exit, Gate, InLaunch, LeaseStatus, LimitCounts, Now,
    Outcome, Phase, Reason, Record, Run, RunEnd, RunUpdate, Start, StopSettings, StopStep, Termination, Time, Usage,
    Wait,
};
use crate::spec::{HookKind, Name, ProbeKind, ProcessSpec};

/// How long the record of a name that has left the config is kept.
const REMEMBER_REMOVED: Duration = Duration::from_secs(86_400);

const RECENT_RUNS: usize = 10;

#[derive(Clone, Debug)]
pub struct Process {
    pub name: Name,
    pub spec: Arc<ProcessSpec>,
    /// A commit may hold the record of every process, so it shares them.
    pub record: CopyOnWrite<Record>,
    pub(crate) check_history: CheckHistory,
    pub(crate) pulls: PullState,
    pub lease: LeaseStatus,
    /// The process has been started since the core was made.
    launched: bool,
    /// The latest start since the core was made was a restart.
    pub(super) was_restarted: bool,
    /// The process is a replica that has left the config, which still has other replicas of it.
    pub(crate) is_surplus: bool,
}

/// What a change to a process is given, and where its effects go.
pub(crate) struct Context<'a> {
    pub now: Now,
    pub seed: u64,
    pub effects: &'a mut Vec<Effect>,
}

impl Process {
    pub(crate) fn new(name: Name, spec: Arc<ProcessSpec>, cause: Cause, now: Time) -> Self {
        let record = Record {
            phase: if spec.autostart { Phase::pending(cause, now) } else { Phase::Dormant },
            runs: 0,
            tally: LimitCounts::default(),
            fingerprint: spec.exec.fingerprint(),
            last_exit: None,
            started_at: None,
            last_clean_at: None,
            removed: None,
            troubled: false,
            in_launch: InLaunch::default(),
            recent: String::new(),
            rollout: None,
            unproven: None,
            keeps_sockets: false,
            pending_restart: None,
            renews_run: None,
            finished_before_reload: None,
            is_rolled_back: false,
            finished_before_stop: None,
            left_processes_in: None,
            killed_after_grace_in: None,
            last_success_at: None,
            is_dirty: false,
            counters: Counters::default(),
        };
        Self::restored(name, spec, record)
    }

    pub(crate) fn restored(name: Name, spec: Arc<ProcessSpec>, record: Record) -> Self {
        Self {
            name,
            spec,
            record: record.into(),
            check_history: CheckHistory::default(),
            pulls: PullState::default(),
            lease: LeaseStatus::Unknown,
            launched: false,
            was_restarted: false,
            is_surplus: false,
        }
    }

    pub fn run(&self) -> Option<&Run> {
        if let Phase::Live(run) = &self.record.phase { Some(run) } else { None }
    }

    pub(crate) fn run_mut(&mut self) -> Option<&mut Run> {
        if let Phase::Live(run) = &mut self.record.phase { Some(run) } else { None }
    }

    pub fn last_outcome(&self) -> Option<Outcome> {
        self.record.last_exit.as_ref().map(|exit| exit.outcome)
    }

    /// When [`Self::tick`] or [`Self::settle`] next has something to do.
    pub(crate) fn deadline(&self) -> Option<Time> {
        let pull = self.pulls.retry.filter(|_| self.awaits_next_image());
        [self.phase_deadline(), self.rollout_deadline(), pull].into_iter().flatten().min()
    }

    /// Carries on with whatever a change to the process, or the time, has made possible.
    pub(crate) fn settle(&mut self, context: &mut Context<'_>) {
        self.pull_next_image(context);
        self.carry_out_pending_restart(context);
        self.end_renewal();
        self.follow_rollout(context);
        self.note_proof();
    }

    fn phase_deadline(&self) -> Option<Time> {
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

    pub(crate) fn tick(&mut self, context: &mut Context<'_>) {
        let (now, record) = (context.now.time, &mut *self.record);
        match &mut record.phase {
            Phase::Live(run) => {
                run.seen = run.seen.max(now);
                let age = now.since(run.started);

                if age >= self.spec.quarantine.window {
                    record.tally.clear_strikes();
                }
                if run.ending.as_ref().is_some_and(|ending| ending.step == StopStep::PreStop && ending.deadline <= now)
                {
                    self.send_signal(context);
                }
                self.update_health(context);
            }
            Phase::Waiting { until, .. } if *until <= now => self.record.phase = Phase::pending(Cause::Policy, *until),
            Phase::Pending { .. } => self.tick_image(context),
            Phase::Quarantined => {
                if self.retry_at().is_some_and(|retry| retry <= now) {
                    self.record.phase = Phase::pending(Cause::Launch, now);
                }
            }
            Phase::Waiting { .. } | Phase::Held | Phase::Stopped | Phase::Dormant | Phase::Done { .. } => {}
        }
    }

    /// Starts the next run, which the gates have admitted.
    pub(crate) fn start(&mut self, cause: Cause, context: &mut Context<'_>) {
        // A daemon's first start is always stored, so that a run which takes the node down gets its strike.
        let at_once = self.launched
            && cause == Cause::Policy
            && self.last_outcome() == Some(Outcome::Clean)
            && self.spec.max_restarts.is_none()
            && !self.spec.hooks.contains_key(&HookKind::PostStop);
        self.launched = true;
        self.was_restarted = self.is_restart(cause);
        self.begin_run(self.record.runs + 1, context.now.time, context.now);
        let pulled_for = self.use_image(context.now.time);
        let has_folders = !self.spec.clean.is_empty();
        let has_work_first = has_folders || self.has_hooks_before_run();
        if let Some(run) = self.run_mut() {
            (run.pulled_for, run.awaits.pre_start, run.awaits.clean) = (pulled_for, has_work_first, has_folders);
        }
        if !has_work_first {
            context.effects.push(Effect::Act(Action::Start(Start { at_once, ..self.start_request() })));
        }
    }

    /// Asks for the latest run to be started, once its record is on disk.
    pub(crate) fn start_request(&self) -> Start {
        let (name, spec) = (self.name.clone(), self.spec.clone());
        Start { name, run: self.record.runs, spec, last_outcome: self.last_outcome(), at_once: false }
    }

    pub(super) fn begin_run(&mut self, number: u64, started: Time, now: Now) {
        let record = &mut *self.record;
        if let Some(exit) = &record.last_exit {
            record.counters.add(Counter::Restarts(exit.outcome), 1);
        }
        (record.runs, record.is_rolled_back) = (number, false);
        record.started_at = Some(now.wall_at(started));
        self.check_history = CheckHistory::default();
        self.record.phase = Phase::Live(self.new_run(started));
    }

    /// A run with the settings that the process has now.
    pub(super) fn new_run(&self, started: Time) -> Run {
        let (spec, stop) = (&self.spec, self.spec.stop);
        Run {
            started,
            main: None,
            ready: false,
            seen: started,
            fingerprint: self.record.fingerprint,
            stop: StopSettings { signal: stop.signal, target: stop.target, grace: stop.grace },
            ending: None,
            unkillable: false,
            awaits: Awaits {
                pre_start: false,
                clean: false,
                post_start: spec.hooks.contains_key(&HookKind::PostStart),
                startup_probe: spec.probes.contains_key(&ProbeKind::Startup),
                notify: spec.notify,
                pid_file: spec.exec.pid_file.is_some(),
            },
            was_ready: false,
            notifies: spec.notify,
            watchdog: spec.watchdog,
            spared: None,
            pulled_for: Duration::ZERO,
            inconclusive_since: None,
            inconclusive_for: Duration::ZERO,
            quit_at: None,
            is_expired: false,
            env_files: None,
            post_stop: None,
            counted: Usage::default(),
            above_memory: None,
            pid_file: spec.exec.pid_file.clone(),
            has_main_ended: false,
            startup_extended_to: Duration::ZERO,
            sockets: spec.exec.sockets.iter().map(|socket| socket.address.clone()).collect(),
        }
    }

    pub(crate) fn apply_run_update(
        &mut self,
        number: u64,
        started: Time,
        update: RunUpdate,
        context: &mut Context<'_>,
    ) {
        // A run ahead of the record is one that an earlier controller started without waiting for the disk.
        if number > self.record.runs {
            self.end_post_stop(context);
            self.begin_run(number, started, context.now);
        }
        let record = &mut *self.record;
        // An update comes twice when the controller is replaced; an exit counts once.
        let Phase::Live(run) = &mut record.phase else { return };
        if number != record.runs || run.post_stop.is_some() {
            return;
        }
        // The record is behind if it could not be stored.
        (run.awaits.pre_start, run.awaits.clean) = (false, false);
        if run.main.is_none() {
            run.started = started;
            record.started_at = Some(context.now.wall_at(started));
        }
        match update {
            RunUpdate::Spawning => {}
            RunUpdate::Executed(main) => {
                // Probes are told the pid.
                if run.main.replace(main).is_some_and(|earlier| earlier.pid != main.pid) {
                    context.effects.push(Effect::Act(Action::SyncChecks(self.name.clone())));
                }
                (run.awaits.pid_file, run.has_main_ended) = (false, false);
                self.tick(context);
            }
            RunUpdate::AwaitsMain { so_far, has_ended } => {
                (run.main, run.has_main_ended) = (Some(so_far), has_ended);
                run.awaits.pid_file |= !has_ended;
                self.tick(context);
            }
            RunUpdate::Unkillable => run.unkillable = true,
            RunUpdate::Ended { end, at, used } => {
                let length = at.since(run.started);
                self.count_usage(used);
                self.finish(end, length, at, context);
            }
        }
    }

    /// Takes the end of the live run, which counts at once unless it has a `post_stop` to wait for.
    pub(crate) fn finish(&mut self, end: Termination, length: Duration, at: Time, context: &mut Context<'_>) {
        self.note_kill_after_grace(&end, at);
        let ended = RunEnd { end, caused: self.ending().map(|ending| ending.reason), length, at };
        if !self.begin_post_stop(&ended) {
            self.count_end(ended, context);
        }
    }

    /// Records the end of the live run, and decides what follows.
    pub(super) fn count_end(&mut self, RunEnd { end, caused, length, at }: RunEnd, context: &mut Context<'_>) {
        let Some(ending) = self.run().map(|run| run.ending.as_deref().cloned()) else { return };
        let (reason, rule) = end.classify(&self.spec, caused, length);
        let mut ended = EndedRun {
            outcome: reason.outcome(),
            rule,
            length,
            at,
            random_fraction: self.random_fraction(context.seed),
        };
        self.record.tally.credit(&self.spec, &ended);
        self.end_memory_pace(length);
        self.note_use_of_folders(reason);
        if end == Termination::Unknown(Reason::Fenced) && matches!(self.lease, LeaseStatus::Held(_)) {
            self.lease = LeaseStatus::Unknown;
        }
        if reason == Reason::StartError {
            // The process's image may have been pruned.
            self.pulls = PullState::default();
        }
        if ended.outcome != Outcome::Lost {
            self.record.tally.clear_strikes();
        }
        self.record.phase = match ending.as_ref().map(|ending| ending.then) {
            Some(AfterStop::Start(cause)) if reason == Reason::Shutdown => {
                Phase::Pending { cause, since: at, gate: Gate::Shutdown }
            }
            Some(AfterStop::Start(cause)) => Phase::pending(cause, at),
            Some(AfterStop::StayStopped) => Phase::Stopped,
            None if ended.outcome == Outcome::Stopped => Phase::pending(Cause::Launch, at),
            Some(AfterStop::Finish { succeeded, by }) => Phase::Done { succeeded, by },
            Some(AfterStop::Policy) | None => {
                self.count_for_pod(&mut ended);
                self.record.tally.decide(&self.spec, &ended)
            }
        };

        let (spec, record) = (&self.spec, &mut *self.record);
        record.counters.count_exit(reason, length);
        record.recent.push(ended.outcome.mark());
        if record.recent.len() > RECENT_RUNS {
            record.recent.remove(0);
        }
        if matches!(record.phase, Phase::Held | Phase::Waiting { wait: Wait::Cooldown, .. }) {
            record.counters.add(Counter::FlapTrips, 1);
        }
        if matches!(record.phase, Phase::Waiting { wait: Wait::Pace, .. }) && length < spec.pace.min_period {
            record.counters.add(Counter::Paced, 1);
        }
        let finished_at = context.now.wall_at(at);
        if ended.outcome == Outcome::Clean {
            record.last_clean_at = Some(finished_at);
        }
        if spec.is_scheduled()
            && ending.as_ref().is_none_or(|ending| ending.then == AfterStop::Policy)
            && matches!(record.phase, Phase::Done { succeeded: true, .. })
        {
            record.last_success_at = Some(finished_at);
        }
        let exit = Exit {
            run: record.runs,
            outcome: ended.outcome,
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
        context.effects.push(Effect::Archive(self.name.clone(), exit.clone()));
        record.last_exit = Some(exit);
    }

    /// A number from 0 to 1 that looks random, and is the same whenever this exit is replayed.
    pub(super) fn random_fraction(&self, seed: u64) -> f64 {
        let mut hasher = DefaultHasher::new();
        (seed, &self.name, self.record.runs).hash(&mut hasher);
        hasher.finish() as f64 / u64::MAX as f64
    }
}
