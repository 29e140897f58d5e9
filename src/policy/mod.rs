//! The policy core: every decision, and nothing else.
//!
//! Events and the time go in; effects and the next deadline come out. It reads no clock, draws no random number and
//! iterates in a fixed order, so the controller, `simulate` and the tests all get the same answers from it.

mod admit;
mod alerts;
mod counters;
mod event;
mod exit;
mod explain;
mod goal;
mod health;
mod hook_queue;
mod image;
pub mod node_pods;
mod operation;
mod operator;
mod pod;
mod process;
mod quarantine;
mod record;
mod reload;
mod resume;
mod rollout;
pub mod simulate;
mod singleton;
mod slots;
mod status;
mod stop;
mod time;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use counters::{Counter, Counters, RUN_LENGTH_BUCKETS};
pub use event::*;
pub use exit::{Exit, Outcome, Reason, Termination};
pub use explain::Explanation;
pub use health::Check;
pub use hook_queue::{HookEvent, HookQueues};
pub use image::{PullError, PullStep};
pub use operation::{Operation, OperationError, OperationId, Operations};
pub use pod::Pod;
pub use process::Process;
use process::Step;
pub use record::*;
use reload::Outdated;
pub use reload::ReloadPlan;
pub use resume::Resume;
pub use rollout::RolloutCause;
pub use singleton::{LeaseIntent, LeaseStatus};
pub use status::{State, Status};
pub use time::{Anchor, Now, Time};

use crate::spec::{Name, Order, Spec};

/// Drive it with [`Core::handle`], carry out the effects in order, and send [`Event::Tick`] at [`Core::deadline`].
pub struct Core {
    spec: Arc<Spec>,
    mode: Mode,
    seed: u64,
    node: NodeRecord,
    processes: BTreeMap<Name, Box<Process>>,
    pods: BTreeMap<Name, Pod>,
    /// That of the spec before this one.
    last_order: Arc<Order>,
    index: Index,
    now: Now,
    effects: Vec<Effect>,
    exited: bool,
}

/// When the daemon ends, apart from a shutdown or an essential process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Daemon,
    /// Also when nothing more will start by itself.
    UntilDone,
    /// As a daemon does, but always with its one command's status.
    Wrapper,
}

/// Derived from the records, so that an event costs the same however many processes there are.
#[derive(Default)]
struct Index {
    timers: BTreeSet<(Time, Name)>,
    pod_timers: BTreeSet<(Time, Name)>,
    /// Processes whose start or stop has to be considered.
    woken: BTreeSet<Name>,
    woken_pods: BTreeSet<Name>,
    /// For each process, those whose start or stop waits for it.
    behind: BTreeMap<Name, BTreeSet<Name>>,
    /// Those that wait for the budget, longest waiter first.
    throttled: BTreeSet<(Time, Name)>,
    /// Runs that a shutdown waits for.
    live: usize,
    /// Those of them whose names have left the config.
    retiring: usize,
    /// Processes that run, or will start without anyone's help.
    active: usize,
}

