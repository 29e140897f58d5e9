//! Running each slot of a schedule once, or counting it as missed. This is the one place where wall time decides anything.

use std::time::Duration;

use jiff::Timestamp;

use super::census::Mark;
use super::core::Core;
use super::pod::Pod;
use crate::policy::model::{
    Change, ChangeKind, Counter, Effect, Gate, MissedSlots, Now, Phase, Stage, Time, UnstartedSlot,
};
use crate::policy::process::Process;
use crate::spec::{Name, Overlap, Schedule};

/// The wall clock may be set at any moment, so a wait for a slot is cut into pieces this long.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// A clock that goes back further than this was wrong before, and the slots that it settled are due again.
const LARGEST_CLOCK_CORRECTION: Duration = Duration::from_secs(86_400);

fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// The first moment at which the slot is too late to start.
fn expiry(schedule: &Schedule, slot: Timestamp) -> Option<Timestamp> {
    slot.checked_add(schedule.deadline?.saturating_add(Duration::from_nanos(1))).ok()
}

fn is_late(schedule: &Schedule, slot: Timestamp, wall: Timestamp) -> bool {
    expiry(schedule, slot).is_some_and(|expiry| expiry <= wall)
}

impl Pod {
    /// The first slot that has yet to come.
    pub(crate) fn coming_slot(&self, wall: Timestamp) -> Option<Timestamp> {
        self.next_slot.filter(|next| *next > wall).or_else(|| self.spec.schedule.as_ref()?.after(wall))
    }

    /// The oldest slot that has come, and may still be run: it waits behind `after`, or for the job before it.
    pub(crate) fn waiting_slot(&self, wall: Timestamp) -> Option<Timestamp> {
        self.slot_behind_after().map(|(slot, _)| slot).or(self.next_slot.filter(|next| *next <= wall))
    }

    /// How long ago the oldest slot came that has had no job, if no job has run since.
    pub(crate) fn overdue(&self, wall: Timestamp) -> Duration {
        self.record.missed_since.or(self.waiting_slot(wall)).map_or(Duration::ZERO, |slot| between(slot, wall))
    }

    fn slot_behind_after(&self) -> Option<(Timestamp, &Name)> {
        let UnstartedSlot { slot, behind } = self.record.unstarted.as_ref()?;
        Some((*slot, behind.as_ref()?))
    }

    /// A slot that waits is missed at its deadline or at the next slot, whether or not anything else wakes the pod.
    pub(super) fn next_slot_check(&self, now: Now) -> Option<Time> {
        let schedule = self.spec.schedule.as_ref()?;
        let expiry = self.waiting_slot(now.wall).and_then(|slot| expiry(schedule, slot));
        let next = expiry.filter(|expiry| *expiry > now.wall).into_iter().chain(self.coming_slot(now.wall)).min()?;
        Some(now.time + between(now.wall, next).min(CLOCK_CHECK_INTERVAL))
    }
}

impl Core {
    /// Takes one step with the slots that have come. Each step changes the pod's record, which wakes the pod again.
    pub(super) fn run_due_slot(&mut self, name: &Name) {
        let (Some(pod), wall) = (self.pod(name), self.now.wall) else { return };
        let Some(schedule) = &pod.spec.schedule else { return };
        if between(wall, pod.record.settled_to) > LARGEST_CLOCK_CORRECTION {
            return self.update_pod(name, |record| {
                (record.settled_to, record.unstarted, record.missed_since) = (wall, None, None)
            });
        }
        let due = pod.next_slot.filter(|next| *next <= wall);
        if let Some((slot, other)) = pod.slot_behind_after() {
            let is_late = is_late(schedule, slot, wall);
            if is_late || due.is_some() {
                let cause = format!("{} while it waited for {other}", how_missed(is_late));
                self.give_up_job(name, MissedSlots::one(slot, cause));
            }
            return;
        }
        let Some(first) = due else { return };
        let (is_resting, is_suspended) = (pod.record.stage == Stage::Resting, !self.relations.scheduled.contains(name));
        let cause = |is_late, count| {
            let wait = if is_suspended {
                "it was quarantined"
            } else if is_resting || count > 1 {
                // A daemon that runs deals with each slot when the next comes, or sooner.
                "the daemon was down or held up, or the clock jumped"
            } else {
                "the job before it was still running"
            };
            format!("{} while {wait}", how_missed(is_late))
        };
        // Of several slots that are due, only the latest runs.
        let slot = first.max(schedule.latest(wall).unwrap_or(first));
        if first < slot {
            let last = first.max(schedule.latest(slot - Duration::from_secs(1)).unwrap_or(first));
            let count = schedule.count(first, last);
            self.miss(name, MissedSlots { count, first, last, cause: cause(false, count) });
        } else if is_late(schedule, slot, wall) {
            self.miss(name, MissedSlots::one(slot, cause(true, 1)));
        } else if is_suspended {
            self.miss(name, MissedSlots::one(slot, "it was quarantined".to_owned()));
        } else if is_resting || schedule.overlap == Overlap::Replace {
            self.begin_slot(name, slot);
        }
    }

