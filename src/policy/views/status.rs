//! `dacapo status`: a row for each process.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::policy::model::{Exit, Gate, Now, Outcome, Phase, Stage, State, StateReason, Time};
use crate::policy::node::Core;
use crate::policy::process::Process;
use crate::spec::Name;
use crate::spec::words::words;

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
    /// When the latest run started.
    pub started_at: Option<Timestamp>,
    #[serde(default)]
    pub pod: Option<Name>,
    /// Who holds the Lease, if the process is a standby.
    #[serde(default)]
    pub lease_holder: Option<String>,
    /// What has changed since the live run started. The core knows nothing of files, so its caller adds those.
    #[serde(default)]
    pub outdated: Vec<Outdated>,
    /// Why the process's log cannot be written. The core's caller adds this too.
    #[serde(default)]
    pub log_error: Option<String>,
}

impl Status {
    /// Whether the process is ready, in a clean loop, succeeded or waiting for its slot.
    pub fn is_well(&self) -> bool {
        let follows_clean_exit = self.last_exit.as_ref().is_some_and(|exit| exit.outcome == Outcome::Clean);
        match self.state {
            State::CleanLoop | State::Succeeded => true,
            State::Starting | State::Running => self.ready || follows_clean_exit,
            State::Pending => {
                self.has_reason(StateReason::Scheduled)
                    || (follows_clean_exit && self.has_reason(StateReason::AboutToStart))
            }
            State::Stopping => follows_clean_exit && self.has_reason(StateReason::PostStop),
            State::CrashLoopBackOff
            | State::Flapping
            | State::Throttled
            | State::Quarantined
            | State::Stopped
            | State::Failed => false,
        }
    }

    pub fn was_never_started(&self) -> bool {
        self.state == State::Stopped && (self.runs == 0 || self.has_reason(StateReason::AutostartOff))
    }

    fn has_reason(&self, reason: StateReason) -> bool {
        self.reason == Some(reason.to_string())
    }
}

words! {
    pub enum Outdated { Command = "command", InitStep = "init_step", EnvFile = "env_file" }
}

impl Core {
    /// The status of each of these processes that exists.
    pub fn statuses(&self, names: &[Name], now: Now) -> Vec<Status> {
        let queue: Vec<_> = self.budget_queue().collect();
        let status = |process: &Process| {
            let (record, (state, reason)) = (&process.record, process.state_and_reason());
            Status {
                name: process.name.clone(),
                state,
                reason: reason.map(|reason| reason.to_string()),
                pid: process.run().and_then(|run| run.live_pid()),
                ready: process.is_ready(),
                runs: record.runs,
                restarts: record.runs.saturating_sub(1),
                next_start: self
                    .next_start(process, &queue)
                    .map(|time| now.wall_at(time))
                    .or_else(|| self.next_slot(process, now)),
                last_exit: record.last_exit.clone(),
                started_at: record.started_at,
                outdated: self.outdated(process),
                log_error: None,
                lease_holder: process.lease_holder().map(str::to_owned),
                pod: process.pod_name().cloned().filter(|pod| *pod != process.name),
            }
        };
        names.iter().filter_map(|name| self.process(name)).map(status).collect()
    }

    fn outdated(&self, process: &Process) -> Vec<Outdated> {
        let is_in_old_launch = process.goes_on() && self.pod_of(process).is_some_and(|pod| pod.is_outdated);
        let causes = [(Outdated::Command, process.has_outdated_run()), (Outdated::InitStep, is_in_old_launch)];
        causes.into_iter().filter(|(_, holds)| *holds).map(|(cause, _)| cause).collect()
    }

    fn next_slot(&self, process: &Process, now: Now) -> Option<Timestamp> {
        let pod = self.pod_of(process).filter(|pod| pod.record.stage == Stage::Resting && !process.is_set_aside())?;
        pod.coming_slot(now.wall)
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
            Phase::Pending { .. }
            | Phase::Live(_)
            | Phase::Held
            | Phase::Stopped
            | Phase::Dormant
            | Phase::Done { .. } => None,
        }
    }
}
