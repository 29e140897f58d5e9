//! The series of what processes use, and of their limits.

use std::collections::BTreeMap;

use prometheus::proto::MetricType::{COUNTER, GAUGE};

use super::encode::{family, series};
use crate::policy::{Counter, Process};
use crate::spec::{Name, Resources};
use crate::sys::cgroup::meter::Limits;

/// A copy of what a scrape needs to know of one process's resources.
pub struct UsageSample {
    name: Name,
    cpu_micros: u64,
    throttled_micros: Option<u64>,
    oom_kills: Option<u64>,
    limits: Limits,
    max_memory: Option<u64>,
}

impl UsageSample {
    /// `of_run` is the limits of the live run, which stand for those in the config.
    pub fn new(process: &Process, of_run: Option<Limits>) -> Self {
        let (exec, counters) = (&process.spec.exec, &process.record.counters);
        let Resources { memory, cpu, pids } = exec.resources;
        let limits = of_run.unwrap_or(Limits { memory, cores: cpu, pids });
        let count = |counter, is_counted: bool| Some(counters.get(counter)).filter(|count| is_counted || *count > 0);
        Self {
            name: process.name.clone(),
            cpu_micros: counters.get(Counter::CpuMicros),
            throttled_micros: count(Counter::ThrottledMicros, limits.cores.is_some()),
            oom_kills: count(Counter::OomKills, limits.memory.is_some() || exec.container.is_some()),
            limits,
            max_memory: process.spec.max_memory,
        }
    }
}

/// `memory` has the bytes of each process that has a run.
pub(super) fn render(samples: &[UsageSample], memory: &BTreeMap<Name, u64>, text: &mut String) {
    let mut add = |name, kind, help, value: &dyn Fn(&UsageSample) -> Option<f64>| {
        let each = samples.iter().filter_map(|it| Some(series(&[("process", &it.name)], value(it)?)));
        family(text, name, kind, help, each.collect());
    };
    let (whole, seconds) = (|number: u64| number as f64, |micros: u64| micros as f64 / 1e6);
    add("dacapo_process_memory_bytes", GAUGE, "The memory of the whole tree, without the page cache.", &|it| {
        Some(memory.get(&it.name).copied().map_or(0.0, whole))
    });
    add("dacapo_process_cpu_seconds_total", COUNTER, "The CPU time of the whole tree, in all runs.", &|it| {
        Some(seconds(it.cpu_micros))
    });
    add("dacapo_process_max_memory_bytes", GAUGE, "The value of max_memory.", &|it| it.max_memory.map(whole));
    add("dacapo_process_memory_limit_bytes", GAUGE, "The value of resources.memory.", &|it| {
        it.limits.memory.map(whole)
    });
    add("dacapo_process_cpu_limit_cores", GAUGE, "The value of resources.cpu.", &|it| it.limits.cores);
    add("dacapo_process_pids_limit", GAUGE, "The value of resources.pids.", &|it| it.limits.pids.map(f64::from));
    add("dacapo_process_cpu_throttled_seconds_total", COUNTER, "Time that resources.cpu has held it back.", &|it| {
        it.throttled_micros.map(seconds)
    });
    add("dacapo_process_oom_kills_total", COUNTER, "Members of the tree killed for want of memory.", &|it| {
        it.oom_kills.map(whole)
    });
}
