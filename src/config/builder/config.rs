//! The whole config while it is being read, and the spec that it becomes.

use std::cell::LazyCell;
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
use crate::spec::{DaemonSpec, Kubernetes, Name, Order, ProcessSpec, Spec, is_device, split_replica};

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
            // Flags and stdin are sources too, but have no absolute path.
            files: report.sources.iter().map(|it| it.path.clone()).filter(|path| path.is_absolute()).collect(),
            ..Spec::default()
        };
        let mut log_writers: BTreeMap<Box<Path>, (Name, &str)> = BTreeMap::new();
        let mut claims = Claims::new(&self.daemon);
        let mut last: Option<Arc<ProcessSpec>> = None;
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
                for (key, path) in instance.log.paths().filter(|(_, path)| !is_device(path)) {
                    let Some((other, other_key)) = log_writers.insert(path.into(), (name.clone(), key)) else {
                        continue;
                    };
                    if other == name {
                        let help = "without log.stderr_path, both streams go to log.path";
                        process.error(report, key, "its log.stderr_path is also its log.path", Some(help));
                        continue;
                    }
                    let (other, _replica) = split_replica(&other);
                    let what = if other_key == key { "that".to_owned() } else { format!("the {other_key}") };
                    process.error(
                        report,
                        key,
                        &format!("its {key} is also {what} of {other:?}"),
                        Some("each process rotates a file of its own; replicas can use {replica}"),
                    );
                }
                // Replicas are mostly alike, and their settings would be a fifth of the daemon's memory.
                let shared = last.take().filter(|last| **last == instance).unwrap_or_else(|| Arc::new(instance));
                spec.processes.insert(name, last.insert(shared).clone());
            }
        }
        self.connect(&mut spec, report);
        if !report.has_errors() {
            let zone = LazyCell::new(|| report.machine.local_time_zone());
            spec.pods = self
                .pods
                .values()
                .flat_map(|pod| {
                    pod.instances(
                        || zone.clone(),
                        |name| self.processes.get(name).is_some_and(ProcessBuilder::is_container),
                    )
                })
                .map(|(name, pod)| (name, Arc::new(pod)))
                .collect();
        }
        spec
    }
}
