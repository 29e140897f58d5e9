//! Our table in nftables, which has the bridge's name. Only numbers and addresses go into it, and no user's text.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::digest::digest;
use super::error::Error;
use super::job::Rules;
use super::programs::Program;
use crate::spec::{Protocol, ServiceKind, Subnet};

/// One rule of address translation: new connections to an address and port take turns among the targets.
pub struct Forward {
    /// The unspecified address stands for all of the host's.
    pub address: Ipv4Addr,
    /// With none, every protocol and port is forwarded as it is.
    pub port: Option<(Protocol, u16)>,
    pub is_published: bool,
    pub targets: Vec<(Ipv4Addr, Option<u16>)>,
}

/// What tells a whole table from one that has lost rules, or from an old copy that somebody has restored.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Summary {
    digest: String,
    rules: usize,
}

struct Chain {
    name: &'static str,
    hook: &'static str,
    rules: Vec<String>,
}

/// Replaces all rules in one transaction.
pub fn replace(subnet: Subnet, rules: &Rules) -> Result<Summary, Error> {
    let (table, chains) = (format!("ip {}", subnet.bridge()), chains(subnet, rules));
    let declare = |Chain { name, hook, .. }: &Chain| format!("add chain {table} {name} {{ {hook} }}\n");
    let mut script: String = chains.iter().map(declare).collect();
    for Chain { name, rules, .. } in &chains {
        script.extend(rules.iter().map(|rule| format!("add rule {table} {name} {rule}\n")));
    }
    let digest = digest(&script);
    script += &format!("add rule {table} services return comment \"{digest}\"\n");
    let load = |clear: String| Program::NFT.run("-f -", &format!("add table {table}\n{clear}\n{script}"));
    // The chains stay if they can, since a packet could slip between an old hook and a new one.
    load(format!("flush table {table}")).or_else(|_| load(format!("delete table {table}\nadd table {table}")))?;
    Ok(Summary { digest, rules: chains.iter().map(|chain| chain.rules.len()).sum::<usize>() + 1 })
}

pub fn is_whole(subnet: Subnet, summary: &Summary) -> bool {
    // With `-a` each rule has a handle after it, as each chain and the table have after their braces.
    let is_rule = |line: &&str| line.contains(" # handle ") && !line.contains("{ # handle ");
    Program::NFT.run(&format!("-a list table ip {}", subnet.bridge()), "").is_ok_and(|listing| {
        listing.contains(&summary.digest) && listing.lines().filter(is_rule).count() == summary.rules
    })
}

pub fn remove(subnet: Subnet) -> Result<(), Error> {
    // A host without nft has never had the table, or else has no means to remove it.
    if Program::NFT.find().is_ok() {
        Program::NFT.run("-f -", &format!("add table ip {0}\ndelete table ip {0}\n", subnet.bridge()))?;
    }
    Ok(())
}

/// Returns all that is translated. The first that matches a packet counts.
pub fn forwards(subnet: Subnet, rules: &Rules) -> Vec<Forward> {
    let gateway = subnet.gateway();
    let dns = |(protocol, port)| Forward {
        address: gateway,
        port: Some((protocol, 53)),
        is_published: false,
        targets: vec![(gateway, Some(port))],
    };
    let mut all = Vec::from([(Protocol::Udp, rules.dns_udp_port), (Protocol::Tcp, rules.dns_tcp_port)].map(dns));
    for service in &rules.services {
        let has_all_ports = service.kind == ServiceKind::AllPorts;
        if let Some(address) = service.address.filter(|_| has_all_ports) {
            let targets = service.endpoints.iter().map(|endpoint| (endpoint.address, None)).collect();
            all.push(Forward { address, port: None, is_published: false, targets });
        }
        for port in &service.ports {
            let forward = |address, port_at_front, is_published| Forward {
                address,
                port: Some(port_at_front),
                is_published,
                targets: port.targets.iter().map(|target| (*target.ip(), Some(target.port()))).collect(),
            };
            let address = service.address.filter(|_| !has_all_ports);
            all.extend(address.map(|address| forward(address, (port.protocol, port.port), false)));
            all.extend(port.published.iter().map(|host| forward(host.address, (host.protocol, host.port), true)));
        }
    }
    all.sort_by_key(|forward| forward.address.is_unspecified());
    all
}

