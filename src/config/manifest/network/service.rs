//! A Service, in a config that has a private network.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use super::metadata::{dns_label, namespace};
use super::ports::PROTOCOLS;
use crate::config::builder::config::ConfigBuilder;
use crate::config::builder::port::{PortError, host_address};
use crate::config::builder::service::{ServiceBuilder, ServiceName, ServicePortBuilder};
use crate::config::manifest::object::{METADATA, Object};
use crate::config::syntax::budget::STRING;
use crate::config::syntax::manifest_field::{KnownFields, ManifestField};
use crate::spec::{HostPort, LONGEST_LABEL, Protocol, ServiceKind, ServicePort, TargetPort, is_object_name};

const SPEC: KnownFields<'_> = KnownFields {
    read: "type selector ports clusterIP clusterIPs externalName externalIPs publishNotReadyAddresses sessionAffinity",
    ignored: "sessionAffinityConfig ipFamilies ipFamilyPolicy internalTrafficPolicy externalTrafficPolicy \
        trafficDistribution healthCheckNodePort allocateLoadBalancerNodePorts loadBalancerIP loadBalancerClass",
    // To pass over this would open a port to those whom the cluster keeps out.
    refused: "loadBalancerSourceRanges",
};
const PORT: KnownFields<'_> =
    KnownFields { read: "name protocol port targetPort nodePort", ignored: "appProtocol", refused: "" };

#[derive(Clone, Copy, PartialEq)]
enum Type {
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
}

const TYPES: [(&str, Type); 4] = [
    ("ClusterIP", Type::ClusterIp),
    ("NodePort", Type::NodePort),
    ("LoadBalancer", Type::LoadBalancer),
    ("ExternalName", Type::ExternalName),
];

pub fn read(object: &Object<'_>, config: &mut ConfigBuilder) -> Option<()> {
    let root = object.root.clone().with_fields("apiVersion kind metadata spec status");
    let metadata = root.get("metadata")?.with_fields(METADATA);
    let at = metadata.get("name")?;
    if let Some(namespace) = given(&metadata, "namespace") {
        dns_label(&namespace);
    }
    at.value().charge(16 * STRING)?;
    let name = ServiceName { namespace: namespace(object), name: dns_label(&at)? };
    let spec = root.require("spec")?.with_fields(SPEC);
    let service_type = given(&spec, "type").map_or(Some(Type::ClusterIp), |field| field.one_of(&TYPES))?;
    let mut service = ServiceBuilder {
        name: name.clone(),
        at: at.node.at.clone(),
        kind: kind(&spec, service_type)?,
        selector: BTreeMap::new(),
        ports: Vec::new(),
        publish_not_ready: spec.flag("publishNotReadyAddresses") == Some(true),
    };
    if service_type != Type::ExternalName {
        service.selector = selector(&spec);
        service.ports = ports(&spec, service_type, &service.kind);
    }
    if let Some(affinity) = given(&spec, "sessionAffinity")
        && affinity.one_of(&[("None", false), ("ClientIP", true)]) == Some(true)
    {
        affinity.warn("it is not done, so a client's connections go to any of the pods");
    }
    let earlier = config.services.insert(name, service)?;
    at.fail(format_args!("it is already defined at {}", at.report.locate(&earlier.at)))
}

/// Returns a field unless it is empty, as a chart leaves one that has no value.
fn given<'a>(parent: &ManifestField<'a>, key: &str) -> Option<ManifestField<'a>> {
    parent.get(key).filter(|field| !field.is_off())
}

fn kind(spec: &ManifestField<'_>, service_type: Type) -> Option<ServiceKind> {
    if service_type == Type::ExternalName {
        let field = spec.require("externalName")?;
        let name = field.text()?.trim().trim_end_matches('.').to_lowercase();
        let is_valid = is_object_name(&name) && name.split('.').all(|label| label.len() <= LONGEST_LABEL);
        return if is_valid { Some(ServiceKind::ExternalName(name)) } else { field.value().expected("a name in DNS") };
    }
    let Some(address) = given(spec, "clusterIP").or_else(|| spec.items("clusterIPs").into_iter().next()) else {
        return Some(ServiceKind::ClusterIp);
    };
    if !address.text()?.trim().eq_ignore_ascii_case("None") {
        address.warn("a fixed address is not done, so the Service has one from daemon.subnet");
        Some(ServiceKind::ClusterIp)
    } else if service_type == Type::ClusterIp {
        Some(ServiceKind::Headless)
    } else {
        address.fail("only a Service of the type ClusterIP can be headless")
    }
}