impl Index {
    fn set(&mut self, process: &Process, present: bool) {
        let place = |set: &mut BTreeSet<(Time, Name)>, time| match present {
            true => set.insert((time, process.name.clone())),
            false => set.remove(&(time, process.name.clone())),
        };
        let count = |count: &mut usize, counts: bool| match present {
            true => *count += usize::from(counts),
            false => *count -= usize::from(counts),
        };
        let configured = process.record.removed.is_none();
        let live = process.run().is_some_and(|run| !run.unkillable);
        // One that waits for another is only as active as that one.
        let due = match &process.record.phase {
            Phase::Pending { gate, .. } => {
                !matches!(gate, Gate::Behind { .. } | Gate::Relaunch | Gate::Turn | Gate::Schedule)
            }
            phase => matches!(phase, Phase::Waiting { .. }) || process.retry_at().is_some(),
        };
        count(&mut self.live, live);
        count(&mut self.retiring, live && !configured);
        count(&mut self.active, live || (due && configured));
        if let Some(deadline) = process.deadline() {
            place(&mut self.timers, deadline);
        }
        match (&process.record.phase, process.ending().map(|ending| &ending.step)) {
            (Phase::Pending { gate: Gate::Budget, since, .. }, _) if configured => {
                _ = place(&mut self.throttled, *since)
            }
            (Phase::Pending { gate: Gate::Open, .. }, _) | (_, Some(StopStep::Queued(None))) if present => {
                _ = self.woken.insert(process.name.clone())
            }
            (Phase::Pending { gate: Gate::Behind { other, .. }, .. }, _) | (_, Some(StopStep::Queued(Some(other)))) => {
                let waiting = self.behind.entry(other.clone()).or_default();
                if present {
                    waiting.insert(process.name.clone())
                } else {
                    waiting.remove(&process.name)
                };
                if waiting.is_empty() {
                    self.behind.remove(other);
                }
            }
            _ => {}
        }
    }
}

impl Core {
    /// One pass: apply the event, then admit those who wait.
    pub fn handle(&mut self, now: Now, event: Event) -> Vec<Effect> {
        self.now = now;
        self.apply(event);
        self.conclude()
    }

    pub fn deadline(&self) -> Option<Time> {
        let timer = self.index.timers.first().map(|(time, _)| *time);
        let token = self.index.throttled.first().map(|_| self.next_token());
        let pod_timer = self.index.pod_timers.first().map(|(time, _)| *time);
        [timer, pod_timer, token, self.node.trial.map(|(_, until)| until)].into_iter().flatten().min()
    }

    pub fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    pub fn node(&self) -> &NodeRecord {
        &self.node
    }

    /// A copy of all that the store holds, once it has caught up.
    pub fn saved(&self) -> Saved {
        let records = self.processes.iter().map(|(name, process)| (name.clone(), process.record.clone()));
        let pods = self.pods.iter().map(|(name, pod)| (name.clone(), pod.record.clone()));
        Saved { node: self.node.clone(), processes: records.collect(), pods: pods.collect() }
    }

    pub fn process(&self, name: &str) -> Option<&Process> {
        self.processes.get(name).map(Box::as_ref)
    }

