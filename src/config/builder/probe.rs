//! A probe while it is being read.

use std::collections::BTreeMap;

use crate::spec::{Cadence, Handler, Probe};

/// `[defaults]` may give a probe's cadence, and a process its handler.
#[derive(Clone, Default)]
pub struct ProbeBuilder {
    pub handler: Option<Handler>,
    /// Whether a key such as `http` was given, even one whose value could not be read.
    pub has_handler_key: bool,
    pub headers: BTreeMap<String, String>,
    pub service: String,
    pub cadence: Cadence,
}

impl ProbeBuilder {
    pub fn finish(self) -> Option<Probe> {
        let handler = match self.handler? {
            Handler::Http { http, .. } => Handler::Http { http, headers: self.headers },
            Handler::Grpc { grpc, .. } => Handler::Grpc { grpc, service: self.service },
            handler @ (Handler::Exec { .. } | Handler::Tcp { .. } | Handler::Sleep { .. }) => handler,
        };
        Some(Probe { handler, cadence: self.cadence })
    }
}
