//! The core's timeline.
//!
//! It runs with the kernel's monotonic clock, so a jump in wall time moves no wait. That clock starts again at each
//! boot, so every commit stores an [`Anchor`] with the boot id, from which the next boot continues the timeline.

use std::ops::Add;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Nanoseconds on the timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(i64);

impl Time {
    /// The present is never later than this, so a sum that has saturated is never due.
    pub const LAST: Time = Time(i64::MAX - 1);
    /// Time that is spent switched off takes the timeline no further than this, which leaves it 146 years to run.
    const HALFWAY: Time = Time(i64::MAX / 2);

    /// The time since `earlier`, or zero if that is in fact later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(nanos(duration)))
    }
}

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// The present, by both clocks. Wall time is for showing to people.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Now {
    pub time: Time,
    pub wall: Timestamp,
}

impl Now {
    /// What the wall clock, as it is set now, reads at `time`.
    pub fn wall_at(self, time: Time) -> Timestamp {
        let apart = jiff::SignedDuration::from_nanos(time.0.saturating_sub(self.time.0));
        self.wall.checked_add(apart).unwrap_or(self.wall)
    }

    pub fn advanced_to(self, time: Time) -> Now {
        Now { time, wall: self.wall_at(time) }
    }
}

/// Ties the timeline to one boot's monotonic clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Anchor {
    pub boot: String,
    /// The timeline less the monotonic clock.
    offset: i64,
    /// The last moment that is known to have happened.
    pub seen: Now,
}

impl Anchor {
    /// Continues a stored timeline. Across a reboot only wall time says how long we were away. If that has gone
    /// backwards no time has passed, so a wait is never longer than when it began.
    pub fn resume(stored: Option<Anchor>, boot: &str, monotonic: Duration, wall: Timestamp) -> Anchor {
        let seen = match stored {
            Some(stored) if stored.boot == boot && stored.time(monotonic) >= stored.seen.time => return stored,
            Some(stored) => stored.seen,
            None => Now { time: Time::default(), wall },
        };
        // No wait is longer than the longest duration, and a wild clock must not run the timeline off its end.
        let longest = crate::spec::duration::LONGEST.min(Time::HALFWAY.since(seen.time));
        let away = Duration::try_from(wall.duration_since(seen.wall)).unwrap_or_default().min(longest);
        Anchor { boot: boot.to_owned(), offset: (seen.time + away).0 - nanos(monotonic), seen }
    }

    pub fn time(&self, monotonic: Duration) -> Time {
        Time(self.offset) + monotonic
    }

    pub fn monotonic(&self, time: Time) -> Duration {
        time.since(Time(self.offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_goes_on_across_reboots_and_jumps_in_wall_time() {
        let seconds = Duration::from_secs;
        let wall = |second: i64| Timestamp::from_second(1_800_000_000 + second).unwrap();
        let mut stored = Anchor::resume(None, "a", seconds(500), wall(0));
        stored.seen = Now { time: stored.time(seconds(600)), wall: wall(100) };
        let until = stored.seen.time + seconds(300);
        // Boot, monotonic clock, wall clock, and what is left of the wait.
        let cases = [
            ("a", 610, 110, 290),
            ("a", 610, 3_700, 290),
            ("a", 610, -3_500, 290),
            ("b", 5, 160, 240),
            ("b", 5, -3_500, 300),
            ("b", 5, 9_000, 0),
        ];
        for (boot, monotonic, second, left) in cases {
            let anchor = Anchor::resume(Some(stored.clone()), boot, seconds(monotonic), wall(second));
            assert_eq!(until.since(anchor.time(seconds(monotonic))), seconds(left), "boot {boot}, wall {second}");
        }
    }
}
