//! When a command has succeeded, or cannot. A goal is shown every change, so no brief state is missed.

use std::collections::BTreeMap;

use crate::policy::model::{Change, ChangeKind, Command, Now, Obstacle, Outcome, State};
use crate::policy::node::Core;
use crate::policy::process::Process;
use crate::spec::Name;

#[derive(Clone, Copy, Debug)]
pub(super) enum Goal {
    /// A run later than this one is ready, or has exited clean.
    UpAfter(u64),
    /// A run later than this one has exited clean.
    DoneAfter(u64),
    /// The run with this number is over.
    Ended(u64),
    State(State),
    Ready,
}

impl Goal {
    /// What a command that is about to be given has to wait for. A job has to be done, and anything else up.
    pub fn of(command: Command, process: &Process, is_job: bool) -> Option<Self> {
        let (runs, after) = (process.record.runs, if is_job { Goal::DoneAfter } else { Goal::UpAfter });
        match command {
            Command::Start => Some(after(runs - u64::from(process.goes_on()))),
            Command::Restart => Some(after(runs)),
            Command::Stop => process.run().map(|_| Goal::Ended(runs)),
            Command::Reset | Command::Resume => None,
        }
    }

    /// Returns `None` while the goal may still be reached.
    fn judge(self, change: &Change) -> Option<Result<(), Obstacle>> {
        let exit_after = |run: u64| change.last_exit.as_ref().filter(|exit| exit.run > run);
        let is_reached = match self {
            Goal::UpAfter(run) | Goal::DoneAfter(run) => match exit_after(run) {
                Some(exit) if exit.outcome == Outcome::Clean || change.state == State::Succeeded => true,
                Some(exit) if exit.outcome != Outcome::Stopped => {
                    return Some(Err(Obstacle::Crashed(Box::new(exit.clone()))));
                }
                // A run that was stopped has been overtaken by a later command, whose result this one shares.
                Some(_) | None => matches!(self, Goal::UpAfter(_)) && change.ready && change.run > run,
            },
            Goal::Ended(run) => run == 0 || exit_after(run - 1).is_some(),
            Goal::State(state) => change.state == state,
            Goal::Ready => change.ready,
        };
        if is_reached {
            return Some(Ok(()));
        }
        if change.event == ChangeKind::Removed {
            return Some(Err(Obstacle::Removed));
        }
        // A scheduled job has another slot coming, but the run that was asked for is not.
        let awaits_a_run = matches!(self, Goal::UpAfter(_) | Goal::DoneAfter(_));
        let is_stuck = change.is_stuck || (awaits_a_run && change.is_open_ended);
        is_stuck
            .then(|| Err(Obstacle::Stuck { state: change.state, reason: change.reason.clone().unwrap_or_default() }))
    }
}

/// The goals of processes that are awaited together.
#[derive(Debug, Default)]
pub(super) struct Goals {
    open: BTreeMap<Name, Goal>,
    pub missed: Vec<(Name, Obstacle)>,
    /// The search for a goal that is worth awaiting goes on from here, so that it does not pass the same ones each time.
    last_awaited: Name,
}

impl Goals {
    /// The goal may be reached or missed at once, by how the process is now.
    pub fn add(&mut self, process: &Process, goal: Goal, now: Now) {
        self.open.insert(process.name.clone(), goal);
        self.observe(&process.as_change(ChangeKind::Changed, now));
    }

    /// Returns whether the change has decided a goal.
    pub fn observe(&mut self, change: &Change) -> bool {
        let Some(verdict) = self.open.get(&change.process).and_then(|goal| goal.judge(change)) else { return false };
        self.open.remove(&change.process);
        if let Err(obstacle) = verdict {
            self.missed.push((change.process.clone(), obstacle));
        }
        true
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Name> {
        self.open.keys()
    }

    /// Gives up on a goal that is still open.
    pub fn miss(&mut self, name: &Name, obstacle: Obstacle) {
        if self.open.remove(name).is_some() {
            self.missed.push((name.clone(), obstacle));
        }
    }

    /// Once one goal is missed, those that it may hold up are not awaited: any that has yet to start, or is in a pod.
    pub fn are_settled(&mut self, core: &Core) -> bool {
        let may_be_held_up = |name: &Name| {
            core.process(name).is_none_or(|process| process.state() == State::Pending || process.spec.pod.is_some())
        };
        if self.missed.is_empty() {
            return self.open.is_empty();
        }
        let from = &self.last_awaited;
        let mut open = self.open.range::<Name, _>(from..).chain(self.open.range::<Name, _>(..from));
        let Some((awaited, _)) = open.find(|(name, _)| !may_be_held_up(name)) else { return true };
        self.last_awaited = awaited.clone();
        false
    }
}
