//! Executing a new binary in place, and carrying on where the old one left off.
//!
//! The record crosses releases, so it is JSON. Fields may be added if they have a default, and unknown ones are
//! ignored. `VERSION` rises only for a change that an older release would misread.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::child::{Child, ChildState, Naming, StopState, Vacancy};
use super::info::KeeperInfo;
use super::ledger::Ledger;
use super::protocol::{Descriptor, Descriptors, Held, RunEnd, RunId, Slot, StopPlan};
use super::state::Keeper;
use super::tree::Tree;
use crate::sys::Pid;
use crate::sys::cgroup::limits::OomWatch;
use crate::sys::files::memfd;
use crate::sys::process::own;
use crate::sys::spawn::{Launch, SpawnError};

/// This variable names the descriptor that holds the record.
pub const VARIABLE: &str = "DACAPO_HANDOVER";
const TAG: &str = "dacapo-handover";
const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    format: String,
    version: u32,
    #[serde(rename = "facts")]
    pub info: KeeperInfo,
    held: BTreeMap<Held, RawFd>,
    ledger: Ledger,
    children: BTreeMap<Slot, ChildRecord>,
    launches: BTreeMap<Pid, LaunchRecord>,
    kept: Vec<KeptRecord>,
    others: BTreeSet<Pid>,
}

// The next three are tuple structs because the record has each as an array.

/// The pipe on which a child reports its `exec`, and any failure that has been read from it.
#[derive(Debug, Serialize, Deserialize)]
struct LaunchRecord(RawFd, Option<SpawnError>);

/// A run, and the descriptors that are kept for it.
#[derive(Debug, Serialize, Deserialize)]
struct KeptRecord(RunId, Vec<RawFd>);

/// How a main process ended, and when.
#[derive(Debug, Serialize, Deserialize)]
struct EndRecord(RunEnd, Duration);

/// A [`Child`] in the form that the record has.
#[derive(Debug, Serialize, Deserialize)]
struct ChildRecord {
    run: u64,
    tree: Tree,
    born: u64,
    stop: StopPlan,
    signalled: bool,
    deadline: Option<Duration>,
    killed: Option<Duration>,
    unkillable: bool,
    ended: Option<EndRecord>,
    due: Option<Duration>,
    oom: Option<Box<OomWatch>>,
    pid_file: Option<PathBuf>,
    fence: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    naming: Option<Box<Naming>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    vacancy: Option<Vacancy>,
}

impl From<Child> for ChildRecord {
    fn from(Child { run, tree, born, state, stop, stop_plan, deadline, fence, oom, due, naming }: Child) -> Self {
        let vacancy = if let ChildState::Vacant { vacancy, .. } = state { Some(vacancy) } else { None };
        // A release that knows of no vacancy ends the run, and needs a time at which to do so.
        let due = if let ChildState::Vacant { at, .. } = state { Some(at) } else { due };
        let (pid_file, ended) = match state {
            ChildState::Runtime { pid_file } => (Some(pid_file), None),
            ChildState::Running => (None, None),
            ChildState::Vacant { end, at, .. } | ChildState::Ended { end, at } => (None, Some(EndRecord(end, at))),
        };
        let killed = match stop {
            StopState::NotBegun | StopState::Signalled => None,
            StopState::Killed { since } | StopState::Unkillable { since } => Some(since),
        };
        let (signalled, unkillable) = (stop == StopState::Signalled, matches!(stop, StopState::Unkillable { .. }));
        Self {
            run,
            tree,
            born,
            stop: stop_plan,
            signalled,
            deadline,
            killed,
            unkillable,
            ended,
            due,
            oom,
            pid_file,
            fence,
            naming,
            vacancy,
        }
    }
}

impl From<ChildRecord> for Child {
    fn from(record: ChildRecord) -> Self {
        let ChildRecord { run, tree, born, stop: stop_plan, deadline, due, oom, fence, naming, .. } = record;
        let state = match (record.ended, record.pid_file) {
            (Some(EndRecord(end, at)), _) if let Some(vacancy) = record.vacancy => {
                ChildState::Vacant { end, at, vacancy }
            }
            (Some(EndRecord(end, at)), _) => ChildState::Ended { end, at },
            (None, Some(pid_file)) => ChildState::Runtime { pid_file },
            (None, None) => ChildState::Running,
        };
        let stop = match record.killed {
            Some(since) if record.unkillable => StopState::Unkillable { since },
            Some(since) => StopState::Killed { since },
            None if record.signalled => StopState::Signalled,
            None => StopState::NotBegun,
        };
        Self { run, tree, born, state, stop, stop_plan, deadline, fence, oom, due, naming }
    }
}

impl Handover {
    /// This record has something in every field. An upgrade has the new binary read it first.
    pub const SPECIMEN: &str = include_str!("handover-v1.json");

    pub fn parse(json: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: String,
            version: u32,
        }
        let Head { format, version } = serde_json::from_slice(json)?;
        if format != TAG || version > VERSION {
            let message = format!(
                "the hand-over record is {format} version {version}, and this release reads {TAG} up to {VERSION}"
            );
            return Err(io::Error::other(message));
        }
        Ok(serde_json::from_slice(json)?)
    }
}

