//! The gates that stand between wanting to start and starting.

use std::collections::BTreeSet;
use std::time::Duration;

use super::census::Mark;
use super::core::Core;
use super::pod::Pod;
use super::replica_order::neighbour;
use crate::policy::model::{Cause, Gate, Outcome, Phase, Stage, Start, Time};
use crate::policy::process::Process;
use crate::spec::{Condition, Name, Profile, Role, duration};

/// Whether the restart budget has a token for the process that is being considered.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    Available,
    Unavailable,
}

impl Core {
    pub(super) fn admit(&mut self) {
        self.end_trial();
        loop {
            // Pods go first, because what becomes of one decides for its members.
            if let Some(pod) = self.index.woken_pods.pop_first().filter(|_| !cfg!(run_only)) {
                self.reconcile_pod(&pod);
            } else if !self.index.woken.is_empty() {
                let mut woken = self.take_woken();
                woken.sort_by_key(|name| self.process(name).map(|process| process.record.tally.trial_group));
                for name in woken {
                    if self.process(&name).is_some_and(Process::is_queued_to_stop) {
                        self.consider_stop(&name);
                    } else {
                        self.consider_start(&name);
                    }
                }
            } else if let Some((_, name)) = self.index.throttled.first().filter(|_| self.next_token() <= self.now.time)
            {
                self.try_start(&name.clone(), Token::Available);
            } else if !self.advance_a_rollout() && !self.renew_a_replica() {
                return;
            }
        }
    }

    /// Pending restarts are seen to first. All that stop together must be ending before the first stop is looked at, or
    /// their order would be lost.
    fn take_woken(&mut self) -> Vec<Name> {
        let mut woken = BTreeSet::new();
        while let Some(name) = self.index.woken.pop_first() {
            if self.process(&name).is_some_and(|process| process.goes_on() && process.has_pending_restart()) {
                self.consider_restart(&name);
            } else {
                woken.insert(name);
            }
        }
        Vec::from_iter(woken)
    }

    /// Starts a pending process, or records the gate that holds it. A process that needs a token never passes the queue
    /// for tokens: it joins that queue, and gets its turn from there.
    fn consider_start(&mut self, name: &Name) {
        let is_free = self.index.throttled.is_empty() && self.next_token() <= self.now.time;
        self.try_start(name, if is_free { Token::Available } else { Token::Unavailable });
    }

    fn try_start(&mut self, name: &Name, token: Token) {
        let Some(process) = self.process(name).filter(|process| process.record.removed.is_none()) else { return };
        let Phase::Pending { cause, since, gate: ref before } = process.record.phase else { return };
        let needs_token = self.needs_token(process, cause);

        match self.closed_gate(process, cause).or((needs_token && token == Token::Unavailable).then_some(Gate::Budget))
        {
            Some(gate) if gate == *before => {}
            Some(gate) => self.update(name, |process, _| process.record.phase = Phase::Pending { cause, since, gate }),
            None => {
                if needs_token {
                    self.node.budget_full_at = self.node.budget_full_at.max(self.now.time) + self.token_interval();
                }
                self.update(name, |process, context| process.start(cause, context));
                self.extend_trial(name);
            }
        }
        if self.process(name).is_some_and(Process::wants_pull) {
            self.update(name, Process::pull);
        }
    }

    /// The start that is sure to follow at once if this run exits with 0, and so may be granted ahead of time.
    ///
    /// The keeper may use a grant before the core hears of the exit, so the caller revokes it before any command, signal
    /// or reload. Nothing else can change the core's mind about such a start.
    pub fn grant_after(&self, name: &str, run: u64) -> Option<Start> {
        let process = self.process(name).filter(|process| process.record.runs == run && process.goes_on())?;
        let (spec, record) = (&process.spec, &process.record);
        // The end of another essential process would begin a shutdown with no outside event.
        let is_undisturbed = self.index.essential == usize::from(spec.essential)
            && record.rollout.is_none()
            && record.pending_restart.is_none()
            && !process.has_outdated_run()
            && process.run()?.quit_at.is_none();
        (spec.is_flat_out_loop() && is_undisturbed).then(|| Start {
            name: process.name.clone(),
            run: run + 1,
            spec: spec.clone(),
            last_outcome: Some(Outcome::Clean),
            at_once: true,
        })
    }

