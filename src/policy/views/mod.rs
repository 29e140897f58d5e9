//! What is shown to users. Nothing here changes a running core.

mod explain;
pub mod failover;
pub mod node_pods;
mod rollouts;
mod schedule;
pub mod simulate;
mod status;

pub use explain::Explanation;
pub use rollouts::{RolloutState, RolloutStatus};
pub use schedule::ScheduleStatus;
pub use status::{Outdated, Status};
