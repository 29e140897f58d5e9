//! A pod, as the core holds it.

use std::sync::Arc;

use jiff::Timestamp;

use super::census::{Census, Mark};
use crate::policy::model::{PodRecord, Time};
use crate::spec::{Name, PodSpec};

#[derive(Clone, Debug)]
pub struct Pod {
    pub spec: Arc<PodSpec>,
    pub record: PodRecord,
    /// The first slot after those that are settled.
    pub next_slot: Option<Timestamp>,
    /// The pod is up, and its init steps have changed since it was launched.
    pub is_outdated: bool,
    pub(super) wake: Option<Time>,
    pub(super) census: Census,
}

impl Pod {
    pub(super) fn new(spec: Arc<PodSpec>, record: PodRecord) -> Self {
        Self { spec, record, next_slot: None, is_outdated: false, wake: None, census: Census::default() }
    }

    pub(super) fn members_with(&self, mark: Mark) -> Vec<Name> {
        let PodSpec { steps, main, .. } = &*self.spec;
        let member = |place: usize| steps.get(place).unwrap_or_else(|| &main[place - steps.len()]).clone();
        self.census.places(mark).map(member).collect()
    }
}
