//! A name server on loopback, with clients and mocks of the host's servers.

mod forwarding;
mod hostile;
mod names;

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::time::Duration;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::{JoinHandle, LocalSet, spawn_local};

use super::upstream::with_length;
use super::*;
use crate::network::{Endpoint, LivePort};
use crate::spec::{Protocol, ServiceKind};

const POD: &str = "127.0.0.2";
const OTHER_POD: &str = "127.0.0.3";
const WEB: &str = "web.shop.svc.cluster.local";
/// A mock that is meant to stay silent outlasts the test with this.
const NEVER: Duration = Duration::from_secs(3600);

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, async { tokio::time::timeout(Duration::from_secs(60), test).await.unwrap() });
}

fn subnet() -> Subnet {
    Subnet("127.0.0.0/16".parse().unwrap())
}

fn endpoint(last: u8, hostname: Option<&str>) -> Endpoint {
    Endpoint { pod: "pod".into(), address: Ipv4Addr::new(127, 0, 1, last), hostname: hostname.map(Into::into) }
}

fn service(name: &str, kind: ServiceKind, last: Option<u8>) -> LiveService {
    let namespace = if kind == ServiceKind::AllPorts { "default" } else { "shop" }.into();
    let address = last.map(|last| Ipv4Addr::new(127, 0, 128, last));
    LiveService { name: name.into(), namespace, kind, address, ports: vec![], endpoints: vec![], replicas: vec![] }
}

fn services() -> Arc<[LiveService]> {
    use ServiceKind::{AllPorts, ClusterIp, ExternalName, Headless};
    let port = |name: &str, port, targets| {
        vec![LivePort { name: Some(name.into()), protocol: Protocol::Tcp, port, published: vec![], targets }]
    };
    let alias = |name, target: &str| service(name, ExternalName(target.into()), None);
    Arc::new([
        LiveService {
            ports: port("http", 80, vec![]),
            endpoints: vec![endpoint(1, None), endpoint(2, Some("w"))],
            ..service("web", ClusterIp, Some(1))
        },
        LiveService {
            ports: port("sql", 5432, vec![SocketAddrV4::new(Ipv4Addr::new(127, 0, 1, 3), 6432)]),
            endpoints: vec![endpoint(3, Some("db-0")), endpoint(4, None)],
            ..service("db", Headless, None)
        },
        LiveService {
            endpoints: (100..200).map(|last| endpoint(last, None)).collect(),
            ..service("big", Headless, None)
        },
        LiveService {
            replicas: vec![endpoint(5, Some("My_App-0")), endpoint(6, Some("my_app"))],
            ..service("my_app", AllPorts, Some(2))
        },
        service("example.com", AllPorts, Some(3)),
        service(&"x".repeat(64), AllPorts, Some(4)),
        service("none", Headless, None),
        alias("near", "Web.shop.svc.cluster.local."),
        alias("lost", "gone.shop.svc.cluster.local"),
        alias("loop", "loop.shop.svc.cluster.local"),
        alias("far", "example.org"),
    ])
}

/// Binds one port for both protocols.
async fn bind(host: &str) -> (UdpSocket, TcpListener, SocketAddr) {
    loop {
        let tcp = TcpListener::bind((host, 0)).await.unwrap();
        let address = tcp.local_addr().unwrap();
        if let Ok(udp) = UdpSocket::bind(address).await {
            return (udp, tcp, address);
        }
    }
}

struct Server {
    address: SocketAddr,
    services: watch::Sender<Arc<[LiveService]>>,
    upstream: Rc<RefCell<Vec<SocketAddr>>>,
    task: JoinHandle<()>,
}

impl Server {
    async fn start(servers: &[SocketAddr], timeout: Duration) -> Self {
        let (udp, tcp, address) = bind("127.0.0.1").await;
        let (services, watched) = watch::channel(services());
        let servers = Rc::new(RefCell::new(servers.to_vec()));
        let listed = servers.clone();
        let mut upstream = Upstream::new(move || listed.borrow().clone());
        upstream.timeout = timeout;
        let task = spawn_local(serve_with(udp, tcp, subnet(), watched, upstream));
        Self { address, services, upstream: servers, task }
    }

