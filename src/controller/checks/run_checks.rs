//! A task for each check that the core lists for a live run. Their results go back to the core, which decides.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::UnixDatagram;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::handler::Attempt;
use super::hook_list::HookRunner;
use super::pid_file::MainSearch;
use super::sd_notify::{NotifySocket, Speaker};
use super::spread::{self, Speed, Turns};
use crate::controller::launch::{Cleaning, Helpers, Purpose, RunInfo};
use crate::controller::network::Network;
use crate::controller::sender::EventSender;
use crate::keeper::protocol::RunId;
use crate::policy::{Answer, Check, CheckResult, Core, Event, HowItEnded, ProbeResult, Time};
use crate::spec::words::Word;
use crate::spec::{Handler, HookKind, Name, ProbeKind, Profile};

/// A probe that dacapo could not make is not tried again sooner than this.
const PAUSE_AFTER_TROUBLE: Duration = Duration::from_millis(100);
/// A probe with no result this long after its timeout is held up within dacapo, and is shown as inconclusive meanwhile.
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// A wait for a turn that is shorter than this is not worth a change to the stored record.
const UNNOTICED_WAIT: Duration = Duration::from_millis(100);

/// Until a run is first ready, the gaps between its readiness probes begin at this length, and double up to the period.
const FIRST_GAP: Duration = Duration::from_millis(100);

pub struct Checks {
    helpers: Helpers,
    network: Network,
    events: EventSender,
    turns: Rc<Turns>,
    tasks: BTreeMap<Name, BTreeMap<Check, Task>>,
    notify_sockets: BTreeMap<Name, Rc<NotifySocket>>,
}

/// A running check. When it is dropped, the task ends and any command that it is running is killed.
struct Task {
    run: RunInfo,
    handle: JoinHandle<()>,
}

/// The state of one check's task.
struct Checker {
    run: RunInfo,
    started: Instant,
    watchdog: Duration,
    was_ready: bool,
    owed_post_stop: Option<HowItEnded>,
    cleaning: Option<Cleaning>,
    pid_file: Option<PathBuf>,
    /// The config has this many processes.
    processes: usize,
    turns: Rc<Turns>,
    notify_socket: Option<Rc<NotifySocket>>,
    helpers: Helpers,
    network: Network,
    events: EventSender,
}

impl Checks {
    pub fn new(helpers: Helpers, network: Network, events: EventSender) -> Self {
        Self {
            helpers,
            network,
            events,
            turns: Rc::new(Turns::for_this_machine()),
            tasks: BTreeMap::new(),
            notify_sockets: BTreeMap::new(),
        }
    }

    pub fn add_notify_socket(&mut self, name: &Name, socket: UnixDatagram) {
        self.notify_sockets.insert(name.clone(), Rc::new(NotifySocket::new(socket)));
    }

    pub fn remove_notify_socket(&mut self, name: &Name) {
        self.notify_sockets.remove(name);
    }

    pub fn has_post_stop(&self, name: &Name) -> bool {
        self.tasks.get(name).is_some_and(|tasks| tasks.contains_key(&Check::PostStop))
    }

    /// Begins and ends tasks until they are the ones that the core lists for a process. Returns those that it began.
    pub fn sync(&mut self, name: &Name, core: &Core, now: Time) -> Vec<Check> {
        let mut tasks = self.tasks.remove(name).unwrap_or_default();
        let Some((process, live)) = core.process(name).and_then(|process| Some((process, process.run()?))) else {
            return Vec::new();
        };
        let (mut wanted, run) = (process.checks(), RunInfo::new(process, core));
        tasks.retain(|check, task| wanted.contains(check) && task.serves(*check, &run));
        wanted.retain(|check| !tasks.contains_key(check));
        for &check in &wanted {
            let checker = Checker {
                run: run.clone(),
                started: Instant::now().checked_sub(now.since(live.started)).unwrap_or_else(Instant::now),
                watchdog: live.watchdog.unwrap_or_default(),
                was_ready: live.was_ready,
                owed_post_stop: process.owed_post_stop(),
                cleaning: Cleaning::due(process, core),
                pid_file: live.pid_file.clone(),
                processes: core.spec().processes.len(),
                turns: self.turns.clone(),
                notify_socket: self.notify_sockets.get(name).cloned(),
                helpers: self.helpers.clone(),
                network: self.network.clone(),
                events: self.events.clone(),
            };
            tasks.insert(check, Task { run: run.clone(), handle: spawn_local(checker.run(check)) });
        }
        if !tasks.is_empty() {
            self.tasks.insert(name.clone(), tasks);
        }
        wanted
    }
}

