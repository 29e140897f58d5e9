//! Applying an operator's command to several processes, in their order and with their pods.

use std::collections::{BTreeMap, BTreeSet};

use super::core::Core;
use super::target::Target;
use crate::policy::model::{Cause, Command, PendingRestart, Phase, Reason, Stage, State};
use crate::policy::process::{Idle, Process};
use crate::spec::{Name, Role};

impl Core {
    pub(super) fn apply_command(&mut self, command: Command, names: &[Name]) {
        let named: BTreeSet<&Name> = names.iter().collect();
        let pod_name = |name: &Name| self.process(name)?.pod_name().cloned();
        let mut relaunched: BTreeSet<Name> = names.iter().filter_map(pod_name).collect();
        relaunched.retain(|pod| self.calls_for_launch(command, pod, &named));
        let processes = || names.iter().filter_map(|name| self.process(name));
        let targets: BTreeSet<Target> =
            processes().flat_map(|process| Target::containing(&process.name, &process.spec)).collect();
        let mut first_named: BTreeMap<Name, usize> = BTreeMap::new();
        for (pod, place) in names.iter().filter_map(|name| pod_name(name).zip(self.relations.place(name))) {
            first_named.entry(pod).and_modify(|first| *first = place.min(*first)).or_insert(place);
        }

        let with_cause = |name: &Name| {
            let process = self.process(name)?;
            let steps = self.pod_of(process).map_or(0, |pod| pod.spec.steps.len());
            let is_relaunched = pod_name(name).is_some_and(|pod| relaunched.contains(&pod));
            // Starting a pod that is up does not do its init steps again.
            let is_done_step = process.role() == Some(Role::Init) && process.state() == State::Succeeded;
            if command == Command::Start && is_done_step && !is_relaunched && named.len() > 1 {
                return None;
            }
            // An operator waits for nobody, but those that are named together keep their order.
            let earlier_steps = self.relations.place(name).unwrap_or_default().min(steps);
            let first = if is_relaunched { Some(&0) } else { pod_name(name).and_then(|pod| first_named.get(&pod)) };
            let keeps_order = first.is_some_and(|first| *first < earlier_steps)
                || Target::awaited_by(&process.spec, &self.spec).any(|(target, _)| targets.contains(&target));
            Some((name.clone(), if keeps_order { Cause::Launch } else { Cause::Operator }))
        };
        let most_strikes = self.most_strikes_backing_off();
        let pulls_first = |pod: &&Name| command == Command::Restart && self.must_pull_before_relaunch(pod);
        let pulling: BTreeSet<Name> = relaunched.iter().filter(pulls_first).cloned().collect();
        for (name, cause) in names.iter().filter_map(with_cause).collect::<Vec<_>>() {
            self.update(&name, |process, context| {
                if process.pod_name().is_some_and(|pod| pulling.contains(pod)) {
                    process.record.in_launch.pending_relaunch =
                        Some(PendingRestart { reason: Reason::Requested, cause });
                    process.forget_failed_pulls();
                } else {
                    process.apply_command(command, cause, context);
                }
            });
        }
        for pod in relaunched.difference(&pulling) {
            self.begin_job(pod);
        }
        if self.most_strikes_backing_off() != most_strikes {
            self.wake_untried();
        }
    }

    /// Why a restart by tag or glob passes over a process, if it does.
    pub fn idleness(&self, process: &Process) -> Option<Idle> {
        let is_resting = self.pod_of(process).is_some_and(|pod| pod.record.stage == Stage::Resting);
        if process.spec.is_scheduled() && is_resting {
            Some(Idle::BetweenSlots)
        } else {
            let is_stopped = matches!(process.record.phase, Phase::Dormant | Phase::Stopped);
            (is_stopped && process.record.runs == 0).then_some(Idle::NeverStarted)
        }
    }

    /// Whether others wait for the process to succeed, so that a command waits for that too.
    pub(crate) fn is_awaited_job(&self, process: &Process) -> bool {
        process.role() == Some(Role::Init) || self.relations.dependencies.must_succeed(&process.name)
    }

    /// Whether a command to some of a pod's members means a new launch of all of it.
    fn calls_for_launch(&self, command: Command, pod: &Name, named: &BTreeSet<&Name>) -> bool {
        let Some(pod) = self.pod(pod) else { return false };
        let (is_up, is_whole) = (pod.record.stage == Stage::Up, pod.spec.members().all(|name| named.contains(name)));
        let mut members = self.members(&pod.spec);
        match command {
            Command::Stop | Command::Resume => false,
            Command::Restart => !is_up || is_whole,
            Command::Start => !is_up || (is_whole && members.all(|process| !process.goes_on())),
            Command::Reset => {
                !is_up && members.any(|process| process.state() == State::Failed && named.contains(&process.name))
            }
        }
    }
}
