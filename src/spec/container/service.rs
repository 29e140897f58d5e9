//! A name and a stable address for some pods: a manifest's Service, or the name of a container or pod in TOML.

use std::collections::BTreeMap;

use serde::Serialize;

use super::network::HostPort;
use crate::spec::name::Name;
use crate::spec::socket::Protocol;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Service {
    /// This and `namespace` are in lower case.
    pub name: String,
    pub namespace: String,
    pub kind: ServiceKind,
    pub ports: Vec<ServicePort>,
    pub pods: Vec<ServicePod>,
    /// Whether a pod is in it from when it has an address, ready or not.
    pub publish_not_ready: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
pub enum ServiceKind {
    /// It has an address, which forwards its `ports`.
    ClusterIp,
    /// It is a name from TOML. Its address forwards every port, and `ports` has only those that are published.
    AllPorts,
    /// Its name leads to the addresses of its pods.
    Headless,
    /// Its name is an alias of this one.
    ExternalName(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ServicePort {
    pub name: Option<String>,
    pub protocol: Protocol,
    pub port: u16,
    pub target: TargetPort,
    /// These ports of the host lead to it too.
    pub published: Vec<HostPort>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum TargetPort {
    Number(u16),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ServicePod {
    /// The pod or lone container, as `PodNetwork::pod` names it.
    pub pod: Name,
    /// The pod is ready when all of these processes are.
    pub members: Vec<Name>,
    /// With this, the pod's own address has the name `HOSTNAME.SERVICE`, or `HOSTNAME` if the Service is from TOML.
    pub hostname: Option<String>,
    /// A run on a private network has its own list, which differs from this one while a rollout spares it.
    pub named_ports: BTreeMap<String, u16>,
}
