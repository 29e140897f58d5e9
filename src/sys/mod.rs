//! System calls, cgroups and `/proc`, behind safe functions. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

pub mod cgroup;
pub mod channel;
pub mod clock;
mod clone;
pub mod delegation;
pub mod journald;
pub mod limits;
pub mod lock;
pub mod memfd;
pub mod memory;
pub mod mount;
pub mod own;
pub mod procfs;
pub mod runtime_paths;
pub mod scope;
pub mod signal;
pub mod spawn;
pub mod terminal;
pub mod user;

pub use crate::errno::describe;

/// A process id in our own pid namespace.
pub type Pid = i32;
