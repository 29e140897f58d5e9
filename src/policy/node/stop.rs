//! Stopping processes in the reverse of their order.

use super::core::Core;
use crate::policy::model::StopStep;
use crate::policy::process::Process;
use crate::spec::{Name, instances};

impl Core {
    /// Begins a queued stop, unless something that depends on the process is ending too.
    pub(super) fn consider_stop(&mut self, name: &Name) {
        let Some(process) = self.process(name) else { return };
        // Processes that have left the config keep its order among themselves.
        let is_removed = process.record.removed.is_some();
        let order = if is_removed { &self.last_order } else { &self.spec.order };
        let goes_first = |other: &Process| {
            other.run().is_some_and(|run| run.ending.is_some() && !run.unkillable)
                && other.record.removed.is_some() == is_removed
                && !self.spec.are_apart(name, &other.name)
        };
        let first = order
            .followers(name)
            .flat_map(|follower| instances(&self.processes, follower))
            .find(|(_, other)| goes_first(other))
            .map(|(other, _)| other.clone());
        self.update(name, |process, context| {
            if let Some(first) = first
                && let Some(ending) = process.run_mut().and_then(|run| run.ending.as_mut())
            {
                ending.step = StopStep::Queued(Some(first));
            } else {
                process.begin_grace(None, context);
            }
        });
    }
}
