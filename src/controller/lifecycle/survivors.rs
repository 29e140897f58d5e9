//! Ending the runs of a keeper that has died, so that no second copy is ever started beside one.

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use crate::keeper::protocol::RUN_ID_VARIABLE;
use crate::policy::{MainPid, Phase, Record};
use crate::store::KeeperRecord;
use crate::sys::process::procfs::{self, Identity, Stat};
use crate::sys::process::signal;
use crate::sys::{Pid, cgroup, clock};

const PATIENCE: Duration = Duration::from_secs(10);
const ENVIRONMENT_PATIENCE: Duration = Duration::from_secs(1);

/// A thread is stuck reading the environment of each of these, so none is asked again.
static HUNG: Mutex<BTreeSet<Pid>> = Mutex::new(BTreeSet::new());

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot end what the last daemon left running: pids {0:?} have outlived SIGKILL\n\
     help: free the mount or device that they are stuck on"
)]
pub struct Unkillable(Vec<Pid>);

/// Kills all that is left of `dead`'s runs, and waits until it is gone.
pub fn end<'a>(
    dead: &KeeperRecord,
    us: &Identity,
    records: impl Iterator<Item = &'a Record>,
) -> Result<(), Unkillable> {
    if dead.identity.boot != us.boot {
        return Ok(());
    }
    let main = |record: &Record| if let Phase::Live(run) = &record.phase { run.main } else { None };
    // Pids from another pid namespace belong to strangers in this one.
    let same_pids = dead.identity.shares_pids_with(us);
    let mut known: Vec<MainPid> = records.filter_map(main).filter(|_| same_pids).collect();
    let tag = format!("{}/", dead.identity.token());
    let give_up = Instant::now() + PATIENCE;
    let (mut leaders, mut quiet_looks) = (BTreeSet::new(), 0);
    loop {
        let left = match &dead.paths.cgroup {
            Some(root) if root.exists() => cgroup::is_populated(root).then(|| {
                cgroup::kill(root);
                cgroup::members(root)
            }),
            Some(_) | None if !procfs::can_be_searched() => Some(known.iter().map(|main| main.pid).collect()),
            Some(_) | None => kill_traced(&mut known, &mut leaders, &tag),
        };
        // A process in the middle of an `exec` cannot be recognised, so one empty look proves nothing.
        quiet_looks = if left.is_none() { quiet_looks + 1 } else { 0 };
        match left {
            None if quiet_looks > 1 => return Ok(()),
            Some(pids) if Instant::now() > give_up => return Err(Unkillable(pids)),
            None | Some(_) => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// Kills one run without the keeper's help, and does not wait for it. `tag` begins its `DACAPO_RUN_ID`.
pub fn kill_run(main: Option<MainPid>, cgroups: &[PathBuf], tag: &str) {
    let (mut known, mut leaders) = (Vec::from_iter(main), BTreeSet::new());
    // The kill is repeated for what was forked meanwhile. `cgroup.kill` would spoil the cgroup for the next run.
    for _ in 0..10 {
        let members = cgroups.iter().flat_map(|cgroup| cgroup::members(cgroup));
        let killed = members.filter(|pid| signal::kill(*pid, libc::SIGKILL)).count();
        if kill_traced(&mut known, &mut leaders, tag).is_none() && killed == 0 {
            return;
        }
    }
}

/// Finds survivors by pid and start time, by session, by `DACAPO_RUN_ID` and by descent. Puts them in `known`.
/// `leaders` gathers every pid that has been found, because a session outlives its leader.
fn kill_traced(known: &mut Vec<MainPid>, leaders: &mut BTreeSet<Pid>, tag: &str) -> Option<Vec<Pid>> {
    let mut living = procfs::all();
    living.retain(|stat| !stat.dead);
    known.sort_by_key(|main| main.pid);
    let is_known = |stat: &Stat| {
        known.binary_search_by_key(&stat.pid, |main| main.pid).is_ok_and(|at| stat.started <= known[at].born)
    };
    let tagged = tagged_among(living.iter().map(|stat| stat.pid).collect(), tag);
    let is_tagged = |stat: &Stat| tagged.contains(&stat.pid);
    let ours: Vec<Pid> = living.iter().filter(|stat| is_known(stat) || is_tagged(stat)).map(|stat| stat.pid).collect();
    leaders.extend(&ours);
    let roots = living.iter().filter(|stat| leaders.contains(&stat.session)).map(|stat| stat.pid).chain(ours);
    let mut pids = procfs::with_descendants(&living, roots);
    pids.retain(|pid| signal::kill(*pid, libc::SIGKILL));
    leaders.extend(&pids);
    let born = clock::ticks();
    *known = pids.iter().map(|pid| MainPid { pid: *pid, born }).collect();
    (!pids.is_empty()).then_some(pids)
}

/// Any user's process can make the reading of its environment hang, so a thread does it.
fn tagged_among(mut pids: VecDeque<Pid>, tag: &str) -> BTreeSet<Pid> {
    let has_tag = |pid, tag: &str| procfs::env_var(pid, RUN_ID_VARIABLE).is_some_and(|id| id.starts_with(tag));
    let (mut hung, mut tagged) = (HUNG.lock().unwrap_or_else(PoisonError::into_inner), BTreeSet::new());
    pids.retain(|pid| !hung.contains(pid));
    while !pids.is_empty() {
        let ((reply, answers), left, wanted) = (mpsc::channel(), pids.clone(), tag.to_owned());
        let read = move || left.into_iter().try_for_each(|pid| reply.send(has_tag(pid, &wanted)));
        if std::thread::Builder::new().spawn(read).is_err() {
            // With no thread to spare, the risk of a hang is better than that of a second copy.
            tagged.extend(pids.drain(..).filter(|pid| has_tag(*pid, tag)));
        }
        while let Some(pid) = pids.pop_front() {
            let Ok(is_tagged) = answers.recv_timeout(ENVIRONMENT_PATIENCE) else {
                hung.insert(pid);
                break;
            };
            tagged.extend(is_tagged.then_some(pid));
        }
    }
    tagged
}
