//! The name server that pods ask. It answers for Services, and passes other questions on to the host's servers.

mod answer;
mod limits;
mod query;
mod reply;
mod resolv_conf;
mod resolver;
mod tcp;
#[cfg(test)]
mod tests;
mod udp;
mod upstream;
mod zone;

use std::rc::Rc;
use std::sync::Arc;

use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::watch;

use self::resolv_conf::ResolvConf;
use self::resolver::Resolver;
use self::upstream::Upstream;
use super::service::LiveService;
use crate::spec::Subnet;

/// Answers for as long as the future is kept. It must run in a `LocalSet`.
pub async fn serve(udp: UdpSocket, tcp: TcpListener, subnet: Subnet, services: watch::Receiver<Arc<[LiveService]>>) {
    let file = ResolvConf::new("/etc/resolv.conf".into());
    let upstream = Upstream::new(move || file.servers(std::time::Instant::now()));
    serve_with(udp, tcp, subnet, services, upstream).await;
}

async fn serve_with(
    udp: UdpSocket,
    tcp: TcpListener,
    subnet: Subnet,
    services: watch::Receiver<Arc<[LiveService]>>,
    mut upstream: Upstream,
) {
    for own in [udp.local_addr(), tcp.local_addr()].into_iter().flatten() {
        upstream.exclude(own, subnet.gateway());
    }
    let resolver = Rc::new(Resolver::new(subnet, services, upstream));
    tokio::join!(udp::serve(udp, &resolver), tcp::serve(tcp, &resolver));
}
