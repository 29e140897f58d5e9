//! Finding the processes that an event concerns, without a search.

mod lifetimes;
mod rollouts;

use std::collections::{BTreeMap, BTreeSet};

use crate::policy::model::{Gate, Phase, RolloutCause, StopStep, Time};
use crate::policy::process::Process;
use crate::spec::Name;
use lifetimes::Lifetimes;
use rollouts::RolloutIndex;
pub(crate) use rollouts::RolloutMembers;

/// Look-ups that are derived from the records, so that an event costs the same however many processes there are.
#[derive(Default)]
pub(super) struct Index {
    pub timers: BTreeSet<(Time, Name)>,
    pub pod_timers: BTreeSet<(Time, Name)>,
    /// Processes whose start or stop has to be considered.
    pub woken: BTreeSet<Name>,
    pub woken_pods: BTreeSet<Name>,
    /// For each step of a pod, the members that wait directly for it.
    pub behind: BTreeMap<Name, BTreeSet<Name>>,
    /// The processes that wait for the restart budget, longest waiter first.
    pub throttled: BTreeSet<(Time, Name)>,
    /// The suspects that wait for their trial.
    pub untried: BTreeSet<Name>,
    /// The processes that have strikes and are backing off, with the most struck last.
    pub struck: BTreeSet<(u32, Name)>,
    /// The number of runs that a shutdown waits for.
    pub live: usize,
    /// The number of live runs whose names have left the config. Surplus replicas make way for nobody, so they do not count.
    pub retiring: usize,
    /// The number of processes that run, or will start without anyone's help.
    pub active: usize,
    /// The number of processes that are `essential`.
    pub essential: usize,
    pub rollouts: RolloutIndex,
    pub lifetimes: Lifetimes,
    /// The processes that a rollout has started, and has not seen to be well.
    pub unproven: BTreeMap<Name, RolloutCause>,
}

/// What one process adds to the index. A process is removed before it changes, and added again afterwards.
struct Entry<'a> {
    is_live: bool,
    is_retiring: bool,
    is_active: bool,
    /// The process's strikes, if it has any and is backing off.
    strikes: Option<u32>,
    queue: Option<Queue<'a>>,
}

/// Where a process waits for its start or stop to be considered.
enum Queue<'a> {
    Woken,
    Throttled { since: Time },
    Behind(&'a Name),
    Untried,
}

impl Index {
    pub fn add(&mut self, process: &Process) {
        let (name, entry) = (&process.name, Entry::of(process));
        self.rollouts.add(process);
        self.lifetimes.add(process);
        self.unproven.extend(process.record.unproven.map(|unproven| (name.clone(), unproven.cause)));
        self.live += usize::from(entry.is_live);
        self.retiring += usize::from(entry.is_retiring);
        self.active += usize::from(entry.is_active);
        self.essential += usize::from(process.spec.essential);
        if let Some(deadline) = process.deadline() {
            self.timers.insert((deadline, name.clone()));
        }
        self.struck.extend(entry.strikes.map(|strikes| (strikes, name.clone())));
        match entry.queue {
            Some(Queue::Untried) => {
                self.untried.insert(name.clone());
            }
            Some(Queue::Woken) => {
                self.woken.insert(name.clone());
            }
            Some(Queue::Throttled { since }) => {
                self.throttled.insert((since, name.clone()));
            }
            Some(Queue::Behind(other)) => {
                self.behind.entry(other.clone()).or_default().insert(name.clone());
            }
            None => {}
        }
    }

    pub fn remove(&mut self, process: &Process) {
        let (name, entry) = (&process.name, Entry::of(process));
        self.rollouts.remove(process);
        self.lifetimes.remove(process);
        self.unproven.remove(name);
        self.live -= usize::from(entry.is_live);
        self.retiring -= usize::from(entry.is_retiring);
        self.active -= usize::from(entry.is_active);
        self.essential -= usize::from(process.spec.essential);
        if let Some(deadline) = process.deadline() {
            self.timers.remove(&(deadline, name.clone()));
        }
        if let Some(strikes) = entry.strikes {
            self.struck.remove(&(strikes, name.clone()));
        }
        match entry.queue {
            Some(Queue::Untried) => {
                self.untried.remove(name);
            }
            Some(Queue::Throttled { since }) => {
                self.throttled.remove(&(since, name.clone()));
            }
            Some(Queue::Behind(other)) => {
                let waiting = self.behind.entry(other.clone()).or_default();
                waiting.remove(name);
                if waiting.is_empty() {
                    self.behind.remove(other);
                }
            }
            // A process that has been woken stays so until it is considered.
            Some(Queue::Woken) | None => {}
        }
    }
}

impl<'a> Entry<'a> {
    fn of(process: &'a Process) -> Self {
        let is_configured = process.record.removed.is_none();
        let is_live = process.run().is_some_and(|run| !run.unkillable);
        // A process that waits for another is only as active as that one.
        let will_start = match &process.record.phase {
            Phase::Pending { gate, .. } => {
                !matches!(gate, Gate::Behind { .. } | Gate::Relaunch | Gate::Turn | Gate::Schedule)
            }
            Phase::Waiting { .. } => true,
            Phase::Quarantined => process.retry_at().is_some(),
            Phase::Live(_) | Phase::Held | Phase::Stopped | Phase::Dormant | Phase::Done { .. } => false,
        };
        let queue = match &process.record.phase {
            Phase::Pending { gate: Gate::Open, .. } => Some(Queue::Woken),
            Phase::Pending { gate: Gate::Budget, since, .. } if is_configured => {
                Some(Queue::Throttled { since: *since })
            }
            Phase::Pending { gate: Gate::Behind { other, is_step: true, .. }, .. } => Some(Queue::Behind(other)),
            Phase::Pending { gate: Gate::Trial, .. } => Some(Queue::Untried),
            Phase::Live(_) if process.restart_awaits_dependencies() => Some(Queue::Woken),
            Phase::Live(run) => match run.ending.as_ref().map(|ending| &ending.step) {
                Some(StopStep::Queued(None)) => Some(Queue::Woken),
                Some(StopStep::Queued(Some(_)) | StopStep::PreStop | StopStep::Signalled) | None => None,
            },
            Phase::Pending { .. }
            | Phase::Waiting { .. }
            | Phase::Held
            | Phase::Quarantined
            | Phase::Stopped
            | Phase::Dormant
            | Phase::Done { .. } => None,
        };
        let is_backing_off = is_configured && matches!(process.record.phase, Phase::Waiting { .. });
        Self {
            strikes: Some(process.record.tally.strikes).filter(|strikes| *strikes > 0 && is_backing_off),
            is_live,
            is_retiring: is_live && !is_configured && !process.is_surplus,
            is_active: is_live || (will_start && is_configured),
            queue,
        }
    }
}
