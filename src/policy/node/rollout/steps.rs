//! Taking a rollout's next step, once there is room for it and its processes can start.

use std::collections::BTreeSet;

use crate::policy::model::{Command, Obstacle, RolloutCause, RolloutId, StepProgress};
use crate::policy::node::core::Core;
use crate::policy::node::dependencies::UnmetNeed;
use crate::policy::process::Process;
use crate::spec::{Condition, Name, base_name, instances};

/// What keeps a step from beginning, while its old runs go on serving.
enum Delay {
    Image(Name),
    /// A later command has taken this replica out of the rollout, and it is not back.
    Replica(Name),
    Dependency {
        waiter: Name,
        other: Name,
        condition: Condition,
        is_stuck: bool,
    },
}

impl Core {
    /// Returns whether any rollout had something to do.
    pub(crate) fn advance_a_rollout(&mut self) -> bool {
        let at_work = self.node.rollouts.iter().filter(|(_, rollout)| !rollout.stage.is_over());
        let ids: Vec<RolloutId> = at_work.map(|(id, _)| *id).collect();
        !cfg!(run_only) && ids.into_iter().any(|id| self.advance_rollout(id))
    }

    fn advance_rollout(&mut self, id: RolloutId) -> bool {
        let Some(members) = self.index.rollouts.get(id) else { return self.finish_rollout(id) };
        if let Some(name) = members.halted.first().cloned() {
            return self.halt_rollout(id, &name);
        }
        let is_alone = members.under_way.is_empty();
        let Some((_, names)) = members.queued.first_key_value() else { return is_alone && self.finish_rollout(id) };
        if members.under_way.len() >= self.node.rollouts[&id].at_a_time.get() {
            return false;
        }
        let gates = |names: &BTreeSet<Name>| {
            names.first().and_then(|name| self.process(name)?.record.rollout.as_ref()).is_some_and(|part| part.gates)
        };
        if members.under_way.values().next().is_some_and(gates) && !gates(names) {
            return false;
        }
        // All of the images come first, so that one which is mistyped is found before anything is touched.
        let delay = members
            .awaiting_images
            .first()
            .cloned()
            .map(Delay::Image)
            .or_else(|| self.unmet_dependency(names))
            .or_else(|| self.missing_replica(id, names));
        let is_timed = names.iter().filter_map(|name| self.process(name)?.rollout_progress()).any(is_next);
        let names = Vec::from_iter(names.iter().cloned());
        match delay {
            None => self.begin_step(id, &names),
            Some(Delay::Dependency { waiter, other, condition, is_stuck: true }) => {
                let Some(state) = self.process(&other).map(Process::state) else { return false };
                let halted = StepProgress::Halted(Obstacle::Dependency { other, condition, state });
                self.update(&waiter, |process, _| process.set_rollout_progress(halted));
            }
            Some(Delay::Replica(other)) if self.process(&other).is_some_and(Process::is_set_aside) => {
                let halted = StepProgress::Halted(Obstacle::LastReplica(other));
                self.update(&names[0], |process, _| process.set_rollout_progress(halted));
            }
            // A step that is under way has a time limit of its own, which may be the longer one.
            Some(_) if is_timed || !is_alone => return false,
            Some(Delay::Replica(other)) => {
                self.wait_for_step(&names[0], format!("{} waits for {other} to be ready", names[0]))
            }
            Some(Delay::Image(other)) => self.wait_for_step(&names[0], format!("pulling the image of {other}")),
            Some(Delay::Dependency { waiter, other, condition, .. }) => {
                self.wait_for_step(&waiter, format!("{waiter} waits for {other} to be {condition}"))
            }
        }
        true
    }

    fn unmet_dependency(&self, names: &BTreeSet<Name>) -> Option<Delay> {
        // One that is up already needs nothing more.
        let has_yet_to_start =
            |process: &&Process| process.awaits_rollout() || process.has_pending_restart() || !process.goes_on();
        names.iter().filter_map(|name| self.process(name)).filter(has_yet_to_start).find_map(|process| {
            let unmet = self
                .relations
                .dependencies
                .unmet(&process.name)
                .filter(|need| self.is_outside_pod(need.other, process));
            let UnmetNeed { other, condition, is_stuck } = unmet.max_by_key(|need| need.is_stuck)?;
            Some(Delay::Dependency { waiter: process.name.clone(), other: other.clone(), condition, is_stuck })
        })
    }

    /// A replica that an operator has stopped is not waited for, unless this step would leave none that is ready.
    fn missing_replica(&self, id: RolloutId, names: &BTreeSet<Name>) -> Option<Delay> {
        self.node.rollouts.get(&id)?.superseded.as_ref()?;
        let mut serving =
            names.iter().filter_map(|name| self.process(name)).filter(|it| it.is_ready() && it.awaits_rollout());
        serving.find_map(|process| {
            let base = base_name(&process.name);
            let is_spare = |name: &Name| *name != process.name && self.process(name).is_some_and(Process::is_ready);
            let is_missed = |other: &&Process| {
                let has_left = other.record.rollout.as_ref().is_none_or(|part| part.id != id);
                let is_stopped = other.is_set_aside() || other.is_being_stopped();
                has_left && !(is_stopped && instances(&self.spec.processes, base).any(|(name, _)| is_spare(name)))
            };
            let mut unproven = instances(&self.index.unproven, base).filter_map(|(name, _)| self.process(name));
            unproven.find(is_missed).map(|other| Delay::Replica(other.name.clone()))
        })
    }

    fn wait_for_step(&mut self, name: &Name, text: String) {
        self.update(name, |process, context| {
            process.set_rollout_progress(StepProgress::Next { since: context.now.time });
            process.announce_step(text, context);
        });
    }

    fn begin_step(&mut self, id: RolloutId, names: &[Name]) {
        let restarts = |name: &&Name| self.process(name).is_some_and(Process::awaits_rollout);
        let restarted: Vec<Name> = names.iter().filter(restarts).cloned().collect();
        for name in &restarted {
            self.update(name, |process, context| {
                process.announce_step(format!("restarting {name}"), context);
                let runs = process.record.runs;
                if let Some(part) = &mut process.record.rollout {
                    part.after_run.get_or_insert(runs);
                }
            });
        }
        let pod = restarted.first().and_then(|name| self.process(name)?.pod_name());
        let outdated_pod = pod.filter(|pod| self.pod(pod).is_some_and(|pod| pod.is_outdated)).cloned();
        match (self.node.rollouts[&id].cause, outdated_pod) {
            (RolloutCause::Restart, _) => self.apply_command(Command::Restart, &restarted),
            (RolloutCause::Reload, Some(pod)) => self.relaunch_for_reload(&pod),
            (RolloutCause::Reload, None) => {
                for name in &restarted {
                    self.update(name, Process::roll);
                }
            }
        }
        for name in names {
            self.update(name, |process, context| {
                if !matches!(process.rollout_progress(), Some(StepProgress::Halted(_))) {
                    process.set_rollout_progress(StepProgress::Begun { since: context.now.time, ready_since: None });
                }
            });
        }
    }
}

fn is_next(progress: &StepProgress) -> bool {
    matches!(progress, StepProgress::Next { .. })
}
