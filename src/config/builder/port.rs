//! A published port while it is being read.

use std::net::Ipv4Addr;

use crate::config::syntax::budget::STRING;
use crate::config::syntax::field::{Field, shortened};
use crate::config::syntax::replica::expand_replica;
use crate::config::syntax::report::Place;
use crate::spec::words::Word;
use crate::spec::{HostPort, Protocol, PublishedPort};

#[derive(Clone)]
pub struct PortBuilder {
    /// This is `[ADDRESS:]HOST_PORT:CONTAINER_PORT[/PROTOCOL]`, and may have `{replica}` in it.
    pub text: String,
    pub at: Place,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PortError {
    #[error(r#"it is not "HOST_PORT:CONTAINER_PORT" or "ADDRESS:HOST_PORT:CONTAINER_PORT""#)]
    Unknown,
    #[error(r#"it needs both the host's port and the container's, as in "{0}:{0}""#)]
    Lone(u16),
    #[error("a private network has only IPv4")]
    Ipv6,
    #[error("a range of ports is not supported; list each one")]
    Range,
    #[error("a port is a number from 1 to 65535")]
    Port,
    #[error("its address is not localhost, or an IPv4 address that a host can have")]
    Address,
    #[error("its protocol is neither tcp nor udp")]
    Protocol,
    #[error("{{replica}} expands only where there are replicas")]
    NoReplicas,
}

impl PortBuilder {
    /// Reads the `ports` of a process or a pod.
    pub fn read_all(field: &Field<'_>) -> Option<Vec<Self>> {
        field.list(|item| {
            let port = Self { text: item.text()?.to_owned(), at: item.node.at.clone() };
            item.or_fail(port.build(Some(0)).map_err(|error| port.cannot(&error)))?;
            Some(port)
        })
    }

    pub fn size(&self) -> usize {
        STRING + self.text.len()
    }

    pub fn build(&self, replica: Option<u32>) -> Result<PublishedPort, PortError> {
        let text = expand_replica(&self.text, replica.unwrap_or(0));
        if replica.is_none() && text != self.text { Err(PortError::NoReplicas) } else { parse(&text) }
    }

    pub fn cannot(&self, cause: &dyn std::fmt::Display) -> String {
        format!("cannot publish {:?}: {cause}", shortened(&self.text))
    }
}

fn parse(text: &str) -> Result<PublishedPort, PortError> {
    if text.contains("://") {
        return Err(PortError::Unknown);
    }
    let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let protocol = Protocol::parse(protocol).ok_or(PortError::Protocol)?;
    let (address, port, container_port) = match ports.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        _ if ports.contains('[') || (ports.contains("::") && ports.matches(':').count() > 2) => {
            return Err(PortError::Ipv6);
        }
        [port] | ["", port] | [_, "", port] => return Err(PortError::Lone(number(port)?)),
        [address, port] if host_address(address).is_ok() => return Err(PortError::Lone(number(port)?)),
        [host, container] => (Ipv4Addr::UNSPECIFIED, number(host)?, number(container)?),
        [address, host, container] => (host_address(address)?, number(host)?, number(container)?),
        _ => return Err(PortError::Unknown),
    };
    Ok(PublishedPort { host: HostPort { address, port, protocol }, container_port })
}

fn number(text: &str) -> Result<u16, PortError> {
    let is_number = |text: &str| text.trim().parse::<u16>().is_ok();
    if text.split_once('-').is_some_and(|(first, last)| is_number(first) && is_number(last)) {
        return Err(PortError::Range);
    }
    text.parse().ok().filter(|port| *port != 0).ok_or(PortError::Port)
}

/// Reads the address of the host at which a port is published.
pub fn host_address(text: &str) -> Result<Ipv4Addr, PortError> {
    match text.trim() {
        "" | "*" => Ok(Ipv4Addr::UNSPECIFIED),
        name if name.eq_ignore_ascii_case("localhost") => Ok(Ipv4Addr::LOCALHOST),
        address if address.contains(':') => Err(PortError::Ipv6),
        address => {
            let address = address.parse::<Ipv4Addr>().ok();
            address.filter(|address| !address.is_multicast() && !address.is_broadcast()).ok_or(PortError::Address)
        }
    }
}
