//! The ports that pods publish, through `portmap`.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha512};

use super::digest::digest;
use super::error::Error;
use super::flows;
use super::plugins::Plugins;
use super::programs::{Program, change_iptables, iptables};
use super::records::{Lock, Records};
use crate::spec::{Name, PublishedPort, Subnet};

const RECORD: &str = "ports-";
/// All users of `portmap` on the host share this chain, which leads to one for each container id.
const SHARED_CHAIN: &str = "CNI-HOSTPORT-DNAT";
const LONGEST_CHAIN_NAME: usize = 28;

pub struct Ports<'a> {
    records: &'a Records,
    plugins: Option<&'a Path>,
    warnings: &'a mut Vec<String>,
    _lock: OwnedFd,
}

/// One request to `portmap`. A pod has two while its ports change, so that those which stay are never closed.
#[derive(Serialize, Deserialize)]
struct Mapping {
    id: String,
    pod: Name,
    ports: BTreeSet<PublishedPort>,
    bridge_result: Value,
    /// This is false while the rules are being made or removed.
    is_in_force: bool,
}

/// The rules of the `nat` table, as `iptables -S` lists them.
struct Nat(String);

impl<'a> Ports<'a> {
    pub fn lock(records: &'a Records, plugins: Option<&'a Path>, warnings: &'a mut Vec<String>) -> Result<Self, Error> {
        Ok(Self { records, plugins, warnings, _lock: records.lock(Lock::Ports)? })
    }

    pub fn publish(&mut self, pod: &Name, ports: &[PublishedPort], bridge_result: Value) -> Result<(), Error> {
        let ports: BTreeSet<_> = ports.iter().copied().collect();
        let id = format!("{RECORD}{}", digest(&json!([pod, ports]).to_string()));
        let is_there = self.records.read(&id).is_some_and(|mapping: Mapping| mapping.is_in_force);
        if !ports.is_empty() && !is_there {
            let mut mapping = Mapping { id: id.clone(), pod: pod.clone(), ports, bridge_result, is_in_force: false };
            self.records.write(&id, &mapping)?;
            if let Err(error) = self.add(&mapping) {
                // If this fails too, the record stays for the next job.
                let _ = self.delete(mapping);
                return Err(error);
            }
            mapping.is_in_force = true;
            self.records.write(&id, &mapping)?;
        }
        self.delete_where(|other| other.pod == *pod && other.id != id)
    }

    /// Takes away the ports of all other pods, and those that have no record.
    pub fn keep(&mut self, is_kept: impl Fn(&Name) -> bool) -> Result<(), Error> {
        self.delete_where(|mapping| !is_kept(&mapping.pod))?;
        // A host on which iptables does not work has none of these rules.
        let Ok(nat) = Nat::list() else { return Ok(()) };
        let subnet = self.records.subnet;
        let known: Vec<_> = self.records.read_all::<Mapping>(RECORD)?.iter().map(|it| it.chain(subnet)).collect();
        let strays = nat.chains_of(subnet).into_iter().filter(|chain| !known.iter().any(|it| it == chain));
        change_iptables("nat", &strays.flat_map(|chain| nat.removal_of(chain)).collect::<Vec<_>>())
    }

    /// Puts back the rules that have been removed, and returns whether there were any.
    pub fn repair(
        records: &'a Records,
        plugins: Option<&'a Path>,
        warnings: &'a mut Vec<String>,
    ) -> Result<bool, Error> {
        // The first look takes no lock, since a slow plugin may hold it.
        if damaged(records)?.is_empty() {
            return Ok(false);
        }
        let ports = Self::lock(records, plugins, warnings)?;
        let results: Vec<_> = damaged(records)?.iter().map(|mapping| ports.add(mapping)).collect();
        results.into_iter().try_fold(false, |_, result| result.map(|()| true))
    }

    fn add(&self, mapping: &Mapping) -> Result<(), Error> {
        Program::IPTABLES.find()?;
        Plugins::find(self.plugins)?.add(self.records.subnet, &mapping.id, mapping.config(), None).map(drop)
    }

    fn delete_where(&mut self, is_unwanted: impl Fn(&Mapping) -> bool) -> Result<(), Error> {
        self.records.read_all(RECORD)?.into_iter().filter(is_unwanted).try_for_each(|mapping| self.delete(mapping))
    }

