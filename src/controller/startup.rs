//! Making a controller out of what the keeper and the store remember.

use std::hash::{BuildHasher, RandomState};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;

use super::clock::Clock;
use super::errand::is_errand;
use super::journal::Journal;
use super::notify::Inbox;
use super::program::{Heritage, explain_failure};
use super::scratch::Scratch;
use super::setup::{Setup, held};
use super::{Controller, Daemon, Shared, own_log, survivors};
use crate::cluster::board::Board;
use crate::config::fallback;
use crate::container;
use crate::keeper::protocol::{Request, RunId, RunState};
use crate::keeper::{Facts, Inheritance};
use crate::logs::Logs;
use crate::policy::{Core, Event, Reason, Resume, Time};
use crate::spec::Spec;
use crate::store::{self, Store, Stored, Written};
use crate::sys::channel::Channel;
use crate::sys::lock::{Attempt, try_lock};
use crate::sys::spawn::Step;
use crate::sys::{describe, procfs, signal};

const LOCK_FILE: &str = "controller.lock";
/// How long the controller of a keeper that was killed gets to finish.
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(3);

/// All that must go well for a controller to start. Nothing has been asked of the keeper yet.
pub(super) struct Groundwork {
    setup: Setup,
    spec: Arc<Spec>,
    stored: Stored,
    new_keeper: Option<(Reason, Time)>,
    store: Option<Store>,
    lock: Option<OwnedFd>,
}

impl Groundwork {
    pub fn lay(inheritance: &Inheritance, written: UnboundedSender<Written>) -> Result<Self, String> {
        let setup =
            Setup::from_held(&inheritance.held).map_err(|error| format!("cannot read the daemon's setup: {error}"))?;
        let loaded = setup.input.replay();
        let spec = Arc::new(loaded.spec.ok_or_else(|| loaded.report.render(false))?);
        own_log::configure(&spec.daemon);
        crate::sys::own::make_room_for_descriptors(4 * spec.processes.len() + 64);
        let Some(dir) = setup.state_dir.clone() else {
            return Ok(Self { setup, spec, stored: Stored::default(), new_keeper: None, store: None, lock: None });
        };
        let lock = lock(&dir)?;
        let stored = store::load(&dir, inheritance.runs.is_empty())?;
        let new_keeper = bury_last_keeper(&stored, &inheritance.facts)?;
        if let Some(notice) = setup.fallback_notice() {
            tracing::error!("{notice}");
        }
        if let Err(error) = fallback::keep(&setup.input, &spec, &dir) {
            tracing::warn!("{error}");
        }
        let store = Store::start(&dir, written)
            .map_err(|error| format!("cannot start the store's thread: {}", describe(&error)))?;
        Ok(Self { setup, spec, stored, new_keeper, store: Some(store), lock })
    }
}