impl Keeper {
    /// Returns the keeper that the binary before us left, if this process is the result of an upgrade.
    pub fn take_over() -> io::Result<Option<Self>> {
        let Some(fd) = std::env::var(VARIABLE).ok().filter(|_| !cfg!(run_only)) else { return Ok(None) };
        let record = own::adopt(fd.parse().map_err(io::Error::other)?)?;
        let Handover { info, held, ledger, children, mut launches, kept, others, .. } =
            Handover::parse(&memfd::read(record.as_fd())?)?;
        let held = held.into_iter().map(|(key, fd)| Ok((key, own::adopt(fd)?))).collect::<io::Result<_>>()?;
        let kept = kept.into_iter().map(|KeptRecord(id, fds)| Ok((id, adopt_kept(fds)?)));
        let kept = kept.collect::<io::Result<_>>()?;
        let mut adopted = Vec::new();
        for (slot, child) in children {
            let launch = launches
                .remove(&child.tree.main)
                .map(|LaunchRecord(fd, failure)| own::adopt(fd).map(|fd| Launch::resume(fd, failure)));
            adopted.push((slot, child, launch.transpose()?));
        }

        let mut keeper = Self::without_runs(KeeperInfo { upgrade_error: None, ..info }, held)?;
        (keeper.runs.ledger, keeper.runs.kept, keeper.runs.others) = (ledger, kept, others);
        for (slot, child, launch) in adopted {
            let child = Child::from(child);
            if child.awaits_main() && launch.is_none() {
                keeper.runs.ledger.advance(&slot, child.progress());
            }
            keeper.runs.insert(slot, child, launch, keeper.poller.as_fd());
        }
        Ok(Some(keeper))
    }

    /// Returns only if the new binary could not be executed, and then nothing has changed.
    pub(super) fn hand_over(&self) -> io::Result<Infallible> {
        let runs = &self.runs;
        let record = memfd::holding(&serde_json::to_vec(&Handover {
            format: TAG.to_owned(),
            version: VERSION,
            info: self.info.clone(),
            held: self.held.iter().map(|(key, fd)| (key.clone(), fd.as_raw_fd())).collect(),
            ledger: runs.ledger.for_handover(),
            children: runs.children.iter().map(|(slot, child)| (slot.clone(), Child::clone(child).into())).collect(),
            launches: runs
                .launches
                .iter()
                .map(|(pid, launch)| (*pid, LaunchRecord(launch.as_fd().as_raw_fd(), launch.failure())))
                .collect(),
            kept: runs
                .kept
                .iter()
                .map(|(id, fds)| KeptRecord(id.clone(), fds.values().map(AsRawFd::as_raw_fd).collect()))
                .collect(),
            others: runs.others.clone(),
        })?)?;
        let owned = self
            .held
            .values()
            .chain(runs.kept.values().flat_map(Descriptors::values))
            .chain([&record])
            .map(AsFd::as_fd);
        let fds: Vec<BorrowedFd<'_>> = owned.chain(runs.launches.values().map(AsFd::as_fd)).collect();

        let c_string = |text: OsString| CString::new(text.into_vec());
        let argv = std::env::args_os().map(c_string).collect::<Result<Vec<_>, _>>()?;
        let variables = std::env::vars_os().filter(|(name, _)| name != VARIABLE);
        let variables = variables.chain([(VARIABLE.into(), record.as_raw_fd().to_string().into())]);
        let env =
            variables.map(|(name, value)| c_string([name, value].join("=".as_ref()))).collect::<Result<Vec<_>, _>>()?;
        let path = c_string(self.info.installed.clone().into_os_string())?;

        let error = fds
            .iter()
            .copied()
            .try_for_each(own::keep_across_exec)
            .and_then(|()| Ok(nix::unistd::execve(&path, &argv, &env)?));
        fds.iter().copied().try_for_each(own::close_on_exec).and(error)
    }
}

/// The record lists a run's descriptors without their names: its pipes in order, and any socket.
fn adopt_kept(fds: Vec<RawFd>) -> io::Result<Descriptors> {
    let (mut kept, mut pipes) = (Descriptors::new(), [Descriptor::StdoutReader, Descriptor::StderrReader].into_iter());
    for fd in fds {
        let fd = own::adopt(fd)?;
        let is_socket = rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&fd)?.st_mode).is_socket();
        let name = if is_socket { Some(Descriptor::NotifySocket) } else { pipes.next() };
        kept.extend(name.map(|name| (name, fd)));
    }
    Ok(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_is_written_as_it_is_pinned() {
        let record = Handover::parse(Handover::SPECIMEN.as_bytes()).unwrap();
        assert_eq!(record.children[&Slot::Process("web".into())].tree.main, 4242);
        assert_eq!(record.ledger.runs().count(), 8);
        let pinned: serde_json::Value = serde_json::from_str(Handover::SPECIMEN).unwrap();
        assert_eq!(serde_json::to_value(&record).unwrap(), pinned);
    }

    #[test]
    fn a_record_from_a_later_format_is_refused() {
        let later = Handover::SPECIMEN.replace(r#""version": 1"#, r#""version": 2"#);
        assert!(Handover::parse(later.as_bytes()).unwrap_err().to_string().contains("version 2"));
    }
}
