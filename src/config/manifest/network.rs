//! A pod's network, its ports and its names.

use super::object::{NETWORK_KINDS, Object};
use super::template::{Context, Port, Template};
use crate::config::builder::config::ConfigBuilder;
use crate::config::builder::pod::PodBuilder;
use crate::config::builder::process::ProcessBuilder;
use crate::config::syntax::manifest_field::ManifestField;

pub fn read_objects(objects: &[Object<'_>], _context: &Context<'_>, _config: &mut ConfigBuilder) {
    for object in objects.iter().filter(|object| NETWORK_KINDS.contains(&object.kind)) {
        object.root.ignore(object.kind);
    }
}

/// Reads what a pod says of its network, before its containers are read.
pub fn read_pod(_template: &Template<'_>, _pod: &mut PodBuilder) {}

pub fn read_container(container: &ManifestField<'_>, template: &Template<'_>, process: &mut ProcessBuilder) {
    declare_ports(container, &process.name, template);
}

/// The value of `status.podIP` and its like.
pub fn address(path: &ManifestField<'_>, _template: &Template<'_>) -> String {
    path.warn("it is 127.0.0.1 here; give a value if others are to reach it");
    "127.0.0.1".to_owned()
}

/// Warns of a port that is declared twice. The network is the host's, so a port can have only one listener.
fn declare_ports(container: &ManifestField<'_>, name: &str, template: &Template<'_>) {
    for port in
        container.items("ports").into_iter().map(|port| port.with_fields("name containerPort hostPort protocol hostIP"))
    {
        let Some(number) = port.require("containerPort").and_then(|number| number.value().integer(1..=65_535)) else {
            continue;
        };
        if port.get("hostIP").is_some() || port.count("hostPort").is_some_and(|host| host != number && host != 0) {
            port.unsupported::<()>(" to map a port, because the network is the host's");
        }
        let protocol = port.text_at("protocol").unwrap_or("TCP").to_uppercase();
        match (
            template.context.ports.borrow_mut().insert(Port { protocol, number }, name.to_owned()),
            template.replicas,
        ) {
            (_, Some(replicas @ 2..)) => port
                .warn(format_args!("all {replicas} replicas declare the port {number}, and the network is the host's")),
            (Some(other), _) if other != name => {
                port.warn(format_args!("{other} declares the port {number} too, and the network is the host's"))
            }
            (Some(_) | None, _) => {}
        }
    }
}
