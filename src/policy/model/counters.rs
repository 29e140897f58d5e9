//! A process's lifetime totals, which only ever rise.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::exit::{Outcome, Reason};
use crate::spec::words::Word;

/// The upper bounds of the run-length histogram, in seconds.
pub const RUN_LENGTH_BUCKETS: [f64; 5] = [0.1, 1.0, 10.0, 600.0, 3600.0];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Counter {
    /// The starts after the first, by the outcome of the run before.
    Restarts(Outcome),
    Exits(Reason),
    FlapTrips,
    Paced,
    DroppedBytes,
    MissedSlots,
    /// The runs that were killed at the end of their grace period.
    GraceKills,
    /// The runs whose length fell in one of the [`RUN_LENGTH_BUCKETS`].
    RunsInBucket(u8),
    RunMicros,
    CpuMicros,
    ThrottledMicros,
    OomKills,
}

impl Counter {
    /// The name of the counter's row in the store.
    pub fn key(self) -> String {
        match self {
            Counter::Restarts(outcome) => format!("restarts.{outcome}"),
            Counter::Exits(reason) => format!("exits.{reason}"),
            Counter::FlapTrips => "flap_trips".to_owned(),
            Counter::Paced => "paced".to_owned(),
            Counter::DroppedBytes => "dropped_bytes".to_owned(),
            Counter::MissedSlots => "missed_slots".to_owned(),
            Counter::GraceKills => "grace_kills".to_owned(),
            Counter::RunsInBucket(bucket) => format!("runs_in_bucket.{bucket}"),
            Counter::RunMicros => "run_micros".to_owned(),
            Counter::CpuMicros => "cpu_micros".to_owned(),
            Counter::ThrottledMicros => "throttled_micros".to_owned(),
            Counter::OomKills => "oom_kills".to_owned(),
        }
    }

    pub fn from_key(key: &str) -> Option<Self> {
        match key.split_once('.') {
            Some(("restarts", outcome)) => Outcome::parse(outcome).map(Counter::Restarts),
            Some(("exits", reason)) => Reason::parse(reason).map(Counter::Exits),
            Some(("runs_in_bucket", bucket)) => bucket.parse().ok().map(Counter::RunsInBucket),
            _ => [Self::FlapTrips, Self::Paced, Self::DroppedBytes, Self::RunMicros]
                .into_iter()
                .chain([Self::MissedSlots, Self::GraceKills, Self::CpuMicros, Self::ThrottledMicros, Self::OomKills])
                .find(|c| c.key() == key),
        }
    }
}

/// What a run's whole tree has used since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu_micros: u64,
    pub throttled_micros: u64,
    pub oom_kills: u64,
}

impl Usage {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn beyond(self, earlier: Self) -> Self {
        Self {
            cpu_micros: self.cpu_micros.saturating_sub(earlier.cpu_micros),
            throttled_micros: self.throttled_micros.saturating_sub(earlier.throttled_micros),
            oom_kills: self.oom_kills.saturating_sub(earlier.oom_kills),
        }
    }
}

/// The counters that are above zero.
#[derive(Clone, Debug, Default)]
pub struct Counters(Vec<(Counter, u64)>);

impl Counters {
    pub fn get(&self, counter: Counter) -> u64 {
        self.iter().find(|(which, _)| *which == counter).map_or(0, |(_, value)| value)
    }

    pub fn add(&mut self, counter: Counter, amount: u64) {
        match self.0.iter_mut().find(|(which, _)| *which == counter) {
            Some((_, value)) => *value = value.saturating_add(amount),
            None => self.0.push((counter, amount)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Counter, u64)> {
        self.0.iter().copied()
    }

    pub(crate) fn count_exit(&mut self, reason: Reason, length: Duration) {
        self.add(Counter::Exits(reason), 1);
        self.add(Counter::RunMicros, length.as_micros() as u64);
        if let Some(bucket) = RUN_LENGTH_BUCKETS.iter().position(|bound| length.as_secs_f64() <= *bound) {
            self.add(Counter::RunsInBucket(bucket as u8), 1);
        }
    }
}

impl PartialEq for Counters {
    fn eq(&self, other: &Self) -> bool {
        self.iter().chain(other.iter()).all(|(counter, _)| self.get(counter) == other.get(counter))
    }
}
