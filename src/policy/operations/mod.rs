//! Following operators' commands and rollouts until they have a result.

mod error;
mod goal;
mod operation;

pub use error::OperationError;
pub use operation::{Operation, OperationId, Operations, Until};
