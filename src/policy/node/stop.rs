//! Stopping processes in the reverse of their order, and not before their next runs can start.

use super::core::Core;
use crate::policy::model::{Ending, Gate, Reason, StopStep};
use crate::policy::process::Process;
use crate::spec::{Condition, Name};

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

    /// Ends a run whose restart is pending, once what its `after` asks holds.
    pub(super) fn consider_restart(&mut self, name: &Name) {
        let Some(process) = self.process(name) else { return };
        if process.restart_awaits_dependencies() && self.restart_waits_for(process).is_none() {
            self.update(name, Process::restart_now);
        } else if process.record.in_launch.pending_relaunch.is_some() {
            self.wake_pod_of(name);
        }
    }

    /// The dependency that a pending restart waits for. A service that is being stopped too waits for its dependants.
    pub(crate) fn restart_waits_for(&self, process: &Process) -> Option<Name> {
        let pending = process.record.pending_restart.or(process.record.in_launch.pending_relaunch)?;
        let Gate::Behind { other, condition, .. } = self.relations.dependencies.gate(&process.name)? else {
            return None;
        };
        let awaited = self.process(&other)?;
        let stops_too =
            pending.reason == Reason::Reloaded && condition != Condition::Succeeded && awaited.ending().is_some();
        (pending.reason != Reason::Requested && !stops_too && !process.shares_pod_with(awaited)).then_some(other)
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
