//! The ways in which a rollout ends: it finishes, halts, is rolled back, or is superseded.

use crate::policy::model::{
    Action, Command, Effect, Halt, OnHalt, RolloutCause, RolloutId, RolloutRecord, RolloutStage, RolloutStep,
    StepProgress, Superseded,
};
use crate::policy::node::core::Core;
use crate::policy::node::index::RolloutMembers;
use crate::policy::process::Process;
use crate::spec::Name;

/// The results of this many rollouts are kept, for clients that have lost their controller.
const REMEMBERED: usize = 16;

impl Core {
    pub(crate) fn rollout_members(&self, id: RolloutId) -> Option<&RolloutMembers> {
        self.index.rollouts.get(id)
    }

    /// Whether the config in force has yet to prove itself: its rollout is under way, or has left something undone.
    pub fn has_unfinished_reload(&self) -> bool {
        self.is_reloading()
            || self.unproven_by_reload().next().is_some()
            || self.processes().any(Process::has_outdated_run)
            || self.pods.values().any(|pod| pod.is_outdated)
    }

    fn is_reloading(&self) -> bool {
        self.node.rollouts.values().any(|rollout| rollout.cause == RolloutCause::Reload && !rollout.stage.is_over())
    }

    /// The config in force is taken to be good, whatever earlier ones have left broken.
    pub(crate) fn forget_unproven_by_reload(&mut self) {
        for name in Vec::from_iter(self.unproven_by_reload().map(|process| process.name.clone())) {
            self.update(&name, |process, _| process.record.unproven = None);
        }
    }

    /// The processes that a reload has started, that have not been well since, and that no operator has stopped.
    pub(crate) fn unproven_by_reload(&self) -> impl Iterator<Item = &Process> {
        let names = self.index.unproven.iter().filter(|(_, cause)| **cause == RolloutCause::Reload);
        names.filter_map(|(name, _)| self.process(name)).filter(|process| !process.is_set_aside())
    }

    pub fn rollout_awaiting_rollback(&self) -> Option<(RolloutId, &Halt)> {
        self.node.rollouts.iter().find_map(|(id, rollout)| {
            if let RolloutStage::AwaitsRollback(halt) = &rollout.stage { Some((*id, halt)) } else { None }
        })
    }

    pub(crate) fn set_rollout_stage(&mut self, id: RolloutId, stage: RolloutStage) {
        let Some(rollout) = self.node.rollouts.get_mut(&id) else { return };
        rollout.stage = stage;
        self.effects.push(Effect::StoreNode);
        if rollout.cause == RolloutCause::Reload && !self.is_reloading() {
            for name in self.names_where(|process| process.record.keeps_sockets) {
                self.update(&name, |process, _| process.record.keeps_sockets = false);
            }
        }
    }

    fn announce_rollout(&mut self, id: RolloutId, text: String) {
        self.effects.push(Effect::AnnounceStep(RolloutStep { id, text }));
    }

    fn dismiss_members(&mut self, id: RolloutId, except: Option<&Name>) {
        let members = self.rollout_members(id).map(|members| members.all.clone()).unwrap_or_default();
        for name in members.iter().filter(|name| Some(*name) != except) {
            self.update(name, |process, _| process.record.rollout = None);
        }
    }

    /// Returns whether the rollout was at work.
    pub(super) fn finish_rollout(&mut self, id: RolloutId) -> bool {
        let stage = match &self.node.rollouts[&id].stage {
            RolloutStage::UnderWay => RolloutStage::Finished,
            RolloutStage::RollingBack(halt) => RolloutStage::RolledBack(halt.clone()),
            RolloutStage::AwaitsRollback(_)
            | RolloutStage::Finished
            | RolloutStage::Halted(_)
            | RolloutStage::RolledBack(_)
            | RolloutStage::RollbackFailed { .. }
            | RolloutStage::Interrupted => return false,
        };
        self.dismiss_members(id, None);
        self.set_rollout_stage(id, stage);
        let RolloutRecord { cause, superseded, .. } = &self.node.rollouts[&id];
        if *cause == RolloutCause::Reload && superseded.is_none() && !self.is_reloading() {
            self.forget_unproven_by_reload();
        }
        true
    }

    /// Returns whether the rollout was at work. The process keeps its part, so that `status` goes on showing the halt.
    pub(super) fn halt_rollout(&mut self, id: RolloutId, name: &Name) -> bool {
        let Some(halt) = self.halt_at(id, name) else { return false };
        let rollout = &self.node.rollouts[&id];
        let text = format!("halted at {name}: {}", halt.obstacle);
        let stage = match (&rollout.stage, rollout.on_halt) {
            (RolloutStage::UnderWay, OnHalt::Stay) => RolloutStage::Halted(halt),
            (RolloutStage::UnderWay, OnHalt::RollBack) => {
                self.effects.push(Effect::Act(Action::RollBack));
                RolloutStage::AwaitsRollback(halt)
            }
            (RolloutStage::RollingBack(first), _) => {
                RolloutStage::RollbackFailed { halt: first.clone(), cause: text.clone() }
            }
            (
                RolloutStage::AwaitsRollback(_)
                | RolloutStage::Finished
                | RolloutStage::Halted(_)
                | RolloutStage::RolledBack(_)
                | RolloutStage::RollbackFailed { .. }
                | RolloutStage::Interrupted,
                _,
            ) => return false,
        };
        self.announce_rollout(id, text);
        self.dismiss_members(id, Some(name));
        self.set_rollout_stage(id, stage);
        true
    }

