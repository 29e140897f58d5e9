//! The controller: the event loop between the core and the world. It decides nothing.
//!
//! Each part owns its state and its tasks. A task reaches the keeper through a `KeeperClient`, and the loop through an
//! `EventSender` or a `Caller`; only this file, `effects.rs` and `answers.rs` know of the [`Controller`].

mod answers;
mod api;
mod calls;
mod checks;
pub mod clock;
mod cluster;
mod daemon_log;
pub mod driver;
mod drops;
mod effects;
pub(crate) mod fallback;
pub(crate) mod http_socket;
mod images;
pub mod journal;
mod keeper;
mod launch;
mod leases;
mod lifecycle;
mod meters;
mod network;
mod own_log;
mod sender;
pub(crate) mod setup;
mod sockets;
pub(crate) mod state_dir;
mod storage;
#[cfg(test)]
mod tests;
mod thread;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::net::UnixDatagram;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

use crate::keeper::protocol::{AfterExit, Descriptor, Descriptors, Held, Report, Request, RunId, Slot, Stream};
use crate::keeper::{ControllerArgs, KeeperInfo};
use crate::logs::stdio::{STDERR, STDOUT};
use crate::logs::{Logs, relay};
use crate::policy::{Action, CheckResult, Event, Now, Time};
use crate::spec::{Name, ProcessSpec, Signal, StopSpec};
use crate::store::KeeperRecord;
use crate::sys::describe;
use crate::sys::process::memory;
use api::{ControlServer, Execs, HttpServer, ProcessReloads, RecentEvents, Session};
use calls::{Call, Caller, Intervention};
use checks::{Checks, EventHooks, MemoryWatch};
use clock::Clocks;
use cluster::ClusterAgent;
use daemon_log::DaemonLog;
use driver::{Driver, Remembered, RunReport};
use images::ImagePulls;
use journal::{Announced, WriteResult};
use keeper::{Grants, KeeperClient, KeeperLink};
use launch::{Context, Helpers, Launched, Launcher, Scripts};
use leases::Leases;
pub(crate) use lifecycle::upgrade;
use lifecycle::{ExitReason, Lifecycle, PendingExit, Startup, survivors};
use meters::Meters;
use network::Network;
use sender::{EventSender, Message};
use setup::Setup;
use state_dir::{Locks, Published, StateDirWatch, Swept};
use storage::Storage;

/// This many actions are carried out before the rest of the controller gets a turn.
const ACTIONS_AT_A_TIME: usize = 8;
const LONGEST_TURN: Duration = Duration::from_millis(1);
/// The kernel may refuse descriptors for a while with the socket still writable, so nothing else would wake the loop.
const RETRY_SEND: Duration = Duration::from_millis(10);
/// A controller that is exiting waits this long for its log threads, and this long for answers that are under way.
const LOG_PATIENCE: Duration = Duration::from_secs(5);
const CLIENT_PATIENCE: Duration = Duration::from_millis(200);

struct Controller {
    driver: Driver<oneshot::Sender<()>>,
    /// The actions that the store has released, which wait for their turn.
    actions: VecDeque<Action>,
    setup: Setup,
    notices: Vec<String>,
    info: KeeperInfo,
    has_announced_shutdown: bool,
    exit: Option<PendingExit>,

    link: KeeperLink,
    keeper: KeeperClient,
    grants: Grants<Intervention>,
    events: EventSender,
    messages: UnboundedReceiver<Message>,
    calls: UnboundedReceiver<Call>,

    storage: Storage,
    state_dir: StateDirWatch,
    launcher: Launcher,
    network: Network,
    scripts: Scripts,
    checks: Checks,
    meters: Meters,
    memory_watch: MemoryWatch,
    execs: Execs,
    process_reloads: ProcessReloads,
    hooks: EventHooks,
    images: ImagePulls,
    leases: Leases,
    cluster: ClusterAgent,
    logs: Logs,
    daemon_log: DaemonLog,
    lifecycle: Lifecycle,
    caller: Caller,
    control: ControlServer,
    http: HttpServer,
    recent_events: RecentEvents,
}

