//! Whether each process and pod from TOML is on the host's network or a private one.

use std::collections::BTreeMap;

use crate::config::builder::config::ConfigBuilder;
use crate::config::builder::pod::PodBuilder;
use crate::config::builder::process::ProcessBuilder;
use crate::config::syntax::report::Report;
use crate::spec::NetworkMode;

const NO_PORTS: &str = "it has ports, but is on the host's network, where there is nothing to publish";
const NO_PORTS_HELP: &str = r#"give a container network = "private", or remove ports"#;
const NOT_A_CONTAINER: &str = "only a container, which has an image or a rootfs, can be on a private network";

impl ConfigBuilder {
    /// Settles the `network` of each process. It comes before the manifests, whose Services depend on it.
    pub fn choose_networks(&mut self, report: &Report) {
        let mut of_members = BTreeMap::new();
        for pod in self.pods.values().take_while(|_| !report.has_stopped()) {
            let members: Vec<_> = pod.members().filter_map(|(name, _)| self.processes.get(name)).collect();
            let mode = of_pod(pod, &members, self.daemon.network, report);
            if mode == NetworkMode::Host && !pod.ports.is_empty() {
                pod.error(report, "ports", NO_PORTS, Some(NO_PORTS_HELP.to_owned()));
            }
            of_members.extend(pod.members().map(|(name, _)| (name, mode)));
        }
        for process in self.processes.values_mut() {
            let mode = of_members.get(&*process.name).copied().or(process.network).unwrap_or(self.daemon.network);
            if !process.is_container() && process.own_network() == Some(NetworkMode::Private) {
                process.error(report, "network", NOT_A_CONTAINER, None);
            } else if (process.is_container() && mode == NetworkMode::Host && !process.ports.is_empty())
                || (!process.is_container() && process.own.contains_key("ports"))
            {
                process.error(report, "ports", NO_PORTS, Some(NO_PORTS_HELP));
            }
            process.network = Some(if process.is_container() { mode } else { NetworkMode::Host });
        }
    }

    pub fn has_private_network(&self) -> bool {
        self.processes.values().any(ProcessBuilder::is_private)
    }
}

impl ProcessBuilder {
    pub fn is_private(&self) -> bool {
        self.network == Some(NetworkMode::Private)
    }

    fn own_network(&self) -> Option<NetworkMode> {
        self.network.filter(|_| self.own.contains_key("network"))
    }
}

fn of_pod(pod: &PodBuilder, members: &[&ProcessBuilder], of_daemon: NetworkMode, report: &Report) -> NetworkMode {
    let by_member = || members.iter().find_map(|it| Some((it.own_network()?, format!("{:?} in its pod", it.name))));
    let said = pod.network.map(|mode| (mode, format!("its pod {:?}", pod.name))).or_else(by_member);
    let Some((mode, sayer)) = said else { return by_default(pod, members, of_daemon, report) };
    for member in members {
        match member.own_network() {
            Some(own) if own != mode => {
                let cause = format!(r#"it has network = "{own}", but {sayer} has "{mode}""#);
                member.error(report, "network", &cause, Some("a pod's members share one network"));
            }
            None if mode == NetworkMode::Private && !member.is_container() => {
                let cause = format!(r#"it is a host process, but {sayer} has network = "private""#);
                member.error(report, "", &cause, Some(NOT_A_CONTAINER));
            }
            Some(_) | None => {}
        }
    }
    mode
}

fn by_default(pod: &PodBuilder, members: &[&ProcessBuilder], of_daemon: NetworkMode, report: &Report) -> NetworkMode {
    let mode = members.iter().find_map(|member| member.network).unwrap_or(of_daemon);
    let Some(on_host) = members.iter().find(|member| !member.is_container()) else { return mode };
    if mode == NetworkMode::Private && members.iter().any(|member| member.is_container()) {
        report.warning(
            pod.at.as_ref(),
            format!("pod {:?}: it stays on the host's network, because {:?} is a host process", pod.name, on_host.name),
            Some(r#"if that is meant, give the pod network = "host""#.to_owned()),
        );
    }
    NetworkMode::Host
}
