//! Keeping the host's rules as the Services stand, and knowing when they are.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep};

use super::jobs::Jobs;
use super::ports::ReservedPorts;
use crate::network::LiveService;
use crate::network::host::{DamageWatch, Rules, Task};
use crate::spec::{Name, Subnet};
use crate::sys::describe;

/// A connection that was sent to a pod just before it left has this long to be accepted, before the pod is told to stop.
const DRAIN: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A firewall's reload is many changes, and one repair serves for all of them.
const PAUSE_BEFORE_REPAIR: Duration = Duration::from_millis(100);

pub type Services = Arc<[LiveService]>;

/// The task ends when this is dropped.
pub struct RuleKeeper {
    wanted: watch::Sender<Services>,
    applied: watch::Receiver<Applied>,
    should_retry: Rc<Notify>,
    task: JoinHandle<()>,
}

/// What has come of the latest attempt.
#[derive(Clone, Default)]
pub struct Applied {
    /// The Services that the attempt was for.
    attempted: Option<Services>,
    /// Why the rules are not those that are wanted.
    pub failure: Option<String>,
    /// Why each port that is not published is not.
    pub unpublished: Vec<String>,
    /// The pods whose links have been deleted, and perhaps some that have just been taken away.
    pub cut_off: Vec<Name>,
    /// Until these times, each of these pods may still be given connections that were sent to it before it left.
    pub draining: BTreeMap<Name, Instant>,
}

struct Worker {
    jobs: Jobs,
    subnet: Subnet,
    /// These are the rules that were last put in force, or have no Services if none were.
    rules: Rules,
    is_in_force: bool,
    ports: ReservedPorts,
}

impl RuleKeeper {
    /// `rules` has the name server's ports. The first Services are those of a [`Self::want`] that follows at once.
    pub fn start(jobs: Jobs, subnet: Subnet, rules: Rules) -> Self {
        let ((wanted, changes), (results, applied)) =
            (watch::channel(Services::default()), watch::channel(Applied::default()));
        let (worker, should_retry) =
            (Worker { jobs, subnet, rules, is_in_force: false, ports: ReservedPorts::default() }, Rc::default());
        Self {
            wanted,
            applied,
            task: spawn_local(worker.run(changes, results, Rc::clone(&should_retry))),
            should_retry,
        }
    }

    pub fn want(&self, services: Vec<LiveService>) {
        if **self.wanted.borrow() != services {
            self.wanted.send_replace(services.into());
        }
    }

    pub fn services(&self) -> watch::Receiver<Services> {
        self.wanted.subscribe()
    }

    /// A pod has gone or given up a port, which may have put an end to a trouble.
    pub fn retry(&self) {
        let applied = self.applied.borrow();
        if !applied.unpublished.is_empty() || !applied.cut_off.is_empty() {
            self.should_retry.notify_one();
        }
    }

    pub fn troubles(&self) -> Vec<String> {
        let applied = self.applied.borrow();
        let failure =
            applied.failure.iter().map(|cause| format!("cannot set the rules of the private network: {cause}"));
        failure.chain(applied.unpublished.iter().cloned()).collect()
    }

    pub fn cut_off(&self) -> Vec<Name> {
        self.applied.borrow().cut_off.clone()
    }

    /// Returns once there has been an attempt at the Services as they stand now, or as they stood later.
    pub fn settled(&self) -> impl Future<Output = Applied> + use<> {
        let (wanted, mut applied) = (self.wanted.borrow().clone(), self.applied.clone());
        applied.mark_unchanged();
        async move {
            // The attempt that is under way may be for earlier Services, but the one after it cannot be.
            for _ in 0..2 {
                let is_done = applied.borrow().attempted.as_ref().is_some_and(|it| Arc::ptr_eq(it, &wanted));
                if is_done || applied.changed().await.is_err() {
                    break;
                }
            }
            applied.borrow().clone()
        }
    }
}

