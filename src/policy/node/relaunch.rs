//! Launching a pod afresh for an operator, or because an init step has changed. Its images are pulled first.

use super::census::Mark;
use super::core::Core;
use crate::policy::model::{AfterStop, Cause, Command, PendingRestart, Reason, Stage};
use crate::policy::process::{OutdatedRun, Process, Reconfigured};
use crate::spec::{Name, PodSpec, Role, Spec};

const FOR_RELOAD: PendingRestart = PendingRestart { reason: Reason::Reloaded, cause: Cause::Launch };

impl Core {
    pub(super) fn init_fingerprints(&self, pod: &PodSpec) -> Vec<u64> {
        let steps = pod.steps.iter().filter_map(|name| self.process(name));
        steps.filter(|step| step.role() == Some(Role::Init)).map(|step| step.record.fingerprint).collect()
    }

    /// Whether a pod is up, and was launched with other init steps than this spec has.
    pub(super) fn would_outdate(&self, spec: &Spec, name: &Name) -> bool {
        let Some((pod, settings)) = self.pod(name).zip(spec.pods.get(name)) else { return false };
        let is_init = |role: Option<Role>| role == Some(Role::Init);
        let steps = settings.steps.iter().filter_map(|name| spec.processes.get(name));
        let wanted = steps.filter(|step| is_init(step.pod.as_ref().map(|member| member.role)));
        let launched_with = pod.record.init_steps.as_ref().filter(|_| pod.record.stage == Stage::Up);
        launched_with.is_some_and(|steps| !steps.iter().copied().eq(wanted.map(|step| step.exec.fingerprint())))
    }

    /// Has a pod whose init steps have changed launched afresh, or spares it. Returns what that does to its members.
    pub(super) fn outdate_pod(&mut self, name: &Name, outdated: OutdatedRun) -> Reconfigured {
        let Some(pod) = self.pods.get(name) else { return Reconfigured::Untouched };
        let wanted = Some(self.init_fingerprints(&pod.spec));
        let was_spared = pod.record.spared == wanted;
        let was_pending = pod.census.has(Mark::AwaitsRelaunch);
        let is_spared = outdated == OutdatedRun::Spare || (outdated == OutdatedRun::AsBefore && was_spared);
        if let Some(pod) = self.pods.get_mut(name) {
            pod.is_outdated = true;
        }
        self.update_pod(name, |record| record.spared = wanted.filter(|_| is_spared));
        if is_spared {
            self.call_off_relaunch(name)
        } else {
            self.relaunch_for_reload(name)
        }
        match outdated {
            OutdatedRun::AsBefore if was_spared || was_pending => Reconfigured::Untouched,
            OutdatedRun::AsBefore | OutdatedRun::Restart => Reconfigured::Starts,
            OutdatedRun::Spare => Reconfigured::Spared,
        }
    }

    /// A pod has the init steps that it was launched with, perhaps because a reload has put them back.
    pub(super) fn keep_pod(&mut self, name: &Name) -> Reconfigured {
        let Some(pod) = self.pods.get_mut(name).filter(|pod| pod.is_outdated || pod.record.spared.is_some()) else {
            return Reconfigured::Untouched;
        };
        pod.is_outdated = false;
        self.update_pod(name, |record| record.spared = None);
        self.call_off_relaunch(name);
        Reconfigured::Changed
    }

    fn call_off_relaunch(&mut self, name: &Name) {
        for member in self.pod(name).map(|pod| pod.members_with(Mark::AwaitsRelaunch)).unwrap_or_default() {
            self.update(&member, |member, _| {
                member.record.in_launch.pending_relaunch.take_if(|pending| pending.reason == Reason::Reloaded);
            });
        }
    }

    pub(super) fn relaunch_for_reload(&mut self, name: &Name) {
        let Some(spec) = self.pod(name).map(|pod| pod.spec.clone()) else { return };
        for member in spec.members() {
            self.update(member, |member, _| {
                if !member.is_set_aside() {
                    member.record.in_launch.pending_relaunch.get_or_insert(FOR_RELOAD);
                }
            });
        }
        self.index.woken_pods.insert(name.clone());
    }

    /// Whether a restart of the whole pod has to wait for an image, so as not to stop what it cannot start.
    pub(super) fn must_pull_before_relaunch(&self, name: &Name) -> bool {
        self.pod(name).is_some_and(|pod| {
            let is_up = pod.record.stage == Stage::Up && pod.census.has(Mark::GoesOn);
            is_up && self.members(&pod.spec).any(|member| member.image_gate().is_some())
        })
    }

    pub(super) fn carry_out_pending_relaunch(&mut self, name: &Name) {
        let Some(pod) = self.pod(name).filter(|_| self.node.shutdown.is_none()) else { return };
        // A pod whose main process waits for an init step serves nobody, so there is nothing to spare.
        let is_initializing = pod.census.has(Mark::UnpassedInit) && pod.census.has(Mark::PendingMain);
        if pod.is_outdated && is_initializing && !pod.census.has(Mark::AwaitsRelaunch) {
            self.relaunch_for_reload(name);
        }
        let Some(pod) = self.pod(name).filter(|pod| pod.census.has(Mark::AwaitsRelaunch)) else { return };
        let waits = |member: &Process| member.goes_on() && self.restart_waits_for(member).is_some();
        if pod.census.has(Mark::GoesOn) && (pod.census.has(Mark::AwaitsNextImage) || self.members(&pod.spec).any(waits))
        {
            return;
        }
        // Each keeps its mark until it joins the launch, so that no rollout takes its last result for a new one.
        for member in pod.members_with(Mark::AwaitsRelaunch) {
            self.update(&member, |member, context| match member.record.in_launch.pending_relaunch {
                Some(PendingRestart { reason: Reason::Requested, cause }) => {
                    member.apply_command(Command::Restart, cause, context)
                }
                Some(PendingRestart { reason, cause }) => member.stop(reason, AfterStop::Start(cause), context),
                None => {}
            });
        }
        self.begin_job(name);
    }

    pub(super) fn wake_pod_of(&mut self, member: &Name) {
        if let Some(pod) = self.process(member).and_then(Process::pod_name).cloned() {
            self.index.woken_pods.insert(pod);
        }
    }

    /// The init steps that have yet to succeed in this launch of a pod.
    pub(crate) fn unpassed_init_steps(&self, pod: &Name) -> Vec<Name> {
        self.pod(pod).map(|pod| pod.members_with(Mark::UnpassedInit)).unwrap_or_default()
    }
}
