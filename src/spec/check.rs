//! Probes and hooks: the things that dacapo does to a process besides running it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::duration::{optional_seconds, seconds};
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
}

impl Hook {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
}

words! {
    pub enum ProbeKind { Startup = "startup", Liveness = "liveness", Readiness = "readiness" }
    pub enum HookKind {
        PostStart = "post_start",
        PreStop = "pre_stop",
        OnCrash = "on_crash",
        OnFlap = "on_flap",
        OnFail = "on_fail",
        OnRecover = "on_recover",
    }
}
