//! A process's record as users see it: a state and a reason.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Core;
use super::event::{Change, ChangeKind};
use super::exit::{Exit, Outcome};
use super::process::Process;
use super::record::{Decider, Gate, Phase, Stage, Wait};
use super::singleton::LeaseStatus;
use super::time::{Now, Time};
use crate::spec::Name;
use crate::spec::words::{Word, words};

words! {
    pub enum State {
        Pending, Starting, Running, Stopping, CleanLoop, CrashLoopBackOff, Flapping, Throttled, Quarantined, Stopped,
        Succeeded, Failed,
    }
}

const IMAGE_PULL_BACK_OFF: &str = "ImagePullBackOff";
const STANDBY: &str = "Standby";

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, State::Succeeded | State::Failed)
    }
}

/// A process in `dacapo status`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub name: Name,
    pub state: State,
    pub reason: Option<String>,
    pub pid: Option<i32>,
    pub ready: bool,
    pub runs: u64,
    pub restarts: u64,
    pub next_start: Option<Timestamp>,
    pub last_exit: Option<Exit>,
    /// Of the latest run.
    pub started_at: Option<Timestamp>,
    #[serde(default)]
    pub pod: Option<Name>,
    /// For a standby.
    #[serde(default)]
    pub lease_holder: Option<String>,
}

/// What is compared to tell whether there is a change to announce.
#[derive(PartialEq)]
pub(super) struct Look {
    pub state: State,
    reason: Option<&'static str>,
    ready: bool,
    listed: bool,
    last_exit: Option<u64>,
}

impl Process {
    pub fn is_listed(&self) -> bool {
        self.record.removed.is_none() || self.run().is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.state() == State::Running && self.run().is_some_and(|run| run.ready)
    }

    pub fn state(&self) -> State {
        self.state_and_reason().0
    }

    pub fn state_and_reason(&self) -> (State, Option<&'static str>) {
        let last = self.record.last_exit.as_ref().map_or("", |exit| exit.reason.as_str());
        let (state, reason) = match &self.record.phase {
            Phase::Pending { gate, .. } => match gate {
                Gate::Open => (State::Pending, "AboutToStart"),
                Gate::Shutdown => (State::Stopped, "Shutdown"),
                Gate::Removals => (State::Pending, "WaitingForRemovals"),
                Gate::Trial => (State::Pending, "QuarantineTrial"),
                Gate::Budget => (State::Throttled, "RestartBudget"),
                Gate::Behind { stuck: true, .. } => (State::Pending, "DependencyFailed"),
                Gate::Behind { is_step: true, .. } => (State::Pending, "PodInitializing"),
                Gate::Behind { .. } => (State::Pending, "WaitingForDependency"),
                Gate::Relaunch => (State::Pending, "PodRestart"),
                Gate::Turn => (State::Pending, "WaitingForTurn"),
                Gate::Schedule => (State::Pending, "Scheduled"),
                Gate::Lease if matches!(self.lease, LeaseStatus::Standby(Some(_)) | LeaseStatus::Unreachable(_)) => {
                    (State::Pending, STANDBY)
                }
                Gate::Lease => (State::Pending, "AcquiringLease"),
                Gate::Image { failed: false } => (State::Pending, "PullingImage"),
                Gate::Image { failed: true } => (State::Pending, IMAGE_PULL_BACK_OFF),
            },
            Phase::Live(run) => match &run.ending {
                _ if run.unkillable => (State::Stopping, "Unkillable"),
                Some(ending) => (State::Stopping, ending.reason.as_str()),
                None if run.birth.is_none() => (State::Starting, "Spawning"),
                None if run.awaits.post_start => (State::Starting, "PostStart"),
                None if run.awaits.startup_probe => (State::Starting, "StartupProbe"),
                None if run.awaits.notify => (State::Starting, "AwaitingNotify"),
                None => return (State::Running, None),
            },
            Phase::Waiting { wait: Wait::Pace, .. } => (State::CleanLoop, last),
            Phase::Waiting { wait: Wait::Backoff, .. } => (State::CrashLoopBackOff, last),
            Phase::Waiting { wait: Wait::Cooldown, .. } => (State::Flapping, "Cooldown"),
            Phase::Held => (State::Flapping, "Hold"),
            Phase::Quarantined => (State::Quarantined, last),
            Phase::Stopped => (State::Stopped, "Requested"),
            Phase::Dormant => (State::Stopped, "AutostartOff"),
            Phase::Done { succeeded, by } => {
                let reason = match by {
                    Decider::Policy => last,
                    Decider::Rule => "Rule",
                    Decider::MaxRestarts => "RestartLimit",
                    Decider::BackoffLimit => "BackoffLimitExceeded",
                    Decider::Deadline => "DeadlineExceeded",
                    Decider::Pod if *succeeded => "PodSucceeded",
                    Decider::Pod => "PodFailed",
                };
                (if *succeeded { State::Succeeded } else { State::Failed }, reason)
            }
        };
        (state, Some(reason))
    }

