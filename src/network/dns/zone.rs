//! The names that we answer for, as the Kubernetes DNS specification lays them out.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::network::service::{Endpoint, LivePort, LiveService};
use crate::spec::{CLUSTER_DOMAIN, ServiceKind, Subnet};

const REVERSE_DOMAIN: &str = "in-addr.arpa";

/// All names here are in lower case, with no final dot.
pub struct Zone {
    subnet: Subnet,
    names: HashMap<String, Records>,
}

#[derive(Default)]
pub struct Records {
    pub addresses: Vec<Ipv4Addr>,
    /// Each SRV record has a port and a target.
    pub ports: Vec<(u16, String)>,
    pub pointers: Vec<String>,
    pub alias: Option<String>,
    /// This counts the answers, so that each begins with the next record.
    pub turn: usize,
}

pub enum Found<'a> {
    Records(&'a mut Records),
    /// The name exists by its form, and has at most an address.
    Implied(Option<Ipv4Addr>),
    NoSuchName,
    NotOurs,
}

impl Zone {
    pub fn new(subnet: Subnet, services: &[LiveService]) -> Self {
        let mut zone = Self { subnet, names: HashMap::new() };
        zone.entry(&format!("svc.{CLUSTER_DOMAIN}"));
        for service in services {
            zone.add_service(service);
        }
        // A replica does not take a Service's name, and a pod's plain name is for an address that has no other.
        for replica in services.iter().flat_map(|service| &service.replicas) {
            if let Some(hostname) = &replica.hostname {
                zone.add_from_toml(hostname, replica.address);
            }
        }
        for service in services {
            for Endpoint { address, .. } in &service.endpoints {
                if !zone.names.contains_key(&reverse(*address)) {
                    let name = format!("{}.{}.pod.{CLUSTER_DOMAIN}", dashed(*address), service.namespace);
                    zone.add_pointer(*address, &name);
                }
            }
        }
        for records in zone.names.values_mut() {
            sort_and_dedup(&mut records.addresses);
            sort_and_dedup(&mut records.ports);
            sort_and_dedup(&mut records.pointers);
        }
        zone
    }

