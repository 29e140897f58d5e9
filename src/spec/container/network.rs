//! A pod's private network.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::spec::name::Name;
use crate::spec::socket::Protocol;
use crate::spec::words::words;

/// On a private network, these stand in a command or a variable for addresses that are known only at a start.
pub const POD_IP: &str = "$(status.podIP)";
pub const HOST_IP: &str = "$(status.hostIP)";
pub const CLUSTER_DOMAIN: &str = "cluster.local";

words! {
    pub enum NetworkMode { Host = "host", Private = "private" }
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

impl Subnet {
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
