//! The policy core, on a made-up clock.

mod bench;
mod gates;
mod operations;
mod pods;
mod probes;
mod properties;
mod quarantine;
mod schedules;
mod simulation;
mod tables;
