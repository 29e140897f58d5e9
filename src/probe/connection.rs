//! The TCP connection that every probe begins with.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpSocket, TcpStream};

use super::error::{Error, is_shortage};
use crate::sys::descriptors;

#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {address}")]
struct ConnectError {
    address: SocketAddr,
    source: io::Error,
}

impl ConnectError {
    fn is_for_want_of_ipv6(&self) -> bool {
        self.address.is_ipv6() && matches!(self.source.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT))
    }

    /// Of the errors for one host's addresses, the one with the lowest rank is reported.
    fn rank(&self) -> u8 {
        match self.source.raw_os_error() {
            // A lack of IPv6 must not hide a refusal over IPv4.
            Some(_) if self.is_for_want_of_ipv6() => 2,
            // The server may be listening on the address that could not be tried.
            Some(errno) if is_shortage(errno) => 0,
            Some(_) | None => 1,
        }
    }
}

pub fn port_of(address: &str) -> Result<u16, Error> {
    address.rsplit(':').next().and_then(|port| port.parse().ok()).ok_or_else(|| format!("{address} has no port").into())
}

/// Tries each address in turn. Returns the connection, and where it leads.
pub async fn connect(addresses: &[SocketAddr], port: u16) -> Result<(TcpStream, SocketAddr), Error> {
    let mut errors = Vec::new();
    for mut address in addresses.iter().copied() {
        address.set_port(port);
        match connect_to(address).await {
            Ok(stream) => return Ok((stream, address)),
            Err(source) => errors.push(ConnectError { address, source }),
        }
    }
    Err(match errors.into_iter().min_by_key(ConnectError::rank) {
        None => "the host has no address".into(),
        Some(error) if error.is_for_want_of_ipv6() => format!("{error}: IPv6 is not available here").into(),
        Some(error) => error.into(),
    })
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    descriptors::check_outside_reserve(&socket)?;
    socket.connect(address).await
}

/// Awaits `request_and_reply` while `connection` moves its bytes. Both end together, so nothing outlives a probe.
pub async fn while_connected<T>(connection: impl Future, request_and_reply: impl Future<Output = T>) -> T {
    let drive = async {
        connection.await;
        std::future::pending().await
    };
    tokio::select! {
        result = request_and_reply => result,
        never = drive => never,
    }
}