    /// Whether it stays as it is until an operator acts.
    pub(super) fn is_stuck(&self) -> bool {
        match &self.record.phase {
            Phase::Pending { gate, .. } => matches!(gate, Gate::Shutdown | Gate::Behind { stuck: true, .. }),
            Phase::Live(run) => run.unkillable,
            Phase::Waiting { .. } => false,
            Phase::Done { .. } => !self.spec.is_scheduled(),
            Phase::Quarantined => self.retry_at().is_none(),
            Phase::Held | Phase::Stopped | Phase::Dormant => true,
        }
    }

    /// What the daemon is to exit with, if this process is essential and has finished.
    pub(super) fn final_status(&self) -> Option<i32> {
        let Phase::Done { succeeded, by } = self.record.phase else { return None };
        let status = match self
            .record
            .last_exit
            .as_ref()
            .filter(|exit| exit.outcome != Outcome::Stopped && by != Decider::Pod)
        {
            Some(exit) if succeeded => exit.status(),
            Some(exit) => exit.status().max(1),
            None => i32::from(!succeeded),
        };
        (self.spec.essential && self.record.removed.is_none()).then_some(status)
    }

    /// The full length of the back-off or cooldown that is under way.
    pub fn backoff(&self) -> Duration {
        match self.record.phase {
            Phase::Waiting { wait: Wait::Backoff | Wait::Cooldown, length, .. } => length,
            _ => Duration::ZERO,
        }
    }

    pub(super) fn look(&self) -> Look {
        let (state, reason) = self.state_and_reason();
        let last_exit = self.record.last_exit.as_ref().map(|exit| exit.run);
        Look { state, reason, ready: self.is_ready(), listed: self.is_listed(), last_exit }
    }

    pub(super) fn change_since(&self, before: &Look, now: Now) -> Option<Change> {
        let look = self.look();
        let event = match look.state {
            _ if look == *before || !(look.listed || before.listed) => return None,
            _ if !look.listed => ChangeKind::Removed,
            _ if look.last_exit != before.last_exit => ChangeKind::Exited,
            // In the same pass it starts, or a gate gives it a reason.
            _ if matches!(self.record.phase, Phase::Pending { gate: Gate::Open, .. }) => return None,
            State::Running if look.ready => ChangeKind::Ready,
            state if state == before.state => ChangeKind::Changed,
            State::Starting => ChangeKind::Starting,
            State::Running => ChangeKind::Started,
            State::Stopping => ChangeKind::Stopping,
            _ => ChangeKind::Changed,
        };
        Some(self.as_change(event, now))
    }

    /// How it is now, in the form of a change.
    pub fn as_change(&self, event: ChangeKind, now: Now) -> Change {
        let (state, reason) = self.state_and_reason();
        Change {
            time: now.wall,
            process: self.name.clone(),
            event,
            state,
            reason: reason.map(str::to_owned),
            last_exit: self.record.last_exit.clone(),
            run: self.record.runs,
            ready: self.is_ready(),
            is_stuck: self.is_stuck(),
            is_open_ended: matches!(reason, Some(IMAGE_PULL_BACK_OFF | STANDBY)),
        }
    }
}

impl Core {
    /// The status of each of these processes that exists.
    pub fn statuses(&self, names: &[Name], now: Now) -> Vec<Status> {
        let queue: Vec<_> = self.index.throttled.iter().collect();
        let status = |process: &Process| {
            let (record, (state, reason)) = (&process.record, process.state_and_reason());
            Status {
                name: process.name.clone(),
                state,
                reason: reason.map(str::to_owned),
                pid: process.run().and_then(|run| run.birth).map(|birth| birth.pid),
                ready: process.is_ready(),
                runs: record.runs,
                restarts: record.runs.saturating_sub(1),
                next_start: self
                    .next_start(process, &queue)
                    .map(|time| now.wall_at(time))
                    .or_else(|| self.next_slot(process)),
                last_exit: record.last_exit.clone(),
                started_at: record.started_at,
                lease_holder: process.lease_holder().map(str::to_owned),
                pod: process.spec.pod.as_ref().map(|member| member.pod.clone()).filter(|pod| *pod != process.name),
            }
        };
        names.iter().filter_map(|name| self.process(name)).map(status).collect()
    }

    fn next_slot(&self, process: &Process) -> Option<Timestamp> {
        let pod = self.pod_of(process).filter(|pod| pod.record.stage == Stage::Resting && !process.is_set_aside())?;
        pod.next_slot
    }

    fn next_start(&self, process: &Process, budget_queue: &[&(Time, Name)]) -> Option<Time> {
        match &process.record.phase {
            Phase::Waiting { until, .. } => Some(*until),
            Phase::Quarantined => process.retry_at(),
            Phase::Pending { gate: Gate::Image { .. }, .. } => process.pulls.retry,
            Phase::Pending { gate: Gate::Budget, since, .. } => {
                let ahead = budget_queue.binary_search(&&(*since, process.name.clone())).ok()?;
                Some(self.next_token() + self.token_interval().saturating_mul(ahead as u32))
            }
            _ => None,
        }
    }
}
