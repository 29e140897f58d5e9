//! How a pod's containers look names up: `hostAliases`, `dnsPolicy` and `dnsConfig`.

use std::net::IpAddr;

use super::metadata::{subdomain, text_if_any};
use super::mode::{is_private, is_private_by_default};
use crate::config::manifest::template::Template;
use crate::config::syntax::manifest_field::ManifestField;
use crate::spec::words::same_word;
use crate::spec::{Dns, DnsBase, MOST_NAMESERVERS, NameResolution, is_resolver_word};

const POLICIES: [(&str, Option<DnsBase>); 4] = [
    ("ClusterFirst", None),
    ("ClusterFirstWithHostNet", None),
    ("Default", Some(DnsBase::Host)),
    ("None", Some(DnsBase::Empty)),
];

pub fn read(template: &Template<'_>) -> NameResolution {
    let given = |key| template.spec.get(key).filter(|field| !field.is_off());
    let (aliases, config) = (given("hostAliases"), given("dnsConfig"));
    if template.on_host {
        for field in aliases.iter().chain(&config) {
            field.unsupported::<()>(" with dacapo/runtime: host");
        }
    }
    let mut dns = config.clone().map(dns_config).unwrap_or_default();
    if let Some(policy) = given("dnsPolicy") {
        if is_private(template) || config.is_some() {
            dns.base = policy.one_of(&POLICIES).flatten();
        } else if !is_private_by_default(template) {
            // Release 0.1.0 loaded any policy, and it changed nothing.
            policy.ignore("dnsPolicy");
        }
        if dns.base == Some(DnsBase::Empty) && dns.nameservers.is_empty() {
            policy.fail::<()>("with None, dnsConfig must have nameservers");
        }
        let wants_services = text_if_any(policy.node).is_some_and(|it| same_word(it, "ClusterFirstWithHostNet"));
        if wants_services && is_private_by_default(template) && !is_private(template) {
            policy.warn("a pod on the host's network has the host's resolver, which knows no Service");
        }
    }
    let aliases = aliases.map(|_| template.spec.items("hostAliases")).unwrap_or_default();
    NameResolution {
        host_aliases: aliases.into_iter().filter_map(alias).collect(),
        dns,
        subdomain: subdomain(template).filter(|_| is_private(template)),
    }
}

fn alias(alias: ManifestField<'_>) -> Option<(IpAddr, Vec<String>)> {
    let alias = alias.with_fields("ip hostnames");
    let names: Vec<_> = alias.items("hostnames").iter().filter_map(word).collect();
    Some((address(&alias.require("ip")?)?, names)).filter(|(_, names)| !names.is_empty())
}

fn dns_config(config: ManifestField<'_>) -> Dns {
    let config = config.with_fields("nameservers searches options");
    let nameservers = config.items("nameservers");
    if let Some(extra) = nameservers.get(MOST_NAMESERVERS) {
        extra.fail::<()>(format_args!("a resolver uses no more than {MOST_NAMESERVERS} name servers"));
    }
    let option = |option: ManifestField<'_>| {
        let option = option.with_fields("name value");
        let name = word(&option.require("name")?)?;
        match option.get("value").filter(|value| value.text() != Some("")) {
            Some(value) => Some(format!("{name}:{}", word(&value)?)),
            None => Some(name),
        }
    };
    Dns {
        base: None,
        nameservers: nameservers.iter().filter_map(address).collect(),
        searches: config.items("searches").iter().filter_map(word).collect(),
        options: config.items("options").into_iter().filter_map(option).collect(),
    }
}

fn address(field: &ManifestField<'_>) -> Option<IpAddr> {
    field.text()?.trim().parse().ok().or_else(|| field.value().expected("an IP address"))
}

fn word(field: &ManifestField<'_>) -> Option<String> {
    let word = Some(field.text()?.trim()).filter(|word| is_resolver_word(word));
    word.map(str::to_owned).or_else(|| field.value().expected("one word of ASCII, with no '#' or ';'"))
}
