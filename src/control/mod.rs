//! The control socket: one request a connection, answered by a stream of replies, all as lines of JSON.

pub(crate) mod client;
pub(crate) mod exec;
mod failure;
mod protocol;
pub(crate) mod server;
mod socket;
mod targets;

pub(crate) use failure::Failure;
pub(crate) use protocol::Reply;
pub use protocol::{
    Daemon, EventsRequest, HistoryEntry, NetworkOverview, Overview, PodAddress, Progress, Request, TopRow,
};
pub(crate) use socket::SOCKET;
pub(crate) use targets::{Selection, Targets};