impl Task {
    /// A reload may have changed the probe, or the run its main process, and then the task is begun again.
    fn serves(&self, check: Check, run: &RunInfo) -> bool {
        let is_changed =
            matches!(check, Check::Probe(kind) if self.run.spec.probes.get(&kind) != run.spec.probes.get(&kind));
        let has_other_pid = matches!(check, Check::Probe(_)) && run.pid.is_some() && self.run.pid != run.pid;
        self.run.run == run.run && !is_changed && !has_other_pid
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl Checker {
    async fn run(self, check: Check) {
        match check {
            Check::Probe(kind) => self.probe(kind).await,
            Check::PreStart => self.before_run().await,
            Check::KillPreStart => {
                self.helpers.kill_beside(&self.run.name, HookKind::PreStart.as_str()).await;
                self.report(CheckResult::PreStartKilled);
            }
            Check::PostStart => {
                let answer = self.run_hooks(&self.run, HookKind::PostStart, Purpose::LifecycleHook).await;
                self.report(CheckResult::PostStart(answer));
            }
            Check::PostStop => {
                self.post_stop().await;
                self.report(CheckResult::PostStop);
            }
            Check::PreStop => {
                if let Some(leaving) = self.network.leaving(&self.run.name) {
                    leaving.await;
                }
                if let Err(cause) = self.run_hooks(&self.run, HookKind::PreStop, Purpose::LifecycleHook).await {
                    self.events.warn(&self.run.name, format!("pre_stop failed: {cause}"));
                }
                self.report(CheckResult::PreStop);
            }
            Check::Listen => {
                if let Some(socket) = &self.notify_socket {
                    let speaker = Speaker { run: &self.run, keeper: self.helpers.keeper(), events: &self.events };
                    socket.listen(speaker, |result| self.report(result)).await;
                }
            }
            Check::MainPid { after } => {
                let search = MainSearch {
                    id: RunId::of_process(&self.run.name, self.run.run),
                    started: self.started,
                    pid_file: self.pid_file.as_deref(),
                    notify_socket: self.notify_socket.as_deref(),
                    helpers: &self.helpers,
                };
                search.run(after, |result| self.report(result)).await;
            }
            Check::Watchdog => {
                if let Some(socket) = &self.notify_socket {
                    socket.watchdog_missed(self.watchdog).await;
                    self.report(CheckResult::WatchdogMissed);
                }
            }
        }
    }

    fn report(&self, result: CheckResult) {
        self.events.send(Event::Checked { name: self.run.name.clone(), run: self.run.run, result });
    }

    async fn probe(&self, kind: ProbeKind) {
        let Some(probe) = self.run.spec.probes.get(&kind) else { return };
        let (handler, cadence) = (&probe.handler, &probe.cadence);
        let mut phase = spread::phase(&self.run.name, kind, cadence.period, self.processes);
        let mut first = (self.started + cadence.delay).max(Instant::now());
        // Others wait for a startup or readiness probe to pass, so those take up their phase only afterwards.
        if kind == ProbeKind::Liveness {
            first += std::mem::take(&mut phase);
        }
        let mut ticks = interval_at(first, cadence.period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let (mut speed, mut was_inconclusive) = (Speed::Quick, false);
        let mut report = |result: ProbeResult| {
            if let (ProbeResult::Inconclusive(cause), false) = (&result, was_inconclusive) {
                self.events
                    .warn(&self.run.name, format!("cannot run its {kind} probe, which is inconclusive: {cause}"));
            }
            was_inconclusive = matches!(result, ProbeResult::Inconclusive(_));
            self.report(CheckResult::Probe(kind, result));
        };
        let (mut earliest, mut is_awaited) = (first, kind != ProbeKind::Liveness);
        let is_hurried = kind == ProbeKind::Readiness && !self.was_ready && self.run.spec.profile != Profile::Kubelet;
        let (mut gap, mut passes) = (is_hurried.then_some(FIRST_GAP), 0_u32);
        loop {
            let due = ticks.tick().await;
            // After a slow probe, two in quick succession would let one brief stall count twice.
            if Instant::now() < earliest {
                continue;
            }
            earliest = Instant::now() + cadence.period / 2;
            let attempt = Attempt {
                run: &self.run,
                label: kind.as_str(),
                handler,
                purpose: Purpose::Probe,
                timeout: cadence.timeout,
                is_privileged: false,
                pod_address: self.network.address_of(&self.run.name),
            };
            let mut made = pin!(self.in_turn(attempt, &mut speed, is_awaited.then_some(kind)));
            let result = match tokio::time::timeout(cadence.timeout.saturating_add(LONGEST_DELAY), &mut made).await {
                Ok(result) => result,
                Err(_) => {
                    report(ProbeResult::Inconclusive("it is waiting for a look-up, its turn or the keeper".to_owned()));
                    made.await
                }
            };
            report(result.clone());
            is_awaited &= !matches!(result, ProbeResult::Passed(_));
            passes = match result {
                ProbeResult::Passed(_) => passes.saturating_add(1),
                ProbeResult::Failed(_) => 0,
                ProbeResult::Inconclusive(_) => passes,
            };
            gap.take_if(|gap| *gap >= cadence.period || passes >= cadence.successes);
            if let Some(gap) = &mut gap {
                earliest = due + *gap;
                ticks.reset_at(earliest.max(Instant::now()));
                *gap = gap.saturating_mul(2);
                continue;
            }
            match result {
                ProbeResult::Passed(_) if !phase.is_zero() => {
                    ticks.reset_at(due + cadence.period + std::mem::take(&mut phase))
                }
                ProbeResult::Passed(_) | ProbeResult::Failed(_) => {}
                ProbeResult::Inconclusive(_) => tokio::time::sleep(PAUSE_AFTER_TROUBLE).await,
            }
        }
    }

    /// `awaited` is the kind of a probe that the run has yet to pass, whose time in the queue must not count against it.
    async fn in_turn(&self, attempt: Attempt<'_>, speed: &mut Speed, awaited: Option<ProbeKind>) -> ProbeResult {
        let is_command = matches!(attempt.handler, Handler::Exec { .. });
        // Boxing keeps this large future out of every idle task.
        let made = Box::pin(attempt.make(&self.helpers));
        if !is_command {
            return made.await;
        }
        let has_begun = Cell::new(false);
        let mut queued = pin!(self.turns.run(&self.run.name, speed, async {
            has_begun.set(true);
            made.await
        }));
        if let Ok(result) = tokio::time::timeout(UNNOTICED_WAIT, &mut queued).await {
            return result;
        }
        if let Some(kind) = awaited.filter(|_| !has_begun.get()) {
            self.report(CheckResult::Probe(kind, ProbeResult::Inconclusive("it is waiting for its turn".to_owned())));
        }
        queued.await
    }

    /// `post_stop` finds the folders as the last run left them, and what `pre_start` puts in them stays.
    async fn before_run(&self) {
        self.post_stop().await;
        if let Some(cleaning) = self.cleaning.clone() {
            // Boxing keeps this large future out of every idle task.
            let cleaned = Box::pin(self.helpers.clean(cleaning)).await;
            self.report(CheckResult::Cleaned(cleaned.clone()));
            if cleaned.is_err() {
                return;
            }
            // Otherwise a new controller could empty the folders again, after the hook.
            if self.run.spec.hooks.contains_key(&HookKind::PreStart) {
                self.events.committed().await;
            }
        }
        self.report(CheckResult::PreStart(self.run_hooks(&self.run, HookKind::PreStart, Purpose::PreStart).await));
    }

    async fn post_stop(&self) {
        let Some(ended) = self.owed_post_stop else { return };
        let mut run = self.run.clone();
        run.run = ended.run;
        if let Err(cause) = self.run_hooks(&run, HookKind::PostStop, Purpose::PostStop(ended)).await {
            self.events.warn(&run.name, format!("post_stop failed: {cause}"));
        }
    }

    async fn run_hooks(&self, run: &RunInfo, kind: HookKind, purpose: Purpose) -> Answer {
        let (helpers, events, pod_address) = (&self.helpers, &self.events, self.network.address_of(&run.name));
        let runner = HookRunner { run, label: kind.as_str(), purpose, pod_address, helpers, events };
        // Boxing keeps this large future out of every idle task.
        Box::pin(runner.run_all(run.spec.hooks_of(kind))).await
    }
}
