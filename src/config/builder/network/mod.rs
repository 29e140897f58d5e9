//! Private networks: which pods have one, the ports that they publish, and the Services that lead to them.

mod host_ports;
mod mode;
mod own_services;
mod pod;
mod selection;
mod service;

use std::collections::BTreeSet;

use super::config::ConfigBuilder;
use crate::config::syntax::report::Report;
use crate::spec::{Service, ServiceKind, Spec, Subnet};
use host_ports::HostPorts;
use own_services::OwnServices;
use pod::NetworkPod;
use selection::Labels;

impl ConfigBuilder {
    /// Gives each private container of `spec` its network, and adds the Services.
    pub(super) fn connect(&self, spec: &mut Spec, report: &Report) -> Option<()> {
        if cfg!(run_only) || !self.has_private_network() {
            return None;
        }
        let pods = NetworkPod::all(self, spec);
        let private = || pods.iter().filter(|pod| pod.is_private());
        let mut host_ports = HostPorts::new(self, spec);
        let mut own_services = OwnServices::new(&self.services);
        for pod in private() {
            let shared_ports = pod.connect(spec, &mut host_ports, report)?;
            own_services.add(pod, shared_ports, report)?;
        }

        let labels = Labels::new(&pods);
        for service in self.services.values() {
            service.claim_given_ports(&mut host_ports, report)?;
        }
        let selected = self.services.values().map(|service| service.build(&labels, &mut host_ports, report));
        let mut services = selected.collect::<Option<Vec<_>>>()?;
        services.extend(own_services.finish());
        services.sort_by(|left, right| (&left.namespace, &left.name).cmp(&(&right.namespace, &right.name)));

        let pod_count = private().map(|pod| pod.indexes().count()).sum();
        if pod_count > 0 {
            self.check_room(pod_count, &services, report);
            spec.services = services;
        }
        self.refuse_shared_names(report);
        Some(())
    }

    fn check_room(&self, pod_count: usize, services: &[Service], report: &Report) {
        let subnet = self.daemon.subnet;
        let has_address = |service: &&Service| matches!(service.kind, ServiceKind::ClusterIp | ServiceKind::AllPorts);
        let service_count = services.iter().filter(has_address).count();
        for (what, count, room) in
            [("pods", pod_count, subnet.room_for_pods()), ("Services", service_count, subnet.room_for_services())]
        {
            if count > room {
                report.error(
                    self.daemon_given.get("subnet"),
                    format!("cannot load the config: the subnet {subnet} has room for {room} {what}, not {count}"),
                    (subnet.0.prefix_len() > *Subnet::PREFIX_LENGTHS.start())
                        .then(|| "give daemon.subnet a shorter prefix".to_owned()),
                );
            }
        }
    }

    /// A network is known by the name of its pod or lone container, so these two would share one.
    fn refuse_shared_names(&self, report: &Report) {
        let in_private_pod = self.processes.values().filter(|process| process.is_private());
        let private_pods: BTreeSet<&str> = in_private_pod.filter_map(|it| Some(&*it.spec.pod.as_ref()?.pod)).collect();
        for process in self.processes.values().filter(|process| process.spec.pod.is_none()) {
            if let Some(at) = self.pods.get(&process.name).and_then(|pod| pod.at.as_ref())
                && (process.is_private() || private_pods.contains(&*process.name))
            {
                let cause = format!("the pod at {} has the same name, and one of them is private", report.locate(at));
                process.error(report, "", &cause, Some("rename one of them"));
            }
        }
    }
}
