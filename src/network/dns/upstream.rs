//! Asks the host's name servers, one after another.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use simple_dns::{PacketFlag, RCODE, header_buffer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::yield_now;
use tokio::time::{Instant, timeout};

use super::query::{LONGEST_DATAGRAM, read_question};
use crate::spec::Protocol;

/// The C libraries use no more of them either.
const MOST_SERVERS: usize = 3;

pub struct Upstream {
    /// All the servers share this time, which is less than the 5 s that a pod's resolver waits.
    pub timeout: Duration,
    servers: Box<dyn Fn() -> Vec<SocketAddr>>,
    own: Vec<(IpAddr, u16)>,
}

impl Upstream {
    pub fn new(servers: impl Fn() -> Vec<SocketAddr> + 'static) -> Self {
        Self { timeout: Duration::from_secs(4), servers: Box::new(servers), own: Vec::new() }
    }

    /// Keeps questions from going to a socket of ours.
    pub fn exclude(&mut self, own: SocketAddr, gateway: Ipv4Addr) {
        self.own.push((destination(own), own.port()));
        if own.ip().is_unspecified() {
            self.own.extend([gateway, Ipv4Addr::LOCALHOST].map(|address| (address.into(), own.port())));
        }
    }

    /// Returns the first useful reply, which has an id of our own choice.
    pub async fn ask(&self, query: &[u8], protocol: Protocol, deadline: Instant) -> Option<Vec<u8>> {
        let mut servers = (self.servers)();
        servers.retain(|server| !self.own.contains(&(destination(*server), server.port())));
        servers.truncate(MOST_SERVERS);
        let mut query = query.to_vec();
        for (index, &server) in servers.iter().enumerate() {
            // A client's own id may be easy to guess.
            *query.first_chunk_mut()? = (RandomState::new().hash_one(0) as u16).to_be_bytes();
            let share = deadline.checked_duration_since(Instant::now())? / (servers.len() - index) as u32;
            let reply = match protocol {
                Protocol::Udp => timeout(share, ask_over_udp(server, &query)).await,
                Protocol::Tcp => timeout(share, ask_over_tcp(server, &query)).await,
            };
            if let Ok(Ok(reply)) = reply
                && !matches!(header_buffer::rcode(&reply), Ok(RCODE::ServerFailure | RCODE::Refused))
            {
                return Some(reply);
            }
        }
        None
    }
}

/// Linux sends to loopback what is meant for the unspecified address.
fn destination(server: SocketAddr) -> IpAddr {
    match server.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

async fn ask_over_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    // The extra byte shows that a reply was too long.
    let mut reply = vec![0; LONGEST_DATAGRAM + 1];
    loop {
        let length = socket.recv(&mut reply).await?;
        if is_reply_to(query, &reply[..length]) {
            reply.truncate(length);
            return Ok(reply);
        }
        yield_now().await;
    }
}

async fn ask_over_tcp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(&with_length(query)).await?;
    let mut reply = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut reply).await?;
    if is_reply_to(query, &reply) { Ok(reply) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// Over TCP, a message follows its length.
pub fn with_length(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}

fn is_reply_to(query: &[u8], reply: &[u8]) -> bool {
    let (Some((ours, _)), Some((theirs, _))) = (read_question(query), read_question(reply)) else { return false };
    let [our_name, their_name] =
        [&ours, &theirs].map(|question| question.qname.as_bytes().map(<[u8]>::to_ascii_lowercase));
    header_buffer::id_unchecked(query) == header_buffer::id_unchecked(reply)
        && header_buffer::has_flags_unchecked(reply, PacketFlag::RESPONSE)
        && header_buffer::questions_unchecked(reply) == 1
        && (ours.qtype, ours.qclass) == (theirs.qtype, theirs.qclass)
        && our_name.eq(their_name)
}
