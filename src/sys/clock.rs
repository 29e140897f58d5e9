//! The kernel's clocks. Their readings mean nothing after a reboot.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Time since boot, not counting suspends.
pub fn monotonic() -> Duration {
    read(ClockId::Monotonic)
}

/// Time since boot, counting suspends.
pub fn boottime() -> Duration {
    read(ClockId::Boottime)
}

/// Now, in the unit of the start times in `/proc`.
pub fn ticks() -> u64 {
    (boottime().as_nanos() * u128::from(rustix::param::clock_ticks_per_second()) / 1_000_000_000) as u64
}

fn read(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}
