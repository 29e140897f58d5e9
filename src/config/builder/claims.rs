//! Giving each process its sockets, so that no address belongs to two.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::process::ProcessBuilder;
use crate::config::syntax::report::Report;
use crate::spec::{Address, DaemonSpec, Handler, ProbeKind, ProcessSpec, Socket, split_replica};

/// The addresses that have been given out so far.
pub struct Claims<'a> {
    claimed: BTreeMap<Address, Claimant<'a>>,
    /// A fault is reported for one replica only.
    refused: BTreeSet<&'a str>,
    warned: BTreeSet<&'a str>,
    /// The held addresses at which an http or grpc probe asks whether a run has started or is ready.
    probed: BTreeMap<Address, ProbeKind>,
}

#[derive(Clone, Copy, PartialEq)]
enum Claimant<'a> {
    Daemon,
    /// The process has the address at this place in its list.
    Process(&'a str, usize),
}

impl<'a> Claims<'a> {
    pub fn new(daemon: &DaemonSpec) -> Self {
        let listen = daemon.listen.clone().and_then(|address| Address::try_from(address).ok());
        let claimed = listen.map(|address| (address, Claimant::Daemon)).into_iter().collect();
        Self { claimed, refused: BTreeSet::new(), warned: BTreeSet::new(), probed: BTreeMap::new() }
    }

    /// Gives the process, or its replica of this name, its sockets.
    pub fn give(&mut self, process: &'a ProcessBuilder, name: &str, instance: &mut ProcessSpec, report: &Report) {
        if cfg!(run_only) || process.sockets.is_empty() || self.refused.contains(&*process.name) {
            return;
        }
        let (_, replica) = split_replica(name);
        let mut refuse = |index: usize, cause: String, help: Option<&str>| {
            let message = format!("cannot load process {:?}: sockets: {cause}", process.name);
            report.error(process.sockets[index].at.as_ref(), message, help.map(str::to_owned));
            self.refused.insert(&process.name);
        };
        let built = process.sockets.iter().enumerate().filter_map(|(index, socket)| {
            socket.build(&process.name, replica).map_err(|cause| refuse(index, cause, None)).ok()
        });
        let mut sockets: Vec<Socket> = built.collect();
        if sockets.len() < process.sockets.len() {
            return;
        }
        widen_ipv6_wildcards(&mut sockets);
        let mut shared = Vec::new();
        for (index, Socket { address, .. }) in sockets.iter().enumerate() {
            let ours = Claimant::Process(&process.name, index);
            if self.claimed.get(address) == Some(&ours) {
                shared.push(address.clone());
                continue;
            }
            let Some(&(other, claimant)) = address.overlapping(&self.claimed).first() else {
                self.claimed.insert(address.clone(), ours);
                continue;
            };
            let (whose, help) = match claimant {
                Claimant::Daemon => ("daemon.listen".to_owned(), None),
                Claimant::Process(other, _) if *other == process.name => ("another of its sockets".to_owned(), None),
                Claimant::Process(other, _) => {
                    (format!("process {other:?}"), Some("only the replicas of one process can share a socket"))
                }
            };
            let spelling = if other == address { String::new() } else { format!(", as {other}") };
            refuse(index, format!("{address} is taken by {whose}{spelling}"), help);
        }
        instance.exec.sockets = sockets;
        self.warn_of_tcp_probes(process, instance, report);
        self.note_probed_sockets(instance);
        self.warn_of_shared_probes(process, &shared, report);
    }

    fn warn_of_tcp_probes(&mut self, process: &'a ProcessBuilder, instance: &ProcessSpec, report: &Report) {
        let held = instance.exec.sockets.iter().map(|socket| (socket.address.clone(), ())).collect();
        for (kind, probe) in &instance.probes {
            let Handler::Tcp { tcp } = &probe.handler else { continue };
            let Ok(probed) = Address::try_from(tcp.clone()) else { continue };
            if let Some((address, ())) = probed.overlapping(&held).first()
                && self.warned.insert(&process.name)
            {
                let cause = format!("dacapo holds {address}, so probe.{kind} passes even while the program is not up");
                process.warning(report, &format!("probe.{kind}"), &cause, Some("use an http, grpc or exec probe"));
            }
        }
    }

    /// A socket is known to be shared only at the second replica, whose own probe may go elsewhere.
    fn note_probed_sockets(&mut self, instance: &ProcessSpec) {
        let held = instance.exec.sockets.iter().map(|socket| (socket.address.clone(), ())).collect();
        for kind in [ProbeKind::Startup, ProbeKind::Readiness] {
            let Some(probed) = instance.probes.get(&kind).and_then(|probe| asked_at(&probe.handler)) else { continue };
            self.probed.extend(probed.overlapping(&held).into_iter().map(|(address, ())| (address.clone(), kind)));
        }
    }

    fn warn_of_shared_probes(&mut self, process: &'a ProcessBuilder, shared: &[Address], report: &Report) {
        if let Some((address, kind)) = shared.iter().find_map(|address| self.probed.get_key_value(address))
            && self.warned.insert(&process.name)
        {
            let cause =
                format!("its replicas share {address}, so one may answer probe.{kind} for another that is broken");
            let help = r#"add a socket for each replica, such as "127.0.0.1:{replica+8001}", and probe that"#;
            process.warning(report, &format!("probe.{kind}"), &cause, Some(help));
        }
    }
}

/// Where an http or grpc probe connects, unless that takes a look-up.
fn asked_at(handler: &Handler) -> Option<Address> {
    let address = match handler {
        Handler::Http { http, .. } => {
            let url = url::Url::parse(http).ok()?;
            format!("{}:{}", url.host_str()?, url.port_or_known_default()?)
        }
        Handler::Grpc { grpc, .. } => grpc.clone(),
        Handler::Exec { .. } | Handler::Tcp { .. } | Handler::Sleep { .. } => return None,
    };
    Address::try_from(address).ok()
}

/// `[::]` takes IPv4 too, as is Linux's default, unless the list has an IPv4 address of its own for that port.
fn widen_ipv6_wildcards(sockets: &mut [Socket]) {
    let with_ipv4 = sockets.iter().filter_map(|socket| match socket.address {
        Address::Ip { protocol, port, host } => host.filter(IpAddr::is_ipv4).map(|_| (protocol, port)),
        Address::Path(_) | Address::Abstract(_) => None,
    });
    let with_ipv4: BTreeSet<_> = with_ipv4.collect();
    for socket in sockets {
        if let Address::Ip { protocol, port, host } = &mut socket.address {
            host.take_if(|host| host.is_ipv6() && host.is_unspecified() && !with_ipv4.contains(&(*protocol, *port)));
        }
    }
}
