//! Telling whether a cgroup has run into a limit of its own.

use std::fs;
use std::path::{Path, PathBuf};

/// A runtime's processes and threads take up to this many pids, which are free again by the time that we look.
const PIDS_OF_A_RUNTIME: u64 = 32;

/// A cgroup, and how often it had met its limit when the watch began.
pub struct LimitWatch {
    cgroup: PathBuf,
    count: fn(&Path) -> u64,
    before: u64,
}

impl LimitWatch {
    pub fn of_pids(cgroup: PathBuf) -> Self {
        Self::new(cgroup, |cgroup| number(cgroup, "pids.events", "max ").unwrap_or(0))
    }

    pub fn of_memory(cgroup: PathBuf) -> Self {
        // The first is in a v2 tree, and the others are in a v1 tree.
        const COUNTS: [(&str, &str); 4] = [
            ("memory.events", "max "),
            ("memory.failcnt", ""),
            ("memory.memsw.failcnt", ""),
            ("memory.oom_control", "oom_kill "),
        ];
        Self::new(cgroup, |cgroup| COUNTS.iter().filter_map(|(file, key)| number(cgroup, file, key)).sum())
    }

    fn new(cgroup: PathBuf, count: fn(&Path) -> u64) -> Self {
        Self { before: count(&cgroup), cgroup, count }
    }

    pub fn has_fired(&self) -> bool {
        (self.count)(&self.cgroup) > self.before
    }

    /// Most kernels count a refused fork in the cgroup where it was tried, even if the limit was that of one above.
    pub fn is_short_of_pids_above(&self) -> bool {
        let spare = |cgroup| Some(number(cgroup, "pids.max", "")?.saturating_sub(number(cgroup, "pids.current", "")?));
        self.cgroup.ancestors().skip(1).filter_map(spare).any(|spare| spare < PIDS_OF_A_RUNTIME)
    }
}

fn number(cgroup: &Path, file: &str, key: &str) -> Option<u64> {
    fs::read_to_string(cgroup.join(file)).ok()?.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_happens_during_the_watch_counts_and_a_full_parent_is_noticed() {
        let parent = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| fs::write(parent.path().join(file), text).unwrap();
        fs::create_dir(parent.path().join("a")).unwrap();
        write("a/pids.events", "max 3\n");
        write("a/memory.events", "high 0\nmax 1\n");
        let [pids, memory] = [LimitWatch::of_pids, LimitWatch::of_memory].map(|watch| watch(parent.path().join("a")));
        assert_eq!((pids.has_fired(), memory.has_fired()), (false, false));
        write("a/pids.events", "max 4\n");
        assert_eq!((pids.has_fired(), memory.has_fired()), (true, false));
        write("a/memory.events", "high 0\nmax 2\n");
        assert!(memory.has_fired());

        write("pids.current", "95\n");
        for (limit, is_short) in [("max\n", false), ("1000\n", false), ("100\n", true)] {
            write("pids.max", limit);
            assert_eq!(pids.is_short_of_pids_above(), is_short, "{limit}");
        }
    }
}