    /// Those in the config, and removed ones that still run.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values().map(Box::as_ref).filter(|process| process.is_listed())
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Run { name, run, started, update } => {
                self.update(&name, |process, step| process.hear(run, started, update, step));
                self.extend_trial(&name);
            }
            Event::Operator { command, names } => self.operate(command, &names),
            Event::Reload { spec, rolling } => {
                self.reload(spec, if rolling { Outdated::Spare } else { Outdated::Restart })
            }
            Event::Roll(names) => names.iter().for_each(|name| self.update(name, Process::roll)),
            Event::Checked { name, run, result } => {
                let process = self.processes.get_mut(&name).filter(|process| process.record.runs == run);
                if process.is_some_and(|process| process.note(&result, self.now.time)) {
                    self.update(&name, |process, step| process.act_on(result, step));
                }
            }
            Event::Pulled { name, image, result } => {
                self.update(&name, |process, step| process.pulled(&image, result, step.now.time))
            }
            Event::Lease { name, status } => self.update(&name, |process, step| process.stand(status, step)),
            Event::OutputDropped { name, bytes } => {
                self.update(&name, |process, _| process.record.counters.add(Counter::DroppedBytes, bytes));
            }
            Event::Shutdown => self.shut_down(Shutdown::Requested),
        }
    }

    fn conclude(&mut self) -> Vec<Effect> {
        while let Some((_, name)) = self.index.timers.first().filter(|(due, _)| *due <= self.now.time).cloned() {
            match self.process(&name).is_some_and(Process::is_listed) {
                true => self.update(&name, Process::tick),
                false => self.forget(&name),
            }
        }
        while self.index.pod_timers.first().is_some_and(|(due, _)| *due <= self.now.time) {
            self.index.woken_pods.extend(self.index.pod_timers.pop_first().map(|(_, name)| name));
        }
        self.admit();
        if let Some(status) = self.exit_status().filter(|_| !self.exited) {
            self.exited = true;
            self.effects.push(Effect::Act(Action::Exit(status)));
        }
        std::mem::take(&mut self.effects)
    }

    /// The one way to change a process: it keeps the index true, stores the record and announces what changed.
    fn update(&mut self, name: &Name, change: impl FnOnce(&mut Process, &mut Step<'_>)) {
        let Some(process) = self.processes.get_mut(name) else { return };
        let (before, was_retiring) = (process.look(), self.index.retiring > 0);
        let (checks, wish) = (process.checks(), process.lease_intent());
        self.effects.push(Effect::Store(name.clone()));
        self.index.set(process, false);
        change(process, &mut Step { now: self.now, seed: self.seed, effects: &mut self.effects });
        self.index.set(process, true);
        if process.checks() != checks {
            self.effects.push(Effect::Act(Action::SyncChecks(name.clone())));
        }
        if process.lease_intent() != wish
            && (process.spec.exec.singleton.is_some() || process.lease != LeaseStatus::Unknown)
        {
            self.effects.push(Effect::Act(Action::SyncLease(name.clone())));
        }
        if process.look() == before {
            return;
        }
        self.index.woken.extend(self.index.behind.get(name).into_iter().flatten().cloned());
        self.index.woken_pods.extend(process.spec.pod.as_ref().map(|member| member.pod.clone()));
        let Some(change) = process.change_since(&before, self.now) else { return };

        let alerts = process.alerts(before.state, &change);
        self.effects.extend(alerts.map(|hook| Effect::Act(Action::RunHook(hook, Box::new(change.clone())))));
        let status = process.final_status().filter(|_| !before.state.is_final());
        self.effects.push(Effect::Announce(change));
        if let Some(status) = status {
            self.shut_down(Shutdown::Essential(status));
        }
        if was_retiring && self.index.retiring == 0 {
            self.wake_all_at(&Gate::Removals);
        }
    }

    fn insert(&mut self, process: Process) {
        self.index.set(&process, true);
        self.processes.insert(process.name.clone(), Box::new(process));
    }

    fn forget(&mut self, name: &Name) {
        if let Some(process) = self.processes.remove(name) {
            self.index.set(&process, false);
            self.effects.push(Effect::Forget(name.clone()));
        }
    }

    fn names_where(&self, wanted: impl Fn(&Process) -> bool) -> Vec<Name> {
        self.processes.values().filter(|process| wanted(process)).map(|process| process.name.clone()).collect()
    }

    fn shut_down(&mut self, why: Shutdown) {
        self.node.shutdown.get_or_insert(why);
        for name in self.names_where(|process| process.run().is_some()) {
            self.update(&name, |process, step| process.stop(Reason::Shutdown, Then::Start(Cause::Launch), step));
        }
        self.index.woken.extend(self.names_where(|process| matches!(process.record.phase, Phase::Pending { .. })));
    }

    fn exit_status(&self) -> Option<i32> {
        let over = match self.node.shutdown {
            Some(_) => self.index.live == 0,
            None => {
                self.mode == Mode::UntilDone
                    && self.index.active == 0
                    && !self.pods.values().any(|pod| self.has_slots_to_come(pod))
            }
        };
        let succeeded =
            |process: &Process| matches!(process.record.phase, Phase::Done { succeeded: true, .. } | Phase::Dormant);
        over.then(|| match (self.node.shutdown, self.mode) {
            (Some(Shutdown::Essential(status)), _) => status,
            (_, Mode::Daemon) => 0,
            (_, Mode::UntilDone) => i32::from(!self.processes().all(succeeded)),
            (_, Mode::Wrapper) => {
                self.processes().find_map(|process| process.record.last_exit.as_ref()).map_or(0, Exit::status)
            }
        })
    }
}
