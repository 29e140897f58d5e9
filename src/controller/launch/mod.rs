//! Starting runs and helpers, and owning what they are given: cgroups, folders, pipes and sockets.

mod cgroups;
mod clean;
mod container;
mod context;
mod error;
mod exec;
mod folders;
mod helpers;
mod host;
mod inherit;
mod launcher;
mod lookups;
mod namespaces;
mod pipes;
mod pod;
mod program;
mod sandbox;
mod script;
mod secrets;

pub use clean::Cleaning;
pub use context::{Attachment, Context};
pub use error::{StartError, explain_spawn_error};
pub use exec::PreparedExec;
pub use helpers::{Helpers, Purpose, RunInfo, privileged};
pub use inherit::Session;
pub use launcher::{Attaching, Launched, Launcher, LeaseGrant, PreparedStart};
pub use script::Scripts;
