//! The keys of each TOML table. A key's row has its description, its shape and what it sets.

pub mod cluster;
pub mod confinement;
pub mod container;
pub mod daemon;
pub mod hook;
pub mod pod;
pub mod probe;
pub mod process;
pub mod rlimits;
pub mod rule;
pub mod schedule;
pub mod socket;
