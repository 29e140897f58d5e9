//! Puts rules in force, and back in force.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::bridge::{self, Reconnected};
use super::error::Error;
use super::firewall;
use super::flows::UdpTargets;
use super::job::Rules;
use super::pods;
use super::ports::Ports;
use super::records::{FIREWALL, Lock, Records};
use super::table::{self, Summary};
use crate::spec::Name;

const APPLIED: &str = "applied";

#[derive(Serialize, Deserialize)]
struct Applied {
    rules: Rules,
    summary: Summary,
}

pub fn apply(records: &Records, rules: &Rules, warnings: &mut Vec<String>) -> Result<(), Error> {
    let _lock = records.lock(Lock::Rules)?;
    load(records, rules, warnings)?;
    ensure_bridge(records, warnings)?;
    let dns_ports = (rules.dns_udp_port, rules.dns_tcp_port);
    if records.read(FIREWALL) != Some(dns_ports) {
        open_firewall(records, rules, warnings);
        warnings.extend(firewall::warnings(records.subnet));
        records.write(FIREWALL, &dns_ports)?;
    }
    Ok(())
}

/// Returns the pods that have lost their links. It changes nothing if all is there, since each change may bring
/// about another repair.
pub fn repair(
    records: &Records,
    rules: &Rules,
    plugins: Option<&Path>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Name>, Error> {
    let lock = records.lock(Lock::Rules)?;
    let whole = records.read(APPLIED).filter(|it: &Applied| table::is_whole(records.subnet, &it.summary));
    if whole.as_ref().is_none_or(|applied| applied.rules != *rules) {
        load(records, rules, warnings)?;
    }
    ensure_bridge(records, warnings)?;
    let Reconnected { was_any_loose, cut_off } = bridge::reconnect(records.subnet, pods::links(records)?)?;
    if was_any_loose {
        warnings.push("another program cut pods off from their bridge, and they are now put back".to_owned());
    }
    let was_closed = open_firewall(records, rules, warnings);
    drop(lock);
    let had_lost_ports = Ports::repair(records, plugins, warnings)?;
    let parts = [
        (whole.is_none(), "the nftables table"),
        (was_closed, "the iptables chains"),
        (had_lost_ports, "published ports"),
    ];
    let lost: Vec<_> = parts.into_iter().filter_map(|(is_lost, part)| is_lost.then_some(part)).collect();
    if !lost.is_empty() {
        let lost = lost.join(", ");
        warnings.push(format!("another program removed rules of the private network, which are now put back: {lost}"));
        warnings.extend(firewall::warnings(records.subnet));
    }
    Ok(cut_off)
}

fn load(records: &Records, rules: &Rules, warnings: &mut Vec<String>) -> Result<(), Error> {
    let subnet = records.subnet;
    let summary = table::replace(subnet, rules)?;
    let earlier = records.read(APPLIED).map(|it: Applied| UdpTargets::of(subnet, &it.rules)).unwrap_or_default();
    warnings.extend(UdpTargets::of(subnet, rules).replace(&earlier).err().map(|error| error.to_string()));
    records.write(APPLIED, &Applied { rules: rules.clone(), summary })
}

/// This comes after the table, which guards the bridge.
fn ensure_bridge(records: &Records, warnings: &mut Vec<String>) -> Result<(), Error> {
    let (was_missing, was_not_forwarding) = (bridge::ensure(records.subnet)?, bridge::ensure_forwarding()?);
    let was_set_up = records.read::<(u16, u16)>(FIREWALL).is_some();
    if was_set_up && was_missing {
        let bridge = records.subnet.bridge();
        warnings.push(format!("another program deleted the bridge {bridge} or took it down, and it is now put back"));
    }
    if was_set_up && was_not_forwarding {
        warnings.push("another program set net.ipv4.ip_forward to 0, and it is now 1 again".to_owned());
    }
    Ok(())
}

/// Returns whether anything was missing. A failure is only a warning, since most hosts drop nothing.
fn open_firewall(records: &Records, rules: &Rules, warnings: &mut Vec<String>) -> bool {
    firewall::open(records.subnet, rules).unwrap_or_else(|error| {
        warnings.push(format!("cannot let the pods' traffic through the host's firewall: {error}"));
        false
    })
}
