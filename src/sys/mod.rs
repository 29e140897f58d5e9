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

/// A process id in our own pid namespace.
pub type Pid = i32;

/// An error's text as the system words it, without Rust's "(os error 2)".
pub fn describe(error: &std::io::Error) -> String {
    match error.raw_os_error() {
        Some(code) => nix::errno::Errno::from_raw(code).desc().to_lowercase(),
        None => error.to_string(),
    }
}
