//! Making a core from what the store and the keeper remember.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use super::core::{Core, Mode};
use super::index::Index;
use super::pod::Pod;
use super::relations::Relations;
use crate::policy::model::{
    Action, Cause, Effect, Event, Now, OnHalt, Phase, Reason, Reload, ReloadMode, Saved, Shutdown, Termination, Time,
};
use crate::policy::process::{Process, WantedSockets};
use crate::spec::Spec;

pub struct Resume {
    pub spec: Arc<Spec>,
    pub mode: Mode,
    /// The seed for the jitter of back-offs.
    pub seed: u64,
    pub saved: Saved,
    /// The reload that put `spec` in force. The last controller may have died before `saved` had it.
    pub reload: Option<Reload>,
    /// The keeper that `saved` knew, if the present one is another. None of its runs may be alive any more.
    pub lost_keeper: Option<LostKeeper>,
    /// An [`Event::Run`] for every run that the keeper remembers, oldest first.
    pub run_events: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
pub struct LostKeeper {
    /// The reason that its runs end with.
    pub reason: Reason,
    pub last_seen: Time,
}

impl Resume {
    /// A first start, with nothing remembered.
    pub fn fresh(spec: Arc<Spec>, mode: Mode) -> Self {
        Self { spec, mode, seed: 0, saved: Saved::default(), reload: None, lost_keeper: None, run_events: Vec::new() }
    }
}

impl Core {
    pub fn resume(now: Now, from: Resume) -> (Core, Vec<Effect>) {
        let Resume { spec, mode, seed, saved, reload, lost_keeper, run_events } = from;
        // The run-only build has neither a store nor reloads.
        let (saved, lost_keeper) = if cfg!(run_only) { Default::default() } else { (saved, lost_keeper) };
        let now = Now { time: now.time.min(Time::LAST), ..now };
        let mut core = Core {
            spec: spec.clone(),
            mode,
            seed,
            node: saved.node,
            processes: BTreeMap::new(),
            pods: BTreeMap::new(),
            relations: Relations::default(),
            index: Index::default(),
            sockets: WantedSockets::default(),
            now,
            effects: Vec::new(),
            exited: false,
        };
        for (name, record) in saved.processes {
            let settings = spec.processes.get(&name).cloned().unwrap_or_default();
            core.insert(Process::restored(name, settings, record));
        }
        for (name, settings) in &spec.processes {
            if !core.processes.contains_key(name) {
                core.insert(Process::new(name.clone(), settings.clone(), Cause::Added, now.time));
            }
        }
        for (name, record) in saved.pods {
            core.pods.insert(name.clone(), Pod::new(spec.pods.get(&name).cloned().unwrap_or_default(), record));
        }
        if let Some(LostKeeper { reason, last_seen }) = lost_keeper {
            core.begin_daemon(reason, last_seen);
        }
        core.catch_up(run_events);
        core.reload(spec, core.missed_reload(reload).filter(|_| !cfg!(run_only)));
        core.resume_rollouts();
        if let Some(why) = core.node.shutdown.or_else(|| core.finished_essential()) {
            core.shut_down(why);
        }
        let effects = core.conclude();
        (core, effects)
    }

    /// The reload that the records need, if the last controller died between telling the keeper and the store of one.
    fn missed_reload(&self, held: Option<Reload>) -> Option<Reload> {
        let number = held.map_or(0, |reload| reload.number);
        match number.cmp(&self.node.last_reload) {
            Ordering::Equal => None,
            Ordering::Greater => held,
            // The records are of a config that the keeper never got, and going back from it must not stop all at once.
            Ordering::Less => Some(Reload {
                number,
                mode: ReloadMode::Rolling { at_a_time: NonZeroUsize::MIN, on_halt: OnHalt::Stay },
            }),
        }
    }

    fn begin_daemon(&mut self, reason: Reason, last_seen: Time) {
        let culprit = self.culprit(last_seen);
        self.interrupt_rollouts();
        self.resume_pods();
        for name in self.names_where(|_| true) {
            self.update(&name, |process, context| {
                let now = context.now.time;
                process.end_post_stop(context);
                let Some(length) = process.run().map(|run| last_seen.since(run.started)) else {
                    return process.start_afresh(now);
                };
                if process.was_young(last_seen) {
                    process.record.tally.strikes += 1;
                } else {
                    process.record.tally.clear_strikes();
                }
                process.finish(Termination::Unknown(reason), length, now, context);
                if process.spec.essential || process.resets_limits() {
                    process.start_afresh(now);
                }
                let would_start = matches!(process.record.phase, Phase::Pending { .. } | Phase::Waiting { .. });
                if would_start && culprit.as_ref() == Some(&process.name) {
                    process.quarantine(now);
                }
            });
        }
        (self.node.trial, self.node.shutdown, self.node.last_reload) = (None, None, 0);
        self.plan_trials();
    }

    /// Replays what the keeper remembers, then repeats the starts and stops that may never have reached it.
    fn catch_up(&mut self, run_events: Vec<Event>) {
        let mut known = BTreeSet::new();
        for event in run_events {
            if let Event::Run { name, run, .. } = &event {
                known.insert((name.clone(), *run));
            }
            self.apply(event);
        }
        for name in self.names_where(|process| process.run().is_some()) {
            let configured = self.spec.processes.contains_key(&name);
            self.update(&name, |process, context| {
                if process.check_around_run().is_some() {
                    context.effects.push(Effect::Act(Action::SyncChecks(process.name.clone())));
                } else if known.contains(&(process.name.clone(), process.record.runs)) {
                    context.effects.extend(process.stop_action().map(Effect::Act));
                } else if configured && process.goes_on() {
                    context.effects.push(Effect::Act(Action::Start(process.start_request())));
                } else {
                    process.finish(Termination::Unknown(Reason::Reloaded), Duration::ZERO, context.now.time, context);
                }
            });
        }
    }

    /// An essential process that is final and will not run again ends the daemon at once.
    fn finished_essential(&self) -> Option<Shutdown> {
        self.processes().find_map(Process::final_status).map(Shutdown::Essential)
    }
}
