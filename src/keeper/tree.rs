//! Finding and killing all the descendants of a run.
//!
//! A cgroup makes that exact. Without one we use the fact that the keeper is a subreaper: whatever survives a run's
//! main process is, or descends from, an orphan among the keeper's own children. So `/proc` is searched only when
//! there is such an orphan, and it is traced by its session or by its `DACAPO_RUN_ID`.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::tags::Tags;
use crate::sys::process::procfs::{self, ChildrenByParent, Stat};
use crate::sys::process::{own, signal};
use crate::sys::{Pid, cgroup, clock};

/// Asking after more pids than this, one by one, costs more than listing our children.
const MOST_PIDS_TO_ASK_AFTER: Pid = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub main: Pid,
    /// The main process leads a session and a process group of its own.
    pub leads: bool,
    pub cgroup: Option<PathBuf>,
    pub tag: String,
    /// Killed processes are remembered because their parents' deaths may make them untraceable.
    #[serde(rename = "doomed")]
    pub killed: Vec<Killed>,
}

/// A process that was sent SIGKILL. The hand-over record has it as an array of its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Pid, u64)", into = "(Pid, u64)")]
pub struct Killed {
    pid: Pid,
    at_tick: u64,
}

impl From<(Pid, u64)> for Killed {
    fn from((pid, at_tick): (Pid, u64)) -> Self {
        Self { pid, at_tick }
    }
}

impl From<Killed> for (Pid, u64) {
    fn from(Killed { pid, at_tick }: Killed) -> Self {
        (pid, at_tick)
    }
}

/// A main process's pid may be signalled only until it has been reaped.
#[derive(Clone, Copy, PartialEq)]
pub enum MainProcess {
    NotReaped,
    Reaped,
}

impl Tree {
    fn main_pid(&self, main: MainProcess) -> Option<Pid> {
        (main == MainProcess::NotReaped).then_some(self.main)
    }

    fn signal_main(&self, signal: i32, main: MainProcess) -> bool {
        self.main_pid(main).is_some_and(|pid| signal::kill(pid, signal))
    }

    pub fn members(&self, main: MainProcess, scan: &ProcScan<'_>) -> Vec<Pid> {
        if let Some(cgroup) = &self.cgroup {
            return cgroup::members(cgroup);
        }
        let traced = scan.orphans().iter().filter(|orphan| self.claims(orphan)).map(|orphan| orphan.stat.pid);
        let killed = self.killed.iter().filter_map(|it| procfs::still_alive(it.pid, it.at_tick)).map(|stat| stat.pid);
        let roots: Vec<Pid> = traced.chain(killed).chain(self.main_pid(main)).collect();
        if roots.is_empty() { roots } else { scan.everything().with_descendants(roots) }
    }

    fn claims(&self, orphan: &Orphan) -> bool {
        orphan.tag.as_ref() == Some(&self.tag) || self.sessions().any(|session| session == orphan.stat.session)
    }

    /// A process may fork between being found and being killed, and then only its session tells of the child.
    fn sessions(&self) -> impl Iterator<Item = Pid> {
        self.killed.iter().map(|killed| killed.pid).chain(self.leads.then_some(self.main))
    }

    /// Signals the process group; or the whole tree, for a run that shares our own group. Signal 0 only asks.
    pub fn signal_group(&self, signal: i32, main: MainProcess, scan: &ProcScan<'_>) -> bool {
        if self.leads {
            // A very new child may not have made its group yet.
            return signal::kill_group(self.main, signal) || self.signal_main(signal, main);
        }
        self.members(main, scan).into_iter().filter(|pid| signal::kill(*pid, signal)).count() > 0
    }

    /// Sends SIGKILL to all that is left. Returns whether anything was.
    pub fn kill(&mut self, main: MainProcess, scan: &ProcScan<'_>) -> bool {
        if let Some(cgroup) = &self.cgroup {
            let populated = cgroup::is_populated(cgroup);
            if populated {
                cgroup::kill(cgroup);
            }
            // The main process may not have joined the cgroup yet.
            return self.signal_main(libc::SIGKILL, main) || populated;
        }
        let (members, now) = (self.members(main, scan), clock::ticks());
        let killed: Vec<Pid> = members.into_iter().filter(|pid| signal::kill(*pid, libc::SIGKILL)).collect();
        self.killed.retain(|earlier| !killed.contains(&earlier.pid));
        self.killed.extend(killed.iter().map(|pid| Killed { pid: *pid, at_tick: now }));
        // With no `/proc`, the group is all that can be found. If it could not be searched, more may be left.
        let has_failed = scan.has_failed.get();
        let has_group = self.leads && (!scan.has_proc || has_failed) && signal::kill_group(self.main, libc::SIGKILL);
        !killed.is_empty() || has_group || has_failed
    }
}

