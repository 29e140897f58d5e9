//! Telling when a Lease has lapsed.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::LeaseSpec;

use super::object::Lease;

/// The times in a Lease are another clock's, so this measures only how long the Lease has stood still.
#[derive(Default)]
pub struct LeaseTimer {
    last_seen: Option<Lease>,
    unchanged_since: Option<Duration>,
}

impl LeaseTimer {
    /// Notes how the Lease looks now. A Lease that has been deleted goes on ageing.
    pub fn observe(&mut self, lease: Option<&Lease>, now: Duration) {
        self.unchanged_since.get_or_insert(now);
        let Some(lease) = lease else { return };
        if lease.spec() != self.spec() {
            self.unchanged_since = Some(now);
        }
        self.last_seen = Some(lease.clone());
    }

    /// `default_duration` is for a Lease that does not say how long it lasts.
    pub fn has_lapsed(&self, default_duration: Duration, now: Duration) -> bool {
        let seconds = self.spec().and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        self.unchanged_since.is_some_and(|since| now - since >= seconds.map_or(default_duration, Duration::from_secs))
    }

    /// Begins the wait again, for a Lease that may have changed unseen.
    pub fn restart(&mut self, now: Duration) {
        self.unchanged_since = Some(now);
    }

    pub fn has_changed_within(&self, span: Duration, now: Duration) -> bool {
        self.unchanged_since.is_some_and(|since| now < since + span)
    }

    pub fn last_seen(&self) -> Option<&Lease> {
        self.last_seen.as_ref()
    }

    fn spec(&self) -> Option<&LeaseSpec> {
        self.last_seen.as_ref()?.spec()
    }
}