fn selector(spec: &ManifestField<'_>) -> BTreeMap<String, String> {
    let Some(selector) = given(spec, "selector") else {
        spec.warn("it has no selector, and Endpoints are not read, so it leads nowhere");
        return BTreeMap::new();
    };
    let label = |(key, value): (&str, ManifestField<'_>)| {
        value.value().charge(2 * STRING + key.len())?;
        Some((key.to_owned(), value.text()?.to_owned()))
    };
    selector.entries().into_iter().filter_map(label).collect()
}

fn ports(spec: &ManifestField<'_>, service_type: Type, kind: &ServiceKind) -> Vec<ServicePortBuilder> {
    let external = external_addresses(spec, kind);
    let fields = spec.items("ports");
    if fields.is_empty() && *kind != ServiceKind::Headless {
        spec.fail::<()>("it has no ports");
    }
    let mut seen = BTreeSet::new();
    let ports = fields.into_iter().filter_map(|field| {
        let written = port(field.clone().with_fields(PORT), service_type, &external)?;
        let ServicePort { port, protocol, .. } = written.port;
        if seen.insert((port, protocol)) {
            Some(written)
        } else {
            field.fail(format_args!("{port}/{protocol} is given twice"))
        }
    });
    ports.collect()
}

fn external_addresses(spec: &ManifestField<'_>, kind: &ServiceKind) -> BTreeSet<Ipv4Addr> {
    let address = |field: &ManifestField<'_>| match host_address(field.value().text()?) {
        _ if *kind == ServiceKind::Headless => {
            field.warn("it is passed over, because a headless Service forwards nothing");
            None
        }
        Err(error @ PortError::Ipv6) => {
            field.warn(format_args!("it is passed over, because {error}"));
            None
        }
        address => field.value().or_fail(address),
    };
    spec.items("externalIPs").iter().filter_map(address).collect()
}

fn port(field: ManifestField<'_>, service_type: Type, external: &BTreeSet<Ipv4Addr>) -> Option<ServicePortBuilder> {
    field.value().charge(2 * size_of::<ServicePortBuilder>() + external.len() * STRING)?;
    let port = field.require("port")?.value().integer(1..=u16::MAX)?;
    let protocol = given(&field, "protocol").map_or(Some(Some(Protocol::Tcp)), |it| it.one_of(&PROTOCOLS))?;
    let Some(protocol) = protocol else {
        field.warn("SCTP is not done, so this port is passed over");
        return None;
    };
    // A zero means the default.
    let number = |field: &ManifestField<'_>| field.value().integer(0..=u16::MAX).filter(|number| *number != 0);
    let target = match given(&field, "targetPort") {
        Some(name) if name.text()?.contains(char::is_alphabetic) => TargetPort::Name(name.text()?.trim().to_owned()),
        target => TargetPort::Number(target.as_ref().and_then(number).unwrap_or(port)),
    };
    let node_port = given(&field, "nodePort").as_ref().and_then(number);
    if node_port.is_some() && service_type == Type::ClusterIp {
        return field.fail("only a Service of the type NodePort or LoadBalancer has a nodePort");
    }
    let mut everywhere = BTreeSet::from_iter(node_port);
    everywhere.extend((service_type == Type::LoadBalancer).then_some(port));
    let at_external = external.iter().filter(|_| !everywhere.contains(&port)).map(|address| (*address, port));
    let published = everywhere.iter().map(|port| (Ipv4Addr::UNSPECIFIED, *port)).chain(at_external);
    Some(ServicePortBuilder {
        port: ServicePort {
            name: given(&field, "name").and_then(|name| dns_label(&name)),
            protocol,
            port,
            target,
            published: published.map(|(address, port)| HostPort { address, port, protocol }).collect(),
        },
        at: field.node.at.clone(),
        lacks_node_port: service_type == Type::NodePort && node_port.is_none(),
    })
}
