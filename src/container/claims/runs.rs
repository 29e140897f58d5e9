//! Which processes use which claims. A run's list is in its folder on disk, and so ends with the run.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::spec::Spec;
use crate::sys::files::folder::OwnFolder;
use crate::sys::runtime_paths::CONTAINERS_PREFIX;

/// The first line of this file is the boot's id, and each further line is a claim.
const LIST: &str = "claims";

/// A process that mounts a claim.
#[derive(Debug, Serialize, Deserialize)]
pub struct Use {
    pub claim: String,
    pub process: String,
}

pub fn uses_in(spec: &Spec) -> Vec<Use> {
    let mut uses = Vec::new();
    for (name, process) in &spec.processes {
        let claims = process.exec.container.iter().flat_map(|container| container.claims());
        uses.extend(claims.map(|claim| Use { claim: claim.to_owned(), process: name.to_string() }));
    }
    uses
}

pub fn mark_in_use<'a>(run_folder: &Path, claims: impl Iterator<Item = &'a str>) -> io::Result<()> {
    let claims: Vec<_> = claims.collect();
    if claims.is_empty() {
        return Ok(());
    }
    let list = format!("{}\n{}\n", boot_id()?, claims.join("\n"));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
    OwnFolder::open(run_folder)?.open_file(LIST, flags, 0o600)?.write_all(list.as_bytes())
}

/// The runs of a daemon that was killed count too, since they may have outlived it. Those of an earlier boot do not.
pub fn uses(state_dir: &OwnFolder) -> io::Result<Vec<Use>> {
    let (boot, mut uses) = (boot_id()?, Vec::new());
    for name in state_dir.names()?.filter_map(|name| name.into_string().ok()) {
        // In a state directory that is shared, another user can make something of such a name.
        if !name.starts_with(CONTAINERS_PREFIX) || state_dir.check_entry(&name).is_err() {
            continue;
        }
        let Some(daemon) = if_there(state_dir.folder(&name))? else { continue };
        // No process's name begins with a dot.
        for process in daemon.names()?.filter_map(|name| name.into_string().ok()).filter(|it| !it.starts_with('.')) {
            let Some(list) = if_there(daemon.folder(&process).and_then(|run| run.read(LIST)))? else { continue };
            let list = String::from_utf8_lossy(&list);
            let mut lines = list.lines();
            if lines.next() == Some(&boot) {
                uses.extend(lines.map(|claim| Use { claim: claim.to_owned(), process: process.clone() }));
            }
        }
    }
    Ok(uses)
}

/// Any other error has to stop a removal, because it may hide a run.
pub fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}