/// Returns the orphans that none of these trees claims, and that will not turn out to be one's.
pub fn untraced<'a>(mut orphans: Vec<Orphan>, trees: impl Iterator<Item = &'a Tree> + Clone) -> Vec<Orphan> {
    orphans.retain(|orphan| !orphan.unsettled);
    if !orphans.is_empty() {
        let tags: BTreeSet<&String> = trees.clone().map(|tree| &tree.tag).collect();
        let sessions: BTreeSet<Pid> = trees.flat_map(Tree::sessions).collect();
        orphans
            .retain(|it| !sessions.contains(&it.stat.session) && it.tag.as_ref().is_none_or(|tag| !tags.contains(tag)));
    }
    orphans
}

/// One look at `/proc`, taken only if it is needed, and shared by all the runs that end together.
pub struct ProcScan<'a> {
    is_known_child: &'a dyn Fn(Pid) -> bool,
    has_proc: bool,
    has_failed: Cell<bool>,
    tags: &'a Tags,
    orphans: OnceCell<Vec<Orphan>>,
    everything: OnceCell<ChildrenByParent>,
}

pub struct Orphan {
    pub stat: Stat,
    tag: Option<String>,
    /// The orphan is in the middle of an `exec`, or has just died and may have left children, so it needs another look.
    pub unsettled: bool,
}

impl<'a> ProcScan<'a> {
    pub fn new(has_proc: bool, tags: &'a Tags, is_known_child: &'a dyn Fn(Pid) -> bool) -> Self {
        Self {
            is_known_child,
            has_proc,
            has_failed: Cell::new(false),
            tags,
            orphans: OnceCell::new(),
            everything: OnceCell::new(),
        }
    }

    pub fn orphans(&self) -> &[Orphan] {
        self.orphans.get_or_init(|| {
            self.search(|| {
                let mut pids = if self.has_proc { procfs::own_children() } else { Vec::new() };
                pids.retain(|pid| !(self.is_known_child)(*pid));
                // Each orphan is looked at before and after its tag is read, since an `exec` or an exit hides the environment.
                let is_unsettled = |stat: &Stat| stat.dead || stat.in_flux;
                let before: Vec<Option<Stat>> = pids.iter().map(|pid| procfs::stat(*pid)).collect();
                self.tags.learn(&pids);
                let examine = |before: Stat| {
                    let (stat, tag) = (procfs::stat(before.pid)?, self.tags.get(before.pid));
                    Some(Orphan {
                        unsettled: tag.is_none() && (is_unsettled(&before) || is_unsettled(&stat)),
                        stat,
                        tag,
                    })
                };
                let mut orphans: Vec<Orphan> = before.into_iter().flatten().filter_map(examine).collect();
                // A whole `exec` may have fallen between the two looks.
                let untagged = orphans.iter().filter(|orphan| orphan.tag.is_none() && !orphan.unsettled);
                self.tags.learn(&Vec::from_iter(untagged.map(|orphan| orphan.stat.pid)));
                for orphan in &mut orphans {
                    orphan.tag = self.tags.get(orphan.stat.pid);
                }
                orphans
            })
        })
    }

    /// Whether no orphan is younger than this recent pid. Unlike a list of orphans, it costs the same however many
    /// children we have.
    pub fn has_no_orphan_after(&self, pid: Pid) -> bool {
        let latest = procfs::latest_pid().filter(|latest| (pid..pid + MOST_PIDS_TO_ASK_AFTER).contains(latest));
        let is_orphan = |pid| !(self.is_known_child)(pid) && own::has_child(pid);
        self.has_proc && latest.is_some_and(|latest| !(pid + 1..=latest).any(is_orphan))
    }

    fn search<T>(&self, look: impl FnOnce() -> T) -> T {
        let could_before = procfs::can_be_searched();
        let found = look();
        if self.has_proc && !(could_before && procfs::can_be_searched()) {
            self.has_failed.set(true);
        }
        found
    }

    /// Returns the orphans, if anyone has asked for them.
    pub fn into_orphans(self) -> Vec<Orphan> {
        self.orphans.into_inner().unwrap_or_default()
    }

    fn everything(&self) -> &ChildrenByParent {
        self.everything.get_or_init(|| self.search(|| ChildrenByParent::new(&procfs::all())))
    }
}
