//! Counting the output that was dropped.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use tokio::sync::Notify;

use crate::spec::Name;

/// Bytes of output that were dropped, until the controller takes the count.
#[derive(Default)]
pub struct Drops {
    counts: Mutex<BTreeMap<Name, u64>>,
    pub added: Notify,
}

impl Drops {
    pub(super) fn add(&self, name: &Name, bytes: u64) {
        if bytes > 0 {
            *self.counts.lock().unwrap_or_else(PoisonError::into_inner).entry(name.clone()).or_default() += bytes;
            self.added.notify_one();
        }
    }

    pub fn take(&self) -> BTreeMap<Name, u64> {
        std::mem::take(&mut self.counts.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
