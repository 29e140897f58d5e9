//! What a pod needs to know of its members, kept up to date so that no event has to ask them all.

use std::collections::BTreeSet;

use crate::policy::model::{Decider, Phase, State};
use crate::policy::process::Process;
use crate::spec::{PodSpec, Role};

/// Something that is true of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    Live,
    /// The member has a run that nobody has asked to end.
    GoesOn,
    Pending,
    /// The member is a step that those after it still wait for.
    Unpassed,
    /// The member is such a step, and an init step, which not even an operator can go round.
    UnpassedInit,
    PendingMain,
    AwaitsRelaunch,
    AwaitsNextImage,
    /// The member is a step that has passed, and its record does not say so yet.
    JustPassed,
    /// The member is a step that has failed before it passed.
    BlocksLaunch,
    WantsRelaunch,
    /// The member wants a relaunch, once its wait is over.
    BacksOff,
    /// A rule has failed the member, and so the whole job.
    RuledOut,
    /// The end of the pod would have to stop the member, or make it final.
    Unsettled,
    UnfinishedMain,
    FailedMain,
    /// The member is a main process that a slot would start.
    LaunchableMain,
    /// The member is a main process that the next replica of a StatefulSet would wait for.
    UnreadyMain,
    /// The member has been started at some time.
    HasRun,
}

/// A member is known by its place in [`PodSpec::members`].
#[derive(Clone, Debug, Default)]
pub(super) struct Census {
    marks: BTreeSet<(Mark, usize)>,
    failures_by_place: Vec<u32>,
    failures: u64,
}

impl Census {
    pub fn note(&mut self, pod: &PodSpec, place: usize, member: &Process) {
        let (state, record) = (member.state(), &member.record);
        let is_main = member.role() == Some(Role::Main);
        let is_unpassed = !is_main && !record.in_launch.passed;
        let is_over = state.is_final() || (pod.schedule.is_some() && member.is_set_aside());
        let wants_relaunch = record.in_launch.wants_relaunch;
        let marks = [
            (Mark::Live, member.run().is_some()),
            (Mark::GoesOn, member.goes_on()),
            (Mark::Pending, matches!(record.phase, Phase::Pending { .. })),
            (Mark::Unpassed, is_unpassed),
            (Mark::UnpassedInit, is_unpassed && member.role() == Some(Role::Init)),
            (Mark::PendingMain, is_main && matches!(record.phase, Phase::Pending { .. })),
            (Mark::AwaitsRelaunch, record.in_launch.pending_relaunch.is_some()),
            (Mark::AwaitsNextImage, member.awaits_next_image()),
            (Mark::JustPassed, is_unpassed && member.has_passed()),
            (Mark::BlocksLaunch, is_unpassed && state == State::Failed),
            (Mark::WantsRelaunch, wants_relaunch && !state.is_final()),
            (Mark::BacksOff, wants_relaunch && matches!(record.phase, Phase::Waiting { .. } | Phase::Held)),
            (Mark::RuledOut, record.phase == Phase::Done { succeeded: false, by: Decider::Rule }),
            (Mark::Unsettled, member.ending().is_none() && !state.is_final() && !member.is_set_aside()),
            (Mark::UnfinishedMain, is_main && !is_over),
            (Mark::FailedMain, is_main && state == State::Failed),
            (Mark::LaunchableMain, is_main && !member.is_set_aside()),
            (Mark::UnreadyMain, is_main && !member.is_ready() && !member.works_without_readiness()),
            (Mark::HasRun, record.runs > 0),
        ];
        for (mark, is_true) in marks {
            if is_true {
                self.marks.insert((mark, place));
            } else {
                self.marks.remove(&(mark, place));
            }
        }
        self.failures_by_place.resize(pod.steps.len() + pod.main.len(), 0);
        let before = std::mem::replace(&mut self.failures_by_place[place], record.tally.pod_failures);
        self.failures = self.failures - u64::from(before) + u64::from(record.tally.pod_failures);
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.places(mark).next().is_some()
    }

    pub fn places(&self, mark: Mark) -> impl Iterator<Item = usize> {
        self.marks.range((mark, 0)..(mark, usize::MAX)).map(|(_, place)| *place)
    }

    pub fn last_before(&self, mark: Mark, place: usize) -> Option<usize> {
        self.marks.range((mark, 0)..(mark, place)).next_back().map(|(_, place)| *place)
    }

    /// The crashes that count towards the pod's `backoff_limit`.
    pub fn failures(&self) -> u64 {
        self.failures
    }
}
