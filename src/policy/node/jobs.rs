//! What the replicas of a pod with `parallelism` share: their limits, and their turns.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::census::Mark;
use super::pod::Pod;
use crate::policy::model::Stage;
use crate::spec::{Name, Replication, base_name};

#[derive(Default)]
pub(super) struct Jobs {
    /// What each replica was last seen to add to its job.
    shares: BTreeMap<Name, Share>,
    jobs: BTreeMap<JobKey, Job>,
    /// Turns are shared by all of a pod's replicas, whichever slot each is in.
    turns: BTreeMap<Name, Turns>,
}

/// The name of a pod without its index, and the slot if it has a schedule.
type JobKey = (Name, Option<Timestamp>);

struct Share {
    job: JobKey,
    failures: u64,
}

#[derive(Default)]
struct Job {
    replicas: usize,
    failures: u64,
    ruled_out: BTreeSet<Name>,
    /// The replicas that have to be told if the job fails.
    at_work: BTreeSet<Name>,
    /// The replicas of a work queue that have succeeded, and so have found it empty.
    succeeded: BTreeSet<Name>,
    /// The replicas of a work queue that have to be told if it is empty.
    relaunching: BTreeSet<Name>,
}

#[derive(Default)]
struct Turns {
    taken: BTreeSet<Name>,
    wanted: BTreeSet<Name>,
}

impl Jobs {
    pub fn note(&mut self, name: &Name, pod: &Pod) {
        if pod.spec.parallelism.is_none() {
            return;
        }
        self.withdraw(name);
        let (base, stage) = (Name::from(base_name(name)), pod.record.stage);
        let turns = self.turns.entry(base.clone()).or_default();
        let is_fresh = stage == Stage::Relaunching { fresh: true };
        set_membership(&mut turns.taken, name, !is_fresh && stage != Stage::Resting);
        set_membership(&mut turns.wanted, name, is_fresh && !pod.census.has(Mark::Live));

        let slot = pod.spec.schedule.as_ref().map(|_| pod.record.job_slot.unwrap_or(pod.record.settled_to));
        let share = Share { job: (base, slot), failures: pod.census.failures() };
        let job = self.jobs.entry(share.job.clone()).or_default();
        job.replicas += 1;
        job.failures += share.failures;
        set_membership(&mut job.ruled_out, name, pod.census.has(Mark::RuledOut));
        set_membership(&mut job.at_work, name, matches!(stage, Stage::Up | Stage::Relaunching { .. }));
        if pod.spec.replication == Replication::WorkQueue {
            let has_succeeded = !pod.census.has(Mark::UnfinishedMain) && !pod.census.has(Mark::FailedMain);
            set_membership(&mut job.succeeded, name, has_succeeded && pod.census.has(Mark::LaunchableMain));
            set_membership(&mut job.relaunching, name, stage == Stage::Relaunching { fresh: false });
        }
        self.shares.insert(name.clone(), share);
    }

    fn withdraw(&mut self, name: &Name) {
        let Some(share) = self.shares.remove(name) else { return };
        let Some(job) = self.jobs.get_mut(&share.job) else { return };
        job.replicas -= 1;
        job.failures -= share.failures;
        job.ruled_out.remove(name);
        job.at_work.remove(name);
        job.succeeded.remove(name);
        job.relaunching.remove(name);
        if job.replicas == 0 {
            self.jobs.remove(&share.job);
        }
    }

    fn job_of(&self, name: &Name) -> Option<&Job> {
        self.jobs.get(&self.shares.get(name)?.job)
    }

    /// The crashes of all the replicas, if the pod is part of a job.
    pub fn failures(&self, name: &Name) -> Option<u64> {
        Some(self.job_of(name)?.failures)
    }

    pub fn is_ruled_out_by_another(&self, name: &Name) -> bool {
        self.job_of(name).is_some_and(|job| job.ruled_out.iter().any(|other| other != name))
    }

    /// The replicas to wake for a job that has failed. Each is given once, however many of them then fail in turn.
    pub fn take_doomed(&mut self, name: &Name, backoff_limit: Option<u32>) -> BTreeSet<Name> {
        let has_failed = |job: &&mut Job| {
            !job.ruled_out.is_empty() || backoff_limit.is_some_and(|limit| job.failures > u64::from(limit))
        };
        let job = self.shares.get(name).and_then(|share| self.jobs.get_mut(&share.job)).filter(has_failed);
        job.map(|job| std::mem::take(&mut job.at_work)).unwrap_or_default()
    }

    pub fn is_queue_empty(&self, name: &Name) -> bool {
        self.job_of(name).is_some_and(|job| !job.succeeded.is_empty())
    }

    /// The replicas to wake once a work queue is empty.
    pub fn take_relaunching(&mut self, name: &Name) -> BTreeSet<Name> {
        let job = self.shares.get(name).and_then(|share| self.jobs.get_mut(&share.job));
        job.map(|job| std::mem::take(&mut job.relaunching)).unwrap_or_default()
    }

    pub fn turns_taken(&self, name: &Name) -> usize {
        self.turns.get(base_name(name)).map_or(0, |turns| turns.taken.len())
    }

    pub fn next_in_turn(&self, name: &Name) -> Option<&Name> {
        self.turns.get(base_name(name))?.wanted.first()
    }
}

pub(super) fn set_membership(set: &mut BTreeSet<Name>, name: &Name, is_member: bool) {
    if is_member {
        set.insert(name.clone());
    } else {
        set.remove(name);
    }
}
