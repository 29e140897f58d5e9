//! A place in one of the files of a config.

use std::ops::Range;

/// Where something was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// An index into the report's sources.
    pub source: usize,
    pub span: Range<usize>,
}
