//! The policy core, on a made-up clock.

mod bench;
mod properties;
mod quarantine;
mod simulation;
mod tables;
