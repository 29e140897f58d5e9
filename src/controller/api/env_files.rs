//! Marking the runs whose env files have changed since they started. The files are read when somebody asks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use crate::config::env_file;
use crate::controller::calls::{Caller, EnvFileUser, Query};
use crate::controller::thread::JobQueue;
use crate::policy::{Outdated, Status};
use crate::spec::Name;

/// A dead mount must not hold up `status` for longer than this.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct EnvFiles {
    reading: JobQueue,
}

impl EnvFiles {
    /// Returns a warning if the files could not be read in time.
    pub async fn mark(&self, caller: &Caller, statuses: Vec<&mut Status>) -> Option<String> {
        let names = statuses.iter().filter(|status| status.pid.is_some()).map(|status| status.name.clone()).collect();
        let users = caller.query(|reply| Query::EnvFileUsers(names, reply)).await;
        if users.is_empty() {
            return None;
        }
        match self.reading.run(PATIENCE, move || changed(users)).await {
            Ok(changed) => {
                for status in statuses.into_iter().filter(|status| changed.contains(&status.name)) {
                    status.outdated.push(Outdated::EnvFile);
                }
                None
            }
            Err(cause) => Some(format!("cannot tell whether any env file has changed: {cause}")),
        }
    }
}

fn changed(users: Vec<EnvFileUser>) -> BTreeSet<Name> {
    // Reading a FIFO would take what was written for the next run.
    let is_special = |path: &PathBuf| path.metadata().is_ok_and(|file| !file.is_file());
    let (mut digests, mut changed) = (BTreeMap::new(), BTreeSet::new());
    for EnvFileUser { name, paths, digest } in users.into_iter().filter(|user| !user.paths.iter().any(is_special)) {
        if *digests.entry(paths).or_insert_with_key(|paths| digest_now(paths)) != Some(digest) {
            changed.insert(name);
        }
    }
    changed
}

/// Returns `None` if a file cannot be read any more.
fn digest_now(paths: &[PathBuf]) -> Option<u64> {
    let files: Option<Vec<_>> = paths.iter().map(|path| env_file::read(path).ok()).collect();
    Some(env_file::digest(&files?.concat()))
}
