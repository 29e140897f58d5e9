//! The kernel's clocks. Their readings mean nothing after a reboot.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, clock_gettime, timerfd_create,
    timerfd_settime,
};

/// Time since boot, not counting suspends.
pub fn monotonic() -> Duration {
    read(ClockId::Monotonic)
}

/// Time since boot, counting suspends.
pub fn boottime() -> Duration {
    read(ClockId::Boottime)
}

/// The CPU time that this thread has used.
pub fn thread_cpu() -> Duration {
    read(ClockId::ThreadCPUTime)
}

/// The present time, in the unit of the start times in `/proc`.
pub fn ticks() -> u64 {
    (boottime().as_nanos() * u128::from(rustix::param::clock_ticks_per_second()) / 1_000_000_000) as u64
}

/// A descriptor that is readable once [`boottime`] has reached what it is set to.
pub fn alarm() -> io::Result<OwnedFd> {
    Ok(timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?)
}

pub fn set_alarm(alarm: BorrowedFd<'_>, time: Option<Duration>) {
    let it_value = time.and_then(|time| time.try_into().ok()).unwrap_or_default();
    // The call fails only for a bad argument.
    let _ =
        timerfd_settime(alarm, TimerfdTimerFlags::ABSTIME, &Itimerspec { it_interval: Default::default(), it_value });
}

fn read(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}
