//! A Service as it stands now, which the rules and the name server are both made from.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

use crate::spec::{HostPort, Name, Protocol, ServiceKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveService {
    pub name: String,
    pub namespace: String,
    pub kind: ServiceKind,
    /// A headless Service and an alias have none.
    pub address: Option<Ipv4Addr>,
    pub ports: Vec<LivePort>,
    /// The pods that are in it now. A pod on the host's network has the gateway's address.
    pub endpoints: Vec<Endpoint>,
    /// Each pod of a name from TOML that has an address and a host name, ready or not.
    pub replicas: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LivePort {
    pub name: Option<String>,
    pub protocol: Protocol,
    pub port: u16,
    pub published: Vec<HostPort>,
    /// New connections take turns among these.
    pub targets: Vec<SocketAddrV4>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub pod: Name,
    pub address: Ipv4Addr,
    pub hostname: Option<String>,
}
