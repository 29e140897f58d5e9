//! The controller: the event loop between the core and the world. It decides nothing.
//!
//! One thread owns a [`Controller`]. The loop here and the tasks that serve connections take turns with it,
//! through [`Daemon::with`], and none keeps it across an `await`.

mod agent;
mod alerts;
mod check;
pub mod clock;
mod confine;
mod contain;
mod departure;
mod duties;
mod errand;
mod feed;
pub mod journal;
mod launch;
mod listeners;
mod narrator;
mod notify;
mod own_log;
mod pipes;
mod program;
mod pull;
mod reload;
mod requests;
mod rolling;
mod scratch;
pub mod setup;
mod singleton;
mod startup;
mod survivors;
mod thread;
pub mod upgrade;
mod watchers;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::sync::{Mutex, Notify, oneshot, watch};
use tokio::task::JoinHandle;

use crate::cluster::Agent;
use crate::cluster::board::Board;
use crate::keeper::protocol::{Report, Request, RunId};
use crate::keeper::{Facts, Inheritance};
use crate::logs::Logs;
use crate::policy::{Action, Core, Effect, Event, Now, Outcome};
use crate::spec::Name;
use crate::store::{Store, Tenure, Written};
use crate::sys::channel::Channel;
use crate::sys::{self, memory};
use clock::Clock;
use departure::Departure;
use journal::{Journal, Released};
pub use listeners::bind_http;
use setup::Setup;

/// How many actions are carried out before the rest of the controller gets a turn.
const ACTIONS_AT_A_TIME: usize = 8;
const LONGEST_TURN: Duration = Duration::from_millis(1);
/// Dropped output is counted this often at most.
const DROP_COUNT_INTERVAL: Duration = Duration::from_millis(100);

struct Controller {
    this: Weak<Shared>,
    core: Core,
    clock: Clock,
    setup: Setup,

    keeper: Channel,
    facts: Facts,
    shares_terminal: bool,
    /// Actions that the journal has released.
    outbox: VecDeque<Action>,
    /// Starts whose users and env files are being looked up.
    preparing: BTreeMap<Name, u64>,
    errands: BTreeMap<Name, errand::Slot>,
    /// For each image that is being pulled, those who wait for it.
    pulls: BTreeMap<String, BTreeSet<Name>>,
    tasks: duties::Tasks,
    claims: BTreeMap<Name, singleton::Claim>,
    agent: Option<Agent>,
    board: Arc<Board>,
    inboxes: BTreeMap<Name, Rc<notify::Inbox>>,
    alerts: alerts::Queues,
    pings: VecDeque<oneshot::Sender<()>>,
    heritage: program::Heritage,
    scratch: Option<scratch::Scratch>,
    /// The first is on disk, and the second in memory.
    container_folders: Option<[scratch::Scratch; 2]>,

    journal: Journal<oneshot::Sender<()>>,
    store: Option<Store>,
    store_error: Option<String>,
    _lock: Option<OwnedFd>,

    logs: Logs,
    pipes: pipes::Pipes,
    narrator: narrator::Narrator,
    feed: feed::Feed,
    watchers: watchers::Watchers,
    control_task: Option<JoinHandle<()>>,
    http_task: Option<JoinHandle<()>>,
    told_stopping: bool,
    departure: Option<Departure>,
}

/// A task's handle on the controller.
#[derive(Clone)]
struct Daemon(Rc<Shared>);

struct Shared {
    controller: RefCell<Controller>,
    /// A task has used the controller, so the loop may have work.
    touched: Notify,
    /// Held for a reload or an upgrade.
    changing: Mutex<()>,
    /// Has a receiver for each request that is being answered.
    answering: watch::Sender<()>,
    hook_room: alerts::Room,
}

impl Shared {
    fn new(controller: Controller) -> Self {
        Self {
            controller: RefCell::new(controller),
            touched: Notify::new(),
            changing: Mutex::new(()),
            answering: watch::Sender::new(()),
            hook_room: alerts::Room::default(),
        }
    }
}

impl std::ops::Deref for Daemon {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// Runs until the daemon ends, or its keeper does. Returns this process's exit status.
pub fn run(inheritance: Inheritance) -> i32 {
    memory::use_one_heap();
    let _ = nix::sys::prctl::set_name(c"dacapo-ctl");
    own_log::install();
    let (report_written, mut written) = mpsc::unbounded_channel();
    let result = match startup::Groundwork::lay(&inheritance, report_written) {
        Ok(groundwork) => tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
            let tasks = tokio::task::LocalSet::new();
            let result =
                tasks.block_on(&runtime, async { Daemon::start(groundwork, inheritance)?.serve(&mut written).await });
            // Tasks may be waiting on threads that hang, and the process is about to exit.
            std::mem::forget((tasks, runtime));
            result
        }),
        Err(error) => {
            // With nothing running there is nothing to keep trying for.
            if inheritance.runs.is_empty() {
                startup::give_up(inheritance.channel);
            }
            Err(io::Error::other(error))
        }
    };
    result.unwrap_or_else(|error| {
        tracing::error!("{}", sys::describe(&error));
        crate::logs::outlet::STDERR.drain();
        1
    })
}

