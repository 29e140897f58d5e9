//! Telling from two readings of a kubelet's Lease whether it has stood still.
//!
//! Each renewal writes a new time, so two equal readings show that there was none between them. That is fewer requests
//! than a watch, and unlike a watch's silence it cannot come from a dead connection.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use crate::cluster::api::time::from_micro_time;
use crate::cluster::api::{Api, Error, path};

/// A kubelet's Lease lasts this long unless it says otherwise.
const DEFAULT_DURATION: Duration = Duration::from_secs(40);
const NAMESPACE: &str = "kube-node-lease";

#[derive(Clone, Copy)]
pub struct LeaseReading {
    /// This time is by the node's clock. It is `None` if there is no Lease.
    pub renewed: Option<Timestamp>,
    pub duration: Duration,
    asked: Instant,
    answered: Instant,
}

impl LeaseReading {
    pub async fn take(api: &Api, node: &str) -> Result<Self, Error> {
        let asked = Instant::now();
        let lease: Option<Lease> = api.get_optional(&path::object_in::<Lease>(NAMESPACE, node)).await?;
        let spec = lease.and_then(|lease| lease.spec).unwrap_or_default();
        let seconds = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        Ok(Self {
            renewed: spec.renew_time.as_ref().map(from_micro_time),
            duration: seconds.map_or(DEFAULT_DURATION, Duration::from_secs),
            asked,
            answered: Instant::now(),
        })
    }

    /// Returns when the Lease will have lapsed, unless it is renewed.
    pub fn lapses_at(&self) -> Instant {
        self.answered + self.duration
    }

    /// A Lease that has been deleted may have been renewed first, so that counts too.
    pub fn is_renewed_since(&self, first: &Self) -> bool {
        self.renewed != first.renewed
    }

    /// A slow answer may tell of any moment since it was asked for, so its delay does not count.
    pub fn has_lapsed_since(&self, first: &Self) -> bool {
        !self.is_renewed_since(first) && self.asked >= first.lapses_at()
    }

    /// The answer sets our wall clock against the node's, so it is only ever shown, and never acted on.
    pub fn seems_lapsed(&self) -> bool {
        self.renewed.is_none_or(|at| Timestamp::now().duration_since(at).as_secs() > self.duration.as_secs() as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_lapses_when_equal_readings_are_a_whole_duration_apart() {
        let start = Instant::now();
        let reading = |renewed: Option<i64>, asked, answered| LeaseReading {
            renewed: renewed.map(|second| Timestamp::from_second(second).unwrap()),
            duration: DEFAULT_DURATION,
            asked: start + Duration::from_secs(asked),
            answered: start + Duration::from_secs(answered),
        };
        for (renewed, asked, answered, has_lapsed) in [
            (Some(7), 45, 45, true),
            (None, 45, 45, false),
            (Some(7), 44, 60, false),
            (Some(8), 45, 45, false),
            (Some(6), 45, 45, false),
        ] {
            let second = reading(renewed, asked, answered);
            assert_eq!(second.has_lapsed_since(&reading(Some(7), 0, 5)), has_lapsed, "{renewed:?} at {asked}");
        }
    }
}
