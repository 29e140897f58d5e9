//! Notices when another program may have harmed the rules or the links.

use std::io;
use std::pin::pin;
use std::task::{Context, Waker};

use tokio::io::Interest;
use tokio::net::UnixDatagram;

use crate::sys::netlink::link_notices::{self, Notice as LinkNotice};
use crate::sys::netlink::nftables::{self, Notice};

/// Tells of changes to the host's rules and links, with no wake-up in between.
pub struct DamageWatch {
    /// These two are netlink sockets. Tokio only waits for them, and its type for any descriptor needs `unsafe`.
    rules: UnixDatagram,
    links: UnixDatagram,
    transaction: Transaction,
}

/// What the notices of one transaction have said so far.
#[derive(Default)]
struct Transaction {
    has_deleted: bool,
    /// An `Apply` empties our table too, but then fills it again.
    has_emptied_ours: bool,
}

impl DamageWatch {
    /// It has to be called inside the runtime.
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            rules: UnixDatagram::from_std(nftables::subscribe()?.into())?,
            links: UnixDatagram::from_std(link_notices::subscribe()?.into())?,
            transaction: Transaction::default(),
        })
    }

    /// Returns once there may be something to repair. It is safe to cancel.
    pub async fn changed(&mut self) {
        let Self { rules, links, transaction } = self;
        loop {
            let is_changed = tokio::select! {
                read = rules.async_io(Interest::READABLE, || nftables::read(&*rules)) => {
                    read.map(|notices| notices.into_iter().fold(false, |found, it| found | transaction.note(it)))
                }
                read = links.async_io(Interest::READABLE, || link_notices::read(&*links)) => {
                    read.map(|notices| notices.iter().any(may_cut_pods_off))
                }
            };
            // An error means that notices have been lost.
            if is_changed.unwrap_or(true) {
                return;
            }
        }
    }

    /// Forgets what has been noticed, since a repair that is about to begin will see to it.
    pub fn clear(&mut self) {
        let mut context = Context::from_waker(Waker::noop());
        while pin!(self.changed()).poll(&mut context).is_ready() {}
    }
}

/// A table and a bridge have the same name.
fn is_ours(name: &str) -> bool {
    name.starts_with("dacapo")
}

fn may_cut_pods_off(notice: &LinkNotice) -> bool {
    match notice {
        // A notice has only the index of a link's bridge, so one on any bridge counts.
        LinkNotice::LinkLost(link) => is_ours(&link.name) || link.master.is_some(),
        LinkNotice::AddressDeleted(link) => is_ours(link),
        LinkNotice::ForwardingOff => true,
    }
}

impl Transaction {
    /// Returns whether this notice ends a transaction that may have done harm.
    fn note(&mut self, notice: Notice) -> bool {
        let is_of_iptables = |table: &str| ["filter", "nat"].contains(&table);
        match notice {
            Notice::RuleAdded(table) => self.has_emptied_ours &= !is_ours(&table),
            Notice::RuleDeleted(table) => {
                self.has_emptied_ours |= is_ours(&table);
                self.has_deleted |= is_of_iptables(&table);
            }
            Notice::TableOrChainDeleted(table) => self.has_deleted |= is_ours(&table) || is_of_iptables(&table),
            Notice::EndOfTransaction => {
                let ended = std::mem::take(self);
                return ended.has_deleted || ended.has_emptied_ours;
            }
        }
        false
    }
}
