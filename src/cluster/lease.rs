//! What to do about a singleton's Lease, given how it looks now.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::api::{Api, Error, if_there};
use super::pod::{parse, text};
use crate::policy::LeaseIntent;
use crate::spec::Singleton;

/// Tells when a Lease has lapsed. Its own times are another clock's, so only how long it has stood still counts.
#[derive(Default)]
pub struct LeaseTimer(Option<(Value, Duration)>);

impl LeaseTimer {
    /// `usual` is for a Lease that does not say how long it lasts. One that has been deleted goes on ageing.
    pub fn has_lapsed(&mut self, lease: Option<&Value>, usual: Duration, now: Duration) -> bool {
        let (spec, since) = self.0.get_or_insert((Value::Null, now));
        if let Some(lease) = lease.filter(|lease| lease["spec"] != *spec) {
            (*spec, *since) = (lease["spec"].clone(), now);
        }
        now - *since >= spec["leaseDurationSeconds"].as_u64().map_or(usual, Duration::from_secs)
    }

    fn last_seen(&self) -> &Value {
        self.0.as_ref().map_or(&Value::Null, |(spec, _)| spec)
    }
}

pub struct LeaseCandidate {
    pub identity: String,
    pub singleton: Singleton,
    pub vigil: LeaseTimer,
}

#[derive(Debug, PartialEq)]
pub enum LeaseStep {
    /// Write this. If that succeeds the Lease is ours, with this fencing token.
    Claim(Value, u64),
    Release(Value),
    /// It is not ours, and this is its holder.
    Wait(Option<String>),
}

pub type Lease = Value;

/// Requests about the Leases in dacapo's namespace. They are made on the agent's thread.
#[derive(Clone)]
pub struct LeaseApi {
    api: Api,
    runtime: tokio::runtime::Handle,
}

impl LeaseApi {
    pub(super) fn new(api: Api, runtime: tokio::runtime::Handle) -> Self {
        Self { api, runtime }
    }

    pub async fn read(&self, name: &str) -> Result<Option<Lease>, Error> {
        if_there(self.call("GET", Some(name.to_owned()), None).await)
    }

    /// Makes the Lease, or replaces it unless it has changed since it was read.
    pub async fn write(&self, lease: Lease) -> Result<Lease, Error> {
        match lease["metadata"]["resourceVersion"].is_null() {
            true => self.call("POST", None, Some(lease)).await,
            false => self.call("PUT", Some(text(&lease["metadata"]["name"])), Some(lease)).await,
        }
    }

    async fn call(&self, method: &'static str, name: Option<String>, body: Option<Value>) -> Result<Value, Error> {
        let (api, mut task) = (self.api.clone(), tokio::task::JoinSet::new());
        task.spawn_on(
            async move { api.call(method, &api.lease_path(name.as_deref()).await?, body.as_ref()).await },
            &self.runtime,
        );
        task.join_next().await.and_then(Result::ok).unwrap_or_else(|| Err(Error::new("the settings have changed")))
    }
}

impl LeaseCandidate {
    pub fn new(identity: String, singleton: Singleton) -> Self {
        Self { identity, singleton, vigil: LeaseTimer::default() }
    }

    /// Notes a Lease that we have written.
    pub fn saw(&mut self, lease: &Lease, now: Duration) {
        self.vigil.has_lapsed(Some(lease), self.singleton.duration, now);
    }

    pub fn next(&mut self, lease: Option<Value>, wish: LeaseIntent, now: Duration, wall: Timestamp) -> LeaseStep {
        let has_lapsed = self.vigil.has_lapsed(lease.as_ref(), self.singleton.duration, now);
        // The holder of a Lease that was deleted is still running, and will make it again.
        let mut spec = self.vigil.last_seen().clone();
        let holder = Some(text(&spec["holderIdentity"])).filter(|holder| !holder.is_empty());
        let (is_ours, wall) = (holder.as_ref() == Some(&self.identity), json!(format!("{wall:.6}")));
        match wish {
            LeaseIntent::Release if is_ours && lease.is_some() => {
                (spec["holderIdentity"], spec["leaseDurationSeconds"]) = (json!(""), json!(1))
            }
            LeaseIntent::Keep | LeaseIntent::Acquire if is_ours => {}
            LeaseIntent::Acquire if holder.is_none() || has_lapsed => {
                spec["leaseTransitions"] = json!(parse::<u64>(&spec["leaseTransitions"]) + 1);
                (spec["holderIdentity"], spec["acquireTime"]) = (json!(self.identity), wall.clone());
            }
            _ => return LeaseStep::Wait(holder.filter(|_| !is_ours)),
        }
        spec["renewTime"] = wall;
        if wish != LeaseIntent::Release {
            spec["leaseDurationSeconds"] = json!(self.singleton.duration.as_secs_f64().ceil() as u64);
        }
        let (token, mut lease) = (
            parse(&spec["leaseTransitions"]),
            lease.unwrap_or_else(|| json!({ "metadata": { "name": self.singleton.lease } })),
        );
        lease["spec"] = spec;
        if wish == LeaseIntent::Release { LeaseStep::Release(lease) } else { LeaseStep::Claim(lease, token) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contender(identity: &str) -> LeaseCandidate {
        LeaseCandidate {
            identity: identity.to_owned(),
            singleton: Singleton { lease: "l".to_owned(), duration: Duration::from_secs(15) },
            vigil: LeaseTimer::default(),
        }
    }

    #[test]
    fn a_lease_is_waited_out_on_our_own_clock_even_if_it_is_deleted() {
        let at = Duration::from_secs;
        let LeaseStep::Claim(lease, 1) = contender("a").next(None, LeaseIntent::Acquire, at(0), Timestamp::UNIX_EPOCH)
        else {
            panic!()
        };
        let mut standby = contender("b");
        let mut look =
            |lease: Option<&Value>, wish, second| standby.next(lease.cloned(), wish, at(second), Timestamp::MAX);
        assert_eq!(look(Some(&lease), LeaseIntent::Acquire, 1000), LeaseStep::Wait(Some("a".to_owned())));
        assert_eq!(look(None, LeaseIntent::Acquire, 1014), LeaseStep::Wait(Some("a".to_owned())));
        assert!(matches!(look(Some(&lease), LeaseIntent::Keep, 1015), LeaseStep::Wait(_)));
        assert!(matches!(look(Some(&lease), LeaseIntent::Acquire, 1015), LeaseStep::Claim(_, 2)));

        let LeaseStep::Release(released) =
            contender("a").next(Some(lease), LeaseIntent::Release, at(0), Timestamp::MAX)
        else {
            panic!()
        };
        assert!(matches!(
            contender("c").next(Some(released), LeaseIntent::Acquire, at(0), Timestamp::MAX),
            LeaseStep::Claim(_, 2)
        ));
    }
}
