//! What an exit means.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::spec::duration::show;
use crate::spec::words::words;
use crate::spec::{ProcessSpec, RuleAction, Signal};

words! {
    pub enum Outcome { Clean = "clean", Crash = "crash", Stopped = "stopped", Lost = "lost" }
    pub enum Reason {
        Completed,
        Error, Signaled, OOMKilled, StartError, Rule,
        ProbeFailed, StartupTimeout, Timeout, HookFailed,
        Requested, Shutdown, Reloaded, LifetimeReached, PodRestart, Fenced, KeeperLost, NodeLost,
        MemoryReached,
    }
}

impl Outcome {
    pub fn mark(self) -> char {
        match self {
            Outcome::Clean => '+',
            Outcome::Crash => 'x',
            Outcome::Stopped => '-',
            Outcome::Lost => '?',
        }
    }
}

impl Reason {
    pub fn outcome(self) -> Outcome {
        use Reason::*;
        match self {
            Completed => Outcome::Clean,
            Error | Signaled | OOMKilled | StartError | Rule => Outcome::Crash,
            ProbeFailed | StartupTimeout | Timeout | HookFailed => Outcome::Crash,
            Requested | Shutdown | Reloaded | LifetimeReached | MemoryReached | PodRestart | Fenced => Outcome::Stopped,
            KeeperLost | NodeLost => Outcome::Lost,
        }
    }
}

/// How a run ended, before any meaning is put on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Termination {
    Code(i32),
    Signal(Signal),
    /// The run ended this way after the kernel had killed in its cgroup for want of memory.
    OutOfMemory(Box<Termination>),
    /// The run could not be started, for this cause.
    StartError(String),
    /// The run has no exit code: it was stopped before it existed, or what was watching it died.
    Unknown(Reason),
}

impl Termination {
    const START_ERROR_CODE: i32 = 128;

    pub fn code(&self) -> Option<i32> {
        match self {
            Termination::Code(code) => Some(*code),
            Termination::Signal(signal) => Some(signal.exit_code()),
            Termination::OutOfMemory(end) => end.code(),
            Termination::StartError(_) => Some(Self::START_ERROR_CODE),
            Termination::Unknown(_) => None,
        }
    }

    pub fn signal(&self) -> Option<Signal> {
        match self {
            Termination::Signal(signal) => Some(*signal),
            Termination::OutOfMemory(end) => end.signal(),
            Termination::Code(_) | Termination::StartError(_) | Termination::Unknown(_) => None,
        }
    }

    fn is_success(&self, spec: &ProcessSpec) -> bool {
        match self {
            Termination::Code(code) => spec.success_codes.contains(code),
            Termination::OutOfMemory(end) => end.is_success(spec),
            Termination::Signal(_) | Termination::StartError(_) | Termination::Unknown(_) => false,
        }
    }

    /// The reason for this end, and the rule that has a say in what follows. `caused` is why dacapo was ending the
    /// run, if it was: that stands whatever the code, and rules do not see it.
    pub fn classify(
        &self,
        spec: &ProcessSpec,
        caused: Option<Reason>,
        length: Duration,
    ) -> (Reason, Option<RuleAction>) {
        let reason = match (self, caused) {
            (Termination::Unknown(reason), _) if reason.outcome() == Outcome::Lost => return (*reason, None),
            (_, Some(reason)) | (&Termination::Unknown(reason), None) => return (reason, None),
            (_, None) if self.is_success(spec) => Reason::Completed,
            (Termination::OutOfMemory(_), None) => Reason::OOMKilled,
            (Termination::Code(_), None) => Reason::Error,
            (Termination::Signal(_), None) => Reason::Signaled,
            (Termination::StartError(_), None) => Reason::StartError,
        };
        let rule =
            self.code().and_then(|code| spec.rules.iter().find(|rule| rule.matches(code, self.signal(), length)));
        match (reason, rule.map(|rule| rule.action)) {
            (Reason::Completed, action @ Some(RuleAction::Crash | RuleAction::Fail)) => (Reason::Rule, action),
            other => other,
        }
    }
}

/// A finished run, as `history` shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub run: u64,
    pub outcome: Outcome,
    pub reason: Reason,
    pub code: Option<i32>,
    pub signal: Option<Signal>,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    /// What went wrong, where the code does not say.
    pub message: Option<String>,
}

impl Exit {
    pub fn length(&self) -> Duration {
        Duration::try_from(self.finished_at.duration_since(self.started_at)).unwrap_or_default()
    }

    /// What a wrapper around this run exits with: the run's own code, but never 0 for a failure.
    pub fn status(&self) -> i32 {
        match (self.outcome, self.code) {
            (Outcome::Crash | Outcome::Lost, None | Some(0)) => 1,
            (_, code) => code.unwrap_or(0),
        }
    }

    /// A few words, such as `crash (Error, code 1)`.
    pub fn summary(&self) -> String {
        match (self.signal, self.code) {
            (Some(signal), _) => format!("{} ({}, {signal})", self.outcome, self.reason),
            (None, Some(code)) => format!("{} ({}, code {code})", self.outcome, self.reason),
            (None, None) => format!("{} ({})", self.outcome, self.reason),
        }
    }

    /// Describes the exit in a sentence, such as "Run 3 crashed with code 1 after 2s (Error)."
    pub fn sentence(&self) -> String {
        let how = match (self.signal, self.code) {
            (Some(signal), _) => format!(" by {signal}"),
            (None, Some(code)) => format!(" with code {code}"),
            (None, None) => String::new(),
        };
        let (run, reason, length) = (self.run, self.reason, show(self.length()));
        let detail = self.message.as_ref().map_or_else(String::new, |message| format!(": {message}"));
        match self.outcome {
            Outcome::Clean => format!("Run {run} exited clean{how} after {length}."),
            Outcome::Crash => format!("Run {run} crashed{how} after {length} ({reason}){detail}."),
            Outcome::Stopped => format!("Run {run} was stopped after {length} ({reason}){detail}."),
            Outcome::Lost => format!("Run {run} was lost when the keeper or the machine died ({reason})."),
        }
    }
}
