//! Decisions that concern more than one process: gates, order, pods, reloads and shutdown.
//!
//! `core` has the type and the handling of an event. Most other files add the methods for one concern.

mod census;
mod commands;
mod core;
mod dependencies;
mod gates;
mod hook_queue;
mod index;
mod jobs;
mod launch;
mod lease;
mod lifetime;
mod pod;
mod quarantine;
mod relations;
mod relaunch;
mod reload;
mod replica_order;
mod resume;
mod rollout;
mod slots;
mod stop;
mod stop_order;
mod target;

pub use self::core::{Core, Mode};
pub use hook_queue::{HookEvent, HookQueues};
pub use pod::Pod;
pub use reload::ReloadPlan;
pub use resume::{LostKeeper, Resume};
