//! Applying a reload in its mode: what becomes of earlier rollouts, and which processes its own has.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use crate::policy::model::{Effect, OnHalt, Reload, ReloadMode, RolloutCause};
use crate::policy::node::core::Core;
use crate::policy::node::rollout::Participant;
use crate::policy::process::{OutdatedRun, Process, Reconfiguration, Reconfigured};
use crate::spec::{Name, Role, Spec};

impl Core {
    /// Without a reload, a new controller is giving the records the spec that they have had already.
    pub(crate) fn reload(&mut self, spec: Arc<Spec>, reload: Option<Reload>) {
        let is_repeat = reload.is_some() && *spec == *self.spec;
        let mode = reload.map(|reload| reload.mode).filter(|mode| !(is_repeat && *mode == ReloadMode::Hangup));
        if let Some(reload) = reload {
            self.node.last_reload = reload.number;
            self.effects.push(Effect::StoreNode);
        }
        let is_rollback = mode == Some(ReloadMode::Rollback);
        let unproven = self.index.unproven.clone();
        let mut carried_over: BTreeSet<Name> = self.unproven_by_reload().map(|process| process.name.clone()).collect();
        if mode.is_some() && !is_rollback && !self.has_unfinished_reload() {
            for name in self.names_where(|process| process.record.finished_before_reload.is_some()) {
                self.update(&name, |process, _| process.record.finished_before_reload = None);
            }
        }
        let rolled_back = if is_rollback { self.begin_rollback() } else { None };
        if mode.is_some() {
            self.close_rollouts_for_reload();
        }

        let outdated = match mode {
            None | Some(ReloadMode::Hangup) => OutdatedRun::AsBefore,
            Some(ReloadMode::AtOnce | ReloadMode::Wait) => OutdatedRun::Restart,
            Some(ReloadMode::Rolling { .. } | ReloadMode::Rollback) => OutdatedRun::Spare,
        };
        let touched = self.take_on(spec, Reconfiguration { outdated, is_rollback, ..Reconfiguration::AT_ONCE });
        if mode.is_some() {
            for name in touched.keys() {
                self.supersede(name, "reload");
            }
        }
        // A reload that waits for nothing takes the config as it is, and a rollback answers only for what it changes.
        if matches!(mode, Some(ReloadMode::AtOnce | ReloadMode::Hangup | ReloadMode::Rollback)) {
            self.forget_unproven_by_reload();
            carried_over.clear();
        }
        let mut add = |at_a_time, on_halt| self.add_rollout(RolloutCause::Reload, at_a_time, on_halt);
        let id = match mode {
            None | Some(ReloadMode::AtOnce | ReloadMode::Hangup) => return,
            Some(ReloadMode::Wait) => add(NonZeroUsize::MAX, OnHalt::Stay),
            Some(ReloadMode::Rolling { at_a_time, on_halt }) => add(at_a_time, on_halt),
            // The halt may have been lost with a controller that could not write.
            Some(ReloadMode::Rollback) => rolled_back.unwrap_or_else(|| add(NonZeroUsize::MIN, OnHalt::Stay)),
        };
        // No new config can mend a job that has had its one run, so only a repeat of its deploy answers for it.
        carried_over.retain(|name| is_repeat || !self.process(name).is_some_and(has_had_its_run));
        let participants = self.participants(&touched, &carried_over);
        for name in participants.keys() {
            self.supersede(name, "reload");
        }
        self.enrol(id, participants, &unproven);
    }

    /// The processes that a reload's rollout restarts or waits for.
    fn participants(
        &self,
        touched: &BTreeMap<Name, Reconfigured>,
        unproven: &BTreeSet<Name>,
    ) -> BTreeMap<Name, Participant> {
        let mut participants = BTreeMap::new();
        let mut launched_pods = BTreeSet::new();
        for (process, result) in touched.iter().filter_map(|(name, result)| Some((self.process(name)?, result))) {
            let participant = match result {
                Reconfigured::Spared => {
                    Participant { restarts: true, until_done: false, after_run: Some(process.record.runs) }
                }
                Reconfigured::Starts => Participant::awaited(process),
                Reconfigured::Changed | Reconfigured::Untouched => continue,
            };
            participants.insert(process.name.clone(), participant);
            let is_launched = process.role() == Some(Role::Init) || !self.is_pod_up(&process.spec);
            launched_pods.extend(process.pod_name().filter(|_| is_launched));
        }
        let members = launched_pods.into_iter().filter_map(|pod| self.pod(pod)).flat_map(|pod| pod.spec.members());
        for process in members.filter_map(|name| self.process(name)) {
            participants.entry(process.name.clone()).or_insert(Participant::awaited(process));
        }
        // If what halted the last reload is still broken, this one must neither go past it nor be called a success.
        for process in unproven.iter().filter_map(|name| self.process(name)) {
            participants.entry(process.name.clone()).or_insert(Participant::unproven(process));
        }
        let will_run = |process: &Process| {
            let has_run_its_once = has_had_its_run(process) && !unproven.contains(&process.name);
            !(process.is_set_aside()
                || process.is_being_stopped()
                || has_run_its_once
                || self.idleness(process).is_some())
        };
        participants.retain(|name, _| self.process(name).is_some_and(will_run));
        participants
    }
}

fn has_had_its_run(process: &Process) -> bool {
    process.spec.run_once && process.state().is_final()
}
