//! Notices when rules are deleted.

use std::io;

use tokio::io::Interest;
use tokio::net::UnixDatagram;

use crate::sys::netlink::nftables::{self, Notice};

/// Tells of changes to the host's rules, with no wake-up in between.
pub struct RuleWatch {
    /// It is a netlink socket. Tokio only waits for it, and its type for any descriptor needs `unsafe`.
    socket: UnixDatagram,
    transaction: Transaction,
}

/// What the notices of one transaction have said so far.
#[derive(Default)]
struct Transaction {
    has_deleted: bool,
    /// An `Apply` empties our table too, but then fills it again.
    has_emptied_ours: bool,
}

impl RuleWatch {
    /// It has to be called inside the runtime.
    pub fn open() -> io::Result<Self> {
        let socket = UnixDatagram::from_std(nftables::subscribe()?.into())?;
        Ok(Self { socket, transaction: Transaction::default() })
    }

    /// Returns once some program may have removed rules of ours. It is safe to cancel.
    pub async fn changed(&mut self) {
        loop {
            let is_changed = match self.socket.async_io(Interest::READABLE, || nftables::read(&self.socket)).await {
                Ok(notices) => notices.into_iter().fold(false, |found, notice| found | self.transaction.note(notice)),
                // Notices have been lost.
                Err(_) => true,
            };
            if is_changed {
                return;
            }
        }
    }
}

impl Transaction {
    /// Returns whether this notice ends a transaction that may have done harm.
    fn note(&mut self, notice: Notice) -> bool {
        let is_ours = |table: &str| table.starts_with("dacapo");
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