    fn closed_gate(&self, process: &Process, cause: Cause) -> Option<Gate> {
        if self.node.shutdown.is_some() {
            Some(Gate::Shutdown)
        } else if cause == Cause::Added && self.index.retiring > 0 {
            Some(Gate::Removals)
        } else if let Some(gate) = self.pod_gate(process, cause).or_else(|| self.dependency_gate(process, cause)) {
            Some(gate)
        } else if self.awaits_trial(process) {
            Some(Gate::Trial)
        } else {
            process.image_gate().or_else(|| process.lease_gate())
        }
    }

    fn pod_gate(&self, process: &Process, cause: Cause) -> Option<Gate> {
        let pod = self.pod_of(process)?;
        let is_unpassed_init_step = process.role() == Some(Role::Init) && !process.record.in_launch.passed;
        match pod.record.stage {
            Stage::Resting if pod.spec.schedule.is_some() => Some(Gate::Schedule),
            Stage::Relaunching { fresh: true } if pod.spec.parallelism.is_some() => Some(Gate::Turn),
            Stage::Resting | Stage::Relaunching { .. } | Stage::Finishing { .. } => Some(Gate::Relaunch),
            // An init step that is new to the pod is to run in the next launch's folder.
            Stage::Up if pod.is_outdated && is_unpassed_init_step && cause != Cause::Operator => Some(Gate::Relaunch),
            // A member waits for the nearest step, so that one which passes wakes only those that come next.
            Stage::Up => {
                let awaited = if cause == Cause::Operator { Mark::UnpassedInit } else { Mark::Unpassed };
                let place = pod.census.last_before(awaited, self.relations.place(&process.name)?)?;
                self.gate_behind_step(pod.spec.steps.get(place)?)
            }
        }
    }

    fn gate_behind_step(&self, step: &Name) -> Option<Gate> {
        let step = self.process(step)?;
        let condition = if step.role() == Some(Role::Init) { Condition::Succeeded } else { Condition::Started };
        Some(Gate::Behind { other: step.name.clone(), condition, is_step: true, stuck: step.is_stuck() })
    }

    fn dependency_gate(&self, process: &Process, cause: Cause) -> Option<Gate> {
        if cause == Cause::Operator {
            None
        } else {
            self.replica_gate(process)
                .or_else(|| self.relations.dependencies.gate(&process.name, process.is_restart(cause)))
        }
    }

    pub(crate) fn replica_gate(&self, process: &Process) -> Option<Gate> {
        let pod = self.pod_of(process).filter(|pod| !pod.census.has(Mark::HasRun))?;
        let Pod { spec, census, .. } = self.pod(&neighbour(process.pod_name()?, &pod.spec, -1)?)?;
        let place = census.places(Mark::UnreadyMain).next()?;
        let other = self.process(spec.main.get(place.checked_sub(spec.steps.len())?)?)?;
        Some(Gate::Behind {
            other: other.name.clone(),
            condition: Condition::Ready,
            is_step: false,
            stuck: other.is_stuck(),
        })
    }

    /// The gate to show for a process that waits behind others: it names the one that holds it up now.
    pub(crate) fn current_gate(&self, process: &Process) -> Option<Gate> {
        let Phase::Pending { gate: Gate::Behind { is_step, .. }, cause, .. } = process.record.phase else {
            return None;
        };
        if !is_step {
            return self.dependency_gate(process, cause);
        }
        let pod = self.pod_of(process)?;
        self.gate_behind_step(pod.spec.steps.get(pod.census.places(Mark::Unpassed).next()?)?)
    }

    fn needs_token(&self, process: &Process, cause: Cause) -> bool {
        cause == Cause::Policy
            && process.last_outcome() == Some(Outcome::Crash)
            && process.spec.profile == Profile::Dacapo
            && !self.token_interval().is_zero()
    }

    /// The time that the budget takes to gain a token; zero when there is no budget.
    pub(crate) fn token_interval(&self) -> Duration {
        match self.spec.daemon.restart_budget.per_second {
            0.0 => Duration::ZERO,
            rate => duration::from_seconds(1.0 / rate).unwrap_or(duration::LONGEST),
        }
    }

    /// The processes that wait for a token, each with when it began to, longest waiter first.
    pub(crate) fn budget_queue(&self) -> impl Iterator<Item = &(Time, Name)> {
        self.index.throttled.iter()
    }

    /// When the budget next has a token, which may be now.
    pub(crate) fn next_token(&self) -> Time {
        let spare = self.token_interval().saturating_mul(self.spec.daemon.restart_budget.burst.saturating_sub(1));
        self.now.time + self.node.budget_full_at.since(self.now.time).saturating_sub(spare)
    }
}
