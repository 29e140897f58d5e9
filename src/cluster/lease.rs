//! What to do about a singleton's Lease, given how it looks now.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::pod::{parse, text};
use crate::policy::Wish;
use crate::spec::Singleton;

/// Tells when a Lease has lapsed. Its own times are another clock's, so only how long it has stood still counts.
#[derive(Default)]
pub struct Vigil(Option<(Value, Duration)>);

impl Vigil {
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

pub struct Contender {
    pub identity: String,
    pub singleton: Singleton,
    pub vigil: Vigil,
}

#[derive(Debug, PartialEq)]
pub enum Move {
    /// Write this. If that succeeds the Lease is ours, with this fencing token.
    Claim(Value, u64),
    Release(Value),
    /// It is not ours, and this is its holder.
    Wait(Option<String>),
}

impl Contender {
    pub fn next(&mut self, lease: Option<Value>, wish: Wish, now: Duration, wall: Timestamp) -> Move {
        let has_lapsed = self.vigil.has_lapsed(lease.as_ref(), self.singleton.duration, now);
        // The holder of a Lease that was deleted is still running, and will make it again.
        let mut spec = self.vigil.last_seen().clone();
        let holder = Some(text(&spec["holderIdentity"])).filter(|holder| !holder.is_empty());
        let (is_ours, wall) = (holder.as_ref() == Some(&self.identity), json!(format!("{wall:.6}")));
        match wish {
            Wish::Release if is_ours && lease.is_some() => {
                (spec["holderIdentity"], spec["leaseDurationSeconds"]) = (json!(""), json!(1))
            }
            Wish::Keep | Wish::Acquire if is_ours => {}
            Wish::Acquire if holder.is_none() || has_lapsed => {
                spec["leaseTransitions"] = json!(parse::<u64>(&spec["leaseTransitions"]) + 1);
                (spec["holderIdentity"], spec["acquireTime"]) = (json!(self.identity), wall.clone());
            }
            _ => return Move::Wait(holder.filter(|_| !is_ours)),
        }
        spec["renewTime"] = wall;
        if wish != Wish::Release {
            spec["leaseDurationSeconds"] = json!(self.singleton.duration.as_secs_f64().ceil() as u64);
        }
        let (token, mut lease) = (
            parse(&spec["leaseTransitions"]),
            lease.unwrap_or_else(|| json!({ "metadata": { "name": self.singleton.lease } })),
        );
        lease["spec"] = spec;
        if wish == Wish::Release { Move::Release(lease) } else { Move::Claim(lease, token) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contender(identity: &str) -> Contender {
        Contender {
            identity: identity.to_owned(),
            singleton: Singleton { lease: "l".to_owned(), duration: Duration::from_secs(15) },
            vigil: Vigil::default(),
        }
    }

    #[test]
    fn a_lease_is_waited_out_on_our_own_clock_even_if_it_is_deleted() {
        let at = Duration::from_secs;
        let Move::Claim(lease, 1) = contender("a").next(None, Wish::Acquire, at(0), Timestamp::UNIX_EPOCH) else {
            panic!()
        };
        let mut standby = contender("b");
        let mut look =
            |lease: Option<&Value>, wish, second| standby.next(lease.cloned(), wish, at(second), Timestamp::MAX);
        assert_eq!(look(Some(&lease), Wish::Acquire, 1000), Move::Wait(Some("a".to_owned())));
        assert_eq!(look(None, Wish::Acquire, 1014), Move::Wait(Some("a".to_owned())));
        assert!(matches!(look(Some(&lease), Wish::Keep, 1015), Move::Wait(_)));
        assert!(matches!(look(Some(&lease), Wish::Acquire, 1015), Move::Claim(_, 2)));

        let Move::Release(released) = contender("a").next(Some(lease), Wish::Release, at(0), Timestamp::MAX) else {
            panic!()
        };
        assert!(matches!(contender("c").next(Some(released), Wish::Acquire, at(0), Timestamp::MAX), Move::Claim(_, 2)));
    }
}
