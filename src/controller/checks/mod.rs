//! Probes, hooks and sd_notify: what the controller does to a process besides running it.

mod event_hooks;
mod handler;
mod hook_list;
mod pid_file;
mod run_checks;
mod sd_notify;
mod spread;
mod stopwatch;
mod usage;

pub use event_hooks::EventHooks;
pub use hook_list::HookRunner;
pub use run_checks::Checks;
pub use usage::{Measurer, MemoryWatch};