impl Daemon {
    fn with<T>(&self, work: impl FnOnce(&mut Controller) -> T) -> T {
        self.touched.notify_one();
        work(&mut self.controller.borrow_mut())
    }

    async fn serve(self, written: &mut UnboundedReceiver<Written>) -> io::Result<i32> {
        // The runtime only says when the socket is ready; the channel does the reading and writing.
        let keeper =
            UnixStream::from_std(self.with(|controller| controller.keeper.as_fd().try_clone_to_owned())?.into())?;
        self.with(|controller| {
            let board = controller.board.clone();
            controller.spawn_task(async move |daemon| {
                loop {
                    board.changed.notified().await;
                    daemon.with(Controller::store_board);
                }
            });
            let drops = controller.logs.drops.clone();
            controller.spawn_task(async move |daemon| {
                loop {
                    drops.added.notified().await;
                    daemon.with(Controller::count_drops);
                    tokio::time::sleep(DROP_COUNT_INTERVAL).await;
                }
            })
        });
        let mut lull = memory::Lull::new(sys::clock::monotonic());
        let controller = || self.controller.borrow_mut();
        let mut turn_began = Instant::now();
        loop {
            // In a storm there is always more news, and the runtime would not look at its sockets for a long time.
            if turn_began.elapsed() > LONGEST_TURN {
                tokio::task::yield_now().await;
                turn_began = Instant::now();
            }
            let wait = controller().pump();
            let wait = lull.shorten(wait, sys::clock::monotonic());
            let (departure, is_backed_up) = {
                let controller = controller();
                (controller.departure, controller.keeper.backlog() > 0)
            };
            if let Some(departure) = departure {
                return Ok(self.depart(departure, written).await);
            }
            let timer = async {
                match wait {
                    Some(Duration::ZERO) => tokio::task::yield_now().await,
                    Some(wait) => tokio::time::sleep(wait).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                heard = keeper.async_io(Interest::READABLE, || controller().hear_keeper()) => {
                    if heard.is_err() {
                        controller().departure = Some(Departure::KeeperLost);
                    }
                }
                Ok(()) = keeper.async_io(Interest::WRITABLE, || controller().keeper.flush()), if is_backed_up => {}
                Some(result) = written.recv() => controller().written(result),
                () = self.touched.notified() => {}
                () = timer => {}
            }
        }
    }
}

impl Controller {
    fn daemon(&self) -> Daemon {
        self.this.upgrade().map(Daemon).expect("the controller is only reached through its daemon")
    }

    fn spawn_task(&self, task: impl AsyncFnOnce(Daemon) + 'static) -> JoinHandle<()> {
        let daemon = self.daemon();
        tokio::task::spawn_local(async move { task(daemon).await })
    }

    fn ask(&mut self, request: &Request) {
        self.keeper.send(request, Vec::new());
    }

    fn apply(&mut self, event: Event) {
        let now = self.clock.now();
        let effects = self.core.handle(now, event);
        self.absorb(effects, now);
    }

    fn absorb(&mut self, effects: Vec<Effect>, now: Now) {
        if self.core.node().shutdown.is_some() && !std::mem::replace(&mut self.told_stopping, true) {
            self.ask(&Request::Stopping);
        }
        for change in self.journal.absorb(effects, &self.core, now.time) {
            if let Some(process) = self.core.process(&change.process) {
                self.narrator.tell(&change, process, now.time);
            }
            self.watchers.see(&change);
            self.feed.publish(change);
        }
    }

    /// Does all that is due. Returns how long there is until more will be.
    fn pump(&mut self) -> Option<Duration> {
        if self.core.deadline().is_some_and(|deadline| deadline <= self.clock.now().time) {
            self.apply(Event::Tick);
        }
        let now = self.clock.now();
        self.narrator.tick(now.time);
        self.commit(now);
        for released in self.journal.take_released(now.time) {
            self.release(released);
        }
        // A start holds descriptors until it is sent, so none is prepared while the keeper is behind.
        let mut acted = 0;
        while self.keeper.flush().is_ok() && acted < ACTIONS_AT_A_TIME && self.departure.is_none() {
            let Some(action) = self.outbox.pop_front() else { break };
            self.act(action);
            acted += 1;
        }
        if acted == ACTIONS_AT_A_TIME || self.journal.has_released() {
            return Some(Duration::ZERO);
        }
        // The kernel may refuse descriptors for a while with the socket still writable.
        let retry = (self.keeper.backlog() > 0).then(|| now.time + Duration::from_millis(10));
        let deadlines = [self.core.deadline(), self.journal.deadline(now.time), self.narrator.deadline(), retry];
        deadlines.into_iter().flatten().min().map(|deadline| self.clock.until(deadline))
    }

