//! Reading a process's log files as one text. Clients do this themselves, so a slow one costs the daemon nothing.

mod files;
mod merge;
mod options;
mod process;
mod search;
mod series;

pub use super::location::{Location, Runs};
pub use merge::Merger;
pub use options::{Kept, Window};
pub use process::Reader;
