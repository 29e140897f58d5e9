//! The Kubernetes side: this node's pods, their eviction, Leases and failover.
//!
//! The agent talks to the API server on a thread of its own, so that no request can delay local supervision.

mod agent;
pub(crate) mod api;
mod eviction;
pub(crate) mod failover;
mod json;
pub(crate) mod lease;
mod node;
pub mod pods;
pub(crate) mod shutdown;

pub(crate) use agent::{Agent, runtime};
pub use pods::pod_table;
