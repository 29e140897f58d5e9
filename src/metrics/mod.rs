//! The Prometheus metrics. They are worked out from the records at each scrape, so they survive whatever those do.

mod cluster;
mod encode;
pub mod http;
mod sample;
mod snapshot;

pub use sample::Sample;
pub use snapshot::Snapshot;
