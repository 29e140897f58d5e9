//! Telling the daemon's log what happens to processes, without letting a fast loop flood it.
//!
//! Each kind of line is logged once a minute for each process. The exits and missed slots that go unsaid are
//! summed up afterwards.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tracing::{debug, info, warn};

use crate::policy::{Change, ChangeKind, Outcome, Phase, Process, State, Time};
use crate::spec::Name;
use crate::spec::duration::show;
use crate::sys::Pid;

const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct DaemonLog {
    window_ends: Time,
    said: BTreeMap<Name, Vec<u64>>,
    unsaid: BTreeMap<Name, UnsaidExits>,
    unsaid_misses: BTreeMap<Name, u64>,
}

#[derive(Default)]
struct UnsaidExits {
    all: u64,
    clean: u64,
    has_warning: bool,
}

/// Warns of each process that stays down because of what an earlier daemon stored, since no change will tell of it.
pub fn warn_of_held<'a>(processes: impl Iterator<Item = &'a Process>) {
    for process in processes {
        let command = match process.record.phase {
            Phase::Stopped => "resume",
            Phase::Done { succeeded: false, .. } | Phase::Held => "reset",
            Phase::Done { succeeded: true, .. }
            | Phase::Pending { .. }
            | Phase::Live(_)
            | Phase::Waiting { .. }
            | Phase::Quarantined
            | Phase::Dormant => continue,
        };
        if let (name, (state, Some(reason)), true) = (&*process.name, process.state_and_reason(), process.is_listed()) {
            warn!(process = name, "Still {state} ({reason}); `dacapo {command} {name}` undoes that");
        }
    }
}

impl DaemonLog {
    pub fn tell(&mut self, change: &Change, about: &Process, now: Time) {
        self.tick(now);
        let process = &*change.process;
        if let Some(missed) = &change.missed {
            if self.is_new(&change.process, &missed.cause) {
                warn!(process, "{}", missed.sentence());
            } else {
                *self.unsaid_misses.entry(change.process.clone()).or_default() += missed.count;
            }
            return;
        }
        let exit = change.last_exit.as_ref().filter(|_| change.event == ChangeKind::Exited);
        let is_warning = exit.is_some_and(|exit| {
            matches!(exit.outcome, Outcome::Crash | Outcome::Lost)
                || about.record.killed_after_grace_in == Some(exit.run)
        });
        let kind = (
            change.event as u8,
            change.state as u8,
            &change.reason,
            exit.map(|exit| (exit.reason as u8, &exit.message)),
        );
        if !self.is_new(&change.process, kind) {
            if let Some(exit) = exit {
                let unsaid = self.unsaid.entry(change.process.clone()).or_default();
                unsaid.all += 1;
                unsaid.clean += u64::from(exit.outcome == Outcome::Clean);
                unsaid.has_warning |= is_warning;
            }
            return;
        }
        let state = match (&about.record.phase, change.state, &change.reason) {
            (Phase::Waiting { length, .. }, state, _) => format!("{state}, next run in {}", show(*length)),
            (_, state @ (State::CleanLoop | State::CrashLoopBackOff), _) => format!("{state}, next run at once"),
            (_, state, Some(reason)) => format!("{state} ({reason})"),
            (_, state, None) => state.to_string(),
        };
        match (exit, change.event) {
            (Some(exit), _) if is_warning => {
                warn!(process, "{} {state}", exit.sentence())
            }
            (Some(exit), _) => info!(process, "{} {state}", exit.sentence()),
            (None, ChangeKind::Starting) => debug!(process, "Run {} is starting", change.run),
            (None, ChangeKind::Started) => info!(
                process,
                pid = about.run().and_then(|run| run.main).map(|main| main.pid),
                "Run {} started",
                change.run
            ),
            (None, ChangeKind::Ready) => info!(process, "Run {} is ready", change.run),
            (None, ChangeKind::Removed) => info!(process, "Removed"),
            (None, ChangeKind::Stopping | ChangeKind::Changed | ChangeKind::Exited) => info!(process, "{state}"),
        }
    }

    pub fn warn_once(&mut self, name: &Name, message: String) {
        if self.is_new(name, &message) {
            warn!(process = &**name, "{message}");
        }
    }

    pub fn orphan(&mut self, pid: Pid, name: &str) {
        if self.is_new(&Name::default(), name) {
            warn!(pid, name, "An orphan cannot be traced to any run; it will be killed at shutdown");
        }
    }

    fn is_new(&mut self, name: &Name, kind: impl Hash) -> bool {
        let mut hasher = DefaultHasher::new();
        kind.hash(&mut hasher);
        let (said, kind) = (self.said.entry(name.clone()).or_default(), hasher.finish());
        let is_new = !said.contains(&kind);
        if is_new {
            said.push(kind);
        }
        is_new
    }

    pub fn deadline(&self) -> Option<Time> {
        (!self.unsaid.is_empty() || !self.unsaid_misses.is_empty()).then_some(self.window_ends)
    }

    pub fn tick(&mut self, now: Time) {
        if now >= self.window_ends {
            // A loop that goes on is only ever summed up.
            self.said.retain(|name, _| self.unsaid.get(name).is_some_and(|unsaid| unsaid.clean == unsaid.all));
            self.sum_up();
            self.window_ends = now + WINDOW;
        }
    }

    pub fn sum_up(&mut self) {
        for (name, count) in std::mem::take(&mut self.unsaid_misses) {
            warn!(process = &*name, "It missed more slots as before: {count}");
        }
        for (name, UnsaidExits { all, clean, has_warning }) in std::mem::take(&mut self.unsaid) {
            let summary = format!("{all} more runs ended as before, {clean} of them clean");
            if has_warning { warn!(process = &*name, "{summary}") } else { info!(process = &*name, "{summary}") }
        }
    }
}
