//! Probes and hooks: the things that dacapo does to a process besides running it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::duration::{optional_seconds, seconds};
use super::signal::{Signal, by_name};
use super::text::Text;
use super::words::words;

/// What a probe or a hook does. It passes or fails.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Handler {
    Exec {
        exec: Vec<Text>,
    },
    Http {
        http: String,
        headers: BTreeMap<String, String>,
    },
    Tcp {
        #[serde(serialize_with = "with_host")]
        tcp: String,
    },
    Grpc {
        #[serde(serialize_with = "with_host")]
        grpc: String,
        service: String,
    },
    Sleep {
        #[serde(serialize_with = "seconds")]
        sleep: Duration,
    },
}

/// `:PORT` stands for both loopback addresses, and is shown as the one that is tried first.
fn with_host<S: serde::Serializer>(address: &str, serializer: S) -> Result<S::Ok, S::Error> {
    let host = if address.starts_with(':') { "127.0.0.1" } else { "" };
    serializer.collect_str(&format_args!("{host}{address}"))
}

impl Handler {
    /// Changes each text in which `{replica}` expands.
    pub fn edit(&mut self, change: impl Fn(&str) -> String) {
        let set = |text: &mut String| *text = change(text);
        match self {
            Handler::Exec { exec } => {
                for word in exec {
                    word.edit(&change);
                }
            }
            Handler::Http { http, headers } => {
                set(http);
                for value in headers.values_mut() {
                    set(value);
                }
            }
            Handler::Tcp { tcp } => set(tcp),
            Handler::Grpc { grpc, service } => {
                set(grpc);
                set(service);
            }
            Handler::Sleep { .. } => {}
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Probe {
    #[serde(flatten)]
    pub handler: Handler,
    #[serde(flatten)]
    pub cadence: Cadence,
}

/// When a probe runs, and how many results in a row count.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cadence {
    #[serde(serialize_with = "seconds")]
    pub delay: Duration,
    #[serde(serialize_with = "seconds")]
    pub period: Duration,
    #[serde(serialize_with = "seconds")]
    pub timeout: Duration,
    pub failures: u32,
    pub successes: u32,
    /// The grace period that replaces `stop.grace` when the probe ends the run.
    #[serde(serialize_with = "optional_seconds")]
    pub grace: Option<Duration>,
}

impl Default for Cadence {
    /// The defaults are the kubelet's values.
    fn default() -> Self {
        let (period, timeout) = (Duration::from_secs(10), Duration::from_secs(1));
        Self { delay: Duration::ZERO, period, timeout, failures: 3, successes: 1, grace: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hook {
    #[serde(flatten)]
    pub handler: Handler,
    #[serde(serialize_with = "seconds")]
    pub timeout: Duration,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_failure: bool,
    /// The hook runs as the daemon's user, and not as the process's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub privileged: bool,
}

impl Hook {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

    pub fn new(handler: Handler, timeout: Duration) -> Self {
        Self { handler, timeout, ignore_failure: false, privileged: false }
    }
}

/// The hooks of one key, which run in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HookList(pub Vec<Hook>);

/// A single hook is shown as a table, as it is written.
impl Serialize for HookList {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0[..] {
            [only] => only.serialize(serializer),
            several => several.serialize(serializer),
        }
    }
}

/// What `dacapo reload NAME` does.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ReloadAction {
    Signal(#[serde(serialize_with = "by_name")] Signal),
    Command(HookList),
}

words! {
    pub enum ProbeKind { Startup = "startup", Liveness = "liveness", Readiness = "readiness" }
    pub enum HookKind {
        PreStart = "pre_start",
        PostStart = "post_start",
        PreStop = "pre_stop",
        PostStop = "post_stop",
        OnCrash = "on_crash",
        OnFlap = "on_flap",
        OnFail = "on_fail",
        OnRecover = "on_recover",
    }
}

impl HookKind {
    /// Whether the hook is told of an event, and delays nothing.
    pub fn is_for_event(self) -> bool {
        match self {
            Self::OnCrash | Self::OnFlap | Self::OnFail | Self::OnRecover => true,
            Self::PreStart | Self::PostStart | Self::PreStop | Self::PostStop => false,
        }
    }
}
