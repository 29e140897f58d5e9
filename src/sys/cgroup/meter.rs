//! Reading what a run has used from its cgroups.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::sys::Pid;
use crate::sys::process::procfs::{number_after, read_record};

/// Totals that only rise while a run lasts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub cpu_micros: u64,
    pub throttled_micros: u64,
    pub oom_kills: u64,
}

/// The limits that a run was started with. A reload may have changed those in the config since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub memory: Option<u64>,
    pub cores: Option<f64>,
    pub pids: Option<u32>,
}

/// The cgroups that count for a run, as far as it has any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    /// This v2 cgroup holds the whole tree. It counts CPU time even with no controller.
    pub tree: Option<PathBuf>,
    /// These have the controllers of their names, in a tree of either version.
    pub memory: Option<PathBuf>,
    pub cpu: Option<PathBuf>,
    pub limits: Limits,
    /// A cgroup may be used again, and then it has these totals from earlier runs.
    pub before: Totals,
}

impl Meter {
    /// Leaves out all that has been counted so far.
    pub fn zero(&mut self) {
        self.before = self.since_creation();
    }

    /// What cannot be read is 0.
    pub fn totals(&self) -> Totals {
        let now = self.since_creation();
        Totals {
            cpu_micros: now.cpu_micros.saturating_sub(self.before.cpu_micros),
            throttled_micros: now.throttled_micros.saturating_sub(self.before.throttled_micros),
            oom_kills: now.oom_kills.saturating_sub(self.before.oom_kills),
        }
    }

    fn since_creation(&self) -> Totals {
        let cpu = read(&self.tree, "cpu.stat").and_then(|stat| number_after(&stat, "usage_usec "));
        // In each of these two, the first name is that of v2 and the second that of v1.
        let throttled = read(&self.cpu, "cpu.stat").and_then(|stat| {
            number_after(&stat, "throttled_usec ").or_else(|| Some(number_after(&stat, "throttled_time ")? / 1000))
        });
        let events = read(&self.memory, "memory.events").or_else(|| read(&self.memory, "memory.oom_control"));
        Totals {
            cpu_micros: cpu.unwrap_or(0),
            throttled_micros: throttled.unwrap_or(0),
            oom_kills: events.and_then(|events| number_after(&events, "oom_kill ")).unwrap_or(0),
        }
    }

    /// The bytes of anonymous and shared memory, which the kernel cannot drop as it does the page cache.
    pub fn memory_bytes(&self) -> Option<u64> {
        let stat = read(&self.memory, "memory.stat")?;
        let sum = |anonymous, shared| Some(number_after(&stat, anonymous)? + number_after(&stat, shared).unwrap_or(0));
        sum("anon ", "shmem ").or_else(|| sum("total_rss ", "total_shmem "))
    }

    /// The processes of the tree, if it has a cgroup.
    pub fn members(&self) -> Option<Vec<Pid>> {
        let cgroup = self.tree.as_deref()?;
        Some(if has_children(cgroup) { super::members(cgroup) } else { super::processes(cgroup) })
    }
}

fn read(cgroup: &Option<PathBuf>, file: &str) -> Option<String> {
    read_record(cgroup.as_ref()?.join(file))
}

/// A cgroup has a link for each one below it, besides its own two. Asking costs far less than listing its files.
fn has_children(cgroup: &Path) -> bool {
    rustix::fs::stat(cgroup).is_ok_and(|stat| stat.st_nlink != 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_v2_cgroup_that_is_used_again_counts_only_the_new_run_and_no_page_cache() {
        let cgroup = tempfile::tempdir().unwrap();
        let write = |file, text| std::fs::write(cgroup.path().join(file), text).unwrap();
        let path = Some(cgroup.path().to_owned());
        write("cpu.stat", "usage_usec 100\nuser_usec 60\nthrottled_usec 5\n");
        write("memory.events", "oom 3\noom_kill 1\noom_group_kill 0\n");
        let mut meter = Meter { tree: path.clone(), memory: path.clone(), cpu: path, ..Meter::default() };
        meter.zero();
        write("cpu.stat", "usage_usec 350\nuser_usec 90\nthrottled_usec 12\n");
        write("memory.events", "oom 9\noom_kill 3\noom_group_kill 1\n");
        write("memory.stat", "anon 4096\nfile 900000\nshmem 8192\nanon_thp 0\ninactive_anon 77\n");
        assert_eq!(meter.totals(), Totals { cpu_micros: 250, throttled_micros: 7, oom_kills: 2 });
        assert_eq!(meter.memory_bytes(), Some(12288));
    }
}
