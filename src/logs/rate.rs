//! `log.max_rate`: letting so many bytes through each second, and counting the rest.

use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Meter {
    window_ends: Option<Instant>,
    /// A line that overdraws one window is paid for in the next ones.
    spent: u64,
    dropped: u64,
}

impl Meter {
    /// Moves on to a new window if it is time. Returns what was dropped in the one that is over, or all that has
    /// been if this is the `last` output.
    pub fn turn(&mut self, rate: u64, last: bool) -> u64 {
        let now = Instant::now();
        let ends = *self.window_ends.get_or_insert(now + WINDOW);
        if now >= ends {
            self.spent = self.spent.saturating_sub(rate.saturating_mul(1 + (now - ends).as_secs()));
            self.window_ends = Some(now + WINDOW);
        }
        if now >= ends || last { std::mem::take(&mut self.dropped) } else { 0 }
    }

    pub fn admits(&mut self, rate: u64, bytes: u64) -> bool {
        let admits = rate == 0 || (self.dropped == 0 && (self.spent == 0 || self.spent + bytes <= rate));
        *if admits { &mut self.spent } else { &mut self.dropped } += if rate == 0 { 0 } else { bytes };
        admits
    }

    /// When drops that nobody has been told of are to be.
    pub fn due(&self) -> Option<Instant> {
        self.window_ends.filter(|_| self.dropped > 0)
    }
}