/// Runs until the daemon ends, or its keeper does. Returns this process's exit status.
pub(crate) fn run(mut args: ControllerArgs) -> i32 {
    memory::use_one_heap();
    let _ = nix::sys::prctl::set_name(c"dacapo-ctl");
    own_log::install();
    let result = match Startup::prepare(&args) {
        Ok(startup) => run_event_loop(startup, args),
        Err(error) => {
            // With nothing running there is nothing to keep trying for.
            if args.runs.is_empty() {
                args.channel.send(&Request::AfterExit(AfterExit::Exit(1)), Vec::new());
                let _ = args.channel.flush();
            }
            Err(io::Error::other(error))
        }
    };
    let status = result.unwrap_or_else(|error| {
        // An error of the system's own would not say what has failed.
        let what =
            if error.raw_os_error().is_some() { "cannot start the controller's threads and sockets: " } else { "" };
        tracing::error!("{what}{}", describe(&error));
        1
    });
    STDERR.drain();
    status
}

fn run_event_loop(startup: Startup, args: ControllerArgs) -> io::Result<i32> {
    let (runtime, tasks) = (tokio::runtime::Builder::new_current_thread().enable_all().build()?, LocalSet::new());
    let result = tasks.block_on(&runtime, async {
        let mut controller = Controller::start(startup, args)?;
        for warning in controller.lifecycle.publish(controller.published()).await {
            tracing::warn!("{warning}");
        }
        controller.keeper.send(Request::Ready);
        let reason = controller.serve().await;
        Ok(controller.exit(reason).await)
    });
    // Tasks may be waiting on threads that hang, and the process is about to exit.
    std::mem::forget((tasks, runtime));
    result
}

impl Controller {
    fn start(
        Startup { setup, spec, mut stored, storage, lock, notices }: Startup,
        args: ControllerArgs,
    ) -> io::Result<Self> {
        let ControllerArgs { channel, info, mut held, runs, shares_terminal, fences } = args;
        let (mut link, keeper) = KeeperLink::new(channel)?;
        let (events, messages) = EventSender::new();
        let (caller, calls) = Caller::new();
        let state_dir = setup.state_dir.as_deref();
        let context = Rc::new(Context::new(&info, &setup.paths, state_dir, keeper.clone(), events.clone()));
        let locks = Locks { keeper_pid: info.identity.pid, keeper: held.remove(&Held::Lock), controller: lock };
        let helpers = Helpers::new(context.clone());
        let stdin = if info.wrapper { Stream::Inherit } else { Stream::Null };
        let session = if shares_terminal { launch::Session::Ours } else { launch::Session::New };
        let launcher = Launcher::new(context.clone(), stdin, session);
        let network = Network::new(helpers.clone(), keeper.clone(), setup.state_dir.clone(), spec.clone());

        let mut inherited = Vec::new();
        for crate::keeper::KnownRun { id, state, mut kept } in runs {
            match id.slot {
                Slot::Process(name) => inherited.push((RunReport { name, run: id.run, state }, kept)),
                Slot::Helper { .. } => link.inherit_helper(id, &state, kept.remove(&Descriptor::StdoutReader)),
            }
        }
        let is_new_daemon = stored.keeper.as_ref().is_some_and(|last| last.identity != info.identity);
        let cluster = ClusterAgent::new(std::mem::take(&mut stored.cluster));
        let recent_events = RecentEvents::new(stored.last_event);
        let remembered = Remembered {
            spec: spec.clone(),
            reload: setup.reloads.last,
            mode: setup.mode(),
            seed: RandomState::new().hash_one(0),
            stored,
            keeper: KeeperRecord { identity: info.identity.clone(), paths: setup.paths.clone() },
            runs: inherited.iter().map(|(report, _)| report.clone()).collect(),
        };
        let mut controller = Self {
            driver: Driver::resume(Clocks::read(), remembered, |name, error| launcher.explain(&spec, name, error)),
            actions: VecDeque::new(),
            grants: Grants::new(keeper.clone(), &spec),
            has_announced_shutdown: false,
            exit: None,
            execs: Execs::new(caller.clone(), keeper.clone(), helpers.clone()),
            process_reloads: ProcessReloads::new(caller.clone(), keeper.clone(), events.clone(), helpers.clone()),
            checks: Checks::new(helpers.clone(), network.clone(), events.clone()),
            meters: Meters::default(),
            memory_watch: MemoryWatch::start(caller.clone(), events.clone()),
            hooks: EventHooks::new(helpers.clone(), events.clone()),
            images: ImagePulls::new(helpers.clone(), events.clone()),
            leases: Leases::new(keeper.clone(), info.identity.clone(), helpers.clone(), events.clone()),
            logs: Logs::new(state_dir),
            daemon_log: DaemonLog::default(),
            lifecycle: Lifecycle::new(caller.clone(), keeper.clone(), events.clone(), helpers, info.installed.clone()),
            control: ControlServer::default(),
            http: HttpServer::new(caller.clone(), keeper.clone()),
            state_dir: StateDirWatch::start(setup.state_dir.clone(), locks)?,
            notices,
            caller,
            recent_events,
            launcher,
            network,
            scripts: Scripts::new(context),
            cluster,
            storage,
            link,
            keeper,
            events,
            messages,
            calls,
            setup,
            info,
        };

        if is_new_daemon {
            daemon_log::warn_of_held(controller.driver.core().processes());
        }
        if !cfg!(run_only) {
            controller.leases.set_api(controller.cluster.restart(spec.kubernetes.clone()));
            for (name, fence) in fences {
                controller.leases.sync(name, Some(fence), controller.driver.core());
            }
            for name in spec.processes.keys() {
                controller.leases.sync(name.clone(), None, controller.driver.core());
            }
            controller.launcher.inherit(&mut held, controller.driver.core());
            controller.network.inherit(&mut held, controller.driver.core(), |name| controller.launcher.network(name));
            controller.execs.inherit(&mut held, controller.control.seats());
        }
        controller.announce();
        for (report, kept) in inherited {
            controller.meters.hear(&report);
            controller.inherit(report, kept);
        }
        spawn_local(drops::report_forever(controller.logs.drops.clone(), controller.events.clone()));
        controller.http.serve(held.remove(&Held::Http))?;
        if let Some(socket) = held.remove(&Held::Control) {
            controller.serve_control(socket)?;
        }
        if controller.info.shutting_down {
            controller.apply(Event::Shutdown);
        }
        Ok(controller)
    }

