//! What to do about a singleton's Lease, given how it looks now.

use std::time::Duration;

use jiff::Timestamp;

use super::object::Lease;
use super::timer::LeaseTimer;
use super::watch::Sighting;
use crate::cluster::api::time::to_micro_time;
use crate::policy::LeaseIntent;
use crate::spec::Singleton;

/// One daemon's part in the election for a singleton.
pub struct LeaseCandidate {
    identity: String,
    singleton: Singleton,
    timer: LeaseTimer,
    /// A watch has stood in for the last read.
    has_skipped_read: bool,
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
        Self { identity, singleton, timer: LeaseTimer::default(), has_skipped_read: false }
    }

    /// Notes a Lease that we have written.
    pub fn saw(&mut self, lease: &Lease, now: Duration) {
        self.timer.observe(Some(lease), now);
    }

    /// Returns the holder if a watch shows that another daemon has just renewed the Lease, so that a read would be of
    /// no use. A watch only ever makes a standby wait: the Lease is claimed after a read, in [`Self::next`].
    pub fn live_holder(&mut self, Sighting { lease, at }: &Sighting, now: Duration) -> Option<String> {
        // Renewals are a little more than one retry apart.
        let patience = 2 * self.singleton.retry();
        let holder = lease.spec()?.holder_identity.clone()?;
        if holder.is_empty() || holder == self.identity || now >= *at + patience {
            return None;
        }
        self.timer.observe(Some(lease), *at);
        self.has_skipped_read = true;
        self.timer.has_changed_within(patience, now).then_some(holder)
    }

    pub fn next(&mut self, found: Option<Lease>, intent: LeaseIntent, now: Duration, wall: Timestamp) -> LeaseStep {
        // The watch may have missed renewals before the Lease was deleted.
        if std::mem::take(&mut self.has_skipped_read) && found.is_none() {
            self.timer.restart(now);
        }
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
        LeaseCandidate::new(identity.to_owned(), Singleton { lease: "l".to_owned(), duration: Duration::from_secs(15) })
    }

    /// The Lease as its holder `a` wrote it at this second.
    fn renewed(second: u64) -> Lease {
        let wall = Timestamp::from_second(second as i64).unwrap();
        let LeaseStep::Claim(lease, _) = candidate("a").next(None, LeaseIntent::Acquire, Duration::ZERO, wall) else {
            panic!()
        };
        lease
    }

    /// Runs a standby at each odd second, beside a holder that renews at each even one until `last_renewal`. Returns
    /// when the standby claims the Lease, and how many reads it has made.
    fn takeover(last_renewal: u64, watch: impl Fn(u64) -> Sighting, is_deleted: bool) -> (u64, u32) {
        let (mut standby, mut reads) = (candidate("b"), 0);
        for second in (1..1000).step_by(2) {
            let now = Duration::from_secs(second);
            if standby.live_holder(&watch(second - 1), now).is_none() {
                reads += 1;
                let found = (!is_deleted || second < last_renewal).then(|| renewed(last_renewal.min(second - 1)));
                if let LeaseStep::Claim(..) = standby.next(found, LeaseIntent::Acquire, now, Timestamp::MAX) {
                    return (second, reads);
                }
            }
        }
        panic!("the Lease is never taken");
    }

    #[test]
    fn a_watch_saves_reads_and_its_silence_neither_hastens_nor_prevents_a_takeover() {
        let sighting = |written, at| Sighting { lease: renewed(written), at: Duration::from_secs(at) };
        let silent_after = |last: u64| move |second: u64| sighting(second.min(last), second.min(last));
        assert_eq!(takeover(100, silent_after(100), false), (115, 6));
        assert_eq!(takeover(100, silent_after(98), false), (119, 9));
        assert_eq!(takeover(100, silent_after(10), false), (117, 52));
        assert_eq!(takeover(100, silent_after(98), true), (119, 9));
        // A change to the labels of a Lease is no renewal.
        assert_eq!(takeover(100, |second| sighting(second.min(100), second), false), (115, 6));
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
