//! Building a manifest's Service, with its pods and its published ports.

use std::net::Ipv4Addr;
use std::ops::Range;

use sha2::{Digest, Sha256};

use super::host_ports::HostPorts;
use super::selection::Labels;
use crate::config::builder::service::{ServiceBuilder, ServiceName, ServicePortBuilder};
use crate::config::syntax::budget::STRING;
use crate::config::syntax::replica::expand_replica;
use crate::config::syntax::report::Report;
use crate::spec::{HostPort, Service, ServicePod, TargetPort};

/// A cluster takes its node ports from this range by default.
const NODE_PORTS: Range<u16> = 30_000..32_768;

impl ServiceBuilder {
    fn subject(&self) -> String {
        format!("Service {:?}", self.name.name)
    }

    /// This is done for all Services before any is built, so that a chosen port never takes one that is given.
    pub(super) fn claim_given_ports(&self, host_ports: &mut HostPorts, report: &Report) -> Option<()> {
        for ServicePortBuilder { port, at, .. } in &self.ports {
            for published in &port.published {
                host_ports.claim(*published, &self.subject(), at, report);
            }
        }
        (!report.has_stopped()).then_some(())
    }

    pub(super) fn build(&self, labels: &Labels<'_>, host_ports: &mut HostPorts, report: &Report) -> Option<Service> {
        let pods = self.pods(labels, report)?;
        let mut ports = Vec::new();
        for written in &self.ports {
            let mut port = written.port.clone();
            if written.lacks_node_port {
                port.published.extend(self.choose_node_port(written, host_ports, report));
            }
            if let TargetPort::Name(name) = &port.target {
                report.charge(pods.len() * (1 + name.len() / STRING), Some(&written.at))?;
                if !pods.is_empty() && !pods.iter().any(|pod| pod.named_ports.contains_key(name)) {
                    let message = format!("{}: none of its pods has a port named {name:?}", self.subject());
                    report.warning(Some(&written.at), message, None);
                }
            }
            ports.push(port);
        }
        let ServiceName { namespace, name } = self.name.clone();
        let (kind, publish_not_ready) = (self.kind.clone(), self.publish_not_ready);
        Some(Service { name, namespace, kind, ports, pods, publish_not_ready })
    }

    fn pods(&self, labels: &Labels<'_>, report: &Report) -> Option<Vec<ServicePod>> {
        let ServiceName { namespace, name } = &self.name;
        let selected = labels.select(namespace, &self.selector, &self.at, report)?;
        if selected.is_empty() && !self.selector.is_empty() {
            let message = format!("{}: it selects no pod in the namespace {namespace:?}", self.subject());
            report.warning(Some(&self.at), message, None);
        }
        let pods = selected.into_iter().map(|(pod, index)| {
            let metadata = pod.metadata.filter(|metadata| metadata.subdomain.as_ref() == Some(name));
            let hostname = metadata.and_then(|metadata| metadata.hostname.as_ref());
            let hostname = hostname.map(|hostname| expand_replica(hostname, index.unwrap_or(0)));
            pod.in_service(index, hostname, Some(&self.at), report)
        });
        pods.collect()
    }

    /// The port comes from a hash, so that it is the same at each start and on each host. If it is taken, the next is tried.
    fn choose_node_port(
        &self,
        ServicePortBuilder { port, at, .. }: &ServicePortBuilder,
        host_ports: &mut HostPorts,
        report: &Report,
    ) -> Option<HostPort> {
        let hash = Sha256::digest(format!("{}/{}/{}", self.name.namespace, self.name.name, port.port));
        let first = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]) as usize % NODE_PORTS.len();
        let numbers = NODE_PORTS.skip(first).chain(NODE_PORTS.take(first));
        let free = numbers
            .take_while(|_| report.charge(STRING, Some(at)).is_some())
            .map(|number| HostPort { address: Ipv4Addr::UNSPECIFIED, port: number, protocol: port.protocol })
            .find(|candidate| host_ports.is_free(*candidate));
        let subject = self.subject();
        let Some(free) = free else {
            report.error(Some(at), format!("cannot load {subject}: all the node ports are taken"), None);
            return None;
        };
        let message = format!("{subject}: its port {} is published at {free}", port.port);
        report.warning(Some(at), message, Some("to choose the port, give it a nodePort".to_owned()));
        host_ports.claim(free, &subject, at, report).then_some(free)
    }
}
