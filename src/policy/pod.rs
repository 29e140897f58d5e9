//! Launching a pod's members in order, launching them again, and ending them together.

use std::sync::Arc;

use jiff::Timestamp;

use super::Core;
use super::event::{Action, Effect};
use super::exit::{Outcome, Reason};
use super::process::Process;
use super::record::{Cause, Decider, InLaunch, Phase, PodRecord, Stage, Then};
use super::status::State;
use super::time::Time;
use super::verdict::{Finished, policy_restarts};
use crate::spec::duration::show;
use crate::spec::{Name, PodSpec, Role, RuleAction, instances, split_replica};

#[derive(Clone, Debug)]
pub struct Pod {
    pub spec: Arc<PodSpec>,
    pub record: PodRecord,
    /// The first slot after those that are settled.
    pub next_slot: Option<Timestamp>,
    pub(super) wake: Option<Time>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Launch {
    /// A new job, with new limits.
    Fresh,
    /// Back-off and limits carry over.
    Again,
    /// The same, by a new daemon, in which a slot's work that is done stays done.
    Resumed,
}

impl Process {
    pub(super) fn role(&self) -> Option<Role> {
        self.spec.pod.as_ref().map(|member| member.role)
    }

    /// Counts an exit for the pod. One that calls for a relaunch restarts the process under any policy.
    pub(super) fn count_for_pod(&mut self, exit: &mut Finished) {
        let Some(member) = &self.spec.pod else { return };
        let in_launch = &mut self.record.in_launch;
        let failed =
            exit.outcome != Outcome::Clean && !matches!(exit.rule, Some(RuleAction::Succeed | RuleAction::Fail));
        in_launch.crashes = in_launch.crashes.saturating_add(u32::from(failed && exit.outcome == Outcome::Crash));
        let is_final =
            matches!(exit.rule, None | Some(RuleAction::Crash)) && !policy_restarts(&self.spec, exit.outcome);
        let is_retried = member.retries_whole && (is_final || exit.rule == Some(RuleAction::RestartUncounted));
        in_launch.wants_relaunch = exit.rule == Some(RuleAction::RestartPod)
            || (failed && (is_retried || member.relaunch_after.is_some_and(|limit| in_launch.crashes >= limit)));
        let is_counted = failed && exit.rule != Some(RuleAction::RestartUncounted);
        if is_counted && (member.role != Role::Sidecar || in_launch.wants_relaunch) {
            self.record.tally.pod_failures = self.record.tally.pod_failures.saturating_add(1);
        }
        if in_launch.wants_relaunch && is_final {
            exit.rule = Some(RuleAction::RestartPod);
        }
    }

    fn has_passed(&self) -> bool {
        self.state() == State::Succeeded || (self.role() == Some(Role::Sidecar) && self.state() == State::Running)
    }

    /// An operator, or quarantine, keeps it out of any launch.
    pub(super) fn is_set_aside(&self) -> bool {
        matches!(self.record.phase, Phase::Stopped | Phase::Dormant | Phase::Quarantined)
    }

    fn join_launch(&mut self, launch: Launch, now: Time) {
        self.record.in_launch = InLaunch::default();
        if launch == Launch::Fresh {
            self.record.tally.clear_counts();
        }
        let is_slots_work = self.spec.is_scheduled() && self.role() == Some(Role::Main);
        let cause = match self.record.phase {
            Phase::Pending { cause, .. } if launch != Launch::Fresh || cause == Cause::Operator => cause,
            Phase::Done { by, .. } if by.is_limit() && launch != Launch::Fresh => return,
            Phase::Done { by, .. } if self.spec.run_once && by != Decider::Pod => return,
            Phase::Done { .. } if launch == Launch::Resumed && is_slots_work => return,
            Phase::Waiting { .. } | Phase::Held if launch != Launch::Fresh => return,
            Phase::Done { .. } | Phase::Pending { .. } | Phase::Waiting { .. } | Phase::Held => Cause::Launch,
            Phase::Live(_) | Phase::Stopped | Phase::Dormant | Phase::Quarantined => return,
        };
        self.record.phase = Phase::pending(cause, now);
    }
}

impl Core {
    pub fn pod(&self, name: &str) -> Option<&Pod> {
        self.pods.get(name)
    }