    pub fn find(&mut self, name: &str) -> Found<'_> {
        if let Some(records) = self.names.get_mut(name) {
            Found::Records(records)
        } else if let Some(labels) = labels_under(name, CLUSTER_DOMAIN) {
            match labels[..] {
                ["pod"] | [_, "pod"] => Found::Implied(None),
                [pod, _, "pod"] => match pod.replace('-', ".").parse::<Ipv4Addr>() {
                    Ok(address) if self.subnet.0.contains(&address) => Found::Implied(Some(address)),
                    _ => Found::NoSuchName,
                },
                _ => Found::NoSuchName,
            }
        } else if let Some(labels) = labels_under(name, REVERSE_DOMAIN) {
            find_reverse(self.subnet, &labels)
        } else {
            Found::NotOurs
        }
    }

    fn add_service(&mut self, service: &LiveService) {
        let name = format!("{}.{}.svc.{CLUSTER_DOMAIN}", service.name, service.namespace);
        match (&service.kind, service.address) {
            (ServiceKind::ClusterIp, Some(address)) => {
                self.add_host(&name, address);
                for port in &service.ports {
                    self.add_named_port(&name, port, port.port, &name);
                }
                for endpoint in &service.endpoints {
                    if let Some(hostname) = &endpoint.hostname {
                        self.add_host(&format!("{}.{name}", hostname.to_ascii_lowercase()), endpoint.address);
                    }
                }
            }
            (ServiceKind::AllPorts, Some(address)) => self.add_from_toml(&service.name, address),
            (ServiceKind::ClusterIp | ServiceKind::AllPorts, None) => {}
            (ServiceKind::Headless, _) => {
                for endpoint in &service.endpoints {
                    self.add_headless_endpoint(&name, &service.ports, endpoint);
                }
            }
            (ServiceKind::ExternalName(target), _) => {
                let target = target.trim_end_matches('.').to_ascii_lowercase();
                if is_valid(&target)
                    && let Some(records) = self.entry(&name)
                {
                    records.alias = Some(target);
                }
            }
        }
    }

    fn add_headless_endpoint(&mut self, service: &str, ports: &[LivePort], endpoint: &Endpoint) {
        let hostname = endpoint.hostname.as_deref().map_or_else(|| dashed(endpoint.address), str::to_ascii_lowercase);
        let host = format!("{hostname}.{service}");
        self.add_address(service, endpoint.address);
        self.add_host(&host, endpoint.address);
        if ports.is_empty() {
            self.add_port(service, 0, &host);
        }
        for port in ports {
            // Nothing forwards the Service's port, so the client needs the pod's own.
            let target = port.targets.iter().find(|target| *target.ip() == endpoint.address);
            let number = target.map_or(port.port, |target| target.port());
            self.add_port(service, number, &host);
            self.add_named_port(service, port, number, &host);
        }
    }

    fn add_from_toml(&mut self, name: &str, address: Ipv4Addr) {
        let bare = name.to_ascii_lowercase();
        let full = format!("{bare}.default.svc.{CLUSTER_DOMAIN}");
        if self.names.get(&full).is_some_and(|records| !records.addresses.is_empty() || records.alias.is_some()) {
            return;
        }
        self.add_host(&full, address);
        // nginx's resolver uses no search list. A name with a dot could hide a real domain.
        if !bare.contains('.') {
            self.add_address(&bare, address);
        }
    }

    fn add_host(&mut self, name: &str, address: Ipv4Addr) {
        self.add_address(name, address);
        self.add_pointer(address, name);
    }

    fn add_address(&mut self, name: &str, address: Ipv4Addr) {
        if let Some(records) = self.entry(name) {
            records.addresses.push(address);
        }
    }

    fn add_pointer(&mut self, address: Ipv4Addr, target: &str) {
        if is_valid(target) {
            self.names.entry(reverse(address)).or_default().pointers.push(target.to_owned());
        }
    }

    fn add_named_port(&mut self, service: &str, port: &LivePort, number: u16, target: &str) {
        if let Some(name) = &port.name {
            self.add_port(&format!("_{}._{}.{service}", name.to_ascii_lowercase(), port.protocol), number, target);
        }
    }

    fn add_port(&mut self, name: &str, number: u16, target: &str) {
        if is_valid(target)
            && let Some(records) = self.entry(name)
        {
            records.ports.push((number, target.to_owned()));
        }
    }

    /// The names above it come to exist too, because NXDOMAIN for one would deny all that are below it.
    fn entry(&mut self, name: &str) -> Option<&mut Records> {
        if !is_valid(name) {
            return None;
        }
        let parents = name.match_indices('.').map(|(dot, _)| &name[dot + 1..]);
        for parent in parents.take_while(|parent| parent.ends_with(CLUSTER_DOMAIN)) {
            self.names.entry(parent.to_owned()).or_default();
        }
        Some(self.names.entry(name.to_owned()).or_default())
    }
}

/// Returns the owner of the SOA record for one of our names. A bare name is a zone by itself.
pub fn apex(name: &str) -> &str {
    [CLUSTER_DOMAIN, REVERSE_DOMAIN].into_iter().find(|domain| name.ends_with(domain)).unwrap_or(name)
}

fn find_reverse(subnet: Subnet, labels: &[&str]) -> Found<'static> {
    let octets: Vec<u8> = labels.iter().rev().take(4).map_while(|label| label.parse().ok()).collect();
    let address = Ipv4Addr::from(std::array::from_fn(|index| octets.get(index).copied().unwrap_or(0)));
    if !Ipv4Net::new(address, 8 * octets.len() as u8).is_ok_and(|range| subnet.0.contains(&range)) {
        Found::NotOurs
    } else if octets.len() == labels.len() && octets.len() < 4 {
        Found::Implied(None)
    } else {
        Found::NoSuchName
    }
}

fn labels_under<'a>(name: &'a str, domain: &str) -> Option<Vec<&'a str>> {
    Some(name.strip_suffix(domain)?.strip_suffix('.')?.split('.').collect())
}

/// A name from TOML may be too long for DNS, and would make a malformed reply.
fn is_valid(name: &str) -> bool {
    name.len() <= 253
        && name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        && name.split('.').all(|label| (1..=63).contains(&label.len()))
}

fn dashed(address: Ipv4Addr) -> String {
    address.to_string().replace('.', "-")
}

fn reverse(address: Ipv4Addr) -> String {
    format!("{}.{REVERSE_DOMAIN}", Ipv4Addr::from_bits(address.to_bits().swap_bytes()))
}

fn sort_and_dedup<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
}
