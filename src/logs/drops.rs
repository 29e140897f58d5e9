//! The output that was dropped: how much, and which logs cannot take any.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tokio::sync::Notify;

use crate::spec::Name;

/// Bytes of output that were dropped, until the controller takes the count.
#[derive(Default)]
pub struct Drops {
    counts: Mutex<BTreeMap<Name, u64>>,
    pub added: Notify,
    /// Why each log that cannot be written cannot.
    errors: Mutex<BTreeMap<Name, String>>,
}

impl Drops {
    pub(super) fn add(&self, name: &Name, bytes: u64) {
        if bytes > 0 {
            *self.counts.lock().unwrap_or_else(PoisonError::into_inner).entry(name.clone()).or_default() += bytes;
            self.added.notify_one();
        }
    }

    pub(super) fn set_error(&self, name: &Name, error: Option<&str>) {
        let mut errors = self.errors.lock().unwrap_or_else(PoisonError::into_inner);
        match error {
            Some(error) => errors.insert(name.clone(), error.to_owned()),
            None => errors.remove(name),
        };
    }

    /// Why the process's log cannot be written, if it cannot.
    pub fn error(&self, name: &Name) -> Option<String> {
        self.errors.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    pub fn take(&self) -> BTreeMap<Name, u64> {
        std::mem::take(&mut self.counts.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
