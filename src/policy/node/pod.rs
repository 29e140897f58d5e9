//! A pod, as the core holds it.

use std::sync::Arc;

use jiff::Timestamp;

use crate::policy::model::{PodRecord, Time};
use crate::spec::PodSpec;

#[derive(Clone, Debug)]
pub struct Pod {
    pub spec: Arc<PodSpec>,
    pub record: PodRecord,
    /// The first slot after those that are settled.
    pub next_slot: Option<Timestamp>,
    pub(super) wake: Option<Time>,
}

impl Pod {
    pub(super) fn new(spec: Arc<PodSpec>, record: PodRecord) -> Self {
        Self { spec, record, next_slot: None, wake: None }
    }
}
