//! System calls, cgroups and `/proc`, behind safe functions. The one exception is the keeper's `fork`.
#![allow(unsafe_code)]

pub mod cgroup;
pub mod channel;
pub(crate) mod clock;
pub(crate) mod descriptors;
pub(crate) mod dns;
pub mod files;
pub mod name_service;
pub(crate) mod namespace;
pub(crate) mod netlink;
pub mod process;
pub(crate) mod runtime_paths;
pub mod spawn;
pub(crate) mod stdio;
pub(crate) mod usage;
pub(crate) mod user;

pub use crate::errno::describe;

/// A process id in our own pid namespace.
pub type Pid = i32;
