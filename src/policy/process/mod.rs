//! The state machine for one process, which knows nothing of the others.
//!
//! `machine` has the type and the life of a run. Each other file adds the methods for one concern.

mod around_run;
mod commands;
mod health;
mod hooks;
mod image;
mod lease;
mod machine;
mod member;
mod quarantine;
mod quit;
mod reload;
mod restart;
mod rollout;
mod sockets;
mod start_up;
mod status;
mod stop;
mod transient;
mod usage;
mod verdict;

pub use around_run::HowItEnded;
pub use commands::Idle;
pub use health::Check;
pub use image::PullStep;
pub use lease::LeaseIntent;
pub(super) use machine::Context;
pub use machine::Process;
pub(super) use member::Launch;
pub(super) use reload::{OutdatedRun, Reconfiguration, Reconfigured};
pub use sockets::{WantedSocket, WantedSockets};
pub(super) use verdict::{EndedRun, backoff};