    fn serve_control(&mut self, socket: OwnedFd) -> io::Result<()> {
        if cfg!(run_only) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let session = Session::new(
            self.caller.clone(),
            self.keeper.clone(),
            self.events.clone(),
            self.lifecycle.clone(),
            self.control.steps(),
            self.execs.clone(),
            self.process_reloads.clone(),
        );
        self.control.serve(socket, session)
    }

    fn published(&self) -> Option<Published> {
        Published::of(&self.setup, self.driver.core().spec(), self.http.address())
    }

    /// Has each part make again what it may have lost from the state directory.
    fn restore_files(&mut self, Swept { lock, control_socket, done }: Swept) {
        if lock.is_some() {
            tracing::warn!("The state directory or its lock has been deleted; making it again");
            self.keeper.hold(Held::Lock, lock);
        }
        if let Some(socket) = control_socket {
            self.keeper.hold(Held::Control, socket.try_clone().ok());
            if let Err(error) = self.serve_control(socket) {
                tracing::error!("cannot serve the new control socket: {}", describe(&error));
            }
        }
        self.storage.restore();
        let (lifecycle, files) = (self.lifecycle.clone(), self.published());
        spawn_local(async move {
            // Whatever stands in the way has been logged when the files were first written, or by the store.
            lifecycle.publish(files).await;
            drop(done);
        });
    }

    /// Picks up a run from an earlier controller. The core has heard of it already.
    fn inherit(&mut self, RunReport { name, run, state }: RunReport, mut kept: Descriptors) {
        if let Some(pipes) = kept.remove(&Descriptor::StdoutReader).zip(kept.remove(&Descriptor::StderrReader)) {
            self.read_output(&name, run, pipes.into());
        }
        if state.has_ended() {
            return self.clear_up(&name, run);
        }
        // The process has left the config, and its record has been lost with the state file.
        if self.driver.core().process(&name).is_none() {
            let StopSpec { signal, grace, .. } = ProcessSpec::default().stop;
            let (id, deadline) = (RunId::of_process(&name, run), self.driver.monotonic(self.now().time + grace));
            return self.keeper.send(Request::Stop { id, signal: signal.0, group: true, deadline });
        }
        // The last controller may have died before it stored the image's stop signal.
        let stop_signal = self.launcher.stop_signal(&name);
        let notify_socket = kept.remove(&Descriptor::NotifySocket).map(|socket| UnixDatagram::from_std(socket.into()));
        let notify_socket = notify_socket.transpose().unwrap_or_else(|error| {
            self.daemon_log.warn_once(&name, format!("cannot read its notify socket: {}", describe(&error)));
            None
        });
        self.follow(name, run, Launched { notify_socket, stop_signal, env_files: None });
    }

