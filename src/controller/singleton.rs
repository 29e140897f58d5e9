//! Holding a singleton's Lease, and killing the process if that is lost.
//!
//! The keeper has the same deadline, so either of the two may be frozen or dead.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Controller, Daemon, survivors};
use crate::cluster::api::{Error, if_there};
use crate::cluster::lease::{Contender, Move, Vigil};
use crate::keeper::protocol::Request;
use crate::policy::{Event, Standing, Wish};
use crate::spec::{Name, Singleton};
use crate::sys::clock::{self, boottime};

/// There is one for as long as a task is seeing to the Lease.
#[derive(Default)]
pub struct Claim {
    /// Until when the process may run, by `CLOCK_BOOTTIME`.
    pub fence: Option<Duration>,
    pub token: u64,
    woken: Rc<Notify>,
}

impl Controller {
    /// `fence` is that of a run from an earlier controller.
    pub(super) fn contend(&mut self, name: Name, fence: Option<Duration>) {
        if let Some(claim) = self.claims.get(&name) {
            return claim.woken.notify_one();
        }
        let Some(singleton) = self.core.process(&name).and_then(|process| process.spec.exec.singleton.clone()) else {
            return;
        };
        let keeper = &self.facts.identity;

        let node = self
            .core
            .spec()
            .kubernetes
            .as_ref()
            .and_then(|cluster| cluster.node.clone())
            .unwrap_or_else(crate::sys::own::host_name);
        let identity = format!("{node}_{:.12x}", Sha256::digest(format!("{} {} {name}", keeper.boot, keeper.token())));
        let woken = self.claims.entry(name.clone()).or_insert(Claim { fence, ..Claim::default() }).woken.clone();
        // A daemon that is about to exit waits for it, as for a hook.
        let busy = self.daemon().hook_room.subscribe();
        self.spawn_task(async move |daemon| {
            let contender = Contender { identity, singleton: singleton.clone(), vigil: Vigil::default() };
            tokio::select! {
                () = daemon.see_to_lease(&name, contender, &woken) => {}
                _ = daemon.watch_fence(&name, &singleton) => {}
            }
            daemon.with(|controller| {
                controller.stand(&name, Standing::Unknown);
                controller.claims.remove(&name);
                // It may have been started again meanwhile, or have another Lease now.
                if controller.core.process(&name).is_some_and(|it| it.wish() != Wish::Release)
                    && controller.core.node().shutdown.is_none()
                {
                    controller.contend(name, None);
                }
            });
            drop(busy);
        });
    }

    fn wish(&self, name: &Name, singleton: &Singleton) -> Wish {
        match self.core.process(name) {
            Some(process) if process.run().is_some() => Wish::Keep,
            Some(process)
                if process.spec.exec.singleton.as_ref() == Some(singleton) && self.core.node().shutdown.is_none() =>
            {
                process.wish()
            }
            _ => Wish::Release,
        }
    }

    fn stand(&mut self, name: &Name, standing: Standing) {
        let Some((process, claim)) = self.core.process(name).zip(self.claims.get_mut(name)) else { return };
        let is_lost = !matches!(standing, Standing::Held(_));
        let must_die = is_lost && process.run().is_some();
        claim.fence = claim.fence.filter(|_| !is_lost);
        if must_die || process.standing != standing {
            self.apply(Event::Lease { name: name.clone(), standing });
        }
        if must_die {
            let birth = self.core.process(name).and_then(|process| process.run()?.birth);
            let cgroups: Vec<_> = ["p", "l", "c"].into_iter().filter_map(|kind| self.cgroup_of(kind, name)).collect();
            self.ask(&Request::Renew { slot: name.clone(), fence: Duration::ZERO });
            survivors::kill_run(birth, &cgroups, &format!("{}/{name}/", self.facts.identity.token()));
        }
    }
}

impl Daemon {
    /// Returns once the Lease is no longer wanted, and one attempt has been made to release it.
    async fn see_to_lease(&self, name: &Name, mut contender: Contender, woken: &Notify) {
        let singleton = contender.singleton.clone();
        loop {
            let is_last = self.with(|controller| controller.wish(name, &singleton)) == Wish::Release;
            let attempt = timeout(singleton.tenure() / 2, self.make_move(name, &mut contender)).await;
            let trouble =
                attempt.unwrap_or_else(|_| Err(Error::new("the API server, or the keeper, does not answer"))).err();
            if let Some(error) = trouble.filter(|error| !error.is_conflict()) {
                self.with(|controller| {
                    controller.narrator.warn_once(name, format!("cannot see to its Lease: {error}"));
                    if controller.claims.get(name).is_some_and(|claim| claim.fence.is_none()) {
                        controller.stand(name, Standing::Unreachable(error.message));
                    }
                });
            }
            if is_last {
                return;
            }
            let _ = timeout(singleton.retry(), woken.notified()).await;
        }
    }

    async fn make_move(&self, name: &Name, contender: &mut Contender) -> Result<(), Error> {
        // A node whose keeper could not restart the process should not have it.
        let _ = self.with(Controller::ping).await;
        let lease_name = contender.singleton.lease.clone();
        let ask = async |method, name, body| {
            let answer = self.with(|controller| Some(controller.agent.as_ref()?.ask_of_lease(method, name, body)));
            answer.ok_or_else(|| Error::new("there is no [kubernetes] table"))?.await
        };
        let lease = if_there(ask("GET", Some(lease_name.clone()), None).await)?;
        let (method, target) = if lease.is_some() { ("PUT", Some(lease_name.clone())) } else { ("POST", None) };
        let (wish, sent) = (self.with(|controller| controller.wish(name, &contender.singleton)), boottime());
        match contender.next(lease, wish, sent, jiff::Timestamp::now()) {
            Move::Wait(holder) => self.with(|controller| controller.stand(name, Standing::Standby(holder))),
            Move::Release(lease) => {
                self.with(|controller| controller.stand(name, Standing::Unknown));
                ask(method, target, Some(lease)).await?;
            }
            Move::Claim(lease, token) => {
                let written = ask(method, target, Some(lease)).await?;
                contender.vigil.has_lapsed(Some(&written), contender.singleton.duration, boottime());
                let fence = sent + contender.singleton.tenure();
                self.with(|controller| {
                    controller
                        .claims
                        .entry(name.clone())
                        .and_modify(|claim| (claim.fence, claim.token) = (Some(fence), token));
                    controller.ask(&Request::Renew { slot: name.clone(), fence });
                    controller.stand(name, Standing::Held(lease_name));
                });
            }
        }
        Ok(())
    }

    /// Never returns. If there is no descriptor for an alarm, it makes do with the clock that stops in a suspend.
    async fn watch_fence(&self, name: &Name, singleton: &Singleton) {
        let alarm = clock::alarm().and_then(pipe::Receiver::from_owned_fd_unchecked).ok();
        loop {
            let fence = self.with(|controller| controller.claims.get(name)?.fence);
            if fence.is_some_and(|fence| fence <= boottime()) {
                self.with(|controller| {
                    controller.stand(name, Standing::Unreachable("it was not renewed in time".to_owned()))
                });
                continue;
            }
            // A new fence is never nearer than this.
            let next = fence.unwrap_or_else(|| boottime() + singleton.tenure() / 2);
            match &alarm {
                Some(alarm) => {
                    clock::set_alarm(alarm.as_fd(), Some(next));
                    while alarm.ready(Interest::READABLE).await.is_ok() && alarm.try_read(&mut [0; 8]).is_err() {}
                }
                None => tokio::time::sleep(next.saturating_sub(boottime())).await,
            }
        }
    }
}
