//! Making a workload's socket, by calls that cannot block.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with, sockopt};

use crate::spec::{Address, Protocol, Socket};
use crate::sys::{describe, descriptors};

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {}", describe(.cause))]
pub struct ListenError {
    pub(super) address: Address,
    pub(super) cause: io::Error,
}

pub fn is_in_use(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::AddrInUse
}

/// The socket blocks, as one from systemd does.
pub fn unbound(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    let socket = socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    descriptors::check_outside_reserve(&socket)?;
    Ok(socket)
}

pub fn ip(protocol: Protocol, host: Option<IpAddr>, port: u16) -> io::Result<OwnedFd> {
    let bind = |ip: IpAddr| -> io::Result<OwnedFd> {
        let family = if ip.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = unbound(family, if protocol == Protocol::Tcp { SocketType::STREAM } else { SocketType::DGRAM })?;
        // With UDP the option would let a port that is taken be bound a second time, with no error.
        sockopt::set_socket_reuseaddr(&socket, protocol == Protocol::Tcp)?;
        if ip.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, host.is_some())?;
        }
        rustix::net::bind(&socket, &SocketAddr::new(ip, port))?;
        Ok(socket)
    };
    match bind(host.unwrap_or(Ipv6Addr::UNSPECIFIED.into())) {
        Err(error) if host.is_none() && Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            bind(Ipv4Addr::UNSPECIFIED.into())
        }
        result => result,
    }
}

pub fn abstract_name(name: &str) -> io::Result<OwnedFd> {
    let socket = unbound(AddressFamily::UNIX, SocketType::STREAM)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}

/// This may be repeated. It then sets the backlog, and revives a TCP socket that a workload has shut down.
pub fn listen(socket: &OwnedFd, settings: &Socket) -> io::Result<()> {
    if !settings.address.is_udp() {
        // The kernel lowers the number to `net.core.somaxconn`.
        rustix::net::listen(socket, settings.backlog.unwrap_or(i32::MAX))?;
    }
    Ok(())
}

pub fn is_shut_down(socket: &OwnedFd) -> bool {
    let mut polled = [PollFd::new(socket, PollFlags::RDHUP)];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::RDHUP | PollFlags::HUP)
}
