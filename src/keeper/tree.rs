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
    pub killed: Vec<Seen>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named: Option<Box<Named>>,
}

/// What is known of a main process that a pid file or `MAINPID` has named. It may lead nothing, and not be our child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Named {
    born: u64,
    group: Pid,
    /// The main processes so far and their sessions' leaders. A daemon may have overwritten its `DACAPO_RUN_ID`.
    relatives: Vec<Seen>,
}

/// A pid, and when it was ours. The hand-over record has it as an array of its fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Pid, u64)", into = "(Pid, u64)")]
pub struct Seen {
    pid: Pid,
    at_tick: u64,
}

impl From<(Pid, u64)> for Seen {
    fn from((pid, at_tick): (Pid, u64)) -> Self {
        Self { pid, at_tick }
    }
}

impl From<Seen> for (Pid, u64) {
    fn from(Seen { pid, at_tick }: Seen) -> Self {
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
        // Another parent may have reaped it just now.
        let is_ours = |named: &Named| own::has_child(self.main) || procfs::still_alive(self.main, named.born).is_some();
        (main == MainProcess::NotReaped && self.named.as_deref().is_none_or(is_ours)).then_some(self.main)
    }

    fn relatives(&self) -> impl Iterator<Item = &Seen> {
        self.named.iter().flat_map(|named| &named.relatives)
    }

    /// Makes this member the main process. The one so far had its pid at `born`.
    pub fn name_main(&mut self, member: &Stat, born: u64, scan: &ProcScan<'_>) {
        let now = clock::ticks();
        let mut relatives = Vec::new();
        if self.cgroup.is_none() {
            relatives =
                self.named.take().map_or_else(|| vec![Seen { pid: self.main, at_tick: born }], |it| it.relatives);
            relatives.retain(|it| {
                procfs::still_alive(it.pid, it.at_tick).is_some()
                    || scan.orphans().iter().any(|orphan| orphan.stat.session == it.pid)
            });
            let own_session = procfs::stat(own::pid()).map(|own| own.session);
            let new = BTreeSet::from_iter(
                [member.pid].into_iter().chain(Some(member.session).filter(|it| Some(*it) != own_session)),
            );
            relatives.retain(|it| !new.contains(&it.pid));
            relatives.extend(new.into_iter().map(|pid| Seen { pid, at_tick: now }));
        }
        (self.main, self.leads) = (member.pid, false);
        self.named = Some(Box::new(Named { born: now, group: member.group, relatives }));
    }

    /// The members, and with no cgroup also those orphans that nothing traces, and that `may_be_ours` lets through.
    ///
    /// A daemon such as nginx leaves its session, and overwrites its environment with its title.
    pub fn candidates(&self, main: MainProcess, scan: &ProcScan<'_>, may_be_ours: impl Fn(&Stat) -> bool) -> Vec<Pid> {
        let mut members = self.members(main, scan);
        if self.cgroup.is_none() {
            let untraced =
                scan.orphans().iter().filter(|it| it.tag.is_none() && !(scan.is_known_child)(it.stat.session));
            let roots: Vec<Pid> = untraced.filter(|it| may_be_ours(&it.stat)).map(|it| it.stat.pid).collect();
            if !roots.is_empty() {
                members.extend(scan.everything().with_descendants(roots));
            }
        }
        members
    }

    pub fn signal_main(&self, signal: i32, main: MainProcess) -> bool {
        self.main_pid(main).is_some_and(|pid| signal::kill(pid, signal))
    }

    pub fn members(&self, main: MainProcess, scan: &ProcScan<'_>) -> Vec<Pid> {
        if let Some(cgroup) = &self.cgroup {
            return cgroup::members(cgroup);
        }
        let traced = scan.orphans().iter().filter(|orphan| self.claims(orphan)).map(|orphan| orphan.stat.pid);
        let seen = self.killed.iter().chain(self.relatives()).filter_map(|it| procfs::still_alive(it.pid, it.at_tick));
        let roots: Vec<Pid> = traced.chain(seen.map(|stat| stat.pid)).chain(self.main_pid(main)).collect();
        if roots.is_empty() { roots } else { scan.everything().with_descendants(roots) }
    }

    fn claims(&self, orphan: &Orphan) -> bool {
        // A relative may be long gone, and its pid another's.
        let is_in_session_of = |it: &Seen| {
            it.pid == orphan.stat.session && procfs::stat(it.pid).is_none_or(|leader| leader.started <= it.at_tick)
        };
        orphan.tag.as_ref() == Some(&self.tag)
            || self.sessions().any(|session| session == orphan.stat.session)
            || (orphan.tag.is_none() && self.relatives().any(is_in_session_of))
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
        let mut members = self.members(main, scan);
        if let Some(named) = &self.named {
            // The group may have strangers in it, and the daemon may have left it since it was named.
            let group = procfs::still_alive(self.main, named.born).map_or(named.group, |main| main.group);
            members.retain(|pid| procfs::stat(*pid).is_some_and(|stat| [group, self.main].contains(&stat.group)));
        }
        members.into_iter().filter(|pid| signal::kill(*pid, signal)).count() > 0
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
        self.killed.extend(killed.iter().map(|pid| Seen { pid: *pid, at_tick: now }));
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
        let sessions: BTreeSet<Pid> =
            trees.flat_map(|tree| tree.sessions().chain(tree.relatives().map(|it| it.pid))).collect();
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

    /// A live process that is no run's main one, and not ours for another reason.
    pub fn unknown_process(&self, pid: Pid) -> Option<Stat> {
        procfs::stat(pid).filter(|stat| self.has_proc && pid > 1 && !stat.dead && !(self.is_known_child)(pid))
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
