//! The schedule of a pod or a process, while it is being read.

use std::time::Duration;

use jiff::tz::TimeZone;

use crate::spec::{Overlap, Schedule, Slots};

/// The retries of each slot of a schedule, unless it says otherwise.
pub const SLOT_RETRIES: u32 = 6;

#[derive(Clone, Default)]
pub struct ScheduleBuilder {
    pub cron: Option<Slots>,
    pub zone: Option<TimeZone>,
    pub overlap: Option<Overlap>,
    pub deadline: Option<Duration>,
}

impl ScheduleBuilder {
    pub fn finish(&self, local_zone: impl FnOnce() -> TimeZone) -> Option<Schedule> {
        Some(Schedule {
            cron: self.cron.clone()?,
            zone: self.zone.clone().unwrap_or_else(local_zone),
            overlap: self.overlap.unwrap_or(Overlap::Forbid),
            deadline: self.deadline,
        })
    }
}
