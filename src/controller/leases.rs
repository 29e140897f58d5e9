//! Holding singletons' Leases, and killing a process whose Lease is lost.
//!
//! The keeper has the same deadline, so either of the two may be frozen or dead. Tasks only wait and talk to the API
//! server. What to write is settled between them, from the core as it is at that moment.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::keeper::KeeperClient;
use super::launch::{Helpers, LeaseGrant};
use super::lifecycle::survivors;
use super::sender::EventSender;
use crate::cluster::api;
use crate::cluster::lease::{Lease, LeaseApi, LeaseCandidate, LeaseStep, LeaseWatch};
use crate::keeper::protocol::{Request, Slot};
use crate::policy::{Core, Event, LeaseIntent, LeaseStatus};
use crate::spec::{Name, Singleton};
use crate::sys::clock::{self, boottime};
use crate::sys::process::procfs::Identity;

pub struct Leases {
    keeper: KeeperClient,
    identity: Identity,
    helpers: Helpers,
    events: EventSender,
    api: Option<LeaseApi>,
    claims: BTreeMap<Name, Claim>,
    /// Each claim has exactly one task here.
    tasks: JoinSet<(Name, Progress)>,
    /// The alarm, which is made with the first claim, counts suspends. The runtime's timers do not.
    alarm: Option<pipe::Receiver>,
}

/// A claim exists for as long as a process's Lease is wanted, or has yet to be released.
struct Claim {
    singleton: Singleton,
    candidate: LeaseCandidate,
    /// Only a standby has a watch.
    watch: Option<LeaseWatch>,
    /// The process may run until then, by `CLOCK_BOOTTIME`.
    fence: Option<Duration>,
    token: u64,
    /// The attempt that is under way must be over by then.
    attempt_ends: Instant,
    /// The Lease was no longer wanted when that attempt began.
    is_last_attempt: bool,
    woken: Rc<Notify>,
}

/// Something for [`Leases::handle`] to do.
pub enum LeaseEvent {
    Task(Name, Box<Progress>),
    FenceReached,
}

pub enum Progress {
    Rested,
    Read(Option<Lease>),
    /// The write was `sent` at that reading of `CLOCK_BOOTTIME`.
    Claimed {
        written: Lease,
        token: u64,
        sent: Duration,
    },
    Released,
    Failed(AttemptError),
}

#[derive(Debug, thiserror::Error)]
pub enum AttemptError {
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error("there is no [kubernetes] table")]
    NoCluster,
    #[error("the API server, or the keeper, does not answer")]
    NoAnswer,
}

impl Leases {
    pub fn new(keeper: KeeperClient, identity: Identity, helpers: Helpers, events: EventSender) -> Self {
        Self {
            keeper,
            identity,
            helpers,
            events,
            api: None,
            claims: BTreeMap::new(),
            tasks: JoinSet::new(),
            alarm: None,
        }
    }

    pub fn set_api(&mut self, api: Option<LeaseApi>) {
        self.api = api;
        for claim in self.claims.values_mut() {
            claim.watch = None;
        }
    }

    /// A process whose Lease is not held gets a fence that has passed, so the keeper does not start it.
    pub fn grant(&self, name: &Name) -> LeaseGrant {
        let held = self.claims.get(name).and_then(|claim| Some(LeaseGrant { fence: claim.fence?, token: claim.token }));
        held.unwrap_or_default()
    }

    pub fn is_idle(&self) -> bool {
        self.claims.is_empty()
    }

