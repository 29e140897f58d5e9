//! The core: it passes each event to the processes that it concerns, and collects their effects.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::index::Index;
use super::pod::Pod;
use super::relations::Relations;
use crate::policy::model::{
    Action, AfterStop, Cause, Counter, Effect, Event, Exit, Gate, LeaseStatus, NodeRecord, Now, Phase, Reason, Saved,
    Shutdown, Time,
};
use crate::policy::process::{Context, Process, WantedSockets};
use crate::spec::{Name, Spec};

/// The state of one node. Call [`Core::handle`], carry out the effects in order, and send [`Event::Tick`] at
/// [`Core::deadline`].
pub struct Core {
    pub(super) spec: Arc<Spec>,
    pub(super) mode: Mode,
    pub(super) seed: u64,
    pub(super) node: NodeRecord,
    pub(super) processes: BTreeMap<Name, Box<Process>>,
    pub(super) pods: BTreeMap<Name, Pod>,
    pub(super) index: Index,
    pub(super) relations: Relations,
    pub(super) sockets: WantedSockets,
    pub(super) now: Now,
    pub(super) effects: Vec<Effect>,
    pub(super) exited: bool,
}

/// When the daemon ends, apart from a shutdown or an essential process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Daemon,
    /// The daemon also ends when nothing more will start by itself.
    UntilDone,
    /// The daemon ends as usual, but always with its one command's status.
    Wrapper,
}

impl Core {
    /// Applies the event, and then starts and stops the processes whose turn has come.
    pub fn handle(&mut self, now: Now, event: Event) -> Vec<Effect> {
        self.now = Now { time: now.time.min(Time::LAST), ..now };
        self.apply(event);
        self.conclude()
    }

    pub fn deadline(&self) -> Option<Time> {
        let timer = self.index.timers.first().map(|(time, _)| *time);
        let token = self.index.throttled.first().map(|_| self.next_token());
        let pod_timer = self.index.pod_timers.first().map(|(time, _)| *time);
        let deadlines = [timer, pod_timer, token, self.node.trial.map(|trial| trial.until)];
        deadlines.into_iter().flatten().min().filter(|deadline| *deadline <= Time::LAST)
    }

    pub fn spec(&self) -> &Arc<Spec> {
        &self.spec
    }

    pub fn node(&self) -> &NodeRecord {
        &self.node
    }

    pub fn sockets(&self) -> &WantedSockets {
        &self.sockets
    }

    /// A copy of all that the store holds, once it has caught up.
    pub fn saved(&self) -> Saved {
        let records = self.processes.iter().map(|(name, process)| (name.clone(), (*process.record).clone()));
        let pods = self.pods.iter().map(|(name, pod)| (name.clone(), pod.record.clone()));
        Saved { node: self.node.clone(), processes: records.collect(), pods: pods.collect() }
    }

    pub fn process(&self, name: &str) -> Option<&Process> {
        self.processes.get(name).map(Box::as_ref)
    }