impl Forward {
    /// The first of n rules takes every nth connection, the second takes every (n - 1)th of the rest, and so on.
    fn rules(&self) -> impl Iterator<Item = String> {
        let condition = [
            (!self.address.is_unspecified()).then(|| format!("ip daddr {}", self.address)),
            self.port.map(|(protocol, port)| format!("{protocol} dport {port}")),
            self.is_published.then(|| "fib daddr type local".to_owned()),
        ];
        let condition = condition.into_iter().flatten().collect::<Vec<_>>().join(" ");
        self.targets.iter().enumerate().map(move |(index, (address, port))| {
            let left = self.targets.len() - index;
            let turn = if left > 1 { format!(" numgen inc mod {left} 0") } else { String::new() };
            format!("{condition}{turn} dnat to {address}{}", port.map(|port| format!(":{port}")).unwrap_or_default())
        })
    }
}

fn chains(subnet: Subnet, rules: &Rules) -> Vec<Chain> {
    let (all, services, bridge) = (subnet.0.trunc(), subnet.services(), format!("\"{}\"", subnet.bridge()));
    let from_outside = format!("iifname != {bridge} iifname != \"lo\"");
    // What still has a Service's address after the translation has no target. A reset in answer to a stray packet of a
    // live connection would end that connection.
    let refusals = vec![
        format!("ip daddr {services} ct state invalid drop"),
        format!("ip daddr {services} meta l4proto tcp reject with tcp reset"),
        format!("ip daddr {services} reject"),
    ];
    let chain = |name, hook, rules| Chain { name, hook, rules };
    vec![
        chain("services", "", forwards(subnet, rules).iter().flat_map(Forward::rules).collect()),
        // This comes before the translation, which would hide where a packet was sent (CVE-2020-8558).
        chain(
            "guard",
            "type filter hook prerouting priority -300;",
            vec![
                "ip daddr 127.0.0.0/8 iifname != \"lo\" drop".to_owned(),
                format!("ip saddr 127.0.0.0/8 iifname {bridge} drop"),
                format!("ip daddr {all} {from_outside} drop"),
            ],
        ),
        // These come before the rules of iptables, so that a pod which publishes port 53 does not take the gateway's.
        chain("translate_incoming", "type nat hook prerouting priority -110;", vec!["jump services".to_owned()]),
        chain("translate_own", "type nat hook output priority -110;", vec!["jump services".to_owned()]),
        // This comes before routing, which would redirect the pod to look for the address on its own link.
        chain("refuse_incoming", "type filter hook prerouting priority 0;", refusals.clone()),
        chain("refuse_own", "type filter hook output priority 0;", refusals),
        chain(
            "input",
            "type filter hook input priority 0;",
            vec![
                format!("udp dport {} {from_outside} ct direction original drop", rules.dns_udp_port),
                format!("tcp dport {} {from_outside} ct direction original drop", rules.dns_tcp_port),
            ],
        ),
        chain(
            "forward",
            "type filter hook forward priority 0;",
            vec![
                format!("iifname {bridge} tcp flags & (syn | rst) == syn tcp option maxseg size set rt mtu"),
                format!("oifname {bridge} tcp flags & (syn | rst) == syn tcp option maxseg size set rt mtu"),
                // Such a packet is not masqueraded, and would leave with the pod's address.
                format!("iifname {bridge} oifname != {bridge} ct state invalid drop"),
                format!("oifname {bridge} ct state established,related accept"),
                format!("oifname {bridge} ct status dnat accept"),
                format!("oifname {bridge} iifname != {bridge} drop"),
            ],
        ),
        chain(
            "postrouting",
            "type nat hook postrouting priority 100;",
            vec![
                format!("ip saddr {all} ip daddr != {all} oifname != {bridge} oifname != \"lo\" masquerade"),
                // Without `br_netfilter`, an answer would go straight across the bridge and not be translated back.
                format!("ip saddr {all} oifname {bridge} ct status dnat masquerade"),
                format!("ip saddr 127.0.0.0/8 oifname {bridge} masquerade"),
            ],
        ),
    ]
}
