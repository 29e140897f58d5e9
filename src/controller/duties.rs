//! A task for each duty that the core lists for a live run. Their findings go back to the core, which decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::check::Attempt;
use super::{Controller, Daemon, errand};
use crate::keeper::protocol::{Request, RunId};
use crate::policy::{Answer, Duty, Event, Finding};
use crate::spec::{HookKind, Name, ProbeKind, ProcessSpec};

#[derive(Default)]
pub struct Tasks(BTreeMap<Name, Vec<(Duty, Subject, JoinHandle<()>)>>);

/// The run that a task is about.
#[derive(Clone)]
pub struct Subject {
    pub name: Name,
    pub run: u64,
    pub spec: Arc<ProcessSpec>,
    pub started: Instant,
}

impl Controller {
    pub(super) fn attend(&mut self, name: &Name) {
        let mut tasks = self.tasks.0.remove(name).unwrap_or_default();
        let Some((process, run)) = self.core.process(name).and_then(|process| Some((process, process.run()?))) else {
            return tasks.iter().for_each(|(.., task)| task.abort());
        };
        let (duties, age) = (process.duties(), self.clock.now().time.since(run.started));
        let started = Instant::now().checked_sub(age).unwrap_or_else(Instant::now);
        let subject = Subject { name: name.clone(), run: process.record.runs, spec: process.spec.clone(), started };
        let stop_ends = run.ending.as_ref().map(|ending| self.clock.0.monotonic(ending.deadline));
        let watchdog = run.watchdog.unwrap_or_default();

        let is_outdated = |(duty, earlier, _): &mut (Duty, Subject, _)| {
            let is_changed =
                matches!(duty, Duty::Probe(kind) if earlier.spec.probes.get(kind) != subject.spec.probes.get(kind));
            earlier.run != subject.run || !duties.contains(duty) || is_changed
        };
        tasks.extract_if(.., is_outdated).for_each(|(.., task)| task.abort());
        for duty in duties {
            if tasks.iter().any(|(begun, ..)| *begun == duty) {
                continue;
            }
            if let Some(deadline) = stop_ends.filter(|_| duty == Duty::PreStop && self.told_stopping) {
                self.ask(&Request::Linger(deadline));
            }
            let it = subject.clone();
            let task = self.spawn_task(async move |daemon| match duty {
                Duty::Probe(kind) => daemon.probe(kind, &it).await,
                Duty::PostStart => daemon.report(&it, Finding::PostStart(daemon.hook(HookKind::PostStart, &it).await)),
                Duty::PreStop => {
                    if let Err(cause) = daemon.hook(HookKind::PreStop, &it).await {
                        daemon.with(|controller| {
                            controller.narrator.warn_once(&it.name, format!("pre_stop failed: {cause}"))
                        });
                    }
                    daemon.report(&it, Finding::PreStop);
                }
                Duty::Listen => daemon.listen(&it).await,
                Duty::Watchdog => daemon.time_watchdog(&it, watchdog).await,
            });
            tasks.push((duty, subject.clone(), task));
        }
        if !tasks.is_empty() {
            self.tasks.0.insert(name.clone(), tasks);
        }
    }
}

impl Daemon {
    pub(super) fn report(&self, about: &Subject, finding: Finding) {
        self.with(|controller| controller.apply(Event::Finding { name: about.name.clone(), run: about.run, finding }));
    }

    async fn probe(&self, kind: ProbeKind, subject: &Subject) {
        let Subject { name, spec, started, .. } = subject;
        let Some(probe) = spec.probes.get(&kind) else { return };
        let mut ticks = interval_at((*started + probe.cadence.delay).max(Instant::now()), probe.cadence.period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let id = errand::new_id(&format!("{name}/{kind}"));
            let attempt = Attempt { name, spec, check: &probe.check, timeout: probe.cadence.timeout, id, event: None };
            match self.attempt(attempt).await {
                Ok(answer) => self.report(subject, Finding::Probe(kind, answer)),
                Err(cause) => {
                    self.with(|it| it.narrator.warn_once(name, format!("cannot run its {kind} probe: {cause}")));
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Its id is the run's own number, so it is executed once however many controllers ask.
    async fn hook(&self, kind: HookKind, Subject { name, run, spec, .. }: &Subject) -> Answer {
        let Some(hook) = spec.hooks.get(&kind) else { return Ok(String::new()) };
        let id = RunId { slot: format!("{name}/{kind}").into(), run: *run };
        self.attempt(Attempt { name, spec, check: &hook.check, timeout: hook.timeout, id, event: None }).await?
    }
}
