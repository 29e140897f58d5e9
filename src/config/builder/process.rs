//! A process while it is being read: its settings so far, and where each was written.

use std::collections::BTreeMap;

use std::time::Duration;

use super::port::PortBuilder;
use super::probe::ProbeBuilder;
use super::schedule::ScheduleBuilder;
use super::socket::SocketBuilder;
use crate::config::syntax::report::{Place, Report};
use crate::config::syntax::table::GivenKeys;
use crate::spec::{Container, Hook, HostPort, LogTo, NetworkMode, ProbeKind, ProcessSpec, Singleton, StopTarget};

pub const MAX_PROCESSES: usize = 10_000;

#[derive(Clone, Default)]
pub struct ProcessBuilder {
    pub name: String,
    /// Where the process was declared.
    pub at: Option<Place>,
    pub spec: ProcessSpec,
    /// These settings count only if they have an image or a rootfs.
    pub container: Container,
    pub replicas: Option<u32>,
    pub uses_shell: bool,
    pub probes: BTreeMap<ProbeKind, ProbeBuilder>,
    /// The time limit of the hooks that have none of their own.
    pub hook_timeout: Option<Duration>,
    pub lease: Option<String>,
    pub lease_duration: Option<Duration>,
    pub schedule: ScheduleBuilder,
    pub sockets: Vec<SocketBuilder>,
    /// This is as it was written, until `ConfigBuilder::choose_networks` settles it.
    pub network: Option<NetworkMode>,
    pub ports: Vec<PortBuilder>,
    pub named_ports: BTreeMap<String, u16>,
    /// Each `hostPort` of a container on the host's network, where it listens itself.
    pub host_ports: Vec<(HostPort, Place)>,
    pub given: GivenKeys,
    /// The keys of `given` that did not come from `[defaults]`.
    pub own: GivenKeys,
}

impl ProcessBuilder {
    /// Returns where a key was written, or else where the process's name was.
    pub fn place(&self, key: &str) -> Option<&Place> {
        self.given.get(key).or(self.at.as_ref())
    }

    pub fn error(&self, report: &Report, key: &str, cause: &str, help: Option<&str>) {
        report.error(self.place(key), format!("cannot load process {:?}: {cause}", self.name), help.map(str::to_owned));
    }

    pub fn warning(&self, report: &Report, key: &str, cause: &str, help: Option<&str>) {
        report.warning(self.place(key), format!("process {:?}: {cause}", self.name), help.map(str::to_owned));
    }

    pub fn is_container(&self) -> bool {
        self.container.image.is_some() || self.container.rootfs.is_some()
    }

    /// Fills in the defaults that depend on other keys.
    pub fn complete(&mut self, report: &Report) {
        let duration = self.lease_duration.unwrap_or(Singleton::DEFAULT_DURATION);
        self.spec.exec.singleton = self.lease.clone().map(|lease| Singleton { lease, duration });
        self.place_confinement();
        let given = |key| self.given.contains_key(key);
        if self.is_container() {
            self.spec.exec.inherit_env &= given("inherit_env");
            self.spec.exec.container = Some(Box::new(self.container.clone()));
        }
        if self.uses_shell && !given("stop.target") {
            self.spec.stop.target = StopTarget::Group;
        }
        if (given("log.path") || given("log.stderr_path")) && !given("log.to") && !self.spec.log.to.has_file() {
            self.spec.log.to = LogTo::File;
        }
        if self.spec.max_memory.zip(self.spec.exec.resources.memory).is_some_and(|(max, limit)| max >= limit) {
            let cause = "max_memory is never reached, because the kernel kills at resources.memory";
            self.warning(report, "max_memory", cause, Some("set max_memory well below resources.memory"));
        }

        for (kind, probe) in std::mem::take(&mut self.probes) {
            let key = format!("probe.{kind}");
            let lacks_handler = !probe.has_handler_key && self.own.contains_key(&*key);
            match probe.finish() {
                Some(probe) => {
                    self.spec.probes.insert(kind, Box::new(probe));
                }
                None if lacks_handler => self.error(
                    report,
                    &key,
                    &format!("{key} has nothing to try"),
                    Some("add one of exec, shell, http, tcp and grpc"),
                ),
                None => {}
            }
        }
        for hook in self.spec.all_hooks_mut().filter(|hook| hook.timeout.is_zero()) {
            hook.timeout = self.hook_timeout.unwrap_or(Hook::DEFAULT_TIMEOUT);
        }
    }
}
