//! Measuring the memory and CPU time of whole trees, from their cgroups or else from `/proc`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::cgroup::meter::{Meter, Totals};
use super::process::procfs::{self, ChildrenByParent, Stat};
use super::{Pid, clock};

/// Pages that several members have are counted for each of them while that can add no more than this.
const NEGLIGIBLE_BYTES: u64 = 4 << 20;

/// What tells a run's processes from all others.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub main: Pid,
    pub meter: Arc<Meter>,
    /// With no cgroup, an orphan that has left the session is known by this value of [`Orphans::variable`].
    pub tag: Option<String>,
    /// With no cgroup, this is the CPU time of the members that the keeper has reaped.
    pub reaped_micros: u64,
    /// Up to this many bytes, nobody needs to know how much of the memory is counted twice.
    pub harmless_bytes: u64,
}

/// Where to look for the members that have lost their parents.
#[derive(Clone, Debug)]
pub struct Orphans {
    pub keeper: Pid,
    /// These children of the keeper are main processes, whether or not they are being measured.
    pub mains: BTreeSet<Pid>,
    pub variable: &'static str,
}

/// Reading a process's environment or its page tables waits for its memory, which may be on a dead mount.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Nothing is read that may hang.
    Shallow,
    /// Page tables are read until that has taken this much CPU time.
    Deep(Duration),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub memory: Memory,
    pub totals: Totals,
}

/// Anonymous and shared memory, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub bytes: u64,
    /// This is less than `bytes` if that may count pages more than once.
    pub at_least: u64,
}

/// Returns a reading for each tree, in their order.
pub fn measure(trees: &[Tree], orphans: Option<&Orphans>, mut depth: Depth) -> Vec<Reading> {
    let (mut scan, has_proc) = (None, procfs::is_ours());
    let orphans = orphans.filter(|_| depth != Depth::Shallow);
    let read = |tree: &Tree| {
        let mut totals = tree.meter.totals();
        let mut traced = Vec::new();
        if tree.meter.tree.is_none() {
            let scan = scan.get_or_insert_with(|| Scan::new(orphans));
            traced = scan.members(tree);
            totals.cpu_micros = tree.reaped_micros + scan.cpu_micros(&traced);
        }
        let memory = match tree.meter.memory_bytes() {
            Some(bytes) => Memory { bytes, at_least: bytes },
            None if has_proc => memory_of(&tree.meter.members().unwrap_or(traced), tree.harmless_bytes, &mut depth),
            None => Memory::default(),
        };
        Reading { memory, totals }
    };
    trees.iter().map(read).collect()
}

fn memory_of(members: &[Pid], harmless_bytes: u64, depth: &mut Depth) -> Memory {
    let resident: Vec<u64> = members.iter().map(|pid| procfs::resident_bytes(*pid).unwrap_or(0)).collect();
    let (sum, largest) = (resident.iter().sum::<u64>(), resident.iter().copied().max().unwrap_or(0));
    match depth {
        _ if sum - largest <= NEGLIGIBLE_BYTES && harmless_bytes == 0 => Memory { bytes: sum, at_least: largest },
        Depth::Deep(left) if sum > largest.max(harmless_bytes) && !left.is_zero() => {
            let began = clock::thread_cpu();
            let memory = shared_out(members);
            *left = left.saturating_sub(clock::thread_cpu() - began);
            memory
        }
        Depth::Deep(_) | Depth::Shallow => Memory { bytes: sum, at_least: largest },
    }
}

/// Counts each page once, as far as the members' page tables can be read.
fn shared_out(members: &[Pid]) -> Memory {
    let (mut shares, mut untraced) = (0, Vec::new());
    for pid in members {
        match procfs::proportional_bytes(*pid) {
            Some(share) => shares += share,
            // A process that may not be traced shows no page tables, so any of its pages may be another's too.
            None => untraced.extend(procfs::resident_bytes(*pid)),
        }
    }
    Memory { bytes: shares + untraced.iter().sum::<u64>(), at_least: untraced.into_iter().fold(shares, u64::max) }
}

/// One look at all of `/proc`, for the trees that have no cgroup.
struct Scan {
    processes: BTreeMap<Pid, Stat>,
    children: ChildrenByParent,
    by_session: BTreeMap<Pid, Vec<Pid>>,
    by_tag: BTreeMap<String, Vec<Pid>>,
}

impl Scan {
    fn new(orphans: Option<&Orphans>) -> Self {
        let all = procfs::all();
        let (mut by_session, mut by_tag) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for stat in &all {
            by_session.entry(stat.session).or_default().push(stat.pid);
            let is_orphan = |it: &&Orphans| stat.parent == it.keeper && !it.mains.contains(&stat.pid);
            if let Some(tag) = orphans.filter(is_orphan).and_then(|it| procfs::env_var(stat.pid, it.variable)) {
                by_tag.entry(tag).or_default().push(stat.pid);
            }
        }
        let children = ChildrenByParent::new(&all);
        Self { processes: all.into_iter().map(|stat| (stat.pid, stat)).collect(), children, by_session, by_tag }
    }

    fn members(&self, tree: &Tree) -> Vec<Pid> {
        let tagged = tree.tag.as_ref().and_then(|tag| self.by_tag.get(tag));
        let others = self.by_session.get(&tree.main).into_iter().chain(tagged).flatten();
        self.children.with_descendants(others.copied().chain([tree.main]))
    }

    fn cpu_micros(&self, members: &[Pid]) -> u64 {
        let ticks: u64 = members.iter().filter_map(|pid| self.processes.get(pid)).map(|stat| stat.ticks).sum();
        ticks * 1_000_000 / rustix::param::clock_ticks_per_second()
    }
}
