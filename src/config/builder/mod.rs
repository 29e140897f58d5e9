//! A config while it is being read: the settings so far, where each was written, and the checks between them.

pub mod claims;
mod clean;
pub mod cluster;
pub mod config;
pub mod confinement;
pub mod links;
pub mod network;
pub mod pod;
pub mod port;
pub mod probe;
pub mod process;
pub mod replicas;
pub mod schedule;
pub mod service;
pub mod size;
pub mod socket;
pub mod validate;
