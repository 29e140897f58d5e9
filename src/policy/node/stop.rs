//! Stopping processes in the reverse of their order, and not before their next runs can start.

use super::core::Core;
use crate::policy::model::{AfterStop, Ending, Reason, StopStep};
use crate::policy::process::Process;
use crate::spec::{Condition, Name};

impl Core {
    /// Begins a queued stop, unless something that depends on the process is ending too.
    pub(super) fn consider_stop(&mut self, name: &Name) {
        let Some(process) = self.processes.get(name) else { return };
        let first = self.relations.stop_order_mut(process).queue(name, &mut self.index.woken);
        self.update(name, |process, context| {
            if let Some(first) = first
                && let Some(ending) = process.run_mut().and_then(|run| run.ending.as_deref_mut())
            {
                ending.step = StopStep::Queued(Some(first));
            } else {
                process.begin_grace(None, context);
            }
        });
    }

    /// Ends a run whose restart is pending, once what its `after` asks holds.
    pub(super) fn consider_restart(&mut self, name: &Name) {
        let Some(process) = self.process(name).filter(|process| self.restart_waits_for(process).is_none()) else {
            return;
        };
        if process.restart_awaits_dependencies() {
            self.update(name, Process::restart_now);
        } else if let Some(pod) = process.pod_name().cloned() {
            self.carry_out_pending_relaunch(&pod);
        }
    }

    /// The dependency that a pending restart waits for.
    pub(crate) fn restart_waits_for(&self, process: &Process) -> Option<&Name> {
        let pending = process.pending_restart()?;
        let dependencies = &self.relations.dependencies;
        let unmet = || dependencies.unmet(&process.name).filter(|need| self.is_outside_pod(need.other, process));
        if pending.reason == Reason::Requested {
            return None;
        }
        if pending.reason != Reason::Reloaded {
            return unmet().next().map(|need| need.other);
        }
        // A service that the reload restarts too waits for its dependants to stop, so they cannot wait for it.
        let is_reloaded = |other: &Name| {
            let ending = self.process(other).and_then(Process::ending);
            ending.is_some_and(|it| it.reason == Reason::Reloaded && matches!(it.then, AfterStop::Start(_)))
        };
        if unmet().any(|need| need.condition != Condition::Succeeded && is_reloaded(need.other)) {
            return None;
        }
        unmet()
            .map(|need| need.other)
            .chain(dependencies.reloading(&process.name).filter(|other| self.is_outside_pod(other, process)))
            .next()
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
