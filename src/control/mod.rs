//! The control socket: one request a connection, answered by a stream of replies, all as lines of JSON.

pub mod client;
mod failure;
mod protocol;
pub mod server;
mod socket;
mod targets;

pub use failure::Failure;
pub use protocol::{Daemon, HistoryEntry, Overview, Request, TopRow};
pub use socket::SOCKET;
pub use targets::Targets;
