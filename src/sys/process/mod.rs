//! Our own process, and others that are running.

pub(crate) mod keyring;
#[cfg(feature = "kubernetes")]
pub(crate) mod limited;
pub(crate) mod memory;
pub(crate) mod own;
pub mod procfs;
pub mod signal;
pub(crate) mod watched;
