//! Limiting a tree's memory, CPU and pids, with cgroup v2 or v1.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

pub const CPU_PERIOD_MICROS: f64 = 100_000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// The limit is in bytes.
    Memory(u64),
    Cores(f64),
    Pids(u32),
}

/// The version of the cgroup tree that has a controller.
#[derive(Clone, Copy)]
pub enum Version {
    V1,
    V2,
}

pub const CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];

/// A file with a cgroup's count of OOM kills, and the count before the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomWatch {
    file: PathBuf,
    before: u64,
}

impl OomWatch {
    pub fn new(cgroup: &Path, version: Version) -> Self {
        let file = cgroup.join(match version {
            Version::V1 => "memory.oom_control",
            Version::V2 => "memory.events",
        });
        Self { before: oom_kills(&file), file }
    }

    pub fn has_fired(&self) -> bool {
        oom_kills(&self.file) > self.before
    }
}

fn oom_kills(file: &Path) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
}

/// The microseconds of each period that this many cores come to.
pub fn quota(cores: f64) -> f64 {
    (cores * CPU_PERIOD_MICROS).round().max(1000.0)
}

impl Limit {
    /// Lists the limits that are set.
    pub fn each(memory: Option<u64>, cores: Option<f64>, pids: Option<u32>) -> impl Iterator<Item = Self> {
        [memory.map(Limit::Memory), cores.map(Limit::Cores), pids.map(Limit::Pids)].into_iter().flatten()
    }

    pub fn controller(self) -> &'static str {
        match self {
            Limit::Memory(_) => "memory",
            Limit::Cores(_) => "cpu",
            Limit::Pids(_) => "pids",
        }
    }

    /// Lists the files to write and their values. All but the first are missing from some kernels.
    fn settings(self, version: Version) -> Vec<(&'static str, String)> {
        match (self, version) {
            (Limit::Memory(bytes), Version::V2) => {
                vec![
                    ("memory.max", bytes.to_string()),
                    ("memory.swap.max", "0".into()),
                    ("memory.oom.group", "1".into()),
                ]
            }
            (Limit::Memory(bytes), Version::V1) => {
                vec![("memory.limit_in_bytes", bytes.to_string()), ("memory.memsw.limit_in_bytes", bytes.to_string())]
            }
            (Limit::Cores(cores), Version::V2) => vec![("cpu.max", format!("{} {CPU_PERIOD_MICROS}", quota(cores)))],
            (Limit::Cores(cores), Version::V1) => vec![("cpu.cfs_quota_us", quota(cores).to_string())],
            (Limit::Pids(count), _) => vec![("pids.max", count.to_string())],
        }
    }

    /// Sets the limit on a cgroup, which is made if need be.
    pub fn impose(self, cgroup: &Path, version: Version) -> io::Result<Option<OomWatch>> {
        fs::create_dir_all(cgroup)?;
        for (place, (file, value)) in self.settings(version).into_iter().enumerate() {
            if place == 0 || cgroup.join(file).exists() {
                fs::write(cgroup.join(file), value)?;
            }
        }

        Ok(matches!(self, Limit::Memory(_)).then(|| OomWatch::new(cgroup, version)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_v2_the_limits_go_in_the_documented_files() {
        let given = tempfile::tempdir().unwrap();
        let (root, read) = (given.path().join("root"), |file| fs::read_to_string(given.path().join(file)).unwrap());
        Limit::Cores(0.5).impose(&root.join("a"), Version::V2).unwrap();
        let watch = Limit::Memory(1 << 20).impose(&root.join("a"), Version::V2).unwrap().unwrap();
        assert_eq!([read("root/a/cpu.max"), read("root/a/memory.max")], ["50000 100000", "1048576"]);
        assert!(!watch.has_fired());
        fs::write(root.join("a/memory.events"), "oom 1\noom_kill 1\noom_group_kill 0\n").unwrap();
        assert!(watch.has_fired());
    }
}
