//! Making a core from what the store and the keeper remember.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::event::{Effect, Event};
use super::exit::{Reason, Termination};
use super::process::Process;
use super::record::{Cause, NodeRecord, Phase, Saved, Shutdown};
use super::reload::Outdated;
use super::time::{Now, Time};
use super::{Core, Index, Mode, Pod};
use crate::spec::Spec;

pub struct Resume {
    pub spec: Arc<Spec>,
    pub mode: Mode,
    /// For jitter.
    pub seed: u64,
    pub saved: Saved,
    /// Set if the keeper is not the one that `saved` knew: how its runs were lost, and when it was last seen.
    /// None of them may be alive any more.
    pub new_keeper: Option<(Reason, Time)>,
    /// The keeper's news of every run that it remembers, oldest first.
    pub news: Vec<Event>,
}

impl Resume {
    /// A first start, with nothing remembered.
    pub fn fresh(spec: Arc<Spec>, mode: Mode) -> Self {
        Self { spec, mode, seed: 0, saved: Saved::default(), new_keeper: None, news: Vec::new() }
    }
}

impl Core {
    pub fn resume(now: Now, from: Resume) -> (Core, Vec<Effect>) {
        let Resume { spec, mode, seed, saved, new_keeper, news } = from;
        let mut core = Core {
            spec: spec.clone(),
            mode,
            seed,
            node: saved.node,
            processes: BTreeMap::new(),
            pods: BTreeMap::new(),
            last_order: spec.order.clone(),
            index: Index::default(),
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
        if let Some((reason, last_seen)) = new_keeper {
            core.begin_daemon(reason, last_seen);
        }
        core.catch_up(news);
        core.reload(spec, Outdated::AsBefore);
        if let Some(why) = core.node.shutdown.or_else(|| core.finished_essential()) {
            core.shut_down(why);
        }
        let effects = core.conclude();
        (core, effects)
    }

    fn begin_daemon(&mut self, reason: Reason, last_seen: Time) {
        let culprit = self.culprit(last_seen);
        self.resume_pods();
        for name in self.names_where(|_| true) {
            self.update(&name, |process, step| {
                let now = step.now.time;
                let Some(length) = process.run().map(|run| last_seen.since(run.started)) else {
                    return process.start_afresh(now);
                };
                match process.was_young(last_seen) {
                    true => process.record.tally.strikes += 1,
                    false => process.record.tally.clear_strikes(),
                }
                process.finish(Termination::Unknown(reason), length, now, step);
                if process.spec.essential {
                    process.start_afresh(now);
                }
                let would_start = matches!(process.record.phase, Phase::Pending { .. } | Phase::Waiting { .. });
                if would_start && culprit.as_ref() == Some(&process.name) {
                    process.quarantine(now);
                }
            });
        }
        self.node = NodeRecord { budget_full_at: self.node.budget_full_at, ..NodeRecord::default() };
        self.plan_trials();
    }

    /// Replays the keeper's news, then repeats the orders that may never have reached it.
    fn catch_up(&mut self, news: Vec<Event>) {
        let mut known = BTreeSet::new();
        for event in news {
            if let Event::Run { name, run, .. } = &event {
                known.insert((name.clone(), *run));
            }
            self.apply(event);
        }
        for name in self.names_where(|process| process.run().is_some()) {
            let configured = self.spec.processes.contains_key(&name);
            self.update(&name, |process, step| {
                if known.contains(&(process.name.clone(), process.record.runs)) {
                    step.effects.extend(process.stop_action().map(Effect::Act));
                } else if configured && process.run().is_some_and(|run| run.ending.is_none()) {
                    step.effects.push(Effect::Act(process.start_action(false)));
                } else {
                    process.finish(Termination::Unknown(Reason::Reloaded), Duration::ZERO, step.now.time, step);
                }
            });
        }
    }

    /// An essential process that is final and will not run again ends the daemon at once.
    fn finished_essential(&self) -> Option<Shutdown> {
        self.processes().find_map(Process::final_status).map(Shutdown::Essential)
    }
}

impl Process {
    fn start_afresh(&mut self, now: Time) {
        if self.spec.essential {
            self.record.tally.restarts = 0;
            self.record.tally.failures = 0;
            self.record.tally.pod_failures = 0;
        }
        if self.spec.pod.is_none() || self.spec.essential {
            self.rerun(Cause::Launch, now);
        }
    }
}
