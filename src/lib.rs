//! dacapo, a per-node process supervisor. `docs/architecture.md` is the map.
//!
//! The product is the binary. What is public here is so for its tests and fuzz targets, and promises nothing.

#![cfg_attr(
    not(all(feature = "containers", feature = "kubernetes")),
    allow(dead_code, reason = "types that a feature uses are built without it too")
)]
#![cfg_attr(run_only, allow(unused, reason = "what `run` does not need is left for the linker to drop"))]

pub mod cli;
pub mod cluster;
pub mod config;
mod container;
pub mod control;
pub mod controller;
mod copy_on_write;
mod errno;
mod escape;
mod host_check;
mod inject;
pub mod keeper;
pub mod logs;
mod metrics;
pub mod network;
pub mod policy;
mod probe;
mod safe_path;
pub mod spec;
pub mod store;
pub mod sys;
mod working_dir;

#[cfg(feature = "containers")]
pub use container::layer;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
