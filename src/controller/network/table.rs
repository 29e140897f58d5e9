//! What the controller knows of the private network, and what of that is still needed. Nothing here waits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::bridge::Bridge;
use super::pods::{AttachedPod, PodPorts};
use super::services::{self, Reachable};
use crate::control::{NetworkOverview, PodAddress};
use crate::policy::{Core, Phase, Process};
use crate::spec::{Name, PodNetwork, ServicePod, Spec, Subnet};

#[derive(Default)]
pub struct Table {
    pub spec: Arc<Spec>,
    pub bridge: Option<Bridge>,
    pub pods: BTreeMap<Name, AttachedPod>,
    /// The runs on the private network, from when they are prepared until they have ended.
    pub runs: BTreeMap<Name, RunNetwork>,
    /// The latest runs of these processes were on the private network.
    pub were_private: BTreeSet<Name>,
    /// The processes that the config puts on each pod's network.
    members: BTreeMap<Name, Vec<Name>>,
    /// The pod of each process that is in a Service.
    in_services: BTreeMap<Name, Name>,
    /// No member of these pods runs, or will without an operator.
    unneeded: BTreeSet<Name>,
    /// Why a new controller has no bridge, though pods are on it.
    pub failure: Option<String>,
    pub is_stale: bool,
    /// A daemon that died may have left a subnet behind.
    pub may_have_leftovers: bool,
    /// The host may have links of pods that are not in `pods`.
    pub has_stray_links: bool,
    pub is_clearing: bool,
    is_closed: bool,
}

pub struct RunNetwork {
    pub run: u64,
    pub network: PodNetwork,
}

impl Table {
    pub fn new(spec: Arc<Spec>) -> Self {
        let mut table = Self::default();
        if !cfg!(run_only) {
            table.configure(spec);
        }
        table
    }

    pub fn set_bridge(&mut self, mut bridge: Bridge) {
        bridge.assign_addresses(&self.spec.services);
        (self.bridge, self.failure, self.is_stale) = (Some(bridge), None, true);
    }

    pub fn inherit_run(&mut self, name: Name, run: RunNetwork) {
        if let Some(pod) = self.pods.get_mut(&run.network.pod) {
            // The rule is in force whether or not some program has bound the port while there was no controller.
            run.network.ports.iter().for_each(|port| drop(pod.ports.reserved.reserve(port.host)));
        }
        self.were_private.insert(name.clone());
        self.runs.insert(name, run);
    }

    pub fn begin_run(&mut self, name: &Name, run: Option<RunNetwork>) {
        let Some(run) = run else {
            self.is_stale |= self.runs.remove(name).is_some();
            return;
        };
        self.unneeded.remove(&run.network.pod);
        self.were_private.insert(name.clone());
        self.runs.insert(name.clone(), run);
    }

    pub fn end_run(&mut self, name: &Name, run: u64) {
        if self.runs.get(name).is_some_and(|it| it.run <= run) {
            self.runs.remove(name);
            self.is_stale = true;
        }
    }

    pub fn set_ports(&mut self, pod: &Name, ports: PodPorts) {
        if let Some(pod) = self.pods.get_mut(pod) {
            pod.ports = ports;
        }
        self.bridge.iter().for_each(|bridge| bridge.rules.retry());
    }

    pub fn note_change(&mut self, name: &Name) {
        let is_private = || self.spec.processes.get(name).is_some_and(|process| process.network().is_some());
        self.is_stale |= self.bridge.is_some() && (self.in_services.contains_key(name) || is_private());
    }

    pub fn close(&mut self) {
        (self.is_closed, self.is_stale) = (true, true);
    }

    /// Returns whether the config has changed.
    pub fn sync(&mut self, core: &Core) -> bool {
        let is_reloaded = !Arc::ptr_eq(&self.spec, core.spec());
        if is_reloaded {
            self.configure(core.spec().clone());
        }
        if std::mem::take(&mut self.is_stale)
            && let Some(bridge) = &self.bridge
        {
            let find = |pod| self.find(pod, bridge.subnet, core);
            bridge
                .rules
                .want(self.spec.services.iter().map(|it| services::live(it, &bridge.addresses, find)).collect());
            let running: BTreeSet<&Name> = self.runs.values().map(|run| &run.network.pod).collect();
            let will_run = |pod: &Name| {
                let members = self.members.get(pod).into_iter().flatten();
                !self.is_closed && members.filter_map(|name| core.process(name)).any(goes_on)
            };
            self.unneeded = self.pods.keys().filter(|pod| !running.contains(pod) && !will_run(pod)).cloned().collect();
        }
        is_reloaded
    }

