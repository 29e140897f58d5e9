//! What is shown to users. Nothing here changes a running core.

mod explain;
pub mod node_pods;
mod rollouts;
pub mod simulate;
mod status;

pub use explain::Explanation;
pub use rollouts::RolloutStatus;
pub use status::{Outdated, Status};
