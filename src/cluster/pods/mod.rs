//! This node's pods: watching them, and counting their restarts by cause.

mod event_watches;
mod events;
mod kills;
mod pod;
pub mod pod_table;
mod reasons;
mod restarts;
mod spam_filter;
mod watch;

pub use pod::Pod;
pub(super) use pod::{Container, ContainerKind, ContainerState, Owner};
pub(super) use reasons::Phase;
pub(crate) use watch::{count_once, list_on_node, watch};
