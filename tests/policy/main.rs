//! The policy core, on a made-up clock.

mod bench;
mod gates;
mod operations;
mod pods;
mod properties;
mod quarantine;
mod schedules;
mod simulation;
mod tables;
