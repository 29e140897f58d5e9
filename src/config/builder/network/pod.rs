//! A pod or a lone container, as its network and the Services see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::host_ports::HostPorts;
use crate::config::builder::config::ConfigBuilder;
use crate::config::builder::port::PortBuilder;
use crate::config::builder::process::ProcessBuilder;
use crate::config::builder::service::{DEFAULT_NAMESPACE, PodMetadata};
use crate::config::syntax::budget::STRING;
use crate::config::syntax::report::{Place, Report};
use crate::spec::{HOST_IP, LONGEST_LABEL, Name, POD_IP, PodNetwork, PublishedPort, Role, ServicePod, Spec};

pub struct NetworkPod<'a> {
    pub name: &'a str,
    /// This is such as `pod "web"`, for messages.
    pub subject: String,
    pub at: Option<&'a Place>,
    pub replicas: Option<u32>,
    pub members: Vec<(&'a ProcessBuilder, Role)>,
    /// A pod from TOML has none.
    pub metadata: Option<&'a PodMetadata>,
    pub named_ports: BTreeMap<String, u16>,
    ports: Vec<&'a PortBuilder>,
}

impl<'a> NetworkPod<'a> {
    /// Returns the pods and the lone processes, but for those that an error has kept out of `spec`.
    pub fn all(config: &'a ConfigBuilder, spec: &Spec) -> Vec<Self> {
        // The pod that is made for a scheduled process has no place, and to the user it is a lone process.
        let declared = |name: &str| config.pods.get(name).is_some_and(|pod| pod.at.is_some());
        let pods = config.pods.values().filter(|pod| pod.at.is_some()).map(|pod| {
            let members = pod.members().filter_map(|(name, role)| Some((config.processes.get(name)?, role)));
            let mut new = Self::new("pod", &pod.name, pod.at.as_ref(), pod.replicas, members.collect());
            new.metadata = pod.metadata.as_ref();
            new.ports.splice(..0, &pod.ports);
            new
        });
        let lone = config.processes.values().filter(|it| !it.spec.pod.as_ref().is_some_and(|it| declared(&it.pod)));
        let lone = lone.map(|it| Self::new("process", &it.name, it.at.as_ref(), it.replicas, vec![(it, Role::Main)]));
        let is_built = |pod: &Self| {
            let has = |index| pod.members.iter().all(|(it, _)| spec.processes.contains_key(&instance(&it.name, index)));
            !pod.members.is_empty() && pod.indexes().next_back().is_none_or(has)
        };
        pods.chain(lone).filter(is_built).collect()
    }

    fn new(
        kind: &str,
        name: &'a str,
        at: Option<&'a Place>,
        replicas: Option<u32>,
        members: Vec<(&'a ProcessBuilder, Role)>,
    ) -> Self {
        let processes = || members.iter().map(|(process, _)| *process);
        Self {
            name,
            subject: format!("{kind} {name:?}"),
            at,
            replicas,
            metadata: None,
            named_ports: processes().flat_map(|process| process.named_ports.clone()).collect(),
            ports: processes().flat_map(|process| &process.ports).collect(),
            members,
        }
    }

    pub fn is_private(&self) -> bool {
        self.members.iter().all(|(process, _)| process.is_private())
    }

    pub fn namespace(&self) -> &'a str {
        self.metadata.map_or(DEFAULT_NAMESPACE, |metadata| &metadata.namespace)
    }

    /// Returns the index of each replica, or one `None` if the pod has no replicas.
    pub fn indexes(&self) -> impl DoubleEndedIterator<Item = Option<u32>> + use<> {
        let has_replicas = self.replicas.is_some();
        (0..self.replicas.unwrap_or(1)).map(move |index| has_replicas.then_some(index))
    }

