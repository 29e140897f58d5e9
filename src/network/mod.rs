//! The private network of pods: its links and rules on the host, and its name server.

pub mod dns;
pub mod host;
mod service;

pub use service::{Endpoint, LivePort, LiveService};
