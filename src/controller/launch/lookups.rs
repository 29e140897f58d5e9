//! What has to be looked up for a start. That can hang, on a dead mount or directory server.

use super::error::StartError;
use crate::config::env_file;
use crate::controller::thread::off_thread;
use crate::spec::Exec;
use crate::sys::user::{self, Account};

#[derive(Default)]
pub struct Lookups {
    pub account: Option<Account>,
    pub from_env_files: Vec<(String, String)>,
}

/// The user and group that must own a run's files, where those are not the daemon's.
#[derive(Clone, Copy)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Lookups {
    pub fn are_needed(exec: &Exec) -> bool {
        wants_account(exec) || !exec.env_file.is_empty()
    }

    pub async fn make(exec: Exec) -> Result<Self, StartError> {
        if !Self::are_needed(&exec) {
            return Ok(Self::default());
        }
        off_thread(move || Self::read(&exec)).await.map_err(StartError::Lookup)
    }

    fn read(exec: &Exec) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut lookups = Self::default();
        if wants_account(exec) {
            lookups.account = Some(user::account(exec.user.as_deref(), exec.group.as_deref())?);
        }
        for path in &exec.env_file {
            lookups.from_env_files.extend(env_file::read(path)?);
        }
        Ok(lookups)
    }

    pub fn owner(&self) -> Option<Owner> {
        self.account
            .as_ref()?
            .credentials
            .as_ref()
            .map(|credentials| Owner { uid: credentials.uid, gid: credentials.gid })
    }
}

/// A container's account is looked up in its own files.
fn wants_account(exec: &Exec) -> bool {
    exec.container.is_none() && (exec.user.is_some() || exec.group.is_some())
}
