//! The ports that a container declares.

use std::net::Ipv4Addr;

use super::metadata::text_if_any;
use super::mode::{HOW_TO_BE_PRIVATE, is_private_by_default};
use crate::config::builder::port::{PortBuilder, host_address};
use crate::config::builder::process::ProcessBuilder;
use crate::config::manifest::template::{Port, Template};
use crate::config::syntax::budget::STRING;
use crate::config::syntax::manifest_field::ManifestField;
use crate::spec::words::Word;
use crate::spec::{HostPort, Protocol};

/// SCTP is a protocol that Kubernetes has and dacapo does not.
pub const PROTOCOLS: [(&str, Option<Protocol>); 3] =
    [("TCP", Some(Protocol::Tcp)), ("UDP", Some(Protocol::Udp)), ("SCTP", None)];

pub fn read(container: &ManifestField<'_>, template: &Template<'_>, process: &mut ProcessBuilder) {
    for port in container.items("ports") {
        let port = port.with_fields("name containerPort hostPort protocol hostIP");
        let Some(number) = port.require("containerPort").and_then(|number| number.value().integer(1..=u16::MAX)) else {
            continue;
        };
        if let Some(name) = port.get("name").and_then(|name| text_if_any(name.node))
            && port.value().charge(STRING + name.len()).is_some()
        {
            process.named_ports.insert(name.trim().to_owned(), number);
        }
        if process.is_private() {
            process.ports.extend(published(&port, number));
        } else {
            declare_on_host(&port, number, template, process);
        }
    }
}

fn published(port: &ManifestField<'_>, number: u16) -> Option<PortBuilder> {
    let protocol = port.get("protocol").filter(|protocol| !protocol.is_off());
    let protocol = protocol.map_or(Some(Some(Protocol::Tcp)), |protocol| protocol.one_of(&PROTOCOLS))?;
    let host_port = port.number("hostPort", 0..=u16::MAX.into()).filter(|port| *port != 0)?;
    let protocol = protocol.or_else(|| port.unsupported(" to publish an SCTP port"))?;
    let address = match port.get("hostIP") {
        Some(address) => address.value().or_fail(host_address(address.text()?))?,
        None => Ipv4Addr::UNSPECIFIED,
    };
    Some(PortBuilder { text: format!("{address}:{host_port}:{number}/{protocol}"), at: port.node.at.clone() })
}

/// Warns of a port that is declared twice. The network is the host's, so a port can have only one listener.
fn declare_on_host(port: &ManifestField<'_>, number: u16, template: &Template<'_>, process: &mut ProcessBuilder) {
    let host_port = port.count("hostPort").filter(|host| *host != 0);
    if port.get("hostIP").is_some() || host_port.is_some_and(|host| host != u32::from(number)) {
        let help = if is_private_by_default(template) {
            "remove it, or what puts the pod on the host's network"
        } else {
            HOW_TO_BE_PRIVATE
        };
        let cause = "it is not supported to map a port, because the network is the host's";
        port.value().fail::<()>(cause, Some(help.to_owned()));
    }
    let protocol = port.text_at("protocol").unwrap_or("TCP").to_uppercase();
    if let Some(protocol) = host_port.and(Protocol::parse(&protocol)) {
        let host = HostPort { address: Ipv4Addr::UNSPECIFIED, port: number, protocol };
        process.host_ports.push((host, port.node.at.clone()));
    }
    let declared = Port { protocol, number: number.into() };
    match (template.context.ports.borrow_mut().insert(declared, process.name.clone()), template.replicas) {
        (_, Some(replicas @ 2..)) => {
            port.warn(format_args!("all {replicas} replicas declare the port {number}, and the network is the host's"))
        }
        (Some(other), _) if other != process.name => {
            port.warn(format_args!("{other} declares the port {number} too, and the network is the host's"))
        }
        (Some(_) | None, _) => {}
    }
}
