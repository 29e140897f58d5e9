//! The CPU and memory of the runs that `top` shows.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::control::TopRow;
use crate::sys::Pid;
use crate::sys::usage::{self, Depth, Reading, Tree};

const DEPTH: Depth = Depth::Deep(Duration::from_millis(40));

/// What a run's whole tree of processes uses.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub cores: f64,
    pub bytes: u64,
    cpu_micros: u64,
}

/// `elapsed` is the number of clock ticks since `before` was measured.
pub fn measure(rows: &[TopRow], before: &BTreeMap<Pid, Usage>, elapsed: u64) -> BTreeMap<Pid, Usage> {
    let trees: Vec<Tree> =
        rows.iter().filter_map(|row| Some(Tree { main: row.status.pid?, ..Tree::default() })).collect();
    let elapsed_micros = elapsed.max(1) as f64 * 1e6 / rustix::param::clock_ticks_per_second() as f64;
    let usage = |(tree, Reading { memory, totals }): (&Tree, Reading)| {
        let used = before.get(&tree.main).map_or(0, |before| totals.cpu_micros.saturating_sub(before.cpu_micros));
        (tree.main, Usage { cores: used as f64 / elapsed_micros, bytes: memory.bytes, cpu_micros: totals.cpu_micros })
    };
    trees.iter().zip(usage::measure(&trees, None, DEPTH)).map(usage).collect()
}