    pub fn needs_clearing(&self) -> bool {
        self.may_have_leftovers || self.has_stray_links || !self.unneeded.is_empty() || self.is_bridge_unneeded()
    }

    pub fn take_unneeded_pods(&mut self) -> Vec<(Name, AttachedPod)> {
        self.is_stale |= !self.unneeded.is_empty();
        std::mem::take(&mut self.unneeded).iter().filter_map(|name| self.pods.remove_entry(name)).collect()
    }

    pub fn take_unneeded_bridge(&mut self) -> Option<Bridge> {
        if self.is_bridge_unneeded() { self.bridge.take() } else { None }
    }

    pub fn pod_in_services(&self, name: &Name) -> Option<&Name> {
        // A process that has left the config has left its Services with it, and the rules may not say so yet.
        self.in_services.get(name).or_else(|| Some(&self.runs.get(name)?.network.pod))
    }

    pub fn troubles(&self) -> Vec<String> {
        let Some(Bridge { rules, .. }) = &self.bridge else { return Vec::from_iter(self.failure.clone()) };
        let cut_off = rules.cut_off().into_iter().filter(|pod| self.pods.contains_key(pod));
        let cut_off = cut_off.map(|pod| format!("the link of {pod} has been deleted, so stop it and start it again"));
        rules.troubles().into_iter().chain(cut_off).collect()
    }

    pub fn overview(&self) -> NetworkOverview {
        let pod = |(name, pod): (&Name, &AttachedPod)| {
            let of_run =
                || self.runs.values().find(|run| run.network.pod == *name).map(|run| run.network.ports.clone());
            let ports = pod.ports.published.clone().or_else(of_run).unwrap_or_default();
            PodAddress { name: name.clone(), address: pod.address, ports }
        };
        NetworkOverview {
            subnet: self.bridge.as_ref().map(|bridge| bridge.subnet),
            pods: self.pods.iter().map(pod).collect(),
            services: self.bridge.as_ref().map(|bridge| bridge.rules.services().borrow().to_vec()).unwrap_or_default(),
            troubles: self.troubles(),
        }
    }

    fn configure(&mut self, spec: Arc<Spec>) {
        self.members.clear();
        self.were_private.retain(|name| spec.processes.contains_key(name));
        for (name, process) in &spec.processes {
            if let Some(network) = process.network() {
                self.members.entry(network.pod.clone()).or_default().push(name.clone());
            }
        }
        let pods = spec.services.iter().flat_map(|service| &service.pods);
        self.in_services = pods.flat_map(|it| it.members.iter().map(|name| (name.clone(), it.pod.clone()))).collect();
        if let Some(bridge) = &mut self.bridge {
            bridge.assign_addresses(&spec.services);
        }
        (self.spec, self.is_stale) = (spec, true);
    }

    fn is_bridge_unneeded(&self) -> bool {
        let is_wanted = |subnet| !self.is_closed && !self.members.is_empty() && subnet == self.spec.daemon.subnet;
        self.pods.is_empty() && self.bridge.as_ref().is_some_and(|bridge| !is_wanted(bridge.subnet))
    }

    /// A pod is where its runs are, which a rollout may have spared from an earlier config.
    fn find<'a>(&'a self, pod: &'a ServicePod, subnet: Subnet, core: &Core) -> Option<Reachable<'a>> {
        let processes = || pod.members.iter().map(|name| core.process(name));
        let is_ready = processes().all(|process| process.is_some_and(Process::is_ready));
        match pod.members.iter().find_map(|name| self.runs.get(name)) {
            Some(RunNetwork { network, .. }) => Some(Reachable {
                address: self.pods.get(&network.pod)?.address,
                is_ready,
                named_ports: &network.named_ports,
            }),
            None => {
                let is_on_host =
                    processes().flatten().any(|process| process.run().is_some_and(|run| run.main.is_some()));
                let address = if is_on_host { subnet.gateway() } else { self.pods.get(&pod.pod)?.address };
                Some(Reachable { address, is_ready, named_ports: &pod.named_ports })
            }
        }
    }
}

/// Whether a process has a run, or will have one with no help from an operator.
fn goes_on(process: &Process) -> bool {
    match process.record.phase {
        Phase::Live(_) | Phase::Pending { .. } | Phase::Waiting { .. } | Phase::Held => true,
        Phase::Dormant | Phase::Done { .. } | Phase::Quarantined | Phase::Stopped => false,
    }
}
