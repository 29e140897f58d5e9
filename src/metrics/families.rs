//! The families that have series for each process.

use Values::{Many, One};

use super::encode::Kind;
use super::sample::{Lines, Sample};
use crate::policy::Counter;

pub struct Family {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    values: Values,
}

enum Values {
    /// A process has one series, or none.
    One(fn(&Sample) -> Option<f64>),
    Many(fn(&Sample, &mut Lines<'_>)),
}

impl Family {
    pub fn write(&self, sample: &Sample, text: &mut String) {
        let mut lines = Lines { text, family: self.name, process: &sample.name };
        match self.values {
            One(value) => value(sample).into_iter().for_each(|value| lines.add(&[], value)),
            Many(write) => write(sample, &mut lines),
        }
    }
}

pub const FAMILIES: &[Family] = &[
    Family {
        name: "dacapo_restarts_total",
        kind: Kind::Counter,
        help: "Starts after the first, by how the run before ended.",
        values: Many(Sample::restarts),
    },
    Family {
        name: "dacapo_exits_total",
        kind: Kind::Counter,
        help: "Runs that have ended, by outcome and reason.",
        values: Many(Sample::exits),
    },
    Family {
        name: "dacapo_process_state",
        kind: Kind::Gauge,
        help: "1 for the state that the process is in, 0 for the others.",
        values: Many(Sample::states),
    },
    Family {
        name: "dacapo_backoff_seconds",
        kind: Kind::Gauge,
        help: "The full length of the back-off or cooldown under way, else 0.",
        values: One(|it| Some(it.backoff)),
    },
    Family {
        name: "dacapo_process_ready",
        kind: Kind::Gauge,
        help: "1 if the process is ready.",
        values: One(|it| Some(it.ready.into())),
    },
    Family {
        name: "dacapo_probe_inconclusive",
        kind: Kind::Gauge,
        help: "1 while dacapo cannot make one of the process's probes.",
        values: One(|it| it.probe_inconclusive.map(f64::from)),
    },
    Family {
        name: "dacapo_last_exit_code",
        kind: Kind::Gauge,
        help: "The code of the last exit, if it had one.",
        values: One(|it| it.last_code.map(f64::from)),
    },
    Family {
        name: "dacapo_process_start_timestamp_seconds",
        kind: Kind::Gauge,
        help: "When the latest run started.",
        values: One(|it| it.started_at.map(unix_seconds)),
    },
    Family {
        name: "dacapo_last_clean_exit_timestamp_seconds",
        kind: Kind::Gauge,
        help: "When a run last ended clean.",
        values: One(|it| it.last_clean_at.map(unix_seconds)),
    },
    Family {
        name: "dacapo_run_duration_seconds",
        kind: Kind::Histogram,
        help: "How long runs lasted.",
        values: Many(Sample::run_lengths),
    },
    Family {
        name: "dacapo_runs_stopped_in_a_row",
        kind: Kind::Gauge,
        help: "How many of the latest runs in a row dacapo has stopped, up to 10.",
        values: One(|it| Some(it.stopped_in_a_row as f64)),
    },
    Family {
        name: "dacapo_process_halts_rollout",
        kind: Kind::Gauge,
        help: "1 for a process that a rollout has halted at.",
        values: One(|it| it.halts_rollout.then_some(1.0)),
    },
    Family {
        name: "dacapo_flap_trips_total",
        kind: Kind::Counter,
        help: "Times that the flap cap has tripped.",
        values: One(|it| Some(it.count(Counter::FlapTrips))),
    },
    Family {
        name: "dacapo_loop_paced_total",
        kind: Kind::Counter,
        help: "Clean runs that were shorter than loop.min_period.",
        values: One(|it| Some(it.count(Counter::Paced))),
    },
    Family {
        name: "dacapo_log_dropped_bytes_total",
        kind: Kind::Counter,
        help: "Bytes of output that were not kept.",
        values: One(|it| Some(it.count(Counter::DroppedBytes))),
    },
    Family {
        name: "dacapo_log_writable",
        kind: Kind::Gauge,
        help: "0 while the process's log cannot be written.",
        values: One(|it| Some(it.log_writable.into())),
    },
    Family {
        name: "dacapo_process_waiting",
        kind: Kind::Gauge,
        help: "1 while the process is Pending, Starting or Throttled, with the reason.",
        values: Many(Sample::waiting),
    },
    Family {
        name: "dacapo_grace_kills_total",
        kind: Kind::Counter,
        help: "Runs that were killed at the end of their grace period.",
        values: One(|it| Some(it.count(Counter::GraceKills))),
    },
    Family {
        name: "dacapo_schedule_missed_total",
        kind: Kind::Counter,
        help: "Slots whose deadline passed, or that a later slot superseded.",
        values: One(|it| Some(it.schedule.as_ref()?.missed as f64)),
    },
    Family {
        name: "dacapo_schedule_next_timestamp_seconds",
        kind: Kind::Gauge,
        help: "When the next slot comes, unless the schedule is stopped.",
        values: One(|it| it.schedule.as_ref()?.next_slot.map(unix_seconds)),
    },
    Family {
        name: "dacapo_schedule_last_success_timestamp_seconds",
        kind: Kind::Gauge,
        help: "When a job last succeeded, or 0.",
        values: One(|it| Some(it.schedule.as_ref()?.last_success.map_or(0.0, unix_seconds))),
    },
    Family {
        name: "dacapo_schedule_overdue_seconds",
        kind: Kind::Gauge,
        help: "How long ago the oldest slot came that no job has followed, else 0.",
        values: One(|it| Some(it.schedule.as_ref()?.overdue.as_secs_f64())),
    },
    Family {
        name: "dacapo_process_memory_bytes",
        kind: Kind::Gauge,
        help: "The memory of the whole tree, without the page cache.",
        values: One(|it| Some(it.memory as f64)),
    },
    Family {
        name: "dacapo_process_cpu_seconds_total",
        kind: Kind::Counter,
        help: "The CPU time of the whole tree, in all runs.",
        values: One(|it| Some(it.count(Counter::CpuMicros) / 1e6)),
    },
    Family {
        name: "dacapo_process_max_memory_bytes",
        kind: Kind::Gauge,
        help: "The value of max_memory.",
        values: One(|it| Some(it.max_memory? as f64)),
    },
    Family {
        name: "dacapo_process_memory_limit_bytes",
        kind: Kind::Gauge,
        help: "The value of resources.memory.",
        values: One(|it| Some(it.limits.memory? as f64)),
    },
    Family {
        name: "dacapo_process_cpu_limit_cores",
        kind: Kind::Gauge,
        help: "The value of resources.cpu.",
        values: One(|it| it.limits.cores),
    },
    Family {
        name: "dacapo_process_pids_limit",
        kind: Kind::Gauge,
        help: "The value of resources.pids.",
        values: One(|it| it.limits.pids.map(f64::from)),
    },
    Family {
        name: "dacapo_process_cpu_throttled_seconds_total",
        kind: Kind::Counter,
        help: "Time that resources.cpu has held it back.",
        values: One(Sample::throttled_seconds),
    },
    Family {
        name: "dacapo_process_oom_kills_total",
        kind: Kind::Counter,
        help: "Members of the tree killed for want of memory.",
        values: One(Sample::oom_kills),
    },
];

fn unix_seconds(time: jiff::Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}
