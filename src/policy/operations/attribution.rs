//! Whose command a change is the result of.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::policy::model::{
    Action, Change, ChangeKind, Effect, Phase, Reason, RolloutId, State, StateReason, StepProgress, Time,
};
use crate::policy::node::Core;
use crate::policy::process::Process;
use crate::spec::{Name, Signal};

/// A command ends a run for one of these reasons.
const COMMANDED: [Reason; 4] = [Reason::Requested, Reason::Reloaded, Reason::Shutdown, Reason::PodRestart];

/// Every effect of the core goes through this, which fills in `by`.
#[derive(Debug, Default)]
pub struct Attributions {
    open: BTreeMap<Name, Attribution>,
    unsaved: BTreeSet<Name>,
}

/// A command that has not had all of its effect on a process yet. It is stored, since a stop may outlast a controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribution {
    by: Name,
    /// The process's latest run when the command came to it.
    run: u64,
    awaits: Awaited,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Awaited {
    /// The restart waits for a rollout, an image or an `after`, and what the process does meanwhile is its own doing.
    Turn,
    /// The process is stopping or starting.
    Rest,
    /// The run has been sent a signal, which it may end on.
    Exit { signal: Signal, until: Time },
}

/// A command that the core has just been given.
pub struct Given<'a> {
    /// A signal to the daemon is from nobody.
    pub by: Option<&'a Name>,
    /// The processes that it has asked to start or stop.
    pub names: &'a [Name],
    /// The node's latest rollout before the command.
    pub last_rollout: RolloutId,
}

impl Attributions {
    pub fn restored(open: BTreeMap<Name, Attribution>) -> Self {
        Self { open, unsaved: BTreeSet::new() }
    }

    /// No command outlasts its daemon.
    pub fn clear(&mut self) {
        self.unsaved.extend(std::mem::take(&mut self.open).into_keys());
    }

    /// Returns what has changed since this was last called. One that is `None` is over.
    pub fn take_unsaved(&mut self) -> BTreeMap<Name, Option<Attribution>> {
        let names = std::mem::take(&mut self.unsaved).into_iter();
        names.map(|name| (name.clone(), self.open.get(&name).cloned())).collect()
    }

    /// Takes in the effects of a command, all of which are its doing.
    pub fn begin(&mut self, Given { by, names, last_rollout }: Given<'_>, effects: &mut [Effect], core: &Core) {
        let attribution =
            |process: &Process, awaits| by.map(|by| Attribution { by: by.clone(), run: process.record.runs, awaits });
        // A process that was on its way already shows no change, and is this command's from now on.
        for process in names.iter().filter_map(|name| core.process(name)) {
            if awaits_turn(process) {
                self.set(&process.name, attribution(process, Awaited::Turn));
            } else if process.state() == State::Stopping || matches!(process.record.phase, Phase::Pending { .. }) {
                self.set(&process.name, attribution(process, Awaited::Rest));
            }
        }
        for effect in effects.iter() {
            let Effect::Store(name) = effect else { continue };
            let Some(process) = core.process(name).filter(|process| awaits_turn(process)) else { continue };
            let is_new = process.record.rollout.as_ref().map(|part| part.id > last_rollout);
            if is_new.unwrap_or(!self.open.contains_key(name)) {
                self.set(name, attribution(process, Awaited::Turn));
            }
        }
        for effect in effects {
            if let Effect::Act(Action::RunHook(_, change)) = effect {
                change.by = by.cloned();
            } else if let Effect::Announce(change) = effect {
                change.by = by.cloned();
                let Some(process) = core.process(&change.process) else { continue };
                let awaits = if awaits_turn(process) {
                    Some(Awaited::Turn)
                } else {
                    (!is_at_rest(change, process)).then_some(Awaited::Rest)
                };
                self.set(&change.process, awaits.and_then(|awaits| attribution(process, awaits)));
            }
        }
    }

    /// A command that is still stopping or starting the process keeps what follows.
    pub fn signalled(&mut self, process: &Process, signal: Signal, by: &Name, now: Time) {
        if self.open.get(&process.name).is_none_or(|it| it.awaits != Awaited::Turn)
            && process.state() != State::Stopping
        {
            let awaits = Awaited::Exit { signal, until: now + process.spec.stop.grace };
            self.set(&process.name, Some(Attribution { by: by.clone(), run: process.record.runs, awaits }));
        }
    }

