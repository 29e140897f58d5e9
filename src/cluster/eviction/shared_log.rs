//! Keeping the log of evictions in an annotation of a Lease, where all agents see it.

use serde_json::json;

use super::decision::EvictionError;
use super::log::{EvictionLog, Refusal};
use crate::cluster::api::Api;
use crate::cluster::lease::{self, Lease};
use crate::spec::Eviction;

const LEASE: &str = "dacapo-evictions";
const ANNOTATION: &str = "dacapo/ledger";
const MOST_CONFLICTS: usize = 10;

pub struct SharedLog {
    api: Api,
    is_dry_run: bool,
    /// A dry run reads the log once in each cycle, and changes only this copy.
    dry_run_copy: Option<EvictionLog>,
}

impl SharedLog {
    pub fn new(api: Api, settings: &Eviction) -> Self {
        Self { api, is_dry_run: settings.dry_run, dry_run_copy: None }
    }

    pub fn begin_cycle(&mut self) {
        self.dry_run_copy = None;
    }

    /// Changes the log, unless `change` refuses to. It begins again if another agent has written meanwhile.
    pub async fn update<T>(
        &mut self,
        change: impl Fn(&mut EvictionLog) -> Result<T, Refusal>,
    ) -> Result<T, EvictionError> {
        if let Some(log) = &mut self.dry_run_copy {
            return Ok(change(log)?);
        }
        for _ in 0..MOST_CONFLICTS {
            let mut lease = lease::read(&self.api, LEASE).await?.unwrap_or_else(|| Lease::named(LEASE));
            let annotations = lease.object.metadata.annotations.get_or_insert_default();
            let annotation = annotations.entry(ANNOTATION.to_owned()).or_default();
            let mut log: EvictionLog = serde_json::from_str(annotation).unwrap_or_default();
            if self.is_dry_run {
                return Ok(change(self.dry_run_copy.insert(log))?);
            }
            let result = change(&mut log)?;
            *annotation = json!(log).to_string();
            match lease::write(&self.api, &lease).await {
                Ok(_) => return Ok(result),
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(EvictionError::TooManyConflicts)
    }
}
