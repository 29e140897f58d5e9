//! The series of one process.

use std::sync::LazyLock;

use super::encode::write_series;
use crate::policy::{
    Counter, Counters, Outcome, Process, RUN_LENGTH_BUCKETS, Reason, ScheduleStatus, State, StateReason, StepProgress,
};
use crate::spec::words::Word;
use crate::spec::{Name, Resources};
use crate::sys::cgroup::meter::Limits;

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
    /// The process alone knows neither this nor the next three, so the caller sets them.
    pub schedule: Option<Box<ScheduleStatus>>,
    pub log_writable: bool,
    /// The limits of a live run stand for those in the config.
    pub limits: Limits,
    pub memory: u64,
    pub(super) stopped_in_a_row: usize,
    pub(super) halts_rollout: bool,
    counters: Counters,
    pub(super) max_memory: Option<u64>,
    is_container: bool,
}

impl From<&Process> for Sample {
    fn from(process: &Process) -> Self {
        let record = &process.record;
        let Resources { memory, cpu, pids } = process.spec.exec.resources;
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
            limits: Limits { memory, cores: cpu, pids },
            memory: 0,
            stopped_in_a_row: record.recent.chars().rev().take_while(|mark| *mark == Outcome::Stopped.mark()).count(),
            halts_rollout: record.rollout.as_ref().is_some_and(|part| matches!(part.progress, StepProgress::Halted(_))),
            counters: record.counters.clone(),
            max_memory: process.spec.max_memory,
            is_container: process.spec.exec.container.is_some(),
        }
    }
}

impl Sample {
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub(super) fn count(&self, counter: Counter) -> f64 {
        self.counters.get(counter) as f64
    }

    pub(super) fn throttled_seconds(&self) -> Option<f64> {
        Some(self.count(Counter::ThrottledMicros) / 1e6).filter(|seconds| self.limits.cores.is_some() || *seconds > 0.0)
    }

    pub(super) fn oom_kills(&self) -> Option<f64> {
        let are_counted = self.limits.memory.is_some() || self.is_container;
        Some(self.count(Counter::OomKills)).filter(|kills| are_counted || *kills > 0.0)
    }

    pub(super) fn restarts(&self, lines: &mut Lines<'_>) {
        for &outcome in Outcome::ALL {
            let cause = if outcome == Outcome::Stopped { "requested" } else { outcome.as_str() };
            lines.add(&[("cause", cause)], self.count(Counter::Restarts(outcome)));
        }
    }

    pub(super) fn exits(&self, lines: &mut Lines<'_>) {
        for &reason in Reason::ALL {
            let count = self.count(Counter::Exits(reason));
            if count > 0.0
                || matches!(reason, Reason::Completed | Reason::Error | Reason::OOMKilled)
                || (self.max_memory.is_some() && reason == Reason::MemoryReached)
            {
                lines.add(&[("outcome", reason.outcome().as_str()), ("reason", reason.as_str())], count);
            }
        }
    }

    pub(super) fn states(&self, lines: &mut Lines<'_>) {
        for &state in State::ALL {
            lines.add(&[("state", state.as_str())], f64::from(state == self.state));
        }
    }

    pub(super) fn waiting(&self, lines: &mut Lines<'_>) {
        if let Some(reason) = self.waiting {
            lines.add(&[("reason", &reason.to_string())], 1.0);
        }
    }

    pub(super) fn run_lengths(&self, lines: &mut Lines<'_>) {
        let mut within = 0.0;
        for (index, bound) in BUCKET_LABELS.iter().enumerate() {
            within += self.count(Counter::RunsInBucket(index as u8));
            lines.add_part("_bucket", &[("le", bound)], within);
        }
        let runs = Reason::ALL.iter().map(|reason| self.count(Counter::Exits(*reason))).sum();
        lines.add_part("_bucket", &[("le", "+Inf")], runs);
        lines.add_part("_sum", &[], self.count(Counter::RunMicros) / 1e6);
        lines.add_part("_count", &[], runs);
    }
}

static BUCKET_LABELS: LazyLock<Vec<String>> = LazyLock::new(|| RUN_LENGTH_BUCKETS.iter().map(f64::to_string).collect());

/// Where a process writes its series of one family.
pub struct Lines<'a> {
    pub text: &'a mut String,
    pub family: &'a str,
    pub process: &'a str,
}

impl Lines<'_> {
    pub fn add(&mut self, labels: &[(&str, &str)], value: f64) {
        self.add_part("", labels, value);
    }

    /// The parts of a histogram have names of their own.
    fn add_part(&mut self, suffix: &str, labels: &[(&str, &str)], value: f64) {
        self.text.extend([self.family, suffix]);
        write_series(self.text, [("process", self.process)].into_iter().chain(labels.iter().copied()), value);
    }
}
