//! Following operators' commands and rollouts until they have a result.

mod attribution;
mod error;
mod goal;
mod operation;

pub use attribution::{Attribution, Attributions, Given};
pub use error::OperationError;
pub use operation::{Operation, OperationId, Operations, Until};
