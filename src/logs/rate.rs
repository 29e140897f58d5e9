//! `log.max_rate`: letting so many bytes through each second, and counting the rest.

use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct RateLimiter {
    window_ends: Option<Instant>,
    /// A line that overdraws one window is paid for in the next ones.
    spent: u64,
    dropped: u64,
}

impl RateLimiter {
    /// Moves on to a new window if it is time. Returns what was dropped in the window that is over, if one is.
    pub fn advance(&mut self, rate: u64) -> u64 {
        let now = Instant::now();
        let ends = *self.window_ends.get_or_insert(now + WINDOW);
        if now < ends {
            return 0;
        }
        self.spent = self.spent.saturating_sub(rate.saturating_mul(1 + (now - ends).as_secs()));
        self.window_ends = Some(now + WINDOW);
        self.take_dropped()
    }

    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    /// Counts a line, and returns whether it may be written. A `rate` of 0 is no limit.
    pub fn admits(&mut self, rate: u64, bytes: u64) -> bool {
        if rate == 0 {
            return true;
        }
        let admits = self.dropped == 0 && (self.spent == 0 || self.spent + bytes <= rate);
        if admits {
            self.spent += bytes;
        } else {
            self.dropped += bytes;
        }
        admits
    }

    pub fn has_unreported_drops(&self) -> bool {
        self.window_ends.is_some() && self.dropped > 0
    }
}