    pub(super) fn pod_of(&self, process: &Process) -> Option<&Pod> {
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

    pub(super) fn set_stage(&mut self, name: &Name, stage: Stage) {
        self.update_pod(name, |record| record.stage = stage);
    }

    /// Takes a pod one step on, if it is time to. A step wakes it again.
    pub(super) fn tend(&mut self, name: &Name) {
        let Some(Pod { spec, record, .. }) = self.pod(name).cloned() else { return };
        let is_quiet = self.members(&spec).all(|member| member.run().is_none());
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
                    if self.process(member).is_some_and(|it| it.run().is_some_and(|run| run.ending.is_none())) {
                        self.update(member, |it, step| it.stop(Reason::PodRestart, Then::Start(Cause::Launch), step));
                    }
                }
                let is_backing_off = |member: &Process| {
                    member.record.in_launch.wants_relaunch
                        && matches!(member.record.phase, Phase::Waiting { .. } | Phase::Held)
                };
                if let Some(stage) = self.overrun(name, &spec, &record) {
                    self.set_stage(name, stage);
                } else if is_quiet
                    && may_launch
                    && if fresh { self.has_turn(name, &spec) } else { !self.members(&spec).any(is_backing_off) }
                {
                    self.launch(name, if fresh { Launch::Fresh } else { Launch::Again });
                }
            }
            Stage::Finishing { succeeded, by } => {
                self.finish_members(&spec, succeeded, by);
                if is_quiet {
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
            self.keep_schedule(name);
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

    /// Whether the job has used up its retries or its time.
    fn overrun(&self, name: &Name, pod: &PodSpec, record: &PodRecord) -> Option<Stage> {
        let failed = |by| Some(Stage::Finishing { succeeded: false, by });
        let is_ruled_out = |it: &Process| it.record.phase == Phase::Done { succeeded: false, by: Decider::Rule };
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
        let is_shared = own.is_some_and(|pod| pod.spec.parallelism.is_some());
        let pods = instances(&self.pods, if is_shared { split_replica(name).0 } else { name });
        pods.filter(move |(_, pod)| {
            pod.spec.schedule.is_none() || own.is_some_and(|own| own.record.settled_to == pod.record.settled_to)
        })
    }

    pub(super) fn job_failures(&self, name: &Name) -> u64 {
        self.job(name)
            .flat_map(|(_, pod)| self.members(&pod.spec))
            .map(|member| u64::from(member.record.tally.pod_failures))
            .sum()
    }

    fn has_turn(&self, name: &Name, pod: &PodSpec) -> bool {
        let is_at_work =
            |(_, pod): &(&Name, &Pod)| !matches!(pod.record.stage, Stage::Resting | Stage::Relaunching { fresh: true });
        pod.parallelism
            .is_none_or(|most| instances(&self.pods, split_replica(name).0).filter(is_at_work).count() < most as usize)
    }

    /// Has the pod launched with new limits, once whatever is left of it has been stopped.
    pub(super) fn begin_job(&mut self, name: &Name) {
        let (Some(spec), now) = (self.pod(name).map(|pod| pod.spec.clone()), self.now.time) else { return };
        self.update_pod(name, |record| (record.stage, record.began) = (Stage::Relaunching { fresh: true }, now));
        spec.members().for_each(|member| self.update(member, |member, _| member.join_launch(Launch::Fresh, now)));
    }

    fn next_stage(&self, name: &Name, pod: &PodSpec, record: &PodRecord) -> Option<Stage> {
        let is_over = |main: &Process| main.state().is_final() || (pod.schedule.is_some() && main.is_set_aside());
        let bars_the_way = |member: &Process| {
            member.role() != Some(Role::Main) && member.state() == State::Failed && !member.record.in_launch.passed
        };
        let wants_relaunch = |member: &Process| member.record.in_launch.wants_relaunch && !member.state().is_final();
        let is_done = self.mains(pod).all(is_over);
        if is_done || self.members(pod).any(bars_the_way) {
            let succeeded = is_done && self.mains(pod).all(|main| main.state() != State::Failed);
            return Some(Stage::Finishing { succeeded, by: Decider::Pod });
        }
        let relaunch = self.members(pod).any(wants_relaunch).then_some(Stage::Relaunching { fresh: false });
        self.overrun(name, pod, record).or(relaunch)
    }

    fn finish_members(&mut self, pod: &PodSpec, succeeded: bool, by: Decider) {
        for name in pod.members() {
            let is_settled = |it: &Process| it.ending().is_some() || it.state().is_final() || it.is_set_aside();
            if self.process(name).is_none_or(is_settled) {
                continue;
            }
            self.update(name, |member, step| {
                let reason = if by == Decider::Deadline { Reason::Timeout } else { Reason::Shutdown };
                member.stop(reason, Then::Finish { succeeded, by }, step);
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

    pub(super) fn launch(&mut self, name: &Name, launch: Launch) {
        let (Some(spec), now) = (self.pod(name).map(|pod| pod.spec.clone()), self.now.time) else { return };
        self.update_pod(name, |record| (record.stage, record.launch) = (Stage::Up, record.launch + 1));
        self.effects.push(Effect::Act(Action::EndLaunch(name.clone())));
        for member in spec.members() {
            self.update(member, |member, _| member.join_launch(launch, now));
        }
    }

    fn set_wake(&mut self, name: &Name) {
        let Some(pod) = self.pods.get_mut(name) else { return };
        let is_at_work = matches!(pod.record.stage, Stage::Up | Stage::Relaunching { .. });
        let deadline = pod.spec.timeout.filter(|_| is_at_work).map(|timeout| pod.record.began + timeout);
        let wake = deadline.into_iter().chain(pod.next_look(self.now)).filter(|wake| *wake > self.now.time).min();
        if let Some(before) = std::mem::replace(&mut pod.wake, wake) {
            self.index.pod_timers.remove(&(before, name.clone()));
        }
        self.index.pod_timers.extend(wake.map(|wake| (wake, name.clone())));
    }

    /// Takes on the pods of the spec, whose processes are there already.
    pub(super) fn configure_pods(&mut self) {
        let (spec, now) = (self.spec.clone(), self.now);
        for (name, pod) in self.pods.extract_if(.., |name, _| !spec.pods.contains_key(name)) {
            pod.wake.inspect(|wake| _ = self.index.pod_timers.remove(&(*wake, name.clone())));
            self.effects.push(Effect::StorePod(name));
        }
        for (name, settings) in &spec.pods {
            let waits = settings.schedule.is_some() || settings.parallelism.is_some();
            let is_up = !waits || self.members(settings).any(|member| member.run().is_some());
            let stage = if is_up { Stage::Up } else { Stage::Resting };
            let record = PodRecord { stage, launch: u64::from(is_up), began: now.time, ..PodRecord::default() };
            self.pods.entry(name.clone()).or_insert_with(|| Pod::new(settings.clone(), record)).spec = settings.clone();
            let schedule = settings.schedule.as_ref().map(|it| format!("{} {}", it.cron.text, it.zone_name()));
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
            let at_limit = |it: &Process| matches!(it.record.phase, Phase::Done { by, .. } if by.is_limit());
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

impl Pod {
    pub(super) fn new(spec: Arc<PodSpec>, record: PodRecord) -> Self {
        Self { spec, record, next_slot: None, wake: None }
    }
}