    fn delete(&mut self, mut mapping: Mapping) -> Result<(), Error> {
        let subnet = self.records.subnet;
        mapping.is_in_force = false;
        self.records.write(&mapping.id, &mapping)?;
        let plugins = Plugins::find(self.plugins).ok();
        let failure = plugins.and_then(|plugins| plugins.delete(subnet, &mapping.id, mapping.config()).err());
        // The plugin may be gone, and it passes over some failures.
        if Program::IPTABLES.find().is_ok() {
            change_iptables("nat", &Nat::list()?.removal_of(&mapping.chain(subnet)))?;
        }
        flows::forget_published(subnet, &mapping.ports)?;
        let pod = &mapping.pod;
        self.warnings
            .extend(failure.map(|it| format!("the ports of {pod} were closed without the plugins, since {it}")));
        self.records.remove(&mapping.id)
    }
}

/// Removes the chain that `portmap` leaves behind, unless something uses it.
pub fn remove_shared_chain() {
    let Ok(nat) = Nat::list() else { return };
    if nat.rules_of(SHARED_CHAIN).next().is_none() {
        // The chain is not flushed first, so this fails and changes nothing if another program has just added to it.
        let changes: Vec<_> = nat.removal_of(SHARED_CHAIN).into_iter().filter(|it| !it.starts_with("-F")).collect();
        let _ = change_iptables("nat", &changes);
    }
}

fn damaged(records: &Records) -> Result<Vec<Mapping>, Error> {
    let mut mappings: Vec<Mapping> = records.read_all(RECORD)?;
    mappings.retain(|mapping| mapping.is_in_force);
    if !mappings.is_empty() {
        let nat = Nat::list()?;
        mappings.retain(|mapping| !mapping.is_whole(records.subnet, &nat));
    }
    Ok(mappings)
}

impl Mapping {
    fn config(&self) -> Value {
        let entry = |port: &PublishedPort| {
            let address = Some(port.host.address).filter(|address| !address.is_unspecified());
            json!({
                "hostIP": address.map(|address| address.to_string()).unwrap_or_default(),
                "hostPort": port.host.port,
                "protocol": port.host.protocol.to_string(),
                "containerPort": port.container_port,
            })
        };
        json!({
            "type": "portmap",
            "backend": "iptables",
            // Our own table masquerades what needs it.
            "snat": false,
            "runtimeConfig": { "portMappings": self.ports.iter().map(entry).collect::<Vec<_>>() },
            "prevResult": self.bridge_result,
        })
    }

    /// Returns the name that `portmap` gives to the chain.
    fn chain(&self, subnet: Subnet) -> String {
        format!("CNI-DN-{:x}", Sha512::digest(subnet.bridge() + &self.id))[..LONGEST_CHAIN_NAME].to_owned()
    }

    fn is_whole(&self, subnet: Subnet, nat: &Nat) -> bool {
        let chain = self.chain(subnet);
        let is_reached = |port: &PublishedPort| {
            let protocol = format!(" -p {} ", port.host.protocol);
            nat.rules_of(SHARED_CHAIN).any(|rule| target(rule) == chain && rule.contains(&protocol))
        };
        ["PREROUTING", "OUTPUT"].iter().all(|from| nat.rules_of(from).any(|rule| target(rule) == SHARED_CHAIN))
            && self.ports.iter().all(is_reached)
            && nat.rules_of(&chain).count() >= self.ports.len()
    }
}

impl Nat {
    fn list() -> Result<Self, Error> {
        iptables("-t nat -S").map(Self)
    }

    fn rules_of(&self, chain: &str) -> impl Iterator<Item = &str> {
        let start = format!("-A {chain} ");
        self.0.lines().filter(move |line| line.starts_with(&start))
    }

    /// `portmap` puts the network's name in a comment.
    fn chains_of(&self, subnet: Subnet) -> BTreeSet<&str> {
        self.rules_of(SHARED_CHAIN).filter(|rule| rule.contains(&subnet.bridge())).map(target).collect()
    }

    /// Returns the changes that remove a chain and the rules that lead to it.
    fn removal_of(&self, chain: &str) -> Vec<String> {
        if !self.0.lines().any(|line| line.strip_prefix("-N ") == Some(chain)) {
            return Vec::new();
        }
        let jumps = self.0.lines().filter_map(|line| line.strip_prefix("-A ")).filter(|rule| target(rule) == chain);
        jumps.map(|rule| format!("-D {rule}")).chain([format!("-F {chain}"), format!("-X {chain}")]).collect()
    }
}

fn target(rule: &str) -> &str {
    rule.rsplit_once(" -j ").map_or("", |(_, target)| target)
}