    fn begin_slot(&mut self, name: &Name, slot: Timestamp) {
        if let Some(replaced) = self.pod(name).and_then(|pod| pod.record.unstarted.as_ref()) {
            let cause = format!("{} before its job could start", how_missed(false));
            self.miss(name, MissedSlots::one(replaced.slot, cause));
        }
        let missed_since = self.pod(name).and_then(|pod| pod.record.missed_since);
        self.update_pod(name, |record| record.settled_to = slot);
        self.begin_job(name);
        self.update_pod(name, |record| {
            (record.unstarted, record.missed_since) = (Some(UnstartedSlot { slot, behind: None }), missed_since)
        });
    }

    /// Notes whether the slot's job has had a run by now, or else whether `after` holds it up.
    pub(super) fn follow_unstarted_slot(&mut self, name: &Name) {
        let Some(pod) = self.pod(name) else { return };
        let is_stopped = || !self.mains(&pod.spec).any(Process::is_expected_in_slots);
        if pod.record.missed_since.is_some() && is_stopped() {
            return self.update_pod(name, |record| (record.unstarted, record.missed_since) = (None, None));
        }
        let Some(UnstartedSlot { slot, behind: before }) = pod.record.unstarted.clone() else { return };
        match pod.record.stage {
            Stage::Relaunching { .. } => {}
            Stage::Resting | Stage::Finishing { .. } => self.update_pod(name, |record| record.unstarted = None),
            Stage::Up if pod.census.has(Mark::Live) => {
                self.update_pod(name, |record| (record.unstarted, record.missed_since) = (None, None))
            }
            Stage::Up => {
                let mut behind = before.clone();
                for member in self.members(&pod.spec) {
                    let Phase::Pending { gate, .. } = &member.record.phase else { continue };
                    match gate {
                        Gate::Behind { other, is_step: false, .. } => behind = Some(other.clone()),
                        // These gates come after that of `after`, so the job is under way.
                        Gate::Trial | Gate::Image { .. } | Gate::Lease | Gate::Budget => {
                            behind = None;
                            break;
                        }
                        Gate::Behind { .. }
                        | Gate::Open
                        | Gate::Shutdown
                        | Gate::Removals
                        | Gate::Relaunch
                        | Gate::Turn
                        | Gate::Schedule => {}
                    }
                }
                if behind != before {
                    self.update_pod(name, |record| record.unstarted = Some(UnstartedSlot { slot, behind }));
                }
            }
        }
    }

    /// Puts a pod whose job has had no run back to rest.
    fn give_up_job(&mut self, name: &Name, missed: MissedSlots) {
        let Some(spec) = self.pod(name).map(|pod| pod.spec.clone()) else { return };
        self.miss(name, missed);
        self.update_pod(name, |record| (record.stage, record.unstarted) = (Stage::Resting, None));
        self.pass_turn_on(name, &spec);
    }

    /// Settles slots that have had no job. The counts are stored in the same commit, so each slot counts once.
    fn miss(&mut self, name: &Name, missed: MissedSlots) {
        let Some(pod) = self.pod(name) else { return };
        let expected = self.mains(&pod.spec).filter(|main| main.is_expected_in_slots());
        let expected: Vec<Name> = expected.map(|main| main.name.clone()).collect();
        self.update_pod(name, |record| {
            record.settled_to = record.settled_to.max(missed.last);
            if !expected.is_empty() {
                (record.missed, record.missed_cause) = (Some(missed.last), Some(missed.cause.clone()));
                record.missed_since.get_or_insert(missed.first);
            }
        });
        for main in &expected {
            self.update(main, |process, context| {
                process.record.counters.add(Counter::MissedSlots, missed.count);
                let change = process.as_change(ChangeKind::Changed, context.now);
                context.effects.push(Effect::Announce(Change { missed: Some(Box::new(missed.clone())), ..change }));
            });
        }
    }
}

fn how_missed(is_late: bool) -> &'static str {
    if is_late { "the deadline passed" } else { "superseded by a later slot" }
}
