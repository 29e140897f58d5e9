//! Following operators' commands and rollouts until they have a result.

mod goal;
mod operation;
mod rollout;

pub use operation::{Operation, OperationError, OperationId, Operations};
pub use rollout::RolloutCause;
