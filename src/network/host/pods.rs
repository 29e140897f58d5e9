//! Each pod's link and address.

use std::collections::BTreeSet;
use std::fs;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::Path;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::bridge;
use super::digest::digest;
use super::error::Error;
use super::namespace::Namespace;
use super::plugins::Plugins;
use super::ports::Ports;
use super::records::{Lock, Records, removed};
use crate::spec::{Name, PublishedPort};

const RECORD: &str = "pod-";

pub struct Pods<'a> {
    records: &'a Records,
    plugins: Option<&'a Path>,
    warnings: &'a mut Vec<String>,
    _lock: OwnedFd,
}

/// It is written before the plugin is called, so that a job which is killed leaves nothing unknown.
#[derive(Serialize, Deserialize)]
struct Record {
    pod: Name,
    attachment: Option<Attachment>,
}

#[derive(Serialize, Deserialize)]
struct Attachment {
    address: Ipv4Addr,
    /// The host's end of the veth.
    link: String,
    /// What `bridge` has answered, which `portmap` needs.
    result: Value,
}

impl<'a> Pods<'a> {
    pub fn lock(records: &'a Records, plugins: Option<&'a Path>, warnings: &'a mut Vec<String>) -> Result<Self, Error> {
        Ok(Self { records, plugins, warnings, _lock: records.lock(Lock::Pods)? })
    }

    pub fn attach(&mut self, pod: &Name, namespace: &Namespace, ports: &[PublishedPort]) -> Result<Ipv4Addr, Error> {
        let plugins = Plugins::find(self.plugins)?;
        if let Some(earlier) = self.records.read(&id_of(pod)) {
            self.detach(earlier)?;
        }
        namespace.prepare()?;
        self.save(pod, None)?;
        let result = self.add(&plugins, pod, namespace, ports);
        if result.is_err() {
            // If this fails too, the record stays for the next job.
            let _ = self.detach(Record { pod: pod.clone(), attachment: None });
        }
        result
    }

    fn add(
        &mut self,
        plugins: &Plugins,
        pod: &Name,
        namespace: &Namespace,
        ports: &[PublishedPort],
    ) -> Result<Ipv4Addr, Error> {
        let subnet = self.records.subnet;
        let result = plugins.add(subnet, &id_of(pod), self.config(), Some(namespace))?;
        let attachment = Attachment::from_result(result, &subnet.bridge()).ok_or_else(|| Error::Failed {
            program: "the CNI plugin bridge".to_owned(),
            cause: "its result lacks an address or a link".to_owned(),
        })?;
        let address = attachment.address;
        namespace.announce(address)?;
        self.save(pod, Some(attachment))?;
        self.publish(pod, ports)?;
        Ok(address)
    }

    pub fn publish(&mut self, pod: &Name, ports: &[PublishedPort]) -> Result<(), Error> {
        let attachment = self.records.read(&id_of(pod)).and_then(|record: Record| record.attachment);
        let attachment = attachment.ok_or_else(|| Error::NotAttached(pod.clone()))?;
        Ports::lock(self.records, self.plugins, self.warnings)?.publish(pod, ports, attachment.result)
    }

    /// One pod that cannot be taken away does not hold up the others.
    pub fn keep(&mut self, pods: &BTreeSet<Name>) -> Result<(), Error> {
        let mut others: Vec<Record> = self.records.read_all(RECORD)?;
        others.retain(|record| !pods.contains(&record.pod));
        let mut results: Vec<_> = others.into_iter().map(|record| self.detach(record)).collect();
        results.push(Ports::lock(self.records, self.plugins, self.warnings)?.keep(|pod| pods.contains(pod)));
        results.push(self.remove_strays());
        results.into_iter().collect()
    }

    /// The address is given back last, so that no port or link of this pod's can lead to the next that has it.
    fn detach(&mut self, Record { pod, attachment }: Record) -> Result<(), Error> {
        if let Some(attachment) = attachment {
            bridge::delete_link(&attachment.link)?;
        }
        Ports::lock(self.records, self.plugins, self.warnings)?.keep(|other| *other != pod)?;
        self.save(&pod, None)?;
        if let Ok(plugins) = Plugins::find(self.plugins)
            && let Err(error) = plugins.delete(self.records.subnet, &id_of(&pod), self.config())
        {
            self.warnings.push(format!("the address of {pod} was taken back without the plugins, since {error}"));
        }
        self.remove_strays()?;
        self.records.remove(&id_of(&pod))
    }

    /// Removes the links and leases that no record accounts for. They are left if a plugin is killed, fails or is gone.
    fn remove_strays(&self) -> Result<(), Error> {
        let subnet = self.records.subnet;
        let records: Vec<Record> = self.records.read_all(RECORD)?;
        let attached: Vec<_> = records.into_iter().filter_map(|record| record.attachment).collect();
        for link in bridge::links(subnet)? {
            if attached.iter().all(|it| it.link != link) {
                bridge::delete_link(&link)?;
            }
        }
        for lease in fs::read_dir(self.records.data_dir().join(subnet.bridge())).into_iter().flatten().flatten() {
            let address = lease.file_name().to_string_lossy().parse::<Ipv4Addr>();
            if address.is_ok_and(|address| attached.iter().all(|it| it.address != address)) {
                removed(&lease.path(), fs::remove_file(lease.path()))?;
            }
        }
        Ok(())
    }

    fn save(&self, pod: &Name, attachment: Option<Attachment>) -> Result<(), Error> {
        self.records.write(&id_of(pod), &Record { pod: pod.clone(), attachment })
    }

    fn config(&self) -> Value {
        let subnet = self.records.subnet;
        let gateway = subnet.gateway();
        json!({
            "type": "bridge",
            "bridge": subnet.bridge(),
            "isGateway": true,
            "hairpinMode": true,
            "ipam": {
                "type": "host-local",
                "dataDir": self.records.data_dir(),
                "ranges": [[{
                    "subnet": subnet.0.trunc(),
                    "gateway": gateway,
                    "rangeStart": Ipv4Addr::from_bits(gateway.to_bits() + 1),
                    "rangeEnd": subnet.pods().broadcast(),
                }]],
                "routes": [{ "dst": "0.0.0.0/0", "gw": gateway }, { "dst": subnet.services(), "gw": gateway }],
            },
        })
    }
}

impl Attachment {
    fn from_result(result: Value, bridge: &str) -> Option<Self> {
        let address = result["ips"][0]["address"].as_str()?.parse::<Ipv4Net>().ok()?.addr();
        let is_hosts_end = |it: &&Value| it["name"] != bridge && it["sandbox"].as_str().is_none_or(str::is_empty);
        let link = result["interfaces"].as_array()?.iter().find(is_hosts_end)?["name"].as_str()?.to_owned();
        Some(Self { address, link, result })
    }
}

/// Returns each attached pod with the host's end of its veth.
pub fn links(records: &Records) -> Result<Vec<(Name, String)>, Error> {
    let all: Vec<Record> = records.read_all(RECORD)?;
    Ok(all.into_iter().filter_map(|Record { pod, attachment }| Some((pod, attachment?.link))).collect())
}

/// It is both the container id that the plugins see and the name of the record.
fn id_of(pod: &str) -> String {
    format!("{RECORD}{}", digest(pod))
}
