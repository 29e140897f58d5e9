//! What is asked of a log, and how much of that it has.

use jiff::Timestamp;

/// The times between which a line must have begun. Both ends are included.
#[derive(Clone, Copy)]
pub struct Window {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Window {
    pub fn is_open(self) -> bool {
        self.since.is_none() && self.until.is_none()
    }
}

/// How much the files still have of the runs that were asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    All,
    End,
    Nothing,
    NothingWritten,
}

#[derive(Default)]
pub(super) struct Style {
    pub timestamps: bool,
    /// This text is put before each line.
    pub prefix: String,
}
