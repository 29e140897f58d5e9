//! The state directory: making it ours, and keeping it so if somebody deletes it or its files.

mod claim;
mod publish;
mod watch;

pub use claim::{ClaimError, await_last_controller, claim};
pub use publish::{Published, withdraw};
pub use watch::{Locks, StateDirWatch, Swept};
