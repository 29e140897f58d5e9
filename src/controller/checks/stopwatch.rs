//! Timeouts that leave out the time for which the controller was suspended or late.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A stall is noticed by a step that takes too long, so one that is shorter than a step may be missed.
const STEPS: u32 = 8;
const SHORTEST_STEP: Duration = Duration::from_millis(25);
/// Timers are this late on any busy machine.
const JITTER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Stopwatch {
    /// The controller was not looking for this long.
    pub lost: Duration,
}

impl Stopwatch {
    /// Returns `None` if `work` is not done after `limit` of the controller's attention.
    pub async fn timeout<T>(&mut self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut left) = (pin!(work), limit);
        while !left.is_zero() {
            let (began, step) = (Instant::now(), (limit / STEPS).max(SHORTEST_STEP).min(left));
            let done = tokio::select! {
                biased;
                done = &mut work => Some(done),
                () = sleep(step) => None,
            };
            self.lost += began.elapsed().saturating_sub(step + JITTER);
            if done.is_some() {
                return done;
            }
            left -= step;
        }
        None
    }
}
