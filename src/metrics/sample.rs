//! The series of one process.

use prometheus::proto::{self, Metric};

use super::encode::series;
use crate::policy::{
    Counter, Counters, Outcome, Process, RUN_LENGTH_BUCKETS, Reason, ScheduleStatus, State, StateReason, StepProgress,
};
use crate::spec::Name;
use crate::spec::words::Word;

/// A copy of what a scrape needs to know of one process.
pub struct Sample {
    pub(super) name: Name,
    pub(super) state: State,
    pub(super) ready: bool,
    /// Whether a probe was inconclusive, or `None` for a process that has no probes.
    pub(super) probe_inconclusive: Option<bool>,
    pub(super) backoff: f64,
    pub(super) last_code: Option<i32>,
    pub(super) started_at: Option<jiff::Timestamp>,
    pub(super) last_clean_at: Option<jiff::Timestamp>,
    waiting: Option<StateReason>,
    /// The process alone knows neither this nor the next, so the caller sets them.
    pub schedule: Option<ScheduleStatus>,
    pub log_writable: bool,
    pub(super) stopped_in_a_row: usize,
    pub(super) halts_rollout: bool,
    counters: Counters,
    has_max_memory: bool,
}

impl From<&Process> for Sample {
    fn from(process: &Process) -> Self {
        let record = &process.record;
        let (state, reason) = process.state_and_reason();
        Self {
            name: process.name.clone(),
            state,
            ready: process.is_ready(),
            probe_inconclusive: (!process.spec.probes.is_empty())
                .then(|| process.inconclusive_probes().next().is_some()),
            backoff: process.backoff().as_secs_f64(),
            last_code: record.last_exit.as_ref().and_then(|exit| exit.code),
            started_at: record.started_at,
            last_clean_at: record.last_clean_at,
            waiting: reason.filter(|_| matches!(state, State::Pending | State::Starting | State::Throttled)),
            schedule: None,
            log_writable: true,
            stopped_in_a_row: record.recent.chars().rev().take_while(|mark| *mark == Outcome::Stopped.mark()).count(),
            halts_rollout: record.rollout.as_ref().is_some_and(|part| matches!(part.progress, StepProgress::Halted(_))),
            counters: record.counters.clone(),
            has_max_memory: process.spec.max_memory.is_some(),
        }
    }
}

impl Sample {
    pub(super) fn series(&self, labels: &[(&str, &str)], value: f64) -> Metric {
        series(&[&[("process", &*self.name)], labels].concat(), value)
    }

    pub(super) fn count(&self, counter: Counter) -> f64 {
        self.counters.get(counter) as f64
    }

    pub(super) fn restarts(&self) -> Vec<Metric> {
        let cause = |outcome: Outcome| if outcome == Outcome::Stopped { "requested" } else { outcome.as_str() };
        Outcome::ALL
            .iter()
            .map(|outcome| self.series(&[("cause", cause(*outcome))], self.count(Counter::Restarts(*outcome))))
            .collect()
    }

    pub(super) fn exits(&self) -> Vec<Metric> {
        let counts = Reason::ALL.iter().map(|reason| (*reason, self.count(Counter::Exits(*reason))));
        let shown = counts.filter(|(reason, count)| {
            *count > 0.0
                || matches!(reason, Reason::Completed | Reason::Error | Reason::OOMKilled)
                || (self.has_max_memory && *reason == Reason::MemoryReached)
        });
        shown
            .map(|(reason, count)| {
                self.series(&[("outcome", reason.outcome().as_str()), ("reason", reason.as_str())], count)
            })
            .collect()
    }

    pub(super) fn states(&self) -> Vec<Metric> {
        State::ALL
            .iter()
            .map(|state| self.series(&[("state", state.as_str())], f64::from(*state == self.state)))
            .collect()
    }

    pub(super) fn waiting(&self) -> Vec<Metric> {
        Vec::from_iter(self.waiting.map(|reason| self.series(&[("reason", &reason.to_string())], 1.0)))
    }

    pub(super) fn run_lengths(&self) -> Vec<Metric> {
        let mut runs = 0;
        let bucket = |(index, bound): (usize, &f64)| {
            runs += self.counters.get(Counter::RunsInBucket(index as u8));
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(*bound);
            bucket.set_cumulative_count(runs);
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(RUN_LENGTH_BUCKETS.iter().enumerate().map(bucket).collect());
        histogram.set_sample_count(Reason::ALL.iter().map(|reason| self.counters.get(Counter::Exits(*reason))).sum());
        histogram.set_sample_sum(self.count(Counter::RunMicros) / 1e6);
        let mut metric = self.series(&[], 0.0);
        metric.set_histogram(histogram);
        vec![metric]
    }
}
