//! A process's sockets while they are being read, and the rule that each address belongs to one process.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;

use super::process::ProcessBuilder;
use crate::config::syntax::budget::STRING;
use crate::config::syntax::field::shortened;
use crate::config::syntax::replica::expand_replica;
use crate::config::syntax::report::{Place, Report};
use crate::spec::{Address, DaemonSpec, Handler, ProcessSpec, Protocol, Socket, split_replica};

#[derive(Clone, Default)]
pub struct SocketBuilder {
    /// The address is as it was written, and may have `{replica}` in it.
    pub address: String,
    /// A relative path begins here.
    pub folder: PathBuf,
    pub protocol: Option<Protocol>,
    pub name: Option<String>,
    pub mode: Option<u32>,
    pub owner: Option<String>,
    pub backlog: Option<i32>,
    pub at: Option<Place>,
}

/// The addresses that have been given out so far.
pub struct Claims<'a> {
    claimed: BTreeMap<Address, Claimant<'a>>,
    /// A fault is reported for one replica only.
    refused: BTreeSet<&'a str>,
    warned: BTreeSet<&'a str>,
}

#[derive(Clone, Copy, PartialEq)]
enum Claimant<'a> {
    Daemon,
    /// The process has the address at this place in its list.
    Process(&'a str, usize),
}

impl SocketBuilder {
    pub fn size(&self) -> usize {
        let texts = self.name.iter().chain(&self.owner).chain([&self.address]);
        size_of::<Self>() + self.folder.as_os_str().len() + texts.map(|text| STRING + text.len()).sum::<usize>()
    }

    fn build(&self, process: &str, replica: Option<u32>) -> Result<Socket, String> {
        let text = replica.map_or_else(|| self.address.clone(), |index| expand_replica(&self.address, index));
        let cannot = |cause: &str| format!("cannot listen on {:?}: {cause}", shortened(&text));
        if replica.is_none() && expand_replica(&text, 0) != text {
            return Err(cannot("{replica} expands only in a process that has replicas"));
        }
        let address = Address::parse(&text, self.protocol, &self.folder).map_err(|error| cannot(&error.to_string()))?;
        if !matches!(address, Address::Path(_)) && (self.mode.is_some() || self.owner.is_some()) {
            return Err(cannot("only a socket with a path has a mode and an owner"));
        }
        if address.is_udp() && self.backlog.is_some() {
            return Err(cannot("a UDP socket has no backlog"));
        }
        let name = self.name.clone().unwrap_or_else(|| process.to_owned());
        Ok(Socket { address, name, mode: self.mode, owner: self.owner.clone(), backlog: self.backlog })
    }
}

impl<'a> Claims<'a> {
    pub fn new(daemon: &DaemonSpec) -> Self {
        let listen = daemon.listen.clone().and_then(|address| Address::try_from(address).ok());
        let claimed = listen.map(|address| (address, Claimant::Daemon)).into_iter().collect();
        Self { claimed, refused: BTreeSet::new(), warned: BTreeSet::new() }
    }

    /// Gives the process, or its replica of this name, its sockets.
    pub fn give(&mut self, process: &'a ProcessBuilder, name: &str, instance: &mut ProcessSpec, report: &Report) {
        if process.sockets.is_empty() || self.refused.contains(&*process.name) {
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
        for (index, Socket { address, .. }) in sockets.iter().enumerate() {
            let ours = Claimant::Process(&process.name, index);
            if self.claimed.get(address) == Some(&ours) {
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
