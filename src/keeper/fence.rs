//! Killing a singleton before its Lease can lapse, whatever has become of the controller.

use std::os::fd::AsFd;
use std::time::Duration;

use super::protocol::{RunId, Slot, StopPlan};
use super::state::Keeper;
use crate::sys::clock;

impl Keeper {
    pub(super) fn move_fence(&mut self, slot: &Slot, fence: Duration) {
        if let Some(earlier) = self.runs.children.get_mut(slot).and_then(|child| child.fence.as_mut()) {
            *earlier = fence;
        }
    }

    /// Kills the singletons whose time has come, and sets the alarm for the next.
    pub(super) fn enforce_fences(&mut self) {
        let now = clock::boottime();
        let fences = self
            .runs
            .children
            .iter()
            .filter_map(|(slot, child)| Some((child.fence?, RunId { slot: slot.clone(), run: child.run })));
        let (due, later): (Vec<_>, Vec<_>) = fences.partition(|(fence, _)| *fence <= now);
        for (_, id) in due {
            self.runs.stop(&id, StopPlan { signal: libc::SIGKILL, group: true, grace: Duration::ZERO }, Duration::ZERO);
        }
        clock::set_alarm(self.fence_alarm.as_fd(), later.into_iter().map(|(fence, _)| fence).min());
    }
}