    /// Sees to a process's Lease now. `fence` is that of a run from an earlier controller.
    pub fn sync(&mut self, name: Name, fence: Option<Duration>, core: &Core) {
        if let Some(claim) = self.claims.get(&name) {
            return claim.woken.notify_one();
        }
        let Some(singleton) = core.process(&name).and_then(|process| process.spec.exec.singleton.clone()) else {
            return;
        };
        let node = core.spec().kubernetes.as_ref().and_then(|cluster| cluster.node.clone());
        let digest = Sha256::digest(format!("{} {} {name}", self.identity.boot, self.identity.token()));
        let holder = format!("{}_{digest:.12x}", node.unwrap_or_else(crate::sys::process::own::host_name));
        let claim = Claim {
            candidate: LeaseCandidate::new(holder, singleton.clone()),
            watch: None,
            singleton,
            fence,
            token: 0,
            attempt_ends: Instant::now(),
            is_last_attempt: false,
            woken: Rc::default(),
        };
        self.claims.insert(name.clone(), claim);
        if self.alarm.is_none() {
            self.alarm = clock::alarm().and_then(pipe::Receiver::from_owned_fd_unchecked).ok();
        }
        self.begin_attempt(name, core);
    }

    /// Returns `None` at once if there is no claim. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<LeaseEvent> {
        let fence = self.claims.values().filter_map(|claim| claim.fence).min();
        tokio::select! {
            biased;
            Some(()) = reach(fence, self.alarm.as_ref()) => Some(LeaseEvent::FenceReached),
            ended = self.tasks.join_next() => ended?.ok().map(|(name, progress)| LeaseEvent::Task(name, Box::new(progress))),
        }
    }

    /// Returns events that the core must have before anything else happens.
    pub fn handle(&mut self, event: LeaseEvent, core: &Core) -> Vec<Event> {
        match event {
            LeaseEvent::Task(name, progress) => self.advance(name, *progress, core),
            LeaseEvent::FenceReached => {
                let now = boottime();
                let lapsed = self.claims.iter().filter(|(_, claim)| claim.fence.is_some_and(|fence| fence <= now));
                let lapsed: Vec<Name> = lapsed.map(|(name, _)| name.clone()).collect();
                let status = LeaseStatus::Unreachable("it was not renewed in time".to_owned());
                lapsed.iter().filter_map(|name| self.set_status(name, status.clone(), core)).collect()
            }
        }
    }

    fn advance(&mut self, name: Name, progress: Progress, core: &Core) -> Vec<Event> {
        let Some(claim) = self.claims.get_mut(&name) else { return Vec::new() };
        let status = match progress {
            Progress::Rested => {
                let is_standby = core.lease_intent(&name, &claim.singleton) == LeaseIntent::Acquire;
                let sighting = claim.watch.as_ref().filter(|_| is_standby).and_then(LeaseWatch::latest);
                let Some(holder) = sighting.and_then(|it| claim.candidate.live_holder(&it, boottime())) else {
                    self.begin_attempt(name, core);
                    return Vec::new();
                };
                Some(LeaseStatus::Standby(Some(holder)))
            }
            Progress::Read(lease) => {
                let (intent, sent) = (core.lease_intent(&name, &claim.singleton), boottime());
                match claim.candidate.next(lease, intent, sent, jiff::Timestamp::now()) {
                    LeaseStep::Wait(holder) => {
                        if intent == LeaseIntent::Acquire && claim.watch.is_none() {
                            claim.watch = self.api.as_ref().map(|api| api.watch(&claim.singleton.lease));
                        }
                        Some(LeaseStatus::Standby(holder))
                    }
                    LeaseStep::Release(lease) => {
                        self.ask(name.clone(), async |api| api.write(lease).await.map(|_| Progress::Released));
                        return Vec::from_iter(self.set_status(&name, LeaseStatus::Unknown, core));
                    }
                    LeaseStep::Claim(lease, token) => {
                        let claimed = move |written| Progress::Claimed { written, token, sent };
                        self.ask(name, async move |api| api.write(lease).await.map(claimed));
                        return Vec::new();
                    }
                }
            }
            Progress::Claimed { written, token, sent } => {
                claim.watch = None;
                claim.candidate.saw(&written, boottime());
                let fence = sent + claim.singleton.renew_deadline();
                (claim.fence, claim.token) = (Some(fence), token);
                self.keeper.send(Request::Renew { slot: Slot::Process(name.clone()), fence });
                Some(LeaseStatus::Held(claim.singleton.lease.clone()))
            }
            Progress::Released => None,
            Progress::Failed(AttemptError::Api(error)) if error.is_conflict() => None,
            Progress::Failed(error) => {
                self.events.warn(&name, format!("cannot see to its Lease: {error}"));
                claim.fence.is_none().then(|| LeaseStatus::Unreachable(error.to_string()))
            }
        };
        self.end_attempt(name, status, core)
    }

    fn begin_attempt(&mut self, name: Name, core: &Core) {
        let Some(claim) = self.claims.get_mut(&name) else { return };
        claim.is_last_attempt = core.lease_intent(&name, &claim.singleton) == LeaseIntent::Release;
        claim.attempt_ends = Instant::now() + claim.singleton.renew_deadline() / 2;
        let (keeper, lease) = (self.keeper.clone(), claim.singleton.lease.clone());
        self.ask(name, async move |api| {
            // A node whose keeper could not restart the process should not have it.
            keeper.ping().await;
            api.read(&lease).await.map(Progress::Read)
        });
    }

    fn ask(&mut self, name: Name, request: impl AsyncFnOnce(LeaseApi) -> Result<Progress, api::Error> + 'static) {
        let Some(deadline) = self.claims.get(&name).map(|claim| claim.attempt_ends) else { return };
        let api = self.api.clone().ok_or(AttemptError::NoCluster);
        self.tasks.spawn_local(async move {
            let answer = timeout_at(deadline, async { Ok(request(api?).await?) }).await;
            let answer = answer.unwrap_or(Err(AttemptError::NoAnswer));
            (name, answer.unwrap_or_else(Progress::Failed))
        });
    }

    fn end_attempt(&mut self, name: Name, status: Option<LeaseStatus>, core: &Core) -> Vec<Event> {
        let Some(claim) = self.claims.get(&name) else { return Vec::new() };
        if claim.is_last_attempt {
            let event = self.set_status(&name, LeaseStatus::Unknown, core);
            self.claims.remove(&name);
            // The process may have been started again meanwhile, or have another Lease now.
            if core.wants_lease(&name) {
                self.sync(name, None, core);
            }
            return Vec::from_iter(event);
        }
        let (rest, woken) = (claim.singleton.retry(), claim.woken.clone());
        let event = status.and_then(|status| self.set_status(&name, status, core));
        self.tasks.spawn_local(async move {
            let _ = timeout(rest, woken.notified()).await;
            (name, Progress::Rested)
        });
        Vec::from_iter(event)
    }

    /// A run without its Lease is killed here and now, without waiting for the store or the keeper.
    fn set_status(&mut self, name: &Name, status: LeaseStatus, core: &Core) -> Option<Event> {
        let is_held = matches!(status, LeaseStatus::Held(_));
        if !is_held {
            self.claims.get_mut(name)?.fence = None;
        }
        let process = core.process(name)?;
        let run_to_kill = process.run().filter(|_| !is_held);
        if let Some(run) = run_to_kill {
            self.keeper.send(Request::Renew { slot: Slot::Process(name.clone()), fence: Duration::ZERO });
            survivors::kill_run(
                run.main,
                &self.helpers.cgroups_of(name),
                &format!("{}/{name}/", self.identity.token()),
            );
        }
        (run_to_kill.is_some() || process.lease != status).then(|| Event::Lease { name: name.clone(), status })
    }
}

/// Waits for `CLOCK_BOOTTIME` to reach a fence. With no alarm, it makes do with the clock that stops in a suspend.
async fn reach(fence: Option<Duration>, alarm: Option<&pipe::Receiver>) -> Option<()> {
    let fence = fence?;
    while boottime() < fence {
        match alarm {
            Some(alarm) => {
                clock::set_alarm(alarm.as_fd(), Some(fence));
                alarm.ready(Interest::READABLE).await.ok()?;
                // The read only clears the readiness; the clock says whether the time has come.
                let _ = alarm.try_read(&mut [0; 8]);
            }
            None => tokio::time::sleep(fence.saturating_sub(boottime())).await,
        }
    }
    Some(())
}
