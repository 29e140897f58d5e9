//! What has to be looked up for a start. A look-up can hang, on a dead mount or directory server.

use std::time::Duration;

use super::error::StartError;
use super::sandbox::FoundSandbox;
use crate::config::env_file;
use crate::controller::thread::JobQueues;
use crate::spec::Exec;
use crate::sys::user::{self, Account};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Lookups {
    pub account: Option<Account>,
    pub from_env_files: Vec<(String, String)>,
    pub sandbox: Option<FoundSandbox>,
}

/// The user and group that must own a run's files, where those are not the daemon's.
#[derive(Clone, Copy)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Lookups {
    pub fn are_needed(exec: &Exec) -> bool {
        wants_account(exec) || !exec.env_file.is_empty() || exec.is_confined_on_host()
    }

    pub async fn make(exec: &Exec, queues: &JobQueues) -> Result<Self, StartError> {
        let mut lookups = Self::default();
        if wants_account(exec) {
            let (user, group) = (exec.user.clone(), exec.group.clone());
            let what = format!("the account of {}", user.as_ref().or(group.as_ref()).map_or("", String::as_str));
            let look_up = move || user::account(user.as_deref(), group.as_deref());
            lookups.account = Some(in_turn(what, queues, look_up).await?);
        }
        for path in &exec.env_file {
            let (what, path) = (format!("the env file {}", path.display()), path.clone());
            lookups.from_env_files.extend(in_turn(what, queues, move || env_file::read(&path)).await?);
        }
        if exec.is_confined_on_host() {
            // Only sandboxes with the same paths share a queue, so that a dead mount holds up no other.
            let paths = exec.sandbox.paths().map(|(_, listed)| &listed.path).chain(&exec.dir);
            let what = format!("the paths of its sandbox ({:?})", Vec::from_iter(paths));
            let exec = exec.clone();
            lookups.sandbox = Some(in_turn(what, queues, move || FoundSandbox::look_up(&exec)).await?);
        }
        Ok(lookups)
    }

    pub fn owner(&self) -> Option<Owner> {
        let credentials = self.account.as_ref()?.credentials.as_ref()?;
        Some(Owner { uid: credentials.uid, gid: credentials.gid })
    }
}

async fn in_turn<T: Send + 'static, E: Into<Box<dyn std::error::Error + Send + Sync>> + Send + 'static>(
    what: String,
    queues: &JobQueues,
    look_up: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, StartError> {
    let answer = queues.of(what.clone()).run(PATIENCE, look_up).await;
    answer.map_err(|cause| StartError::NoAnswer(what, cause))?.map_err(|error| StartError::Lookup(error.into()))
}

/// A container's account is looked up in its own files.
fn wants_account(exec: &Exec) -> bool {
    exec.container.is_none() && (exec.user.is_some() || exec.group.is_some())
}