    /// Logs the output of a run that has begun already.
    fn read_output(&mut self, name: &Name, run: u64, pipes: [OwnedFd; 2]) {
        let log = self.driver.core().process(name).map(|process| process.spec.log.clone()).unwrap_or_default();
        if let Err(error) = self.logs.open(name, run, &log, pipes) {
            tracing::warn!(process = &**name, "cannot read its output: {}", describe(&error));
        }
    }

    /// Runs the event loop until the controller has a reason to exit.
    async fn serve(&mut self) -> ExitReason {
        let mut turn_began = Instant::now();
        loop {
            // In a storm there is always more news, and the runtime would not look at its sockets for a long time.
            if turn_began.elapsed() > LONGEST_TURN {
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
            let deadline = self.do_what_is_due();
            let is_idle =
                self.hooks.is_idle() && self.leases.is_idle() && self.network.is_idle() && self.actions.is_empty();
            let deadline =
                match self.exit.filter(|exit| is_idle || exit.is_overdue(self.now().time)).map(PendingExit::reason) {
                    Some(ExitReason::Shutdown(_)) if self.logs.relays.are_awaited() => {
                        Some(self.now().time + relay::LOOK_INTERVAL)
                    }
                    Some(reason) => return reason,
                    None => deadline,
                };
            let timer = self.sleep_until(deadline);
            tokio::select! {
                reports = self.link.next() => {
                    let Ok(reports) = reports else { return ExitReason::KeeperLost };
                    for report in reports {
                        self.hear(report);
                    }
                }
                Some(result) = self.storage.next_written() => self.driver.written(result),
                Some(swept) = self.state_dir.next(), if self.exit.is_none() => self.restore_files(swept),
                Some(message) = self.messages.recv() => self.receive(message),
                Some(call) = self.calls.recv() => {
                    if call.acts_on_runs() { self.intervene(Intervention::Call(call)) } else { self.answer(call) }
                }
                () = self.network.changed() => {}
                Some(prepared) = self.launcher.next_prepared() => self.launch(prepared),
                Some((report, cause)) = self.scripts.next_examined() => self.hear_of_run(report, cause),
                Some((name, hook)) = self.hooks.next_finished() => self.hooks.finished(name, hook, self.now().time),
                Some(name) = self.logs.relays.next_unread() => {
                    self.signal(&name, Signal(libc::SIGPIPE));
                }
                Some(()) = self.images.report_next() => {}
                Some(event) = self.leases.next() => {
                    if !cfg!(run_only) {
                        for event in self.leases.handle(event, self.driver.core()) {
                            self.apply(event);
                        }
                    }
                }
                () = self.cluster.changed() => if !cfg!(run_only) { self.store_cluster() },
                () = timer => {}
            }
        }
    }

    /// Returns when more will be due.
    fn do_what_is_due(&mut self) -> Option<Time> {
        self.receive_all();
        self.driver.tick(self.now());
        self.announce();
        self.daemon_log.tick(self.now().time);
        self.recent_events.forget_if_due();
        self.commit();
        self.network.sync(self.driver.core());
        // A start holds descriptors until it is sent, so none is prepared while the keeper is behind.
        for _ in 0..ACTIONS_AT_A_TIME {
            let Some(action) = self.link.flush().then(|| self.actions.pop_front()).flatten() else { break };
            self.act(action);
        }
        // The actions may have ended runs, or the daemon.
        self.network.sync(self.driver.core());
        let now = self.now();
        let next_action =
            if self.link.flush() { self.actions.front().map(|_| now.time) } else { Some(now.time + RETRY_SEND) };
        let deadlines = [
            next_action,
            self.driver.core().deadline(),
            self.driver.store_deadline(now),
            self.hooks.start_due(self.driver.core(), now.time),
            self.daemon_log.deadline(),
            self.exit.map(PendingExit::deadline),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn sleep_until(&self, deadline: Option<Time>) -> impl Future<Output = ()> + use<> {
        let wait = deadline.map(|deadline| deadline.since(self.now().time));
        async move {
            match wait {
                // The runtime's timers round up to a millisecond.
                Some(Duration::ZERO) => tokio::task::yield_now().await,
                Some(wait) => tokio::time::sleep(wait).await,
                None => std::future::pending().await,
            }
        }
    }

    fn now(&self) -> Now {
        self.driver.now(Clocks::read())
    }

    fn apply(&mut self, event: Event) {
        self.apply_by(event, None);
    }

    fn apply_by(&mut self, event: Event, by: Option<Name>) {
        if matches!(event, Event::Shutdown) {
            self.logs.relays.hurry();
        }
        self.driver.apply_by(self.now(), event, by);
        self.announce();
    }

    /// Tells all who follow the core what it has just done.
    fn announce(&mut self) {
        if self.driver.core().node().shutdown.is_some() && !self.has_announced_shutdown {
            self.has_announced_shutdown = true;
            self.keeper.send(Request::Stopping);
        }
        let Announced { changes, steps } = self.driver.take_announced();
        for change in changes {
            if let Some(process) = self.driver.core().process(&change.process) {
                self.daemon_log.tell(&change, process, self.now().time);
            }
            self.network.process_has_changed(&change.process);
        }
        for step in steps {
            tracing::info!(rollout = step.id.0, "{}", step.text);
            self.control.publish(step);
        }
        for (id, result) in self.driver.take_results() {
            self.control.conclude(id, result);
        }
    }

    fn commit(&mut self) {
        let now = self.now();
        if self.driver.take_batch(now).is_some_and(|batch| self.storage.commit(batch)) {
            self.driver.written(WriteResult::Committed);
        }
        for event in self.driver.take_events(now) {
            self.recent_events.publish(event);
        }
        for released in self.driver.take_released(now) {
            self.release(released);
        }
    }

    fn store_cluster(&mut self) {
        for (key, value) in self.cluster.take_unsaved() {
            self.driver.store_cluster(self.now(), key, value);
        }
    }

    fn store_trouble(&self) -> Option<String> {
        let stall = || self.driver.is_stalled(self.now()).then(|| storage::STALLED.to_owned());
        self.state_dir.trouble().or_else(|| self.storage.trouble()).or_else(stall)
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Run(RunId { slot: Slot::Process(name), run }, state) => {
                if let Some(report) = self.scripts.examine(RunReport { name, run, state }, self.driver.core().spec()) {
                    self.hear_of_run(report, None);
                }
            }
            Report::LeftProcesses(RunId { slot, run }) => {
                if let Slot::Process(name) = slot {
                    self.apply(Event::Checked { name, run, result: CheckResult::LeftProcesses });
                }
            }
            Report::Reaped { id, cpu_micros } => self.meters.hear_of_reaped(&id, cpu_micros),
            Report::GrantUsed(RunId { slot, run }) => {
                if let Slot::Process(name) = slot
                    && let Some(pipes) = self.grants.mark_used(&name, run)
                {
                    self.read_output(&name, run, pipes);
                }
            }
            Report::GrantsRevoked => {
                for intervention in self.grants.revoked() {
                    self.intervene(intervention);
                }
            }
            // The keeper has revoked its grants already.
            Report::Shutdown => self.apply(Event::Shutdown),
            Report::Signal(signal) if self.info.wrapper => self.intervene(Intervention::Signal(signal)),
            Report::Signal(libc::SIGHUP) if !cfg!(run_only) => {
                self.logs.reopen();
                let lifecycle = self.lifecycle.clone();
                spawn_local(async move { lifecycle.reload_for_hangup().await });
            }
            Report::Orphan { pid, name } => self.daemon_log.orphan(pid, &name),
            // Other signals mean nothing to a daemon.
            Report::Signal(signal) => self.keeper.send(Request::SignalHandled(signal)),
            // The link has dealt with these.
            Report::Run(RunId { slot: Slot::Helper { .. }, .. }, _) | Report::Ping | Report::Pong => {}
        }
    }

    /// `cause` is the message for a failure to start, where more is known than the keeper has said.
    fn hear_of_run(&mut self, report: RunReport, cause: Option<String>) {
        let (spec, has_ended) = (self.driver.core().spec().clone(), report.state.has_ended());
        let (name, run) = (report.name.clone(), report.run);
        self.meters.hear(&report);
        let explain = |name: &Name, error| cause.clone().unwrap_or_else(|| self.launcher.explain(&spec, name, error));
        self.driver.hear_of_run(self.now(), report, explain);
        self.announce();
        if spec.processes.get(&name).is_some_and(|process| process.max_memory.is_some()) {
            self.memory_watch.wake();
        }
        if has_ended {
            self.clear_up(&name, run);
        }
    }

    /// Has each part clear up after a run whose end the core has heard of.
    fn clear_up(&mut self, name: &Name, run: u64) {
        let process = self.driver.core().process(name);
        self.logs.close(name, run);
        if process.is_none_or(|process| process.record.runs == run) {
            self.checks.remove_notify_socket(name);
        }
        self.execs.run_has_ended(name, run);
        self.network.run_has_ended(name, run);
        self.grants.run_has_ended(name);
        self.launcher.run_has_ended(name, process);
        if process.is_none() {
            self.launcher.forget(name, &self.link.forget(name));
        }
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Event(event) => self.apply(event),
            Message::Warning(name, warning) => self.daemon_log.warn_once(&name, warning),
            Message::AwaitCommit(waiter) => self.driver.after_commit(self.now(), waiter),
        }
    }

    fn receive_all(&mut self) {
        while let Ok(message) = self.messages.try_recv() {
            self.receive(message);
        }
    }

    /// Returns the controller's own exit status. Actions that are still held are dropped: they are stored, and whoever
    /// comes next takes them up.
    async fn exit(mut self, reason: ExitReason) -> i32 {
        self.control.stop_accepting();
        self.store_cluster();
        self.daemon_log.sum_up();
        if reason == ExitReason::KeeperLost {
            // Their records stay as they are, so that the next daemon finds them lost, as it would after a power cut.
            tracing::error!("The keeper has died; ending its workloads");
            self.launcher.sockets().abandon();
            let records = self.driver.core().processes().map(|process| &*process.record);
            if let Err(error) = survivors::end(self.driver.keeper(), &self.info.identity, records) {
                tracing::error!("{error}");
            }
            self.driver.commit_now(self.now());
        }
        if let ExitReason::Shutdown(_) = reason {
            self.store_and_answer_until(self.launcher.sockets().remove_files()).await;
        }
        self.store_and_answer_until(self.events.committed()).await;
        self.recent_events.close();
        self.store_and_answer_until(timeout(CLIENT_PATIENCE, self.control.all_answered())).await;
        self.store_and_answer_until(thread::await_all(self.logs.finish(), LOG_PATIENCE)).await;
        self.store_and_answer_until(self.logs.relays.finish()).await;
        STDOUT.drain();
        drops::report(&self.logs.drops, &self.events);
        self.store_and_answer_until(self.events.committed()).await;

        if !self.driver.is_stalled(self.now()) {
            self.storage.close();
        }
        match reason {
            ExitReason::Shutdown(status) => {
                if let Some(dir) = self.setup.state_dir.as_ref().filter(|_| self.state_dir.trouble().is_none()) {
                    state_dir::withdraw(dir);
                }
                self.link.close(AfterExit::Exit(status));
            }
            ExitReason::Upgrade => self.link.close(AfterExit::Upgrade),
            // The files in the state directory may be a new daemon's by now, so only the keeper's own are removed.
            ExitReason::KeeperLost => self.setup.paths.remove(),
        }
        i32::from(reason == ExitReason::KeeperLost)
    }

    /// Runs the event loop of a controller that is exiting, which hears nothing from the keeper, and acts on nothing.
    async fn store_and_answer_until(&mut self, done: impl Future) {
        let mut done = pin!(done);
        loop {
            self.commit();
            let timer = self.sleep_until(self.driver.store_deadline(self.now()));
            tokio::select! {
                _ = &mut done => return,
                Some(result) = self.storage.next_written() => self.driver.written(result),
                Some(message) = self.messages.recv() => self.receive(message),
                Some(call) = self.calls.recv() => self.answer(call),
                () = timer => {}
            }
        }
    }
}
