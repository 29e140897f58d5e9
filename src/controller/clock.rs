//! The real clocks, read together.

use std::time::Duration;

use jiff::Timestamp;

/// Everything that is pure is given one of these, and reads no clock itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clocks {
    pub monotonic: Duration,
    pub wall: Timestamp,
}

impl Clocks {
    pub fn read() -> Self {
        Self { monotonic: crate::sys::clock::monotonic(), wall: Timestamp::now() }
    }
}