    async fn udp(&self, client: &str) -> UdpSocket {
        let socket = UdpSocket::bind((client, 0)).await.unwrap();
        socket.connect(self.address).await.unwrap();
        socket
    }

    async fn tcp(&self, client: &str) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(SocketAddr::new(client.parse().unwrap(), 0)).unwrap();
        socket.connect(self.address).await.unwrap()
    }

    async fn exchange(&self, protocol: Protocol, message: &[u8]) -> Vec<u8> {
        match protocol {
            Protocol::Udp => {
                let socket = self.udp(POD).await;
                socket.send(message).await.unwrap();
                receive(&socket).await
            }
            Protocol::Tcp => {
                let mut stream = self.tcp(POD).await;
                stream.write_all(&with_length(message)).await.unwrap();
                stream.shutdown().await.unwrap();
                read(&mut stream).await.unwrap()
            }
        }
    }

    async fn ask(&self, name: &str, kind: TYPE) -> String {
        summary(&self.exchange(Protocol::Udp, &query(name, kind, None)).await)
    }
}

async fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut message = vec![0; 65536];
    let length = socket.recv(&mut message).await.unwrap();
    message[..length].to_vec()
}

async fn read(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await.ok()?.into()];
    stream.read_exact(&mut message).await.ok()?;
    Some(message)
}

fn query(name: &str, kind: TYPE, size: Option<u16>) -> Vec<u8> {
    let mut packet = Packet::new_query(7);
    packet.questions.push(Question::new(Name::new_unchecked(name), QTYPE::TYPE(kind), CLASS::IN.into(), false));
    *packet.opt_mut() = size.map(reply::opt);
    packet.build_bytes_vec().unwrap()
}

/// Writes the code and the records in a line, with `~` for `.svc.cluster.local`.
fn summary(reply: &[u8]) -> String {
    let packet = Packet::parse(reply).unwrap();
    assert_eq!(packet.id(), 7);
    let records = packet.answers.iter().chain(&packet.name_servers).map(|record| match &record.rdata {
        RData::A(a) => format!(" {}", Ipv4Addr::from_bits(a.address)),
        RData::CNAME(target) => format!(" CNAME {}", target.0),
        RData::PTR(target) => format!(" {}", target.0),
        RData::SRV(srv) => format!(" {}:{}", srv.target, srv.port),
        other => format!(" {:?}", other.type_code()),
    });
    format!("{:?}{}", packet.rcode(), records.collect::<String>()).replace(".svc.cluster.local", "~")
}

/// Makes a reply with `count` addresses, from 192.0.2.`first` on.
fn mock_reply(query: &[u8], code: RCODE, first: u8, count: u8) -> Vec<u8> {
    let (question, _) = query::read_question(query).unwrap();
    let mut packet = Packet::new_reply(u16::from_be_bytes([query[0], query[1]]));
    *packet.rcode_mut() = code;
    for last in first..first + count {
        let data = RData::A(Ipv4Addr::new(192, 0, 2, last).into());
        packet.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, 60, data));
    }
    packet.questions.push(question);
    packet.build_bytes_vec_compressed().unwrap()
}

async fn mock(replies: impl Fn(&[u8], Protocol) -> Vec<Vec<u8>> + 'static) -> SocketAddr {
    let (udp, tcp, address) = bind("127.0.0.1").await;
    spawn_local(async move {
        let (mut query, mut streams) = ([0; 2048], Vec::new());
        loop {
            tokio::select! {
                Ok((length, peer)) = udp.recv_from(&mut query) => {
                    for reply in replies(&query[..length], Protocol::Udp) {
                        udp.send_to(&reply, peer).await.unwrap();
                    }
                }
                Ok((mut stream, _)) = tcp.accept() => {
                    let Some(query) = read(&mut stream).await else { continue };
                    for reply in replies(&query, Protocol::Tcp) {
                        let _ = stream.write_all(&with_length(&reply)).await;
                    }
                    streams.push(stream);
                }
            }
        }
    });
    address
}

/// Its address tells the protocol: 192.0.2.1 is for UDP, and 192.0.2.2 for TCP.
async fn working_mock() -> SocketAddr {
    mock(|query, protocol| vec![mock_reply(query, RCODE::NoError, 1 + u8::from(protocol == Protocol::Tcp), 1)]).await
}
