//! System calls, cgroups and `/proc`, behind safe functions. All of the crate's `unsafe` is here.
#![allow(unsafe_code)]

pub(crate) mod acl;
pub mod cgroup;
pub mod channel;
pub(crate) mod clock;
mod clone;
pub(crate) mod delegation;
pub(crate) mod descriptors;
pub(crate) mod dns;
pub(crate) mod folder;
pub(crate) mod journald;
pub(crate) mod limits;
pub(crate) mod lock;
pub(crate) mod memfd;
pub(crate) mod memory;
pub mod mount;
pub(crate) mod own;
pub mod procfs;
pub(crate) mod pty;
pub(crate) mod runtime_paths;
pub(crate) mod scope;
pub mod signal;
pub mod spawn;
pub(crate) mod terminal;
pub(crate) mod user;

pub use crate::errno::describe;

/// A process id in our own pid namespace.
pub type Pid = i32;
