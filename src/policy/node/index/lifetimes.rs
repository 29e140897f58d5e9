//! Finding the replicas that have reached `max_lifetime` or `max_memory`, and those that they wait for.

use std::collections::{BTreeMap, BTreeSet};

use crate::policy::model::Time;
use crate::policy::process::Process;
use crate::spec::{Name, base_name};

/// Each look-up is by the name without its index, and has only processes with one of those keys.
#[derive(Default)]
pub(crate) struct Lifetimes {
    /// The replicas that wait for their turn, oldest first.
    expired: BTreeMap<Name, BTreeSet<(Time, Name)>>,
    being_replaced: BTreeMap<Name, BTreeSet<Name>>,
    changed: BTreeSet<Name>,
}

impl Lifetimes {
    pub fn add(&mut self, process: &Process) {
        let Some(base) = base_with_lifetime(process) else { return };
        if let Some(run) = process.run().filter(|_| process.awaits_renewal()) {
            self.expired.entry(base.into()).or_default().insert((run.started, process.name.clone()));
            self.changed.insert(base.into());
        }
        if process.is_being_replaced() {
            self.being_replaced.entry(base.into()).or_default().insert(process.name.clone());
        }
    }

    pub fn remove(&mut self, process: &Process) {
        let Some(base) = base_with_lifetime(process) else { return };
        if let Some((expired, run)) = self.expired.get_mut(base).zip(process.run()) {
            expired.remove(&(run.started, process.name.clone()));
        }
        if self.being_replaced.get_mut(base).is_some_and(|names| names.remove(&process.name)) {
            self.changed.insert(base.into());
        }
    }

    /// A replica of this process that is not back yet.
    pub fn being_replaced(&self, name: &str) -> Option<&Name> {
        self.being_replaced.get(base_name(name))?.first()
    }

    /// A replica whose turn has come.
    pub fn take_next(&mut self) -> Option<Name> {
        while let Some(base) = self.changed.pop_first() {
            if self.being_replaced.get(&base).is_none_or(BTreeSet::is_empty) {
                self.being_replaced.remove(&base);
                match self.expired.get(&base).and_then(BTreeSet::first) {
                    Some((_, name)) => return Some(name.clone()),
                    None => self.expired.remove(&base),
                };
            }
        }
        None
    }
}

fn base_with_lifetime(process: &Process) -> Option<&str> {
    (process.spec.max_lifetime.is_some() || process.spec.max_memory.is_some()).then(|| base_name(&process.name))
}
