//! What the node does about Leases, which also depends on reloads and shutdown.

use super::core::Core;
use crate::policy::process::LeaseIntent;
use crate::spec::{Name, Singleton};

impl Core {
    /// What to do about a Lease that a process has, or had before a reload. It is kept for as long as a run lives.
    pub fn lease_intent(&self, name: &Name, lease: &Singleton) -> LeaseIntent {
        match self.process(name) {
            Some(process) if process.run().is_some() => LeaseIntent::Keep,
            Some(process) if process.spec.exec.singleton.as_ref() == Some(lease) && self.node.shutdown.is_none() => {
                process.lease_intent()
            }
            Some(_) | None => LeaseIntent::Release,
        }
    }

    /// Whether a process that has released a Lease is to ask for one again.
    pub fn wants_lease(&self, name: &Name) -> bool {
        self.node.shutdown.is_none()
            && self.process(name).is_some_and(|process| process.lease_intent() != LeaseIntent::Release)
    }
}
