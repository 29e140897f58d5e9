//! The policy core, on a made-up clock.

mod bench;
mod extremes;
mod gates;
mod grants;
mod growth;
mod max_memory;
mod operations;
mod pods;
mod probes;
mod properties;
mod quarantine;
mod quit;
mod replicas;
mod rollouts;
mod schedules;
mod simulation;
mod sockets;
mod start_up;
mod tables;