    /// Takes in the effects of anything but a command.
    pub fn follow(&mut self, effects: &mut [Effect], core: &Core, now: Time) {
        for effect in effects {
            // A hook comes before the announcement of its change.
            if let Effect::Act(Action::RunHook(_, change)) = effect {
                change.by = self.judge(change, core, now).0;
            } else if let Effect::Announce(change) = effect {
                let (by, next) = self.judge(change, core, now);
                change.by = by;
                self.set(&change.process, next);
            } else if let Effect::Forget(name) = effect {
                self.set(name, None);
            }
        }
    }

    /// Returns who has caused the change, and what is still awaited after it.
    fn judge(&self, change: &Change, core: &Core, now: Time) -> (Option<Name>, Option<Attribution>) {
        let Some((open, process)) = self.open.get(&change.process).zip(core.process(&change.process)) else {
            return (None, None);
        };
        let exit = change.last_exit.as_ref().filter(|_| change.event == ChangeKind::Exited);
        let is_commanded_stop = COMMANDED.into_iter().any(|reason| match exit {
            Some(exit) => exit.reason == reason,
            None => change.state == State::Stopping && change.has_reason(StateReason::Exit(reason)),
        });
        let is_own_doing = match change.event {
            ChangeKind::Exited | ChangeKind::Stopping => !is_commanded_stop,
            ChangeKind::Starting | ChangeKind::Started | ChangeKind::Ready => false,
            ChangeKind::Changed | ChangeKind::Removed => false,
        };
        let caused = |run| {
            let next = Attribution { by: open.by.clone(), run, awaits: Awaited::Rest };
            (Some(open.by.clone()), (!is_at_rest(change, process)).then_some(next))
        };
        let has_its_turn =
            process.record.rollout.as_ref().is_some_and(|it| matches!(it.progress, StepProgress::Begun { .. }));
        match open.awaits {
            Awaited::Turn if is_commanded_stop => caused(change.run),
            Awaited::Turn if awaits_turn(process) => (None, Some(open.clone())),
            Awaited::Turn if has_its_turn && !is_own_doing => caused(change.run),
            // A release that knows nothing of this may have run the process since.
            Awaited::Rest if !is_own_doing && change.run <= open.run + 1 => caused(open.run),
            Awaited::Exit { signal, until } if change.run == open.run => {
                let Some(exit) = exit else { return (None, Some(open.clone())) };
                let asks_to_end = ["SIGTERM", "SIGINT", "SIGQUIT"].contains(&signal.to_string().as_str());
                let has_obeyed = asks_to_end && matches!(exit.reason, Reason::Completed | Reason::Error);
                let is_by_signal = now <= until && exit.signal.map_or(has_obeyed, |fatal| fatal == signal);
                (is_by_signal.then(|| open.by.clone()), None)
            }
            Awaited::Turn | Awaited::Rest | Awaited::Exit { .. } => (None, None),
        }
    }

    fn set(&mut self, name: &Name, attribution: Option<Attribution>) {
        if self.open.get(name) == attribution.as_ref() {
            return;
        }
        self.unsaved.insert(name.clone());
        match attribution {
            Some(attribution) => self.open.insert(name.clone(), attribution),
            None => self.open.remove(name),
        };
    }
}

fn awaits_turn(process: &Process) -> bool {
    let is_queued = |progress: &StepProgress| matches!(progress, StepProgress::Queued | StepProgress::Next { .. });
    process.has_pending_restart()
        || process.record.rollout.as_ref().is_some_and(|it| it.restarts && is_queued(&it.progress))
}

/// Whether the process has got as far as a command takes it.
fn is_at_rest(change: &Change, process: &Process) -> bool {
    let is_relaunched = process.record.in_launch.wants_relaunch;
    let waits_for_long = change.is_stuck || change.is_open_ended || change.has_reason(StateReason::Scheduled);
    let is_up = change.ready && change.state == State::Running;
    change.event == ChangeKind::Removed
        || change.state == State::Stopped
        || (!is_relaunched && (is_up || waits_for_long))
}
