//! Giving out the host's ports, so that none is published twice or over one that dacapo listens on.

use std::collections::BTreeMap;

use crate::config::builder::config::ConfigBuilder;
use crate::config::syntax::budget::STRING;
use crate::config::syntax::report::{Place, Report};
use crate::spec::{Address, HostPort, Spec, base_name};

pub struct HostPorts {
    claimed: BTreeMap<Address, Claimant>,
}

struct Claimant {
    /// This is such as `pod "web"`.
    subject: String,
    at: Option<Place>,
}

impl HostPorts {
    /// Begins with the ports that are listened on in the host's own network.
    pub fn new(config: &ConfigBuilder, spec: &Spec) -> Self {
        let mut claimed = BTreeMap::new();
        let mut note = |address, subject, at: Option<&Place>| {
            claimed.entry(address).or_insert(Claimant { subject, at: at.cloned() });
        };
        if let Some(address) = config.daemon.listen.clone().and_then(|address| Address::try_from(address).ok()) {
            note(address, "daemon.listen".to_owned(), config.daemon_given.get("listen"));
        }
        for (name, instance) in &spec.processes {
            let Some(process) = config.processes.get(base_name(name)) else { continue };
            for (socket, written) in instance.exec.sockets.iter().zip(&process.sockets) {
                note(socket.address.clone(), format!("a socket of process {:?}", process.name), written.at.as_ref());
            }
        }
        for process in config.processes.values().filter(|process| process.replicas != Some(0)) {
            for (port, at) in &process.host_ports {
                note(address(*port), format!("process {:?}", process.name), Some(at));
            }
        }
        Self { claimed }
    }

    pub fn is_free(&self, port: HostPort) -> bool {
        address(port).overlapping(&self.claimed).is_empty()
    }

    /// Returns whether the port was free. If it was not, that has been reported.
    pub fn claim(&mut self, port: HostPort, subject: &str, at: &Place, report: &Report) -> bool {
        if report.charge(3 * STRING + subject.len(), Some(at)).is_none() {
            return false;
        }
        let Some(&(other, claimant)) = address(port).overlapping(&self.claimed).first() else {
            self.claimed.insert(address(port), Claimant { subject: subject.to_owned(), at: Some(at.clone()) });
            return true;
        };
        let place = claimant.at.as_ref().map(|at| format!(" at {}", report.locate(at))).unwrap_or_default();
        let spelling = if *other == address(port) { String::new() } else { format!(", as {other}") };
        let cause = format!("the host's port {port} is taken by {}{place}{spelling}", claimant.subject);
        report.error(Some(at), format!("cannot load {subject}: {cause}"), None);
        false
    }
}

fn address(HostPort { address, port, protocol }: HostPort) -> Address {
    Address::Ip { protocol, port, host: Some(address.into()) }
}
