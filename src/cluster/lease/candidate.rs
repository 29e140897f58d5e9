//! What to do about a singleton's Lease, given how it looks now.

use std::time::Duration;

use jiff::Timestamp;

use super::object::Lease;
use super::timer::LeaseTimer;
use crate::cluster::api::time::to_micro_time;
use crate::policy::LeaseIntent;
use crate::spec::Singleton;

/// One daemon's part in the election for a singleton.
pub struct LeaseCandidate {
    identity: String,
    singleton: Singleton,
    timer: LeaseTimer,
}

#[derive(Debug, PartialEq)]
pub enum LeaseStep {
    /// The caller writes this Lease. If that succeeds the Lease is ours, with this fencing token.
    Claim(Lease, u64),
    /// The caller writes this Lease, which has no holder.
    Release(Lease),
    /// The Lease is not ours, and this is its holder.
    Wait(Option<String>),
}

impl LeaseCandidate {
    pub fn new(identity: String, singleton: Singleton) -> Self {
        Self { identity, singleton, timer: LeaseTimer::default() }
    }

    /// Notes a Lease that we have written.
    pub fn saw(&mut self, lease: &Lease, now: Duration) {
        self.timer.observe(Some(lease), now);
    }

    pub fn next(&mut self, found: Option<Lease>, intent: LeaseIntent, now: Duration, wall: Timestamp) -> LeaseStep {
        self.timer.observe(found.as_ref(), now);
        let has_lapsed = self.timer.has_lapsed(self.singleton.duration, now);
        let exists = found.is_some();
        let mut lease = found.unwrap_or_else(|| self.replacement());
        let spec = lease.object.spec.get_or_insert_default();
        let holder = spec.holder_identity.clone().filter(|holder| !holder.is_empty());
        let is_ours = holder.as_ref() == Some(&self.identity);

        spec.renew_time = Some(to_micro_time(wall));
        match intent {
            LeaseIntent::Release if is_ours && exists => {
                spec.holder_identity = Some(String::new());
                spec.lease_duration_seconds = Some(1);
                return LeaseStep::Release(lease);
            }
            LeaseIntent::Keep | LeaseIntent::Acquire if is_ours => {}
            LeaseIntent::Acquire if holder.is_none() || has_lapsed => {
                // The server refuses a count that has wrapped, so no fencing token is given out twice.
                spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).wrapping_add(1));
                spec.holder_identity = Some(self.identity.clone());
                spec.acquire_time = Some(to_micro_time(wall));
            }
            LeaseIntent::Release | LeaseIntent::Keep | LeaseIntent::Acquire => {
                return LeaseStep::Wait(holder.filter(|_| !is_ours));
            }
        }
        spec.lease_duration_seconds = Some(self.singleton.duration.as_secs_f64().ceil() as i32);
        let token = u64::try_from(spec.lease_transitions.unwrap_or(0)).unwrap_or(0);
        LeaseStep::Claim(lease, token)
    }

    /// Makes a Lease in place of a missing one. It has the last spec that was seen, because the holder of a Lease
    /// that was deleted is still running.
    fn replacement(&self) -> Lease {
        let empty = Lease::named(&self.singleton.lease);
        let Some(mut deleted) = self.timer.last_seen().cloned() else { return empty };
        deleted.object.metadata = empty.object.metadata;
        deleted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate(identity: &str) -> LeaseCandidate {
        LeaseCandidate {
            identity: identity.to_owned(),
            singleton: Singleton { lease: "l".to_owned(), duration: Duration::from_secs(15) },
            timer: LeaseTimer::default(),
        }
    }

    #[test]
    fn a_lease_is_waited_out_on_our_own_clock_even_if_it_is_deleted() {
        let at = Duration::from_secs;
        let LeaseStep::Claim(lease, 1) = candidate("a").next(None, LeaseIntent::Acquire, at(0), Timestamp::UNIX_EPOCH)
        else {
            panic!()
        };
        let mut standby = candidate("b");
        let mut next =
            |lease: Option<&Lease>, intent, second| standby.next(lease.cloned(), intent, at(second), Timestamp::MAX);
        assert_eq!(next(Some(&lease), LeaseIntent::Acquire, 1000), LeaseStep::Wait(Some("a".to_owned())));
        assert_eq!(next(None, LeaseIntent::Acquire, 1014), LeaseStep::Wait(Some("a".to_owned())));
        assert!(matches!(next(Some(&lease), LeaseIntent::Keep, 1015), LeaseStep::Wait(_)));
        assert!(matches!(next(Some(&lease), LeaseIntent::Acquire, 1015), LeaseStep::Claim(_, 2)));

        let LeaseStep::Release(released) =
            candidate("a").next(Some(lease), LeaseIntent::Release, at(0), Timestamp::MAX)
        else {
            panic!()
        };
        assert!(matches!(
            candidate("c").next(Some(released), LeaseIntent::Acquire, at(0), Timestamp::MAX),
            LeaseStep::Claim(_, 2)
        ));
    }
}
