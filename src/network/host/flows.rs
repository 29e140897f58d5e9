//! Moves UDP flows when their targets change. A flow has no end, so it would keep its first target while packets come.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use serde::{Deserialize, Serialize};

use super::error::{Error, cannot};
use super::job::Rules;
use super::table::forwards;
use crate::spec::{Protocol, PublishedPort, Subnet};
use crate::sys::netlink::conntrack;

/// An address and a port, or every port.
type End = (Ipv4Addr, Option<u16>);

/// Each pair is where packets are sent and one target that they may arrive at.
#[derive(Default, Serialize, Deserialize)]
pub struct UdpTargets(BTreeSet<(End, End)>);

impl UdpTargets {
    pub fn of(subnet: Subnet, rules: &Rules) -> Self {
        let mut pairs = BTreeSet::new();
        for forward in forwards(subnet, rules) {
            if forward.port.is_none_or(|(protocol, _)| protocol == Protocol::Udp) {
                let front = (forward.address, forward.port.map(|(_, port)| port));
                pairs.extend(forward.targets.into_iter().map(|target| (front, target)));
            }
        }
        Self(pairs)
    }

    /// Forgets the flows to targets that have gone, and those that began before their port led anywhere.
    pub fn replace(&self, earlier: &Self) -> Result<(), Error> {
        if self.0 == earlier.0 {
            return Ok(());
        }
        let gone: Vec<_> = earlier.0.difference(&self.0).collect();
        let is_stale = |sent_to: SocketAddrV4, arrives_at| {
            if sent_to != arrives_at {
                return gone.iter().any(|(front, target)| covers(*front, sent_to) && covers(*target, arrives_at));
            }
            // Only an address of the host's own can be bound.
            let is_meant = |front: End| !front.0.is_unspecified() || UdpSocket::bind((*sent_to.ip(), 0)).is_ok();
            self.0.iter().any(|(front, _)| covers(*front, sent_to) && is_meant(*front))
        };
        conntrack::forget_udp(is_stale).map_err(cannot("move UDP flows to their new targets"))
    }
}

/// Forgets the flows that came through a pod's published ports, whose rules have gone.
pub fn forget_published(subnet: Subnet, ports: &BTreeSet<PublishedPort>) -> Result<(), Error> {
    let udp: Vec<_> = ports.iter().filter(|port| port.host.protocol == Protocol::Udp).collect();
    if udp.is_empty() {
        return Ok(());
    }
    let is_stale = |sent_to: SocketAddrV4, arrives_at: SocketAddrV4| {
        sent_to != arrives_at
            && subnet.0.contains(arrives_at.ip())
            && !subnet.services().contains(sent_to.ip())
            && udp.iter().any(|port| covers((port.host.address, Some(port.host.port)), sent_to))
    };
    conntrack::forget_udp(is_stale).map_err(cannot("end the UDP flows of a published port"))
}

fn covers((address, port): End, socket: SocketAddrV4) -> bool {
    (address.is_unspecified() || address == *socket.ip()) && port.is_none_or(|port| port == socket.port())
}
