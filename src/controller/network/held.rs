//! What the keeper holds of the private network.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};

use serde::{Deserialize, Serialize};

use crate::controller::keeper::KeeperClient;
use crate::keeper::protocol::Held;
use crate::spec::{Name, Subnet};

/// This is in the hand-over record, as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub enum Label {
    /// The lock that keeps other daemons out of the subnet.
    Claim(Subnet),
    DnsUdp,
    DnsTcp,
    /// A file in memory with the address of each Service.
    ServiceAddresses,
    /// A pod's network namespace.
    Pod {
        name: Name,
        address: Ipv4Addr,
    },
}

impl Label {
    pub fn hold(&self, keeper: &KeeperClient, fd: impl AsFd) -> io::Result<()> {
        keeper.hold(self.key(), Some(fd.as_fd().try_clone_to_owned()?));
        Ok(())
    }

    pub fn release(&self, keeper: &KeeperClient) {
        keeper.hold(self.key(), None);
    }

    fn key(&self) -> Held {
        Held::Network(serde_json::to_string(self).unwrap_or_default())
    }
}

/// What an earlier controller has left with the keeper. It may have died between any two of these.
#[derive(Default)]
pub struct Inherited {
    pub claim: Option<(Subnet, OwnedFd)>,
    pub dns_udp: Option<OwnedFd>,
    pub dns_tcp: Option<OwnedFd>,
    pub service_addresses: Option<OwnedFd>,
    pub pods: Vec<(Name, Ipv4Addr, OwnedFd)>,
}

impl Inherited {
    pub fn take(held: &mut BTreeMap<Held, OwnedFd>, keeper: &KeeperClient) -> Self {
        let mut found = Self::default();
        for (key, fd) in held.extract_if(.., |key, _| matches!(key, Held::Network(_))) {
            match if let Held::Network(json) = &key { serde_json::from_str(json).ok() } else { None } {
                Some(Label::Claim(subnet)) => found.claim = Some((subnet, fd)),
                Some(Label::DnsUdp) => found.dns_udp = Some(fd),
                Some(Label::DnsTcp) => found.dns_tcp = Some(fd),
                Some(Label::ServiceAddresses) => found.service_addresses = Some(fd),
                Some(Label::Pod { name, address }) => found.pods.push((name, address, fd)),
                None => keeper.hold(key, None),
            }
        }
        found
    }
}
