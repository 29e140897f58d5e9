//! Putting a node that is known to be off out of service, so that its pods may run elsewhere.

mod event;
mod lease_reading;
mod marks;
mod node_table;
mod operator;
mod snapshot;
mod tainter;

pub use marks::{Declaration, FailoverStep, KubeletLease};
pub(super) use node_table::NodeTable;
pub use operator::{Outcome, confirm_down, undo};
pub use snapshot::{DeclareError, NodeSnapshot, announce_shutdown};
pub(super) use tainter::watch_nodes;