    fn halt_at(&self, id: RolloutId, name: &Name) -> Option<Halt> {
        let (process, members) = (self.process(name)?, self.rollout_members(id)?);
        let part = process.record.rollout.as_ref()?;
        let StepProgress::Halted(obstacle) = part.progress.clone() else { return None };
        let latest = obstacle.crashed_run().unwrap_or(process.record.runs);
        let run = part.after_run.filter(|old| latest > *old).map(|_| latest);
        let queued = members.queued.values().flatten().filter_map(|name| self.process(name));
        let untouched =
            queued.filter(|process| process.awaits_rollout()).count() + usize::from(process.was_spared_by_halt(part));
        Some(Halt { process: name.clone(), run, obstacle, untouched })
    }

    /// Returns the rollout that has asked for the rollback which is being applied.
    pub(crate) fn begin_rollback(&mut self) -> Option<RolloutId> {
        let (id, halt) = self.rollout_awaiting_rollback()?;
        self.set_rollout_stage(id, RolloutStage::RollingBack(halt.clone()));
        self.announce_rollout(id, "rolling back to the last good config".to_owned());
        Some(id)
    }

    pub(crate) fn fail_rollback(&mut self, cause: String) {
        if let Some((id, halt)) = self.rollout_awaiting_rollback() {
            self.set_rollout_stage(id, RolloutStage::RollbackFailed { halt: halt.clone(), cause });
        }
    }

    /// Another config is being put in force. No earlier rollout may undo that, and their halts are history.
    pub(crate) fn close_rollouts_for_reload(&mut self) {
        self.fail_rollback("a later reload came first".to_owned());
        for rollout in self.node.rollouts.values_mut() {
            rollout.on_halt = OnHalt::Stay;
        }
        let halted = self.index.rollouts.ids().filter_map(|id| Some(self.rollout_members(id)?.halted.clone()));
        for name in halted.flatten().collect::<Vec<_>>() {
            let is_over = |id| self.node.rollouts.get(&id).is_some_and(|it| it.stage.halt().is_some());
            if self.process(&name).and_then(|it| it.record.rollout.as_ref()).is_some_and(|part| is_over(part.id)) {
                self.update(&name, |process, _| process.record.rollout = None);
            }
        }
    }

    /// A restart or a stop takes its processes out of their rollouts. Any command clears a halt at one of them.
    pub(crate) fn supersede_by_command(&mut self, command: Command, names: &[Name]) {
        for name in names {
            let progress = self.process(name).and_then(Process::rollout_progress);
            if matches!(command, Command::Restart | Command::Stop) || matches!(progress, Some(StepProgress::Halted(_)))
            {
                self.supersede(name, &command.to_string());
            }
        }
    }

    /// Takes a process out of its rollout, which goes on with the rest.
    pub(crate) fn supersede(&mut self, name: &Name, by: &str) {
        let Some(part) = self.process(name).and_then(|process| process.record.rollout.clone()) else { return };
        let is_open = !matches!(part.progress, StepProgress::Done | StepProgress::Halted(_));
        if let Some(rollout) = self.node.rollouts.get_mut(&part.id).filter(|_| is_open) {
            rollout.superseded.get_or_insert_with(|| Superseded { process: name.clone(), by: by.to_owned() });
        }
        self.update(name, |process, _| process.record.rollout = None);
    }

    /// Every run is about to end or has ended, so nothing is left to restart.
    pub(crate) fn interrupt_rollouts(&mut self) {
        for (id, rollout) in self.node.rollouts.clone() {
            if !rollout.stage.is_over() {
                self.set_rollout_stage(id, RolloutStage::Interrupted);
            }
        }
        for name in self.names_where(|process| process.record.rollout.is_some() || process.has_pending_restart()) {
            self.update(&name, |process, _| {
                process.record.rollout = None;
                process.cancel_pending_restart();
            });
        }
    }

    /// Picks up where the last controller left off. Release 0.1.0 may have stored only some of the records again.
    pub(crate) fn resume_rollouts(&mut self) {
        for id in self.index.rollouts.ids().filter(|id| !self.node.rollouts.contains_key(id)).collect::<Vec<_>>() {
            self.dismiss_members(id, None);
        }
        if self.rollout_awaiting_rollback().is_some() {
            self.effects.push(Effect::Act(Action::RollBack));
        }
    }

    pub(super) fn forget_old_rollouts(&mut self) {
        let is_history = |id: &RolloutId| self.node.rollouts[id].stage.is_over() && self.rollout_members(*id).is_none();
        let old: Vec<RolloutId> =
            self.node.rollouts.keys().copied().filter(is_history).rev().skip(REMEMBERED).collect();
        for id in old {
            self.node.rollouts.remove(&id);
        }
    }
}