impl Drop for RuleKeeper {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Worker {
    async fn run(
        mut self,
        mut wanted: watch::Receiver<Services>,
        results: watch::Sender<Applied>,
        should_retry: Rc<Notify>,
    ) {
        let mut watch = DamageWatch::open()
            .inspect_err(|error| {
                tracing::warn!("cannot watch for rules and links that are removed: {}", describe(error))
            })
            .ok();
        let (mut pause, mut needs_repair) = (FIRST_RETRY, true);
        loop {
            let services = wanted.borrow_and_update().clone();
            let mut applied = results.borrow().clone();
            self.apply(services, &mut applied).await;
            if needs_repair && applied.failure.is_none() {
                watch.iter_mut().for_each(DamageWatch::clear);
                match self.jobs.run(self.subnet, Task::Repair(self.rules.clone())).await {
                    Ok(done) => applied.cut_off = done.cut_off,
                    Err(error) => applied.failure = Some(error.to_string()),
                }
                needs_repair = applied.failure.is_some() || !applied.cut_off.is_empty();
            }
            log_news(&results.borrow(), &applied);
            let is_well = applied.failure.is_none() && applied.unpublished.is_empty() && applied.cut_off.is_empty();
            results.send_replace(applied);
            pause = if is_well { FIRST_RETRY } else { LONGEST_RETRY.min(2 * pause) };
            let damage = async {
                match &mut watch {
                    Some(watch) => watch.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                _ = wanted.changed() => {}
                () = should_retry.notified() => {}
                () = sleep(pause), if !is_well => {}
                () = damage => {
                    sleep(PAUSE_BEFORE_REPAIR).await;
                    needs_repair = true;
                }
            }
        }
    }

    async fn apply(&mut self, wanted: Services, applied: &mut Applied) {
        let mut services = wanted.to_vec();
        applied.unpublished = self.reserve_ports(&mut services);
        applied.attempted = Some(wanted);
        applied.failure = None;
        if self.is_in_force && services == self.rules.services {
            return;
        }
        let rules = Rules { services, ..self.rules.clone() };
        let result = self.jobs.run(self.subnet, Task::Apply(rules.clone())).await;
        self.is_in_force = result.is_ok();
        if let Err(error) = result {
            applied.failure = Some(error.to_string());
            return;
        }
        let now = Instant::now();
        applied.draining.retain(|_, until| *until > now);
        applied.draining.extend(replaced_pods(&self.rules.services, &rules.services).map(|pod| (pod, now + DRAIN)));
        self.rules = rules;
    }

    /// Takes out of `services` each published port that cannot be had, and returns why.
    fn reserve_ports(&mut self, services: &mut [LiveService]) -> Vec<String> {
        self.ports.keep_only(services.iter().flat_map(|it| &it.ports).flat_map(|port| port.published.iter().copied()));
        let mut causes = Vec::new();
        for LiveService { name, ports, .. } in services {
            for port in ports {
                port.published.retain(|host| {
                    self.ports
                        .reserve(*host)
                        .map_err(|error| causes.push(format!("the Service {name} {error}")))
                        .is_ok()
                });
            }
        }
        causes
    }
}

/// The pods that have left a Service in which others go on. Where none does, there is no request to be saved.
fn replaced_pods<'a>(before: &'a [LiveService], after: &'a [LiveService]) -> impl Iterator<Item = Name> + 'a {
    let pods = |it: &'a LiveService| BTreeSet::from_iter(it.endpoints.iter().map(|endpoint| &endpoint.pod));
    let after = BTreeMap::from_iter(after.iter().map(|it| ((&it.namespace, &it.name), pods(it))));
    before.iter().flat_map(move |service| {
        let remaining = after.get(&(&service.namespace, &service.name)).filter(|pods| !pods.is_empty());
        Vec::from_iter(remaining.into_iter().flat_map(|remaining| &pods(service) - remaining).cloned())
    })
}

fn log_news(before: &Applied, now: &Applied) {
    match (&before.failure, &now.failure) {
        (earlier, Some(cause)) if earlier.as_ref() != Some(cause) => {
            tracing::error!("cannot set the rules of the private network: {cause}");
        }
        (Some(_), None) => tracing::info!("The rules of the private network are in force again"),
        (_, Some(_) | None) => {}
    }
    for cause in now.unpublished.iter().filter(|cause| !before.unpublished.contains(cause)) {
        tracing::error!("{cause}");
    }
}
