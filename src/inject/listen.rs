//! A port for each wrapped container's `--listen`, in the one network that a pod's containers share.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};

use serde_json::json;

use super::documents::Node;
use super::error::PodError;
use super::names::{all_containers, name_of, unused};

const PORT_NAME: &str = "dacapo";

/// Declares the first free port from the wanted one up, and returns it.
pub fn declare_port(pod: &Node, container: &mut Node, wanted: u16) -> Result<u16, PodError> {
    if pod.get("hostNetwork").is_true() {
        return Err(PodError::ListenOnHost);
    }
    let taken: BTreeSet<i64> = all_containers(pod).flat_map(ports_in_use).collect();
    let port = (wanted..=u16::MAX).find(|port| !taken.contains(&i64::from(*port))).ok_or(PodError::NoFreePort)?;
    let names = all_containers(pod).flat_map(|container| container.get("ports").items()).filter_map(name_of);
    container.push("ports", json!({ "name": unused(PORT_NAME, names), "containerPort": port }));
    Ok(port)
}

/// Writes an address as `--listen` takes it.
pub fn show(address: SocketAddr) -> String {
    if address.ip() == Ipv4Addr::UNSPECIFIED { format!(":{}", address.port()) } else { address.to_string() }
}

/// A port need not be declared to be used, and a probe may give one away.
fn ports_in_use(container: &Node) -> impl Iterator<Item = i64> {
    let declared = container.get("ports").items().iter().map(|port| port.get("containerPort"));
    let probes = ["startupProbe", "livenessProbe", "readinessProbe"].map(|probe| container.get(probe));
    let probed = probes.into_iter().flat_map(|it| ["httpGet.port", "tcpSocket.port", "grpc.port"].map(|at| it.at(at)));
    declared.chain(probed).filter_map(Node::integer)
}
