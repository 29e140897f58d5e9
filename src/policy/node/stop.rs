//! Stopping processes in the reverse of their order.

use super::core::Core;
use crate::policy::model::{Ending, StopStep};
use crate::policy::process::Process;
use crate::spec::Name;

impl Core {
    /// Begins a queued stop, unless something that depends on the process is ending too.
    pub(super) fn consider_stop(&mut self, name: &Name) {
        let Some(process) = self.processes.get(name) else { return };
        let first = self.relations.stop_order_mut(process).queue(name, &mut self.index.woken);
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

    /// A dependant that a queued stop waits for now. The one in its record may have ended since.
    pub(crate) fn awaited_dependant(&self, process: &Process) -> Option<&Name> {
        self.relations.stop_order(process).awaited_by(&process.name).filter(|_| process.is_queued_to_stop())
    }
}

impl Process {
    pub(super) fn is_queued_to_stop(&self) -> bool {
        matches!(self.ending(), Some(Ending { step: StopStep::Queued(_), .. }))
    }
}
