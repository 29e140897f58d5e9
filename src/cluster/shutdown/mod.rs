//! What a host checks and does before it announces its own shutdown.

mod host;
mod stopper;

pub use host::is_powering_off;
pub use stopper::{Stopper, await_no_pods};