    fn commit(&mut self, now: Now) {
        let Some(mut batch) = self.journal.take_batch(&self.core, now.time) else { return };
        self.clock.0.seen = now;
        (batch.clock, batch.tenure) = (self.clock.0.clone(), self.tenure());
        match &self.store {
            Some(store) => store.commit(batch),
            None => self.journal.written(),
        }
    }

    fn tenure(&self) -> Tenure {
        Tenure { keeper: self.facts.identity.clone(), footprint: self.setup.footprint.clone() }
    }

    fn written(&mut self, Written { was_asked_for, result }: Written) {
        match (&self.store_error, &result) {
            (None, Err(error)) => tracing::error!("{error}; going on from memory"),
            (Some(_), Ok(())) => tracing::info!("The state can be written again"),
            _ => {}
        }
        self.store_error = result.err();
        if was_asked_for {
            self.journal.written();
        }
    }

    fn store_trouble(&self) -> Option<String> {
        let stalled =
            || self.journal.is_stalled(self.clock.now().time).then(|| "the state's disk does not answer".to_owned());
        self.store_error.clone().or_else(stalled)
    }

    fn release(&mut self, released: Released<oneshot::Sender<()>>) {
        match released {
            Released::Act(action) => self.outbox.push_back(action),
            Released::Acknowledge(id) => self.ask(&Request::Acknowledge(id)),
            Released::Waiter(waiter) => drop(waiter.send(())),
            Released::Forget(name) => {
                self.logs.forget(&name);
                self.remove_cgroups(&name);
                self.forget_errands(&name);
                self.alerts.retain(|(process, _), _| *process != name);
                self.ask(&Request::Forget(name));
            }
        }
    }

    /// Reads from the keeper once. Any error but `WouldBlock` means that it is dead.
    fn hear_keeper(&mut self) -> io::Result<()> {
        match self.keeper.fill() {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        while let Some((report, _)) = self.keeper.take()? {
            match report {
                Report::Run(id, state) if errand::is_errand(&id) => self.hear_of_errand(id, &state),
                Report::Run(id, state) => {
                    self.apply(startup::news(&self.clock, self.core.spec(), &self.setup, &id, &state));
                    if state.has_ended() {
                        self.wind_up(id.clone());
                    }
                    self.pipes.tend(
                        &id,
                        state.has_ended(),
                        self.core.process(&id.slot).is_none_or(|it| it.run().is_none()),
                    );
                }
                Report::Shutdown => self.apply(Event::Shutdown),
                Report::Signal(signal) if self.facts.wrapper => _ = self.signal(&crate::config::MAIN.into(), signal),
                Report::Signal(libc::SIGHUP) => {
                    drop(self.spawn_task(async |daemon| drop(daemon.reload(false, false).await)))
                }
                Report::Signal(_) => {}
                Report::Orphan { pid, name } if self.narrator.is_new(&"".into(), &name) => {
                    tracing::warn!(pid, name, "An orphan cannot be traced to any run; it will be killed at shutdown");
                }
                Report::Orphan { .. } => {}
                Report::Ping => self.ask(&Request::Pong),
                Report::Pong => drop(self.pings.pop_front().map(|ping| ping.send(()))),
            }
        }
        Ok(())
    }

    /// Clears up after a run whose end the core has heard of.
    fn wind_up(&mut self, id: RunId) {
        self.logs.close(&id.slot, id.run);
        if self.core.process(&id.slot).is_none_or(|process| process.record.runs == id.run) {
            self.inboxes.remove(&id.slot);
        }
        let is_at_rest = self.core.process(&id.slot).is_none_or(|process| {
            process.run().is_none() && (process.last_outcome() != Some(Outcome::Clean) || process.state().is_final())
        });
        if let Some(scratch) = self.scratch.as_ref().filter(|_| is_at_rest) {
            scratch.discard(&id.slot);
        }
        if self.core.process(&id.slot).is_none_or(|process| process.run().is_none()) {
            self.clear_container(&id.slot);
        }
        self.journal.acknowledge(id, self.clock.now().time);
    }

    fn count_drops(&mut self) {
        for (name, bytes) in self.logs.drops.take() {
            self.apply(Event::OutputDropped { name, bytes });
        }
    }
}
