//! The client of the API server.

mod access;
#[cfg(feature = "kubernetes")]
mod client;
#[cfg(feature = "kubernetes")]
mod config;
mod connection;
mod error;
#[cfg(feature = "kubernetes")]
mod kubeconfig;
mod lossless;
#[cfg(not(feature = "kubernetes"))]
mod no_client;
pub(crate) mod path;
#[cfg(feature = "kubernetes")]
mod plugin;
#[cfg(feature = "kubernetes")]
mod proxy;
mod query;
mod requests;
pub(crate) mod time;

pub use access::Access;
pub use error::Error;
pub(crate) use lossless::Lossless;
pub use query::{Query, WatchEvent};
pub(crate) use requests::{Api, REQUEST_TIMEOUT, Watch, sleep_with_jitter};
