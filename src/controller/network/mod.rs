//! The private network: which pods have addresses, which are in Services, and having the host agree.
//!
//! Whatever runs a plugin or `nft` is a job for a child of the keeper. The keeper also holds the pods' namespaces and the
//! name server's sockets, so traffic flows while there is no controller.

mod bridge;
mod error;
mod held;
mod jobs;
mod part;
mod pods;
mod ports;
mod rules;
mod services;
mod table;

pub use part::Network;
