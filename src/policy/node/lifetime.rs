//! Taking the replicas that have reached `max_lifetime` or `max_memory` one at a time.

use super::core::Core;
use crate::policy::process::Process;
use crate::spec::Name;

impl Core {
    /// Returns whether there was one whose turn has come.
    pub(super) fn renew_a_replica(&mut self) -> bool {
        let Some(name) = self.index.lifetimes.take_next() else { return false };
        self.update(&name, Process::renew);
        true
    }

    /// The replica that has to be back before this one's `max_lifetime` or `max_memory` is acted on.
    pub(crate) fn renewal_awaited_by(&self, process: &Process) -> Option<&Name> {
        self.index.lifetimes.being_replaced(&process.name).filter(|_| process.awaits_renewal())
    }
}
