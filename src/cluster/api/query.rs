//! What a list or a watch asks for, and what a watch reports.

use serde_json::Value;

use super::error::Error;

/// A page has this many objects, which is few enough that a page of pods is small in memory.
pub const PAGE_SIZE: u32 = 50;

/// The namespace, and the field and label selectors, that an object must match.
#[derive(Default)]
pub struct Query {
    pub namespace: Option<String>,
    pub fields: Option<String>,
    pub labels: Option<String>,
}

/// A watch begins with `ListStarted`, a `Changed` for each object, and `ListFinished`.
pub enum WatchEvent {
    ListStarted,
    ListFinished,
    Changed(Value),
    Deleted(Value),
    Failed(Error),
}
