//! A manifest's Service while it is being read, and what it can select pods by.

use std::collections::BTreeMap;

use crate::config::syntax::report::Place;
use crate::spec::{ServiceKind, ServicePort};

/// The namespace of all that is from TOML, and of an object that names none.
pub const DEFAULT_NAMESPACE: &str = "default";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceName {
    pub namespace: String,
    pub name: String,
}

pub struct ServiceBuilder {
    pub name: ServiceName,
    pub at: Place,
    pub kind: ServiceKind,
    pub selector: BTreeMap<String, String>,
    pub ports: Vec<ServicePortBuilder>,
    pub publish_not_ready: bool,
}

pub struct ServicePortBuilder {
    pub port: ServicePort,
    pub at: Place,
    /// Whether it is published at a port that dacapo chooses.
    pub lacks_node_port: bool,
}

/// What a Service can know of a manifest's pod.
#[derive(Clone, Default)]
pub struct PodMetadata {
    /// The workload's own name, without the namespace or kind that may tell its pod from another.
    pub name: String,
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
    /// The pod has this name under the Service that `subdomain` names. It may have `{replica}` in it.
    pub hostname: Option<String>,
    pub subdomain: Option<String>,
    /// A StatefulSet's pods also have labels for their names and indexes.
    pub is_stateful: bool,
}
