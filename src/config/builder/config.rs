//! The whole config while it is being read, and the spec that it becomes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::claims::Claims;
use super::pod::PodBuilder;
use super::port::PortBuilder;
use super::process::{MAX_PROCESSES, ProcessBuilder};
use super::service::{ServiceBuilder, ServiceName};
use crate::config::syntax::report::Report;
use crate::config::syntax::table::GivenKeys;
use crate::spec::{DaemonSpec, Kubernetes, Name, Order, Spec, is_device, split_replica};

#[derive(Default)]
pub struct ConfigBuilder {
    pub daemon: DaemonSpec,
    pub daemon_given: GivenKeys,
    pub kubernetes: Option<Kubernetes>,
    pub kubernetes_given: GivenKeys,
    pub processes: BTreeMap<String, ProcessBuilder>,
    pub pods: BTreeMap<String, PodBuilder>,
    /// The Services of the manifests are read only if there is a private network.
    pub services: BTreeMap<ServiceName, ServiceBuilder>,
    pub has_secrets: bool,
}

impl ConfigBuilder {
    pub fn add_pod(&mut self, pod: PodBuilder, report: &Report) {
        match self.pods.get(&pod.name).and_then(|earlier| earlier.at.as_ref()) {
            Some(earlier) => {
                pod.error(report, "", &format!("it is already defined at {}", report.locate(earlier)), None)
            }
            None => {
                self.pods.insert(pod.name.clone(), pod);
            }
        }
    }

    pub fn add_process(&mut self, mut process: ProcessBuilder, report: &Report) {
        process.complete(report);
        let ports: usize = process.ports.iter().map(PortBuilder::size).sum();
        if report.charge(process.size() + ports, process.at.as_ref()).is_none() {
            return;
        }
        match self.processes.get(&process.name).and_then(|earlier| earlier.at.as_ref()) {
            Some(earlier) => {
                process.error(report, "", &format!("it is already defined at {}", report.locate(earlier)), None)
            }
            None => {
                self.processes.insert(process.name.clone(), process);
            }
        }
    }

    /// Makes the spec, with each replica expanded. The spec is whole only if the report has no errors.
    pub fn build(&self, order: Order, report: &Report) -> Spec {
        let mut spec = Spec {
            daemon: self.daemon.clone(),
            kubernetes: self.kubernetes.clone(),
            order: Arc::new(order),
            has_secrets: self.has_secrets,
            ..Spec::default()
        };
        let mut log_writers: BTreeMap<Box<Path>, Name> = BTreeMap::new();
        let mut claims = Claims::new(&self.daemon);
        for process in self.processes.values() {
            let count = process.replicas.unwrap_or(1) as usize;
            if spec.processes.len() + count > MAX_PROCESSES {
                process.error(report, "replicas", "the config has more than the limit of 10,000 processes", None);
                break;
            }
            if count == 0 {
                continue;
            }
            if report.charge(count * process.instance_size(), process.place("replicas")).is_none() {
                break;
            }
            for (name, mut instance) in process.instances() {
                claims.give(process, &name, &mut instance, report);
                let log_file =
                    instance.log.path.as_deref().filter(|path| instance.log.to.has_file() && !is_device(path));
                if let Some(other) = log_file.and_then(|path| log_writers.insert(path.into(), name.clone())) {
                    let (other, _replica) = split_replica(&other);
                    let cause = format!("its log.path is also that of {other:?}");
                    process.error(
                        report,
                        "log.path",
                        &cause,
                        Some("each process rotates a file of its own; replicas can use {replica}"),
                    );
                }
                spec.processes.insert(name, Arc::new(instance));
            }
        }
        self.connect(&mut spec, report);
        if !report.has_errors() {
            let zone = report.machine.local_time_zone();
            spec.pods = self
                .pods
                .values()
                .flat_map(|pod| {
                    pod.instances(&zone, |name| self.processes.get(name).is_some_and(ProcessBuilder::is_container))
                })
                .map(|(name, pod)| (name, Arc::new(pod)))
                .collect();
        }
        spec
    }
}
