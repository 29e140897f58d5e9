//! Checking that the kernel and the daemon's rights can enforce a process's sandbox and capabilities.

use std::io;

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, capabilities};

use crate::config::budget::SYSTEM_CALL;
use crate::config::{ConfigBuilder, ProcessBuilder, Report};
use crate::spec::{Capabilities, Exec};
use crate::sys::describe;
use crate::sys::spawn::{self, CapabilityChanges};

/// With the first, root could make its mounts writable again. With the second, it could use those of another process.
const UNDO_READ_ONLY: [&str; 2] = ["SYS_ADMIN", "SYS_PTRACE"];

/// How a process is confined on this machine.
pub struct Enforcement {
    pub files: Option<Mechanism>,
    pub capabilities: CapabilityChanges,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mechanism {
    MountNamespace,
    Landlock,
}

#[derive(Debug, thiserror::Error)]
pub enum Unenforceable {
    #[error("cannot enforce sandbox.private_tmp: {}", no_mounts(*.0))]
    PrivateTmp(Errno),
    #[error("cannot enforce sandbox.read_only: {}, and there is no Landlock of Linux 6.2 or later", no_mounts(*.0))]
    ReadOnly(Errno),
    #[error("cannot enforce capabilities: the daemon does not have {0} to give")]
    NotOurs(&'static str),
    #[error("cannot enforce {0}: it takes root, or CAP_SETPCAP, to drop a capability")]
    CannotDrop(&'static str),
    #[error("cannot enforce {}: {}", .0, describe(.1))]
    Unknown(&'static str, io::Error),
}

impl Unenforceable {
    fn key(&self) -> &'static str {
        match self {
            Self::PrivateTmp(_) => "sandbox.private_tmp",
            Self::ReadOnly(_) => "sandbox.read_only",
            Self::NotOurs(_) => "capabilities",
            Self::CannotDrop(key) | Self::Unknown(key, _) => key,
        }
    }
}

fn no_mounts(errno: Errno) -> String {
    format!("a mount namespace takes root with CAP_SYS_ADMIN, and Linux 5.12 ({})", describe(&errno.into()))
}

impl Enforcement {
    pub fn of(exec: &Exec) -> Result<Self, Unenforceable> {
        let files = mechanism(exec)?;
        let mut changes = exec.capabilities.clone().unwrap_or_default();
        if files == Some(Mechanism::MountNamespace) && !exec.sandbox.read_only.is_empty() {
            let is_added = |name: &&str| changes.add.iter().any(|added| added == name || added == "ALL");
            changes.drop.extend(UNDO_READ_ONLY.into_iter().filter(|name| !is_added(name)).map(str::to_owned));
        }
        let key = if exec.capabilities.is_some() { "capabilities" } else { "sandbox.read_only" };
        Ok(Self { files, capabilities: capability_changes(&changes, key)? })
    }
}

fn mechanism(Exec { sandbox, .. }: &Exec) -> Result<Option<Mechanism>, Unenforceable> {
    if sandbox.read_only.is_empty() && !sandbox.private_tmp {
        return Ok(None);
    }
    match spawn::try_mounting().map_err(|error| Unenforceable::Unknown("sandbox", error))? {
        Ok(()) => Ok(Some(Mechanism::MountNamespace)),
        Err(errno) if sandbox.private_tmp => Err(Unenforceable::PrivateTmp(errno)),
        Err(_) if spawn::has_landlock() => Ok(Some(Mechanism::Landlock)),
        Err(errno) => Err(Unenforceable::ReadOnly(errno)),
    }
}

fn capability_changes(changes: &Capabilities, key: &'static str) -> Result<CapabilityChanges, Unenforceable> {
    if *changes == Capabilities::default() {
        return Ok(CapabilityChanges::default());
    }
    let ours = capabilities(None).map_err(|errno| Unenforceable::Unknown(key, errno.into()))?;
    let bounding = spawn::bounding_set().bits();
    let givable = ours.permitted.bits() & bounding;
    let (dropped, ambient) = (changes.dropped_bits() & bounding, changes.added_bits(givable));
    if let Some(name) = Capabilities::first_name(ambient & !givable) {
        return Err(Unenforceable::NotOurs(name));
    }
    if givable == 0 && changes.add.iter().any(|name| name == "ALL") {
        return Err(Unenforceable::NotOurs("any"));
    }
    if dropped != 0 && !ours.effective.contains(CapabilitySet::SETPCAP) {
        return Err(Unenforceable::CannotDrop(key));
    }
    Ok(CapabilityChanges { dropped, ambient })
}

pub(super) fn check_enforcement(config: &ConfigBuilder, report: &Report) {
    for process in config.processes.values().filter(|process| process.spec.exec.is_confined_on_host()) {
        if let Err(cause) = Enforcement::of(&process.spec.exec) {
            process.error(report, cause.key(), &cause.to_string(), None);
        }
    }
}

/// A missing path is only a warning here, since a deploy may put it there before the start.
pub(super) fn check_paths(process: &ProcessBuilder, report: &Report) -> Option<()> {
    for (key, listed) in process.spec.exec.sandbox.paths().filter(|(_, listed)| !listed.is_optional) {
        report.charge(SYSTEM_CALL, process.place(key))?;
        if !listed.path.exists() && !listed.path.to_string_lossy().contains("{replica") {
            let cause = format!("{key}: {} does not exist, so the process cannot start", listed.path.display());
            process.warning(report, key, &cause, Some("make it, or write a - before it"));
        }
    }
    Some(())
}
