//! The text of one scrape.

use std::collections::BTreeMap;

use prometheus::proto::{Metric, MetricType};

use super::cluster;
use super::encode::{family, series};
use super::failover;
use super::sample::Sample;
use super::usage::{self, UsageSample};
use crate::policy::Counter;
use crate::policy::failover::FailoverSummary;
use crate::policy::node_pods::PodSummary;
use crate::spec::Name;

/// A copy of what a scrape needs, so that the text can be made away from the controller's thread.
pub struct Snapshot {
    pub processes: Vec<Sample>,
    pub usage: Vec<UsageSample>,
    pub store_healthy: bool,
    /// It is unset if no container is on the private network.
    pub network_healthy: Option<bool>,
    /// It is unset without `failover`.
    pub failover: Option<FailoverSummary>,
    pub controller_restarts: u64,
    pub last_reload_ok: bool,
    pub rollout_halted: bool,
    pub cluster: PodSummary,
    pub compact_metrics: bool,
}

impl Snapshot {
    /// `memory` has the bytes of each process that has a run.
    pub fn render(&self, memory: &BTreeMap<Name, u64>) -> String {
        use MetricType::{COUNTER, GAUGE, HISTOGRAM};
        let mut text = String::new();
        let per_process = |series: &dyn Fn(&Sample) -> Vec<Metric>| self.processes.iter().flat_map(series).collect();
        let one_per_process = |value: &dyn Fn(&Sample) -> Option<f64>| {
            per_process(&|it| Vec::from_iter(value(it).map(|value| it.series(&[], value))))
        };
        let total = |counter| one_per_process(&|it| Some(it.count(counter)));
        let seconds = |time: Option<jiff::Timestamp>| time.map(|time| time.as_millisecond() as f64 / 1e3);
        let of_daemon = |value: f64| vec![series(&[], value)];
        let mut add = |name, kind, help, metrics| family(&mut text, name, kind, help, metrics);

        add(
            "dacapo_restarts_total",
            COUNTER,
            "Starts after the first, by how the run before ended.",
            per_process(&Sample::restarts),
        );
        add("dacapo_exits_total", COUNTER, "Runs that have ended, by outcome and reason.", per_process(&Sample::exits));
        add(
            "dacapo_process_state",
            GAUGE,
            "1 for the state that the process is in, 0 for the others.",
            per_process(&Sample::states),
        );
        add(
            "dacapo_backoff_seconds",
            GAUGE,
            "The full length of the back-off or cooldown under way, else 0.",
            one_per_process(&|it| Some(it.backoff)),
        );
        add("dacapo_process_ready", GAUGE, "1 if the process is ready.", one_per_process(&|it| Some(it.ready.into())));
        add(
            "dacapo_probe_inconclusive",
            GAUGE,
            "1 while dacapo cannot make one of the process's probes.",
            one_per_process(&|it| it.probe_inconclusive.map(f64::from)),
        );
        add(
            "dacapo_last_exit_code",
            GAUGE,
            "The code of the last exit, if it had one.",
            one_per_process(&|it| it.last_code.map(f64::from)),
        );
        add(
            "dacapo_process_start_timestamp_seconds",
            GAUGE,
            "When the latest run started.",
            one_per_process(&|it| seconds(it.started_at)),
        );
        add(
            "dacapo_last_clean_exit_timestamp_seconds",
            GAUGE,
            "When a run last ended clean.",
            one_per_process(&|it| seconds(it.last_clean_at)),
        );
        add("dacapo_run_duration_seconds", HISTOGRAM, "How long runs lasted.", per_process(&Sample::run_lengths));
        add(
            "dacapo_runs_stopped_in_a_row",
            GAUGE,
            "How many of the latest runs in a row dacapo has stopped, up to 10.",
            one_per_process(&|it| Some(it.stopped_in_a_row as f64)),
        );
        add(
            "dacapo_process_halts_rollout",
            GAUGE,
            "1 for a process that a rollout has halted at.",
            one_per_process(&|it| it.halts_rollout.then_some(1.0)),
        );
        add("dacapo_flap_trips_total", COUNTER, "Times that the flap cap has tripped.", total(Counter::FlapTrips));
        add(
            "dacapo_loop_paced_total",
            COUNTER,
            "Clean runs that were shorter than loop.min_period.",
            total(Counter::Paced),
        );
        add(
            "dacapo_log_dropped_bytes_total",
            COUNTER,
            "Bytes of output that were not kept.",
            total(Counter::DroppedBytes),
        );
        add(
            "dacapo_log_writable",
            GAUGE,
            "0 while the process's log cannot be written.",
            one_per_process(&|it| Some(it.log_writable.into())),
        );
        add(
            "dacapo_process_waiting",
            GAUGE,
            "1 while the process is Pending, Starting or Throttled, with the reason.",
            per_process(&Sample::waiting),
        );
        add(
            "dacapo_grace_kills_total",
            COUNTER,
            "Runs that were killed at the end of their grace period.",
            total(Counter::GraceKills),
        );
        add(
            "dacapo_schedule_missed_total",
            COUNTER,
            "Slots whose deadline passed, or that a later slot superseded.",
            one_per_process(&|it| Some(it.schedule.as_ref()?.missed as f64)),
        );
        add(
            "dacapo_schedule_next_timestamp_seconds",
            GAUGE,
            "When the next slot comes, unless the schedule is stopped.",
            one_per_process(&|it| seconds(it.schedule.as_ref()?.next_slot)),
        );
        add(
            "dacapo_schedule_last_success_timestamp_seconds",
            GAUGE,
            "When a job last succeeded, or 0.",
            one_per_process(&|it| Some(seconds(it.schedule.as_ref()?.last_success).unwrap_or_default())),
        );
        add(
            "dacapo_schedule_overdue_seconds",
            GAUGE,
            "How long ago the oldest slot came that no job has followed, else 0.",
            one_per_process(&|it| Some(it.schedule.as_ref()?.overdue.as_secs_f64())),
        );
        add("dacapo_rollout_halted", GAUGE, "1 while a rollout is halted.", of_daemon(self.rollout_halted.into()));
        add(
            "dacapo_store_healthy",
            GAUGE,
            "0 while the state cannot be written.",
            of_daemon(self.store_healthy.into()),
        );
        add(
            "dacapo_network_healthy",
            GAUGE,
            "0 while the private network's rules cannot be set, or a Service's port cannot be published.",
            Vec::from_iter(self.network_healthy.map(|is_healthy| series(&[], is_healthy.into()))),
        );
        add(
            "dacapo_controller_restarts_total",
            COUNTER,
            "Controllers that died or hung, and were replaced.",
            of_daemon(self.controller_restarts as f64),
        );
        add(
            "dacapo_config_last_reload_successful",
            GAUGE,
            "0 if the last reload was refused, or the daemon runs on a fallback.",
            of_daemon(self.last_reload_ok.into()),
        );
        add(
            "dacapo_build_info",
            GAUGE,
            "Always 1, with the version as a label.",
            vec![series(&[("version", crate::VERSION)], 1.0)],
        );
        if let Some(summary) = &self.failover {
            failover::render(summary, &mut text);
        }
        usage::render(&self.usage, memory, &mut text);
        cluster::render(&self.cluster, self.compact_metrics, &mut text);
        text
    }
}
