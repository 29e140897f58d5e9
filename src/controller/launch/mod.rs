//! Starting runs and helpers, and owning what they are given: cgroups, folders, pipes and sockets.

mod cgroups;
mod container;
mod context;
mod error;
mod folders;
mod helpers;
mod host;
mod inherit;
mod launcher;
mod lookups;
mod pipes;
mod pod;
mod program;

pub use context::Context;
pub use error::{StartError, explain_spawn_error};
pub use helpers::{Helpers, Purpose, RunInfo};
pub use launcher::{Launched, Launcher, LeaseGrant, PreparedStart};
