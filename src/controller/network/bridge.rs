//! What all pods of a subnet share: the claim on it, the rules, the name server and the addresses of Services.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::net::{TcpListener, UdpSocket};
use tokio::task::{JoinHandle, spawn_local};

use super::error::{NetworkError, cannot};
use super::held::{Inherited, Label};
use super::jobs::Jobs;
use super::ports;
use super::rules::RuleKeeper;
use super::services::ServiceAddresses;
use crate::controller::keeper::KeeperClient;
use crate::network::dns;
use crate::network::host::{self, Rules};
use crate::spec::{HostPort, Protocol, Service, Subnet};
use crate::sys::describe;
use crate::sys::files::memfd;

const DNS_BACKLOG: i32 = 128;

pub struct Bridge {
    pub subnet: Subnet,
    pub rules: RuleKeeper,
    pub addresses: ServiceAddresses,
    name_server: JoinHandle<()>,
    keeper: KeeperClient,
}

impl Bridge {
    /// Makes whatever `inherited` lacks.
    pub fn open(
        subnet: Subnet,
        inherited: Inherited,
        jobs: &Jobs,
        keeper: &KeeperClient,
    ) -> Result<Self, NetworkError> {
        let claim = match inherited.claim {
            Some((_, claim)) => claim,
            None => host::claim(subnet, jobs.state_dir.as_deref())?,
        };
        let (udp, tcp, rules) = name_server_sockets(subnet, inherited.dns_udp, inherited.dns_tcp)
            .map_err(cannot("make the sockets of the name server"))?;
        for (label, fd) in
            [(Label::Claim(subnet), claim.as_fd()), (Label::DnsUdp, udp.as_fd()), (Label::DnsTcp, tcp.as_fd())]
        {
            label.hold(keeper, fd).map_err(cannot("give the keeper its share of the network"))?;
        }
        let addresses =
            inherited.service_addresses.and_then(|file| serde_json::from_slice(&memfd::read(file.as_fd()).ok()?).ok());
        let rules = RuleKeeper::start(jobs.clone(), subnet, rules);
        let name_server = spawn_local(dns::serve(udp, tcp, subnet, rules.services()));
        Ok(Self { subnet, rules, addresses: addresses.unwrap_or_default(), name_server, keeper: keeper.clone() })
    }

    pub fn assign_addresses(&mut self, services: &[Service]) {
        let before = self.addresses.clone();
        self.addresses.assign(services, self.subnet);
        let hold =
            || Label::ServiceAddresses.hold(&self.keeper, memfd::holding(&serde_json::to_vec(&self.addresses)?)?);
        if self.addresses != before
            && let Err(error) = hold()
        {
            tracing::warn!("cannot keep the addresses of Services for the next controller: {}", describe(&error));
        }
    }

    /// Has the keeper close all that it holds for a subnet.
    pub fn release(subnet: Subnet, keeper: &KeeperClient) {
        for label in [Label::ServiceAddresses, Label::DnsTcp, Label::DnsUdp, Label::Claim(subnet)] {
            label.release(keeper);
        }
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        self.name_server.abort();
    }
}

fn name_server_sockets(
    subnet: Subnet,
    udp: Option<OwnedFd>,
    tcp: Option<OwnedFd>,
) -> io::Result<(UdpSocket, TcpListener, Rules)> {
    let bound = |protocol| ports::bound(HostPort { address: subnet.gateway(), port: 0, protocol });
    let (udp, tcp) = (udp.map_or_else(|| bound(Protocol::Udp), Ok)?, tcp.map_or_else(|| bound(Protocol::Tcp), Ok)?);
    rustix::net::listen(&tcp, DNS_BACKLOG)?;
    let (udp, tcp) = (UdpSocket::from_std(udp.into())?, TcpListener::from_std(tcp.into())?);
    let (dns_udp_port, dns_tcp_port) = (udp.local_addr()?.port(), tcp.local_addr()?.port());
    Ok((udp, tcp, Rules { services: Vec::new(), dns_udp_port, dns_tcp_port }))
}
