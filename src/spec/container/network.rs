//! A pod's private network.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::spec::name::Name;
use crate::spec::socket::Protocol;
use crate::spec::words::words;

/// On a private network, these stand in a command or a variable for addresses that are known only at a start.
pub const POD_IP: &str = "$(status.podIP)";
pub const HOST_IP: &str = "$(status.hostIP)";
pub const CLUSTER_DOMAIN: &str = "cluster.local";
/// A name in DNS has at most this many bytes between two dots.
pub const LONGEST_LABEL: usize = 63;
/// The C library asks no more name servers than this.
pub const MOST_NAMESERVERS: usize = 3;

words! {
    pub enum NetworkMode { Host = "host", Private = "private" }
    /// What `resolv.conf` begins with, in place of the names of the pod's network.
    pub enum DnsBase { Host = "host", Empty = "empty" }
}

/// A container's place on a private network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodNetwork {
    /// The pod or lone container, with its replica's index. All containers with one name here share a network.
    pub pod: Name,
    /// The Kubernetes namespace in which the container looks for a short name.
    pub namespace: String,
    /// The ports that the whole pod publishes.
    pub ports: Vec<PublishedPort>,
    /// The ports of the whole pod that a Service's `targetPort` can name.
    pub named_ports: BTreeMap<String, u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PublishedPort {
    #[serde(flatten)]
    pub host: HostPort,
    pub container_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPort {
    /// The unspecified address stands for all of the host's.
    pub address: Ipv4Addr,
    pub port: u16,
    pub protocol: Protocol,
}

impl std::fmt::Display for HostPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}/{}", self.address, self.port, self.protocol)
    }
}

/// What a manifest adds to a container's `/etc/hosts` and `/etc/resolv.conf`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NameResolution {
    pub host_aliases: Vec<(IpAddr, Vec<String>)>,
    pub dns: Dns,
    /// On a private network, the container's full name is `HOSTNAME.SUBDOMAIN.NAMESPACE.svc.cluster.local`.
    pub subdomain: Option<String>,
}

/// A pod's `dnsPolicy` and `dnsConfig`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dns {
    pub base: Option<DnsBase>,
    pub nameservers: Vec<IpAddr>,
    pub searches: Vec<String>,
    /// Each is `NAME` or `NAME:VALUE`.
    pub options: Vec<String>,
}

/// Whether a text is one word in `/etc/hosts` or `/etc/resolv.conf`, and begins no comment there.
pub fn is_resolver_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !matches!(c, '#' | ';'))
}

/// The addresses of the private network. Pods have the lower half, and Services the upper.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet(pub Ipv4Net);

impl Default for Subnet {
    /// Docker, podman and the common cluster networks all have other ranges by default.
    fn default() -> Self {
        Self(Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 16))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SubnetError {
    #[error(r#"it is not an IPv4 subnet, such as "10.213.0.0/16""#)]
    Unknown,
    #[error("its prefix must be from /{} to /{}", Subnet::PREFIX_LENGTHS.start(), Subnet::PREFIX_LENGTHS.end())]
    PrefixLength,
    #[error("its address has bits set beyond the prefix; the subnet is {0}")]
    HostBits(Ipv4Net),
    #[error("its addresses are {0}, so pods cannot have them")]
    Special(&'static str),
}

impl Subnet {
    pub const PREFIX_LENGTHS: RangeInclusive<u8> = 16..=28;

    pub fn parse(text: &str) -> Result<Self, SubnetError> {
        let net: Ipv4Net = text.parse().map_err(|_| SubnetError::Unknown)?;
        match net.addr() {
            _ if !Self::PREFIX_LENGTHS.contains(&net.prefix_len()) => Err(SubnetError::PrefixLength),
            address if address.is_loopback() => Err(SubnetError::Special("loopback")),
            address if address.is_multicast() => Err(SubnetError::Special("multicast")),
            address if address.is_link_local() => Err(SubnetError::Special("link-local")),
            address if matches!(address.octets(), [0 | 240.., ..]) => Err(SubnetError::Special("reserved")),
            address if address != net.network() => Err(SubnetError::HostBits(net.trunc())),
            _ => Ok(Self(net)),
        }
    }

    /// Nothing has the first or the last address of a half, and the gateway has one of the lower.
    pub fn room_for_pods(self) -> usize {
        self.room_for_services() - 1
    }

    pub fn room_for_services(self) -> usize {
        self.services().hosts().count()
    }

    /// The host's address on the bridge, at which pods also find their name server.
    pub fn gateway(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.network().to_bits() + 1)
    }

    pub fn pods(self) -> Ipv4Net {
        Ipv4Net::new_assert(self.0.network(), self.0.prefix_len() + 1)
    }

    pub fn services(self) -> Ipv4Net {
        Ipv4Net::new_assert(self.0.broadcast(), self.0.prefix_len() + 1).trunc()
    }

    /// A link's name has at most 15 bytes.
    pub fn bridge(self) -> String {
        format!("dacapo{:08x}", self.0.network().to_bits())
    }
}

impl std::fmt::Display for Subnet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
