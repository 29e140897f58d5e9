//! The life of a controller: starting, changing its config or its binary, and exiting.

mod changes;
mod exit;
mod refused_paths;
mod startup;
pub mod survivors;
pub mod upgrade;

pub use changes::Lifecycle;
pub use exit::{ExitReason, PendingExit};
pub use startup::Startup;
