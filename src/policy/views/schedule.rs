//! How a process's schedule stands, for `explain` and the metrics.

use std::time::Duration;

use jiff::Timestamp;

use crate::policy::model::{Counter, Now};
use crate::policy::node::Core;
use crate::policy::process::Process;
use crate::spec::Role;
use crate::spec::duration::show;

pub struct ScheduleStatus {
    /// There is none while the schedule is stopped.
    pub next_slot: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    pub overdue: Duration,
    pub missed: u64,
}

impl Core {
    /// Only the main members of a scheduled pod have one.
    pub fn schedule_status(&self, process: &Process, now: Now) -> Option<ScheduleStatus> {
        let pod =
            self.pod_of(process).filter(|pod| pod.spec.schedule.is_some() && process.role() == Some(Role::Main))?;
        let record = &process.record;
        Some(ScheduleStatus {
            next_slot: pod.coming_slot(now.wall).filter(|_| !process.is_kept_stopped()),
            // Earlier releases store only the last clean exit.
            last_success: record.last_success_at.or(record.last_clean_at),
            overdue: if process.is_expected_in_slots() { pod.overdue(now.wall) } else { Duration::ZERO },
            missed: record.counters.get(Counter::MissedSlots),
        })
    }

    /// The notes of `explain` on the process's schedule, each under a label.
    pub(super) fn describe_schedule(&self, process: &Process, now: Now) -> Vec<(&'static str, String)> {
        let Some((pod, schedule)) = self.pod_of(process).and_then(|pod| Some((pod, pod.spec.schedule.as_ref()?)))
        else {
            return Vec::new();
        };
        let mut text = format!("{} ({})", schedule.cron.text, schedule.zone_name());
        if process.is_kept_stopped() {
            text += "; it runs in no slot while it is stopped";
        } else {
            text.extend(pod.coming_slot(now.wall).map(|slot| format!("; the next slot is {slot:.0}")));
            let waited = pod.waiting_slot(now.wall).map(|slot| now.wall.duration_since(slot).unsigned_abs());
            text.extend(waited.map(|waited| format!("; a slot has been waiting for {}", show(waited))));
        }
        let status = self.schedule_status(process, now);
        let last_success = status.as_ref().and_then(|status| status.last_success);
        let ago = last_success.map(|at| now.wall.duration_since(at).try_into().unwrap_or_default());
        text.extend(ago.map(|ago| format!("; it last succeeded {} ago", show(ago))));

        let mut notes = vec![("Schedule", text)];
        if let Some(slot) = pod.record.missed {
            let cause = pod.record.missed_cause.as_deref().unwrap_or("the deadline passed");
            let which = match status.map_or(0, |status| status.missed) {
                0 => "Its pod has missed the slot".to_owned(),
                1 => "It has missed 1 slot, that".to_owned(),
                count => format!("It has missed {count} slots, the last being that"),
            };
            notes.push(("Missed", format!("{which} of {slot:.0}: {cause}.")));
        }
        notes
    }
}