    /// The processes in the config, and removed ones that still run.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values().map(Box::as_ref).filter(|process| process.is_listed())
    }

    pub(super) fn apply(&mut self, event: Event) {
        match event {
            Event::Tick => {}
            Event::Run { name, run, started, update } => {
                let has_quit = self.process(&name).is_some_and(|process| process.ends_on_quit(run, &update));
                self.update(&name, |process, context| process.apply_run_update(run, started, update, context));
                self.extend_trial(&name);
                if has_quit {
                    self.shut_down(Shutdown::Requested);
                }
            }
            // The run-only build has no control socket for these to come from.
            Event::Operator { .. } | Event::RollingRestart { .. } | Event::Reload { .. } if cfg!(run_only) => {}
            Event::Operator { command, names } => {
                self.supersede_by_command(command, &names);
                self.apply_command(command, &names);
            }
            Event::RollingRestart { names, at_a_time, until_done } => {
                self.restart_rolling(&names, at_a_time, until_done)
            }
            Event::Reload { spec, reload } => self.reload(spec, Some(reload)),
            Event::RollbackFailed(cause) => self.fail_rollback(cause),
            Event::Checked { name, run, result } => {
                let process = self.processes.get_mut(&name).filter(|process| process.record.runs == run);
                if process.is_some_and(|process| process.record_check(&result, self.now.time)) {
                    self.update(&name, |process, context| process.apply_check(result, context));
                }
            }
            Event::Pulled { name, image, result } => {
                self.update(&name, |process, context| process.pulled(&image, result, context.now.time));
                self.wake_pod_of(&name);
            }
            Event::Lease { name, status } => {
                self.update(&name, |process, context| process.set_lease_status(status, context))
            }
            Event::OutputDropped { name, bytes } => {
                self.update(&name, |process, _| process.record.counters.add(Counter::DroppedBytes, bytes));
            }
            Event::Quit(name) if self.process(&name).is_some_and(Process::can_be_signalled) => {
                self.update(&name, |process, context| process.note_quit(context.now.time))
            }
            Event::Quit(_) | Event::Shutdown => self.shut_down(Shutdown::Requested),
        }
    }

    pub(super) fn conclude(&mut self) -> Vec<Effect> {
        while self.index.timers.first().is_some_and(|(due, _)| *due <= self.now.time) {
            let Some((_, name)) = self.index.timers.pop_first() else { break };
            if self.process(&name).is_some_and(Process::is_listed) {
                self.update(&name, Process::tick);
            } else {
                self.forget(&name);
            }
        }
        while self.index.pod_timers.first().is_some_and(|(due, _)| *due <= self.now.time) {
            self.index.woken_pods.extend(self.index.pod_timers.pop_first().map(|(_, name)| name));
        }
        self.admit();
        if !self.exited
            && let Some(status) = self.exit_status()
        {
            self.exited = true;
            self.effects.push(Effect::Act(Action::Exit(status)));
        }
        std::mem::take(&mut self.effects)
    }

    /// The one way to change a process: it keeps the index true, stores the record and announces what changed.
    pub(super) fn update(&mut self, name: &Name, change: impl FnOnce(&mut Process, &mut Context<'_>)) {
        let Some(process) = self.processes.get_mut(name) else { return };
        let (before, was_retiring) = (process.snapshot(), self.index.retiring > 0);
        let (checks, intent) = (process.checks(), process.lease_intent());
        let as_step = |process: &Process| (process.record.in_launch.passed, process.is_stuck());
        let step_before = as_step(process);
        self.effects.push(Effect::Store(name.clone()));
        self.index.remove(process);
        let context = &mut Context { now: self.now, seed: self.seed, effects: &mut self.effects };
        change(process, context);
        process.settle(context);
        self.index.add(process);
        self.relations.note(process, &mut self.pods, &mut self.index.woken);
        if as_step(process) != step_before {
            self.index.woken.extend(self.index.behind.get(name).into_iter().flatten().cloned());
        }
        if !cfg!(run_only) {
            self.sockets.note(process, &mut self.effects);
        }
        if process.checks() != checks {
            self.effects.push(Effect::Act(Action::SyncChecks(name.clone())));
        }
        if process.lease_intent() != intent
            && (process.spec.exec.singleton.is_some() || process.lease != LeaseStatus::Unknown)
        {
            self.effects.push(Effect::Act(Action::SyncLease(name.clone())));
        }
        if process.snapshot() == before {
            return;
        }
        self.index.woken_pods.extend(process.pod_name().cloned());
        let Some(change) = process.change_since(&before, self.now) else { return };

        let hooks = process.due_hooks(before.state, &change);
        self.effects.extend(hooks.map(|hook| Effect::Act(Action::RunHook(hook, Box::new(change.clone())))));
        let status = process.final_status().filter(|_| !before.state.is_final());
        self.effects.push(Effect::Announce(change));
        if let Some(status) = status.filter(|_| self.node.shutdown.is_none()) {
            self.shut_down(Shutdown::Essential(status));
        }
        if was_retiring && self.index.retiring == 0 {
            let is_added =
                |process: &Process| matches!(process.record.phase, Phase::Pending { gate: Gate::Removals, .. });
            self.index.woken.extend(self.names_where(is_added));
        }
    }

    pub(super) fn insert(&mut self, process: Process) {
        self.index.add(&process);
        self.processes.insert(process.name.clone(), Box::new(process));
    }

    fn forget(&mut self, name: &Name) {
        if let Some(process) = self.processes.remove(name) {
            self.index.remove(&process);
            self.effects.push(Effect::Forget(name.clone()));
        }
    }

    pub(super) fn names_where(&self, wanted: impl Fn(&Process) -> bool) -> Vec<Name> {
        self.processes.values().filter(|process| wanted(process)).map(|process| process.name.clone()).collect()
    }

    pub(super) fn shut_down(&mut self, why: Shutdown) {
        self.node.shutdown.get_or_insert(why);
        self.interrupt_rollouts();
        for name in self.names_where(|process| process.run().is_some()) {
            self.update(&name, |process, context| {
                process.stop(Reason::Shutdown, AfterStop::Start(Cause::Launch), context)
            });
        }
        self.index.woken.extend(self.names_where(|process| matches!(process.record.phase, Phase::Pending { .. })));
    }

    fn exit_status(&self) -> Option<i32> {
        let over = match self.node.shutdown {
            Some(_) => self.index.live == 0,
            None => self.mode == Mode::UntilDone && self.index.active == 0 && self.relations.scheduled.is_empty(),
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
