//! The Prometheus metrics. They are worked out from the records at each scrape, so they survive whatever those do.

mod cluster;
mod encode;
mod failover;
mod families;
pub mod http;
mod page;
mod sample;
mod snapshot;
mod text;

pub use page::{Page, PageHandle};
pub use sample::Sample;
pub use snapshot::Snapshot;
