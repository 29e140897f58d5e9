//! Evicting this node's pods, as a DeschedulerPolicy says.

mod budgets;
mod decision;
mod evictor;
mod log;
mod node_fit;
mod protection;
mod retries;
mod shared_log;
mod strategy;

pub use evictor::Evictor;
