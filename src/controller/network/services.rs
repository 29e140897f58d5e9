//! From the config's Services and the state of their pods to what the rules and the name server need.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::network::{Endpoint, LivePort, LiveService};
use crate::spec::{Service, ServiceKind, ServicePod, Subnet, TargetPort};

/// A pod that has an address now.
pub struct Reachable<'a> {
    pub address: Ipv4Addr,
    pub is_ready: bool,
    pub named_ports: &'a BTreeMap<String, u16>,
}

/// The address of each Service, by `NAMESPACE/NAME`. Clients remember addresses, so a Service keeps its own for as long as
/// it is in the config.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceAddresses(BTreeMap<String, Ipv4Addr>);

impl ServiceAddresses {
    /// An address comes from a hash of the name, so it is nearly always the same under the next daemon too.
    pub fn assign(&mut self, services: &[Service], subnet: Subnet) {
        let has_address = |it: &&Service| matches!(it.kind, ServiceKind::ClusterIp | ServiceKind::AllPorts);
        let wanted: BTreeSet<String> = services.iter().filter(has_address).map(key).collect();
        self.0.retain(|name, _| wanted.contains(name));
        let mut taken: BTreeSet<Ipv4Addr> = self.0.values().copied().collect();
        // The last address is the subnet's broadcast address.
        let (first, last) = (subnet.services().network().to_bits(), subnet.services().broadcast().to_bits());
        for name in wanted {
            if self.0.contains_key(&name) {
                continue;
            }
            let hash = Sha256::digest(&name).iter().take(4).fold(0, |number, byte| number << 8 | u32::from(*byte));
            let start = first + hash % (last - first);
            let free = (start..last).chain(first..start).map(Ipv4Addr::from_bits).find(|it| !taken.contains(it));
            taken.extend(free);
            self.0.extend(free.map(|address| (name, address)));
        }
    }
}

fn key(service: &Service) -> String {
    format!("{}/{}", service.namespace, service.name)
}

pub fn live<'a>(
    service: &'a Service,
    addresses: &ServiceAddresses,
    find: impl Fn(&'a ServicePod) -> Option<Reachable<'a>>,
) -> LiveService {
    let found: Vec<_> = service.pods.iter().filter_map(|pod| Some((pod, find(pod)?))).collect();
    let serving = || found.iter().filter(|(_, it)| it.is_ready || service.publish_not_ready);
    let endpoint = |(pod, it): &(&ServicePod, Reachable<'_>)| Endpoint {
        pod: pod.pod.clone(),
        address: it.address,
        hostname: pod.hostname.clone(),
    };
    let ports = service.ports.iter().map(|port| {
        let target = |(_, it): &(_, Reachable<'_>)| match &port.target {
            TargetPort::Number(number) => Some(SocketAddrV4::new(it.address, *number)),
            TargetPort::Name(name) => Some(SocketAddrV4::new(it.address, *it.named_ports.get(name)?)),
        };
        LivePort {
            name: port.name.clone(),
            protocol: port.protocol,
            port: port.port,
            published: port.published.clone(),
            targets: serving().filter_map(target).collect(),
        }
    });
    let is_named = |(pod, _): &&(&ServicePod, _)| service.kind == ServiceKind::AllPorts && pod.hostname.is_some();
    LiveService {
        name: service.name.clone(),
        namespace: service.namespace.clone(),
        kind: service.kind.clone(),
        address: addresses.0.get(&key(service)).copied(),
        ports: ports.collect(),
        endpoints: serving().map(endpoint).collect(),
        replicas: found.iter().filter(is_named).map(endpoint).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_keeps_its_address_whatever_comes_and_goes_beside_it() {
        let subnet = Subnet("10.9.0.0/28".parse().unwrap());
        let services = |names: &str| -> Vec<Service> {
            let service = |name: char| Service {
                name: name.into(),
                namespace: "default".into(),
                kind: ServiceKind::ClusterIp,
                ports: Vec::new(),
                pods: Vec::new(),
                publish_not_ready: false,
            };
            names.chars().map(service).collect()
        };
        let mut addresses = ServiceAddresses::default();
        addresses.assign(&services("wxyz"), subnet);
        let before = addresses.0.clone();
        addresses.assign(&services("abcdxyz"), subnet);
        assert!(["default/x", "default/y", "default/z"].iter().all(|name| addresses.0[*name] == before[*name]));
        let all: BTreeSet<_> = addresses.0.values().map(|address| address.octets()[3]).collect();
        assert_eq!(all, (8..=14).collect());
    }
}
