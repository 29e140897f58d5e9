//! Adding up what a run has used, so that the report of its end has it all.

use std::time::Duration;

use super::protocol::{Report, RunId, Slot};
use super::runs::Runs;
use crate::sys::Pid;

impl Runs {
    /// Gives the CPU time of a child that has just been reaped to its run, unless a cgroup has counted it.
    pub fn charge(&mut self, pid: Pid, session: Option<Pid>, cpu: Duration) {
        let by_pid = self.slots_by_pid.get(&pid).or_else(|| self.slots_by_parent.get(&pid));
        let by_session = session.and_then(|it| self.slots_by_pid.get(&it).or_else(|| self.slots_by_session.get(&it)));
        let Some(slot) = by_pid.or(by_session).cloned().or_else(|| self.slot_by_tag(pid)) else { return };
        let Some(child) = self.children.get(&slot).filter(|_| matches!(slot, Slot::Process(_))) else { return };
        let Some(state) = self.ledger.latest_mut(&slot) else { return };
        if state.meter.as_ref().is_none_or(|meter| meter.tree.is_none()) {
            state.used.cpu_micros += cpu.as_micros() as u64;
            if pid != child.tree.main {
                let cpu_micros = state.used.cpu_micros;
                self.reports.push(Report::Reaped { id: RunId { slot, run: child.run }, cpu_micros });
            }
        }
    }

    fn slot_by_tag(&self, pid: Pid) -> Option<Slot> {
        let tag = self.tags.get(pid)?;
        let slot = Slot::from(tag.split_once('/')?.1.rsplit_once('/')?.0.to_owned());
        self.children.get(&slot).is_some_and(|child| child.tree.tag == tag).then_some(slot)
    }

    /// Reads the cgroups of a run whose tree is dead, before they are removed or used again.
    pub(super) fn read_meter(&mut self, slot: &Slot) {
        let Some(state) = self.ledger.latest_mut(slot) else { return };
        if let Some(meter) = state.meter.take() {
            let reaped_micros = state.used.cpu_micros;
            state.used = meter.totals();
            state.used.cpu_micros += reaped_micros;
        }
    }
}
