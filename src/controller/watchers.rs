//! Commands that wait for a process to get somewhere. They see every change, so no brief state is missed.

use std::collections::BTreeMap;

use tokio::sync::oneshot;

use crate::policy::{Change, ChangeKind, OPEN_ENDED, Outcome, State};
use crate::spec::Name;

#[derive(Clone, Copy)]
pub enum Goal {
    /// A run later than this one is ready, or has exited clean.
    UpAfter(u64),
    /// This run is over.
    Ended(u64),
    State(State),
    Ready,
}

/// An error says why the goal will not be reached.
pub type Verdict = Result<(), String>;

pub type Verdicts = Vec<(Name, oneshot::Receiver<Verdict>)>;

#[derive(Default)]
pub struct Watchers(BTreeMap<Name, Vec<(Goal, oneshot::Sender<Verdict>)>>);

impl Watchers {
    /// `present` is how the process is now.
    pub fn watch(&mut self, goal: Goal, present: &Change) -> oneshot::Receiver<Verdict> {
        let (sender, receiver) = oneshot::channel();
        self.0.entry(present.process.clone()).or_default().push((goal, sender));
        self.see(present);
        receiver
    }

    pub fn see(&mut self, change: &Change) {
        let Some(watchers) = self.0.remove(&change.process) else { return };
        for (goal, sender) in watchers.into_iter().filter(|(_, sender)| !sender.is_closed()) {
            match goal.judge(change) {
                Some(verdict) => drop(sender.send(verdict)),
                None => self.0.entry(change.process.clone()).or_default().push((goal, sender)),
            }
        }
    }
}

impl Goal {
    fn judge(self, change: &Change) -> Option<Verdict> {
        let exit_after = |run: u64| change.last_exit.as_ref().filter(|exit| exit.run > run);
        let reached = match self {
            Goal::UpAfter(run) => match exit_after(run) {
                Some(exit) if exit.outcome == Outcome::Clean || change.state == State::Succeeded => true,
                Some(exit) if exit.outcome != Outcome::Stopped => return Some(Err(exit.sentence())),
                // A run that was stopped has been overtaken by a later command, whose result this one shares.
                _ => change.ready && change.run > run,
            },
            Goal::Ended(run) => run == 0 || exit_after(run - 1).is_some(),
            Goal::State(state) => change.state == state,
            Goal::Ready => change.ready,
        };
        let reason = change.reason.as_deref().unwrap_or_default();
        // A scheduled job has another slot coming, but the run that was asked for is not.
        let has_failed = change.state.is_final() || OPEN_ENDED.contains(&reason);
        let is_stuck = change.is_stuck || (matches!(self, Goal::UpAfter(_)) && has_failed);
        match () {
            () if reached => Some(Ok(())),
            () if change.event == ChangeKind::Removed => Some(Err("it has left the config".to_owned())),
            () => is_stuck.then(|| Err(format!("it is {} ({reason})", change.state))),
        }
    }
}
