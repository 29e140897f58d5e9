//! The host's ports that are published.
//!
//! A rule would take a port from under a program that listens on it, with no word to either. So each is bound first.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};

use super::error::NetworkError;
use crate::spec::{HostPort, Protocol};
use crate::sys::descriptors;

#[derive(Default)]
pub struct ReservedPorts(BTreeMap<HostPort, OwnedFd>);

impl ReservedPorts {
    pub fn reserve(&mut self, port: HostPort) -> Result<(), NetworkError> {
        if let Entry::Vacant(entry) = self.0.entry(port) {
            entry.insert(bound(port).map_err(|error| NetworkError::Port(port, error))?);
        }
        Ok(())
    }

    pub fn keep_only(&mut self, ports: impl IntoIterator<Item = HostPort>) {
        let ports = BTreeSet::from_iter(ports);
        self.0.retain(|port, _| ports.contains(port));
    }
}

/// Returns a socket that does not listen yet. The address need not be one of the host's.
pub fn bound(HostPort { address, port, protocol }: HostPort) -> io::Result<OwnedFd> {
    let kind = if protocol == Protocol::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
    let socket = socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    descriptors::check_outside_reserve(&socket)?;
    sockopt::set_ip_freebind(&socket, true)?;
    // The connections of an earlier listener must not stand in our way, but we must stand in the way of a later one.
    sockopt::set_socket_reuseaddr(&socket, protocol == Protocol::Tcp)?;
    bind(&socket, &SocketAddrV4::new(address, port))?;
    sockopt::set_socket_reuseaddr(&socket, false)?;
    Ok(socket)
}
