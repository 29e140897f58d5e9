//! The Services that dacapo makes itself: for the names in TOML, and for the ports that replicas share.

use std::collections::{BTreeMap, BTreeSet};

use super::pod::{NetworkPod, hostname};
use crate::config::builder::service::{ServiceBuilder, ServiceName};
use crate::config::syntax::report::{Place, Report};
use crate::spec::{LONGEST_LABEL, PublishedPort, Service, ServiceKind, ServicePort, TargetPort};

/// No name that a user gives begins with this.
const IMPLIED_PREFIX: &str = "_ports.";

pub struct OwnServices<'a> {
    of_manifests: &'a BTreeMap<ServiceName, ServiceBuilder>,
    made: BTreeMap<ServiceName, (Service, Option<&'a Place>)>,
}

impl<'a> OwnServices<'a> {
    pub fn new(of_manifests: &'a BTreeMap<ServiceName, ServiceBuilder>) -> Self {
        Self { of_manifests, made: BTreeMap::new() }
    }

    pub fn add(&mut self, pod: &NetworkPod<'a>, shared_ports: Vec<PublishedPort>, report: &Report) -> Option<()> {
        let mut ports = service_ports(shared_ports);
        if pod.metadata.is_none() {
            let members = pod.members.iter().map(|(process, _)| (&*process.name, process.at.as_ref()));
            let mut seen = BTreeSet::new();
            for (name, at) in [(pod.name, pod.at)].into_iter().chain(members) {
                let key = ServiceName { namespace: pod.namespace().to_owned(), name: name.to_lowercase() };
                if seen.insert(key.name.clone()) && self.may_have(pod, &key, at, report) {
                    let ports = if name == pod.name { std::mem::take(&mut ports) } else { Vec::new() };
                    self.make(pod, key, ServiceKind::AllPorts, ports, at, report)?;
                }
            }
        }
        if !ports.is_empty() {
            let name = format!("{IMPLIED_PREFIX}{}", pod.name.to_lowercase());
            let key = ServiceName { namespace: pod.namespace().to_owned(), name };
            self.make(pod, key, ServiceKind::ClusterIp, ports, pod.at, report)?;
        }
        Some(())
    }

    fn may_have(&self, pod: &NetworkPod<'_>, key: &ServiceName, at: Option<&Place>, report: &Report) -> bool {
        let cause = if let Some(service) = self.of_manifests.get(key) {
            format!("the Service at {} has it", report.locate(&service.at))
        } else if key.name.split('.').any(|label| label.is_empty() || label.len() > LONGEST_LABEL) {
            format!("DNS needs 1 to {LONGEST_LABEL} characters between dots")
        } else {
            return true;
        };
        report.warning(at, format!("{}: the name {:?} will not lead to it: {cause}", pod.subject, key.name), None);
        false
    }

    fn make(
        &mut self,
        pod: &NetworkPod<'_>,
        key: ServiceName,
        kind: ServiceKind,
        ports: Vec<ServicePort>,
        at: Option<&'a Place>,
        report: &Report,
    ) -> Option<()> {
        if let Some((_, earlier)) = self.made.get(&key) {
            let name = key.name.trim_start_matches(IMPLIED_PREFIX);
            let place = earlier.map(|earlier| format!(" at {}", report.locate(earlier))).unwrap_or_default();
            let message = format!("cannot load {}: the name {name:?} is already taken{place}", pod.subject);
            report.error(at, message, Some("names on a private network ignore case".to_owned()));
            return Some(());
        }
        report.charge(4 * size_of::<Service>() + 2 * key.name.len(), at)?;
        let pods = pod.indexes().map(|index| {
            let hostname = (index.is_some() && kind == ServiceKind::AllPorts).then(|| hostname(&key.name, index));
            pod.in_service(index, hostname, at, report)
        });
        let service = Service {
            name: key.name.clone(),
            namespace: key.namespace.clone(),
            pods: pods.collect::<Option<_>>()?,
            kind,
            ports,
            publish_not_ready: pod.replicas.is_none(),
        };
        self.made.insert(key, (service, at));
        Some(())
    }

    pub fn finish(self) -> impl Iterator<Item = Service> {
        self.made.into_values().map(|(service, _)| service)
    }
}

fn service_ports(shared: Vec<PublishedPort>) -> Vec<ServicePort> {
    let mut by_target: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for PublishedPort { host, container_port } in shared {
        by_target.entry((container_port, host.protocol)).or_default().push(host);
    }
    let port = |((port, protocol), published)| ServicePort {
        name: None,
        protocol,
        port,
        target: TargetPort::Number(port),
        published,
    };
    by_target.into_iter().map(port).collect()
}
