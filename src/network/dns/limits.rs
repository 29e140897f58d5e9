//! How much the clients may use, each and together.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MESSAGES_A_SECOND: u32 = 5000;
/// An error such as a lack of descriptors comes again at once, so a loop without this pause would spin.
pub const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Limits {
    pub connections: Quota,
    /// These are the sockets to the host's servers.
    pub sockets: Quota,
    /// These are the questions for the host's servers. Those beyond `sockets` wait, so that a burst does not fail.
    pub questions: Quota,
    pub rate: Rate,
}

impl Limits {
    pub fn new() -> Self {
        Self {
            connections: Quota::new(8, 32),
            sockets: Quota::new(8, 32),
            questions: Quota::new(128, 1024),
            rate: Rate { since: Cell::new(Instant::now()), counts: RefCell::default() },
        }
    }
}

pub struct Quota {
    each: usize,
    all: Arc<Semaphore>,
    clients: RefCell<HashMap<Ipv4Addr, Weak<Semaphore>>>,
}

/// One of a quota, which is given back when this is dropped.
pub struct Permit {
    _own: OwnedSemaphorePermit,
    _shared: OwnedSemaphorePermit,
}

impl Quota {
    fn new(each: usize, all: usize) -> Self {
        Self { each, all: Arc::new(Semaphore::new(all)), clients: RefCell::default() }
    }

    pub fn try_take(&self, client: Ipv4Addr) -> Option<Permit> {
        let _shared = self.all.clone().try_acquire_owned().ok()?;
        Some(Permit { _own: self.of(client).try_acquire_owned().ok()?, _shared })
    }

    /// A client first waits for its own share, so that it cannot fill the queue in which the others wait.
    pub async fn take(&self, client: Ipv4Addr) -> Option<Permit> {
        let _own = self.of(client).acquire_owned().await.ok()?;
        Some(Permit { _own, _shared: self.all.clone().acquire_owned().await.ok()? })
    }

    fn of(&self, client: Ipv4Addr) -> Arc<Semaphore> {
        let mut clients = self.clients.borrow_mut();
        clients.get(&client).and_then(Weak::upgrade).unwrap_or_else(|| {
            clients.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(self.each));
            clients.insert(client, Arc::downgrade(&share));
            share
        })
    }
}

/// Counts each client's messages in the current second. It needs no timer, and has at most the subnet's addresses.
pub struct Rate {
    since: Cell<Instant>,
    counts: RefCell<HashMap<Ipv4Addr, u32>>,
}

impl Rate {
    pub fn allows(&self, client: Ipv4Addr, now: Instant) -> bool {
        if now.saturating_duration_since(self.since.get()) >= Duration::from_secs(1) {
            self.since.set(now);
            self.counts.take();
        }
        let mut counts = self.counts.borrow_mut();
        let count = counts.entry(client).or_default();
        *count = count.saturating_add(1);
        *count <= MESSAGES_A_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_holds_for_each_client_and_for_all_and_forgets_those_who_left() {
        let quota = Quota::new(2, 3);
        let held = [1, 1, 1, 2, 2].map(|client| quota.try_take(Ipv4Addr::from_bits(client)));
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false, true, false]);
        drop(held);
        assert!(quota.try_take(Ipv4Addr::from_bits(3)).is_some());
        assert_eq!(quota.clients.borrow().len(), 1);
    }

    #[test]
    fn a_flood_is_cut_off_for_its_sender_alone_until_the_next_second() {
        let rate = Limits::new().rate;
        let (now, [loud, quiet]) = (rate.since.get(), [1, 2].map(Ipv4Addr::from_bits));
        assert_eq!((0..6000).filter(|_| rate.allows(loud, now)).count(), 5000);
        assert!(rate.allows(quiet, now));
        assert!(rate.allows(loud, now + Duration::from_secs(1)));
    }
}
