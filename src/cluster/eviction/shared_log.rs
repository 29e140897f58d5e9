//! Keeping the log of evictions in the annotations of a Lease, where all agents see it.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use jiff::Timestamp;

use super::decision::EvictionError;
use super::log::{EvictionLog, Refusal};
use crate::cluster::api::{Api, Error};
use crate::cluster::lease::{self, Lease};
use crate::spec::Eviction;

const LEASE: &str = "dacapo-evictions";
const MOST_CONFLICTS: u32 = 10;
/// The longest pause after a conflict doubles from this, to ten seconds.
const FIRST_PAUSE: Duration = Duration::from_millis(20);

pub struct SharedLog {
    api: Api,
    settings: Eviction,
    /// The Lease is kept for the rest of the cycle in which it was read. A dry run changes only this copy of the log.
    known: Option<(Lease, EvictionLog)>,
}

impl SharedLog {
    pub fn new(api: Api, settings: Eviction) -> Self {
        Self { api, settings, known: None }
    }

    pub fn end_cycle(&mut self) {
        self.known = None;
    }

    pub async fn read(&mut self) -> Result<&mut EvictionLog, Error> {
        let known = self.take_or_fetch().await?;
        Ok(&mut self.known.insert(known).1)
    }

    /// Changes the log, unless `change` refuses to. It begins again if another agent has written meanwhile.
    pub async fn update<T>(
        &mut self,
        change: impl Fn(&mut EvictionLog) -> Result<T, Refusal>,
    ) -> Result<T, EvictionError> {
        for conflicts in 0..MOST_CONFLICTS {
            let result = change(self.read().await?)?;
            if self.settings.dry_run {
                return Ok(result);
            }
            let (mut lease, log) = self.take_or_fetch().await?;
            log.write(lease.object.metadata.annotations.get_or_insert_default());
            match lease::write(&self.api, &lease).await {
                Ok(_) => return Ok(result),
                Err(error) if error.is_conflict() => {
                    // Of the agents that try together only one succeeds, so each pauses for a time of its own.
                    let jitter = RandomState::new().hash_one(0) as f64 / u64::MAX as f64;
                    tokio::time::sleep((FIRST_PAUSE * (1 << conflicts)).mul_f64(jitter)).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Err(EvictionError::TooManyConflicts)
    }

    async fn take_or_fetch(&mut self) -> Result<(Lease, EvictionLog), Error> {
        if let Some(known) = self.known.take() {
            return Ok(known);
        }
        let mut lease = lease::read(&self.api, LEASE).await?.unwrap_or_else(|| Lease::named(LEASE));
        let annotations = lease.object.metadata.annotations.get_or_insert_default();
        let log = EvictionLog::read(annotations, &self.settings, Timestamp::now());
        Ok((lease, log))
    }
}
