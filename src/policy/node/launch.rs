//! Launching a pod's members in order, launching them again, and ending them together.

use super::core::Core;
use super::pod::Pod;
use crate::policy::model::{Action, Cause, Decider, Effect, Phase, PodRecord, Reason, Stage, State, Then};
use crate::policy::process::{Launch, Process};
use crate::spec::duration::show;
use crate::spec::{Name, PodSpec, Role, instances, split_replica};

impl Core {
    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.get(name)
    }

    pub(crate) fn pod_of(&self, process: &Process) -> Option<&Pod> {
        self.pod(&process.spec.pod.as_ref()?.pod)
    }

    pub(super) fn members<'a>(&'a self, pod: &'a PodSpec) -> impl Iterator<Item = &'a Process> {
        pod.members().filter_map(|name| self.process(name))
    }

    pub(super) fn mains<'a>(&'a self, pod: &'a PodSpec) -> impl Iterator<Item = &'a Process> {
        pod.main.iter().filter_map(|name| self.process(name))
    }

    /// The one way to change a pod's record.
    pub(super) fn update_pod(&mut self, name: &Name, change: impl FnOnce(&mut PodRecord)) {
        let Some(pod) = self.pods.get_mut(name) else { return };
        change(&mut pod.record);
        pod.next_slot = pod.spec.schedule.as_ref().and_then(|schedule| schedule.after(pod.record.settled_to));
        self.effects.push(Effect::StorePod(name.clone()));
        self.index.woken_pods.insert(name.clone());
        self.index.woken.extend(pod.spec.members().cloned());
    }

    fn set_stage(&mut self, name: &Name, stage: Stage) {
        self.update_pod(name, |record| record.stage = stage);
    }

    /// Moves a pod to its next stage, if it is time to. A change of stage wakes the pod again.
    pub(super) fn reconcile_pod(&mut self, name: &Name) {
        let Some(Pod { spec, record, .. }) = self.pod(name).cloned() else { return };
        let has_no_runs = self.members(&spec).all(|member| member.run().is_none());
        let may_launch = self.node.shutdown.is_none();
        match record.stage {
            Stage::Up => {
                self.pass_steps(&spec);
                if let Some(stage) = self.next_stage(name, &spec, &record) {
                    self.set_stage(name, stage);
                }
            }
            Stage::Relaunching { fresh } => {
                for member in spec.members() {
                    if self.process(member).is_some_and(|process| process.run().is_some_and(|run| run.ending.is_none()))
                    {
                        self.update(member, |process, context| {
                            process.stop(Reason::PodRestart, Then::Start(Cause::Launch), context)
                        });
                    }
                }
                let is_backing_off = |member: &Process| {
                    member.record.in_launch.wants_relaunch
                        && matches!(member.record.phase, Phase::Waiting { .. } | Phase::Held)
                };
                if let Some(stage) = self.overrun(name, &spec, &record) {
                    self.set_stage(name, stage);
                } else if has_no_runs
                    && may_launch
                    && if fresh { self.has_turn(name, &spec) } else { !self.members(&spec).any(is_backing_off) }
                {
                    self.launch(name, if fresh { Launch::Fresh } else { Launch::Again });
                }
            }
            Stage::Finishing { succeeded, by } => {
                self.finish_members(&spec, succeeded, by);
                if has_no_runs {
                    self.set_stage(name, Stage::Resting);
                    // A failure may end the whole job, and a success makes room for one more.
                    let others = self
                        .job(name)
                        .filter(|(_, pod)| !succeeded || pod.record.stage == Stage::Relaunching { fresh: true });
                    let others: Vec<Name> =
                        others.take(if succeeded { 1 } else { usize::MAX }).map(|(name, _)| name.clone()).collect();
                    self.index.woken_pods.extend(others);
                    self.effects.push(Effect::Act(Action::EndLaunch(name.clone())));
                }
            }
            Stage::Resting => {
                let is_wanted = self.members(&spec).any(|member| matches!(member.record.phase, Phase::Pending { .. }));
                if is_wanted && may_launch && spec.schedule.is_none() {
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

    fn pass_steps(&mut self, pod: &PodSpec) {
        for step in &pod.steps {
            if self.process(step).is_some_and(|step| !step.record.in_launch.passed && step.has_passed()) {
                self.update(step, |step, _| step.record.in_launch.passed = true);
                self.index.woken.extend(pod.members().cloned());
            }
        }
    }

    /// The stage that ends the job, if it has used up its retries or its time.
    fn overrun(&self, name: &Name, pod: &PodSpec, record: &PodRecord) -> Option<Stage> {
        let failed = |by| Some(Stage::Finishing { succeeded: false, by });
        let is_ruled_out =
            |process: &Process| process.record.phase == Phase::Done { succeeded: false, by: Decider::Rule };
        if pod.backoff_limit.is_some_and(|limit| self.job_failures(name) > u64::from(limit)) {
            failed(Decider::BackoffLimit)
        } else if pod.parallelism.is_some()
            && self
                .job(name)
                .filter(|(other, _)| *other != name)
                .any(|(_, other)| self.members(&other.spec).any(is_ruled_out))
        {
            failed(Decider::Pod)
        } else if pod.timeout.is_some_and(|timeout| self.now.time >= record.began + timeout) {
            failed(Decider::Deadline)
        } else {
            None
        }
    }

    /// The pods that share this one's limits, itself among them.
    fn job(&self, name: &Name) -> impl Iterator<Item = (&Name, &Pod)> + use<'_> {
        let own = self.pod(name);
        let (base_name, _) = split_replica(name);
        let is_shared = own.is_some_and(|pod| pod.spec.parallelism.is_some());
        let pods = instances(&self.pods, if is_shared { base_name } else { name });
        pods.filter(move |(_, pod)| {
            pod.spec.schedule.is_none() || own.is_some_and(|own| own.record.settled_to == pod.record.settled_to)
        })
    }

    pub(crate) fn job_failures(&self, name: &Name) -> u64 {
        self.job(name)
            .flat_map(|(_, pod)| self.members(&pod.spec))
            .map(|member| u64::from(member.record.tally.pod_failures))
            .sum()
    }

    fn has_turn(&self, name: &Name, pod: &PodSpec) -> bool {
        let is_active =
            |(_, pod): &(&Name, &Pod)| !matches!(pod.record.stage, Stage::Resting | Stage::Relaunching { fresh: true });
        let (base_name, _) = split_replica(name);
        pod.parallelism.is_none_or(|most| instances(&self.pods, base_name).filter(is_active).count() < most as usize)
    }

    /// Arranges for the pod to be launched with new limits, once whatever is left of it has been stopped.
    pub(super) fn begin_job(&mut self, name: &Name) {
        let (Some(spec), now) = (self.pod(name).map(|pod| pod.spec.clone()), self.now.time) else { return };
        self.update_pod(name, |record| (record.stage, record.began) = (Stage::Relaunching { fresh: true }, now));
        for member in spec.members() {
            self.update(member, |member, _| member.join_launch(Launch::Fresh, now));
        }
    }

    fn next_stage(&self, name: &Name, pod: &PodSpec, record: &PodRecord) -> Option<Stage> {
        let is_over = |main: &Process| main.state().is_final() || (pod.schedule.is_some() && main.is_set_aside());
        let blocks_launch = |member: &Process| {
            member.role() != Some(Role::Main) && member.state() == State::Failed && !member.record.in_launch.passed
        };
        let wants_relaunch = |member: &Process| member.record.in_launch.wants_relaunch && !member.state().is_final();
        let is_done = self.mains(pod).all(is_over);
        if is_done || self.members(pod).any(blocks_launch) {
            let succeeded = is_done && self.mains(pod).all(|main| main.state() != State::Failed);
            return Some(Stage::Finishing { succeeded, by: Decider::Pod });
        }
        let relaunch = self.members(pod).any(wants_relaunch).then_some(Stage::Relaunching { fresh: false });
        self.overrun(name, pod, record).or(relaunch)
    }

    fn finish_members(&mut self, pod: &PodSpec, succeeded: bool, by: Decider) {
        for name in pod.members() {
            let is_settled =
                |process: &Process| process.ending().is_some() || process.state().is_final() || process.is_set_aside();
            if self.process(name).is_none_or(is_settled) {
                continue;
            }
            self.update(name, |member, context| {
                let reason = if by == Decider::Deadline { Reason::Timeout } else { Reason::Shutdown };
                member.stop(reason, Then::Finish { succeeded, by }, context);
                match member.run_mut().and_then(|run| run.ending.as_mut()) {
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
        self.update_pod(name, |record| (record.stage, record.launch) = (Stage::Up, record.launch + 1));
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
            self.update_pod(name, |record| {
                // A new schedule has missed nothing.
                if Some(&record.schedule) != schedule.as_ref() {
                    (record.schedule, record.settled_to) =
                        (schedule.unwrap_or_default(), record.settled_to.max(now.wall));
                }
            });
        }
    }

    /// A new daemon has none of the last one's pod directories, so whatever is to go on begins with its init steps.
    pub(super) fn resume_pods(&mut self) {
        for (name, Pod { spec, record, .. }) in self.pods.clone() {
            let at_limit = |process: &Process| matches!(process.record.phase, Phase::Done { by, .. } if by.is_limit());
            let is_essential = self.members(&spec).any(|member| member.spec.essential);
            let runs_again = spec.schedule.is_none()
                && self.mains(&spec).any(Process::runs_again)
                && (is_essential || !self.members(&spec).any(at_limit));
            match record.stage {
                Stage::Up => self.launch(&name, Launch::Resumed),
                Stage::Resting | Stage::Finishing { .. } if runs_again => self.begin_job(&name),
                Stage::Resting | Stage::Finishing { .. } | Stage::Relaunching { .. } => {}
            }
        }
    }
}
