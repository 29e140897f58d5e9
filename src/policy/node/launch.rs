//! Launching a pod's members in order, launching them again, and ending them together.

use super::census::Mark;
use super::core::Core;
use super::pod::Pod;
use crate::policy::model::{Action, AfterStop, Cause, Decider, Effect, Phase, PodRecord, Reason, Stage};
use crate::policy::process::{Launch, Process};
use crate::spec::duration::show;
use crate::spec::{Name, PodSpec};

impl Core {
    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.get(name)
    }

    pub(crate) fn pod_of(&self, process: &Process) -> Option<&Pod> {
        self.pod(process.pod_name()?)
    }

    /// The members of a pod keep their order among themselves, so a restart waits only for what is outside it.
    pub(super) fn is_outside_pod(&self, other: &Name, of: &Process) -> bool {
        self.process(other).is_some_and(|other| of.pod_name().is_none() || of.pod_name() != other.pod_name())
    }

    pub(super) fn members<'a>(&'a self, pod: &'a PodSpec) -> impl Iterator<Item = &'a Process> {
        pod.members().filter_map(|name| self.process(name))
    }

    pub(super) fn mains<'a>(&'a self, pod: &'a PodSpec) -> impl Iterator<Item = &'a Process> {
        pod.main.iter().filter_map(|name| self.process(name))
    }

    /// The one way to change a pod's record.
    pub(super) fn update_pod(&mut self, name: &Name, change: impl FnOnce(&mut PodRecord)) {
        let Some(pod) = self.pods.get_mut(name).filter(|_| !cfg!(run_only)) else { return };
        change(&mut pod.record);
        pod.is_outdated &= pod.record.stage == Stage::Up;
        pod.next_slot = pod.spec.schedule.as_ref().and_then(|schedule| schedule.after(pod.record.settled_to));
        self.relations.note_pod(name, pod);
        self.effects.push(Effect::StorePod(name.clone()));
        self.index.woken_pods.insert(name.clone());
        self.index.woken.extend(pod.spec.members().cloned());
    }

    fn set_stage(&mut self, name: &Name, stage: Stage) {
        self.update_pod(name, |record| record.stage = stage);
    }

    /// Moves a pod to its next stage, if it is time to. A change of stage wakes the pod again.
    pub(super) fn reconcile_pod(&mut self, name: &Name) {
        self.follow_unstarted_slot(name);
        self.carry_out_pending_relaunch(name);
        let Some(pod) = self.pods.get(name) else { return };
        // A job that has woken its replicas has forgotten them, and this one may yet go on.
        self.relations.note_pod(name, pod);
        let (spec, has_no_runs) = (pod.spec.clone(), !pod.census.has(Mark::Live));
        let may_launch = self.node.shutdown.is_none();
        match pod.record.stage {
            Stage::Up => {
                for step in pod.members_with(Mark::JustPassed) {
                    self.update(&step, |step, _| step.record.in_launch.passed = true);
                }
                if let Some(stage) = self.next_stage(name) {
                    self.set_stage(name, stage);
                }
            }
            Stage::Relaunching { fresh } => {
                let is_due = if fresh { self.has_turn(name, &spec) } else { !pod.census.has(Mark::BacksOff) };
                for member in pod.members_with(Mark::GoesOn) {
                    self.update(&member, |process, context| {
                        process.stop(Reason::PodRestart, AfterStop::Start(Cause::Launch), context)
                    });
                }
                if let Some(stage) = self.overrun(name) {
                    self.set_stage(name, stage);
                } else if !fresh && self.relations.jobs.is_queue_empty(name) {
                    self.set_stage(name, Stage::Finishing { succeeded: true, by: Decider::Pod });
                } else if has_no_runs && may_launch && is_due {
                    self.launch(name, if fresh { Launch::Fresh } else { Launch::Again });
                    self.pass_turn_on(name, &spec);
                }
            }
            Stage::Finishing { succeeded, by } => {
                self.finish_members(&pod.members_with(Mark::Unsettled), &spec, succeeded, by);
                if has_no_runs {
                    self.set_stage(name, Stage::Resting);
                    if succeeded {
                        self.index.woken_pods.extend(self.relations.jobs.take_relaunching(name));
                    } else {
                        self.index.woken_pods.extend(self.relations.jobs.take_doomed(name, spec.backoff_limit));
                    }
                    self.pass_turn_on(name, &spec);
                    self.effects.push(Effect::Act(Action::EndLaunch(name.clone())));
                }
            }
            Stage::Resting => {
                if pod.census.has(Mark::Pending) && may_launch && spec.schedule.is_none() {
                    self.begin_job(name);
                }
            }
        }
        // A slot is looked at only once the pod has come to rest or is really still at work.
        if may_launch && !self.index.woken_pods.contains(name) {
            self.run_due_slot(name);
        }
        self.set_wake(name);
    }

    /// The stage that ends the job, if it has used up its retries or its time.
    fn overrun(&self, name: &Name) -> Option<Stage> {
        let Pod { spec, record, .. } = self.pod(name)?;
        let failed = |by| Some(Stage::Finishing { succeeded: false, by });
        if spec.backoff_limit.is_some_and(|limit| self.job_failures(name) > u64::from(limit)) {
            failed(Decider::BackoffLimit)
        } else if self.relations.jobs.is_ruled_out_by_another(name) {
            failed(Decider::Pod)
        } else if spec.timeout.is_some_and(|timeout| self.now.time >= record.began + timeout) {
            failed(Decider::Deadline)
        } else {
            None
        }
    }

    /// The crashes of this pod, and of the replicas that share its limits.
    pub(crate) fn job_failures(&self, name: &Name) -> u64 {
        self.relations.jobs.failures(name).or_else(|| Some(self.pod(name)?.census.failures())).unwrap_or_default()
    }

    fn has_turn(&self, name: &Name, pod: &PodSpec) -> bool {
        pod.parallelism.is_none_or(|most| self.relations.jobs.turns_taken(name) < most as usize)
    }

    /// Wakes the next replica if there is room for it. That one does the same, until the room is used up.
    pub(super) fn pass_turn_on(&mut self, name: &Name, pod: &PodSpec) {
        if self.has_turn(name, pod) {
            self.index.woken_pods.extend(self.relations.jobs.next_in_turn(name).cloned());
        }
    }

    /// Arranges for the pod to be launched with new limits, once whatever is left of it has been stopped.
    pub(super) fn begin_job(&mut self, name: &Name) {
        let (Some(spec), now) = (self.pod(name).map(|pod| pod.spec.clone()), self.now.time) else { return };
        self.update_pod(name, |record| {
            (record.stage, record.began) = (Stage::Relaunching { fresh: true }, now);
            record.job_slot = spec.schedule.as_ref().map(|_| record.settled_to);
            (record.unstarted, record.missed_since) = (None, None);
        });
        for member in spec.members() {
            self.update(member, |member, _| member.join_launch(Launch::Fresh, now));
        }
    }

    fn next_stage(&self, name: &Name) -> Option<Stage> {
        let census = &self.pod(name)?.census;
        let is_done = !census.has(Mark::UnfinishedMain);
        if is_done || census.has(Mark::BlocksLaunch) {
            return Some(Stage::Finishing { succeeded: is_done && !census.has(Mark::FailedMain), by: Decider::Pod });
        }
        self.overrun(name).or(census.has(Mark::WantsRelaunch).then_some(Stage::Relaunching { fresh: false }))
    }

    fn finish_members(&mut self, members: &[Name], pod: &PodSpec, succeeded: bool, by: Decider) {
        for name in members {
            self.update(name, |member, context| {
                let reason = if by == Decider::Deadline { Reason::Timeout } else { Reason::Shutdown };
                member.stop(reason, AfterStop::Finish { succeeded, by }, context);
                match member.run_mut().and_then(|run| run.ending.as_deref_mut()) {
                    Some(ending) if by == Decider::Deadline => {
                        ending.message =
                            pod.timeout.map(|limit| format!("its pod ran for longer than {}", show(limit)));
                    }
                    Some(_) => {}
                    None => member.record.phase = Phase::Done { succeeded, by },
                }
            });
        }
    }

    fn launch(&mut self, name: &Name, launch: Launch) {
        let (Some(spec), now) = (self.pod(name).map(|pod| pod.spec.clone()), self.now.time) else { return };
        // A new daemon's launch comes before its processes have their fingerprints, so its reload fills these in.
        let init_steps = (launch != Launch::Resumed).then(|| self.init_fingerprints(&spec));
        self.update_pod(name, |record| {
            (record.stage, record.launch) = (Stage::Up, record.launch + 1);
            (record.init_steps, record.spared) = (init_steps, None);
        });
        self.effects.push(Effect::Act(Action::EndLaunch(name.clone())));
        for member in spec.members() {
            self.update(member, |member, _| member.join_launch(launch, now));
        }
    }

    fn set_wake(&mut self, name: &Name) {
        let Some(pod) = self.pods.get_mut(name) else { return };
        let is_active = matches!(pod.record.stage, Stage::Up | Stage::Relaunching { .. });
        let deadline = pod.spec.timeout.filter(|_| is_active).map(|timeout| pod.record.began + timeout);
        let wake = deadline.into_iter().chain(pod.next_slot_check(self.now)).filter(|wake| *wake > self.now.time).min();
        if let Some(before) = std::mem::replace(&mut pod.wake, wake) {
            self.index.pod_timers.remove(&(before, name.clone()));
        }
        self.index.pod_timers.extend(wake.map(|wake| (wake, name.clone())));
    }

    /// Brings the pods in line with the spec. Their processes have been configured already.
    pub(super) fn configure_pods(&mut self) {
        if cfg!(run_only) {
            return;
        }
        let (spec, now) = (self.spec.clone(), self.now);
        for (name, pod) in self.pods.extract_if(.., |name, _| !spec.pods.contains_key(name)) {
            if let Some(wake) = pod.wake {
                self.index.pod_timers.remove(&(wake, name.clone()));
            }
            self.effects.push(Effect::StorePod(name));
        }
        for (name, settings) in &spec.pods {
            let waits = settings.schedule.is_some() || settings.parallelism.is_some();
            let is_up = !waits || self.members(settings).any(|member| member.run().is_some());
            let stage = if is_up { Stage::Up } else { Stage::Resting };
            let record = PodRecord { stage, launch: u64::from(is_up), began: now.time, ..PodRecord::default() };
            self.pods.entry(name.clone()).or_insert_with(|| Pod::new(settings.clone(), record)).spec = settings.clone();
            let schedule =
                settings.schedule.as_ref().map(|schedule| format!("{} {}", schedule.cron.text, schedule.zone_name()));
            let init_steps = self.init_fingerprints(settings);
            self.update_pod(name, |record| {
                record.init_steps.get_or_insert(init_steps);
                // A new schedule has missed nothing.
                if Some(&record.schedule) != schedule.as_ref() {
                    (record.schedule, record.settled_to) =
                        (schedule.unwrap_or_default(), record.settled_to.max(now.wall));
                    (record.unstarted, record.missed_since) = (None, None);
                }
            });
        }
    }

    /// A new daemon has none of the last one's pod directories, so whatever is to go on begins with its init steps.
    pub(super) fn resume_pods(&mut self) {
        for (name, Pod { spec, record, .. }) in self.pods.clone() {
            let is_essential = self.members(&spec).any(|member| member.spec.essential);
            let runs_again = spec.schedule.is_none()
                && self.mains(&spec).any(Process::runs_again)
                && (is_essential || !self.members(&spec).any(Process::stays_at_limit));
            match record.stage {
                Stage::Up => self.launch(&name, Launch::Resumed),
                Stage::Resting | Stage::Finishing { .. } if runs_again => self.begin_job(&name),
                Stage::Resting | Stage::Finishing { .. } | Stage::Relaunching { .. } => {}
            }
        }
    }
}
