//! Slots of a schedule that have had no job.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Slots in a row that were found missed at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MissedSlots {
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    pub cause: String,
}

impl MissedSlots {
    pub(crate) fn one(slot: Timestamp, cause: String) -> Self {
        Self { count: 1, first: slot, last: slot, cause }
    }

    pub fn sentence(&self) -> String {
        let Self { count, first, last, cause } = self;
        match count {
            1 => format!("It missed the slot of {last:.0}: {cause}."),
            _ => format!("It missed {count} slots, from {first:.0} to {last:.0}: {cause}."),
        }
    }
}
