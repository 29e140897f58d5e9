//! Making the socket that HTTP is served on.

use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;

use crate::sys::describe;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {}", describe(.cause))]
pub struct BindError {
    address: String,
    cause: io::Error,
}

impl BindError {
    pub fn is_in_use(&self) -> bool {
        self.cause.kind() == io::ErrorKind::AddrInUse
    }
}

/// Binds the address, which may mean a wait for a name server.
pub fn bind_http(address: &str) -> Result<OwnedFd, BindError> {
    let listener = TcpListener::bind(address).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
    listener.map(OwnedFd::from).map_err(|cause| BindError { address: address.to_owned(), cause })
}
