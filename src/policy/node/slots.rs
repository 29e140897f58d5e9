//! Running each slot of a schedule once. This is the one place where wall time decides anything.

use std::time::Duration;

use jiff::Timestamp;

use super::core::Core;
use super::pod::Pod;
use crate::policy::model::{Now, Stage, Time};
use crate::spec::{Name, Overlap};

/// The wall clock may be set at any moment, so a wait for a slot is cut into pieces this long.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// A clock that goes back further than this was wrong before, and the slots that it settled are due again.
const LARGEST_CLOCK_CORRECTION: Duration = Duration::from_secs(86_400);

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

impl Pod {
    /// A slot that is due already waits for the job before it, whose end wakes the pod.
    pub(super) fn next_slot_check(&self, now: Now) -> Option<Time> {
        Some(now.time + between(now.wall, self.next_slot?).min(CLOCK_CHECK_INTERVAL))
    }
}

impl Core {
    pub(super) fn run_due_slot(&mut self, name: &Name) {
        let (Some(pod), wall) = (self.pod(name), self.now.wall) else { return };
        let Some(schedule) = &pod.spec.schedule else { return };
        if between(wall, pod.record.settled_to) > LARGEST_CLOCK_CORRECTION {
            return self.update_pod(name, |record| record.settled_to = wall);
        }
        // Of several slots that are due, only the latest runs.
        let Some(slot) =
            pod.next_slot.filter(|next| *next <= wall).map(|next| next.max(schedule.latest(wall).unwrap_or(next)))
        else {
            return;
        };
        let is_late = schedule.deadline.is_some_and(|deadline| between(slot, wall) > deadline);
        let is_suspended = !self.relations.scheduled.contains(name);
        if is_late || is_suspended || pod.record.stage == Stage::Resting || schedule.overlap == Overlap::Replace {
            self.update_pod(name, |record| record.settled_to = slot);
            if is_suspended {
                return;
            }
            if is_late {
                self.update_pod(name, |record| record.missed = Some(slot));
            } else {
                self.begin_job(name);
            }
        }
    }
}
