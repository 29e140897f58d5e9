//! Finding and killing all the descendants of a run.
//!
//! A cgroup makes that exact. Without one we use the fact that the keeper is a subreaper: whatever survives a run's
//! main process is, or descends from, an orphan among the keeper's own children. So `/proc` is searched only when
//! there is such an orphan, and it is traced by its session or by its `DACAPO_RUN_ID`.

use std::cell::OnceCell;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::protocol::RUN_ID_VARIABLE;
use crate::sys::procfs::{self, Stat};
use crate::sys::{Pid, cgroup, clock, signal};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub main: Pid,
    /// This says that `main` leads a session and a process group of its own.
    pub leads: bool,
    pub cgroup: Option<PathBuf>,
    pub tag: String,
    /// These were sent SIGKILL, each at that tick. They are remembered because their parents' deaths may make them untraceable.
    #[serde(rename = "doomed")]
    pub killed: Vec<(Pid, u64)>,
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
        let killed = self.killed.iter().filter_map(|(pid, born)| procfs::still_alive(*pid, *born)).map(|stat| stat.pid);
        let roots: Vec<Pid> = traced.chain(killed).chain(self.main_pid(main)).collect();
        if roots.is_empty() { roots } else { procfs::with_descendants(scan.everything(), roots) }
    }

    pub fn claims(&self, orphan: &Orphan) -> bool {
        let session = orphan.stat.session;
        // A process may fork between being found and being killed, and then only its session tells of the child.
        (self.leads && session == self.main)
            || orphan.tag.as_ref() == Some(&self.tag)
            || self.killed.iter().any(|(pid, _)| *pid == session)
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
            // It may not have joined the cgroup yet.
            return self.signal_main(libc::SIGKILL, main) || populated;
        }
        let (members, now) = (self.members(main, scan), clock::ticks());
        let killed: Vec<Pid> = members.into_iter().filter(|pid| signal::kill(*pid, libc::SIGKILL)).collect();
        self.killed.retain(|(pid, _)| !killed.contains(pid));
        self.killed.extend(killed.iter().map(|pid| (*pid, now)));
        // With no `/proc`, the group is all that can be found.
        !killed.is_empty() || (self.leads && !scan.has_proc && signal::kill_group(self.main, libc::SIGKILL))
    }
}

/// One look at `/proc`, taken only if it is needed, and shared by all the runs that end together.
pub struct ProcScan<'a> {
    is_known_child: &'a dyn Fn(Pid) -> bool,
    has_proc: bool,
    orphans: OnceCell<Vec<Orphan>>,
    everything: OnceCell<Vec<Stat>>,
}

pub struct Orphan {
    pub stat: Stat,
    tag: Option<String>,
    /// It is in the middle of an `exec`, or has just died and may have left children: look again.
    pub unsettled: bool,
}

impl<'a> ProcScan<'a> {
    pub fn new(has_proc: bool, is_known_child: &'a dyn Fn(Pid) -> bool) -> Self {
        Self { is_known_child, has_proc, orphans: OnceCell::new(), everything: OnceCell::new() }
    }

    pub fn orphans(&self) -> &[Orphan] {
        self.orphans.get_or_init(|| {
            let children = if self.has_proc { procfs::own_children() } else { Vec::new() };
            children.into_iter().filter(|pid| !(self.is_known_child)(*pid)).filter_map(Orphan::examine).collect()
        })
    }

    /// The orphans, if anyone has asked for them.
    pub fn into_orphans(self) -> Vec<Orphan> {
        self.orphans.into_inner().unwrap_or_default()
    }

    fn everything(&self) -> &[Stat] {
        self.everything.get_or_init(procfs::all)
    }
}

impl Orphan {
    fn examine(pid: Pid) -> Option<Self> {
        let tag = procfs::env_var(pid, RUN_ID_VARIABLE);
        let stat = procfs::stat(pid)?;
        // An `exec` may have hidden the environment from the first read, and be over by now.
        let tag = tag.or_else(|| procfs::env_var(pid, RUN_ID_VARIABLE));
        Some(Self { unsettled: tag.is_none() && (stat.dead || stat.in_flux), stat, tag })
    }
}