/// Waits for any controller that has outlived its keeper, since that one may still be writing.
fn lock(state_dir: &Path) -> Result<Option<OwnedFd>, String> {
    let started = Instant::now();
    loop {
        match try_lock(&state_dir.join(LOCK_FILE)) {
            Ok(Attempt::Taken(lock)) => return Ok(Some(lock)),
            // The disk has become read-only. The keeper's own lock still keeps other daemons out.
            Err(_) => return Ok(None),
            Ok(Attempt::HeldBy(_)) if started.elapsed() > 4 * PREDECESSOR_PATIENCE => {
                return Err(format!("cannot lock {}: the last daemon's controller has not ended", state_dir.display()));
            }
            Ok(Attempt::HeldBy(Some(pid))) if started.elapsed() > PREDECESSOR_PATIENCE => {
                _ = signal::kill(pid, libc::SIGKILL)
            }
            Ok(Attempt::HeldBy(_)) => {}
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// If the state is another keeper's, clears away all that it left. Returns how and when its runs were lost.
fn bury_last_keeper(stored: &Stored, facts: &Facts) -> Result<Option<(Reason, Time)>, String> {
    let us = &facts.identity;
    let Some(last) = stored.tenure.as_ref().filter(|tenure| tenure.keeper != *us) else { return Ok(None) };
    // It lives on only if this state directory is a copy of its own, and then its workloads are not ours to end.
    let is_alive = last.keeper.shares_pids_with(us)
        && procfs::still_alive(last.keeper.pid, last.keeper.born).is_some_and(|it| it.pid != us.pid);
    if !is_alive {
        survivors::end(last, us, stored.saved.processes.values())?;
        if last.keeper.token() != us.token() {
            last.footprint.remove();
        }
    }
    let reason = if last.keeper.boot == us.boot { Reason::KeeperLost } else { Reason::NodeLost };
    Ok(Some((reason, stored.clock.as_ref().map(|clock| clock.seen.time).unwrap_or_default())))
}

impl Daemon {
    pub(super) fn start(groundwork: Groundwork, inheritance: Inheritance) -> std::io::Result<Self> {
        let Groundwork { setup, spec, stored, new_keeper, store, lock } = groundwork;
        let Inheritance { channel, facts, mut held, runs, shares_terminal, fences } = inheritance;
        let clock = Clock::resume(stored.clock, &facts.identity.boot);
        let now = clock.now();

        let workloads = runs.iter().filter(|(id, ..)| !is_errand(id));
        let news = workloads.map(|(id, state, _)| news(&clock, &spec, &setup, id, state)).collect();
        let seed = RandomState::new().hash_one(0);
        let resume = Resume { spec: spec.clone(), mode: setup.mode(), seed, saved: stored.saved, new_keeper, news };
        let (core, effects) = Core::resume(now, resume);

        let places = setup.footprint.containers.clone();
        let daemon = Daemon(Rc::new_cyclic(|this| {
            let (outbox, preparing, errands, pings, watchers, feed, narrator) = Default::default();
            let (tasks, inboxes, alerts, pulls, claims) = Default::default();
            Shared::new(Controller {
                this: this.clone(),
                journal: Journal::new(now.time),
                logs: Logs::new(setup.state_dir.as_deref()),
                scratch: setup.footprint.scratch.clone().map(Scratch::new),
                container_folders: places
                    .disk
                    .zip(places.memory)
                    .map(|(disk, memory)| [disk, memory].map(Scratch::new)),
                heritage: Heritage::new(facts.descriptor_limit),
                keeper: channel,
                core,
                clock,
                setup,
                facts,
                shares_terminal,
                store,
                store_error: None,
                _lock: lock,
                outbox,
                preparing,
                errands,
                pulls,
                claims,
                agent: None,
                board: Arc::new(Board::restore(stored.cluster)),
                tasks,
                inboxes,
                alerts,
                pings,
                watchers,
                feed,
                narrator,
                control_task: None,
                http_task: None,
                pipes: Default::default(),
                told_stopping: false,
                departure: None,
            })
        }));
        daemon.with(|controller| {
            controller.configure_daemon(&spec.daemon);
            controller.lock_new_roots();
            controller.start_agent(spec.kubernetes.clone());
            let singletons = spec.processes.iter().filter(|(_, process)| process.exec.singleton.is_some());
            fences
                .into_iter()
                .map(|(name, fence)| (name, Some(fence)))
                .chain(singletons.map(|(name, _)| (name.clone(), None)))
                .for_each(|(name, fence)| controller.contend(name, fence));
            controller.absorb(effects, now);
            for (id, state, kept) in runs {
                controller.inherit(id, &state, kept);
            }
            controller.serve_http(held.remove(held::HTTP))?;
            held.remove(held::CONTROL).map(|socket| controller.serve_control(socket)).transpose()?;
            if controller.facts.shutting_down {
                controller.apply(Event::Shutdown);
            }
            controller.ask(&Request::Ready);
            std::io::Result::Ok(())
        })?;
        Ok(daemon)
    }
}

pub(super) fn news(clock: &Clock, spec: &Spec, setup: &Setup, id: &RunId, state: &RunState) -> Event {
    clock.news(id, state, |failure| {
        let bundles = setup.footprint.containers.memory.as_ref().filter(|_| failure.step == Step::Runtime);
        bundles.and_then(|bundles| container::last_error(&bundles.join(&*id.slot))).unwrap_or_else(|| {
            explain_failure(failure, &spec.processes.get(&id.slot).cloned().unwrap_or_default().exec)
        })
    })
}

impl Controller {
    /// Picks up a run from an earlier controller. The core has heard of it already.
    fn inherit(&mut self, id: RunId, state: &RunState, mut kept: Vec<OwnedFd>) {
        if is_errand(&id) {
            return self.inherit_errand(id, state, kept.pop());
        }
        // Output pipes come in pairs, and the socket for sd_notify after them.
        if kept.len() % 2 == 1
            && let Some(Ok(inbox)) = kept.pop().map(Inbox::new)
        {
            self.inboxes.insert(id.slot.clone(), inbox);
        }
        if let Ok(pipes) = <[OwnedFd; 2]>::try_from(kept) {
            let log = self.core.process(&id.slot).map(|process| process.spec.log.clone()).unwrap_or_default();
            if let Err(error) = self.logs.open(&id.slot, id.run, &log, pipes) {
                tracing::warn!(process = &*id.slot, "cannot read its output: {}", describe(&error));
            }
        }
        if state.has_ended() {
            self.wind_up(id);
        } else {
            self.inherit_container(&id);
        }
    }
}

/// Tells the keeper that the daemon is over. Only for a controller that could not start.
pub(super) fn give_up(mut channel: Channel) {
    channel.send(&Request::Finally(crate::keeper::protocol::Finale::Exit(1)), Vec::new());
    let _ = channel.flush();
}