    /// Returns the pod, or one of its replicas, as a part of the Service that is written at `at`.
    pub fn in_service(
        &self,
        index: Option<u32>,
        hostname: Option<String>,
        at: Option<&Place>,
        report: &Report,
    ) -> Option<ServicePod> {
        let names: usize = self.members.iter().map(|(process, _)| STRING + process.name.len()).sum();
        let texts = self.name.len() + hostname.as_ref().map_or(0, String::len);
        report.charge(size_of::<ServicePod>() + 2 * STRING + texts + names + self.named_ports_size(), at)?;
        let lasting = self.members.iter().filter(|(_, role)| *role != Role::Init);
        Some(ServicePod {
            pod: instance(self.name, index),
            members: lasting.map(|(process, _)| instance(&process.name, index)).collect(),
            hostname,
            named_ports: self.named_ports.clone(),
        })
    }

    fn named_ports_size(&self) -> usize {
        /// The smallest node of a map has room for eleven entries.
        const NODE: usize = 320;
        let entries: usize = self.named_ports.keys().map(|name| STRING + name.len()).sum();
        if entries == 0 { 0 } else { NODE + entries }
    }

    /// Puts each of the pod's containers in `spec` on its network. Returns the ports that its replicas share, which only
    /// a Service can publish.
    pub fn connect(&self, spec: &mut Spec, host_ports: &mut HostPorts, report: &Report) -> Option<Vec<PublishedPort>> {
        self.refuse_addresses_in_paths(report);
        let mut own_ports = vec![Vec::new(); self.indexes().count()];
        let mut shared_ports = Vec::new();
        for port in &self.ports {
            report.charge(own_ports.len() * port.size(), Some(&port.at))?;
            let fail = |cause: &dyn std::fmt::Display| {
                report.error(Some(&port.at), format!("cannot load {}: {}", self.subject, port.cannot(cause)), None)
            };
            let mut claim = |built: &PublishedPort| host_ports.claim(built.host, &self.subject, &port.at, report);
            match self.indexes().map(|index| port.build(index)).collect::<Result<Vec<_>, _>>().as_deref() {
                Err(error) => fail(error),
                Ok([first, second, ..]) if first == second => shared_ports.extend(Some(*first).filter(claim)),
                Ok([first, second, ..]) if first.host == second.host => {
                    fail(&"replicas that share a port of the host must have the same port of their own")
                }
                Ok(built) => {
                    for (ports, built) in own_ports.iter_mut().zip(built).take_while(|(_, built)| claim(built)) {
                        ports.push(*built);
                    }
                }
            }
        }
        for (index, mut ports) in self.indexes().zip(own_ports) {
            // The order in which ports are written is no reason for a restart.
            ports.sort();
            // Each member has a copy, and hashes it as JSON for its fingerprint.
            let size = 4 * STRING + ports.len() * 4 * STRING + 2 * self.named_ports_size();
            report.charge(self.members.len() * size, self.at)?;
            let (pod, namespace) = (instance(self.name, index), self.namespace().to_owned());
            let network = PodNetwork { pod, namespace, ports, named_ports: self.named_ports.clone() };
            for (member, _) in &self.members {
                let process = Arc::make_mut(spec.processes.get_mut(&instance(&member.name, index))?);
                let container = process.exec.container.as_mut()?;
                container.network = Some(network.clone());
                container.hostname.get_or_insert_with(|| hostname(self.name, index));
            }
        }
        Some(shared_ports)
    }

    fn refuse_addresses_in_paths(&self, report: &Report) {
        for (process, _) in &self.members {
            let mut paths = process.container.mounts.iter().filter_map(|mount| mount.sub_path.as_ref());
            if paths.any(|path| [POD_IP, HOST_IP].iter().any(|address| path.expose().contains(address))) {
                let cause = "a subPathExpr cannot have status.podIP or status.hostIP on a private network";
                process.error(report, "", cause, Some("use metadata.name"));
            }
        }
    }
}

fn instance(name: &str, index: Option<u32>) -> Name {
    index.map_or_else(|| name.into(), |index| format!("{name}:{index}").into())
}

/// Returns `NAME` or `NAME-N`, with the name cut so that the whole fits in a host name.
pub fn hostname(name: &str, index: Option<u32>) -> String {
    let suffix = index.map(|index| format!("-{index}")).unwrap_or_default();
    format!("{}{suffix}", &name[..name.floor_char_boundary(LONGEST_LABEL - suffix.len())])
}
