//! Measuring the CPU and memory of runs, from `/proc`.

use std::collections::BTreeMap;

use crate::control::TopRow;
use crate::sys::Pid;
use crate::sys::process::procfs;

/// What a run's whole tree of processes uses.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cores: f64,
    pub bytes: u64,
    ticks: u64,
}

/// `elapsed` is the number of clock ticks since `before` was measured.
pub fn measure(rows: &[TopRow], before: &BTreeMap<Pid, Usage>, elapsed: u64) -> BTreeMap<Pid, Usage> {
    let mut usage: BTreeMap<Pid, Usage> =
        rows.iter().filter_map(|row| Some((row.status.pid?, Usage::default()))).collect();
    let processes = procfs::all();
    let parents: BTreeMap<Pid, Pid> = processes.iter().map(|process| (process.pid, process.parent)).collect();
    for process in &processes {
        let ancestors = std::iter::successors(Some(process.pid), |pid| parents.get(pid).copied()).take(64);
        let main = ancestors.chain([process.session]).find(|pid| usage.contains_key(pid));
        if let Some(total) = main.and_then(|main| usage.get_mut(&main)) {
            total.ticks += process.ticks;
            total.bytes += process.resident_pages * rustix::param::page_size() as u64;
        }
    }
    for (pid, now) in &mut usage {
        now.cores =
            before.get(pid).map_or(0.0, |before| now.ticks.saturating_sub(before.ticks) as f64 / elapsed.max(1) as f64);
    }
    usage
}
