//! The settings that decide what follows an exit.

use std::time::Duration;

use serde::Serialize;

use super::duration::{optional_seconds, seconds};
use super::signal::{Signal, all_by_name};
use super::words::words;

words! {
    pub enum Restart { Always, OnFailure, Never }
    pub enum Profile { Dacapo = "dacapo", Kubelet = "kubelet" }
    pub enum LimitsReset { Never = "never", Daemon = "daemon" }
    pub enum FlapAction { Cooldown = "cooldown", Hold = "hold" }
    pub enum RuleAction {
        Crash = "crash",
        Restart = "restart",
        RestartUncounted = "restart-uncounted",
        RestartAfresh = "restart-afresh",
        Succeed = "succeed",
        Fail = "fail",
        RestartPod = "restart-pod",
    }
}

/// The `backoff` table: how long a process waits after each crash.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Backoff {
    #[serde(serialize_with = "seconds")]
    pub first: Duration,
    #[serde(serialize_with = "seconds")]
    pub initial: Duration,
    pub factor: f64,
    #[serde(serialize_with = "seconds", skip_serializing_if = "Duration::is_zero")]
    pub step: Duration,
    #[serde(serialize_with = "seconds")]
    pub max: Duration,
    #[serde(serialize_with = "seconds")]
    pub reset_after: Duration,
    pub jitter: f64,
}

impl Default for Backoff {
    /// The defaults are the kubelet's values.
    fn default() -> Self {
        Self {
            first: Duration::ZERO,
            initial: Duration::from_secs(10),
            factor: 2.0,
            step: Duration::ZERO,
            max: Duration::from_secs(300),
            reset_after: Duration::from_secs(600),
            jitter: 0.0,
        }
    }
}

/// The `loop` table: how fast a clean loop may turn.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Pace {
    #[serde(serialize_with = "seconds")]
    pub min_period: Duration,
    #[serde(serialize_with = "optional_seconds")]
    pub max_period: Option<Duration>,
    #[serde(serialize_with = "seconds")]
    pub delay: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self { min_period: Duration::from_secs(1), max_period: None, delay: Duration::ZERO }
    }
}

/// The `flap` table: how many crashes are too many, and what happens then.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Flap {
    pub crashes: u32,
    #[serde(serialize_with = "seconds")]
    pub window: Duration,
    #[serde(serialize_with = "seconds")]
    pub cooldown: Duration,
    pub action: FlapAction,
}

impl Default for Flap {
    fn default() -> Self {
        Self {
            crashes: 10,
            window: Duration::from_secs(60),
            cooldown: Duration::from_secs(300),
            action: FlapAction::Cooldown,
        }
    }
}

/// The `quarantine` table: when a process is suspected of bringing the daemon down.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Quarantine {
    pub strikes: u32,
    #[serde(serialize_with = "seconds")]
    pub window: Duration,
    /// How long a quarantined process waits to be tried again. Zero holds it until an operator acts.
    #[serde(serialize_with = "seconds")]
    pub retry: Duration,
}

impl Default for Quarantine {
    fn default() -> Self {
        Self { strikes: 3, window: Duration::from_secs(10), retry: Duration::ZERO }
    }
}

/// A rule overrides the restart policy for some exits. An empty list is a condition that was not given.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rule {
    pub codes: Vec<i32>,
    pub not_codes: Vec<i32>,
    #[serde(serialize_with = "all_by_name")]
    pub signals: Vec<Signal>,
    #[serde(serialize_with = "optional_seconds")]
    pub shorter_than: Option<Duration>,
    pub action: RuleAction,
}

impl Rule {
    /// A rule with no conditions yet.
    pub fn new(action: RuleAction) -> Self {
        Self { codes: Vec::new(), not_codes: Vec::new(), signals: Vec::new(), shorter_than: None, action }
    }

    pub fn matches(&self, code: i32, signal: Option<Signal>, length: Duration) -> bool {
        (self.codes.is_empty() || self.codes.contains(&code))
            && !self.not_codes.contains(&code)
            && (self.signals.is_empty() || signal.is_some_and(|signal| self.signals.contains(&signal)))
            && self.shorter_than.is_none_or(|limit| length < limit)
    }
}
