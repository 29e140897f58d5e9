//! Putting a node that is known to be off out of service, so that its pods may run elsewhere.

mod marks;
mod snapshot;
mod tainter;

pub use marks::{Declaration, FailoverStep, KubeletLease, Source};
pub use snapshot::{DeclareError, NodeSnapshot, declare_off};
pub(super) use tainter::watch_nodes;
