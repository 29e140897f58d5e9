//! The files in `/etc` by which a container finds names. They are its own, and it may change them.

use std::collections::BTreeSet;
use std::fs;

use crate::container::plan::{Addresses, ContainerPlan};
use crate::spec::{CLUSTER_DOMAIN, Container, Dns, DnsBase, MOST_NAMESERVERS, is_resolver_word};

const RESOLV_CONF: &str = "/etc/resolv.conf";
const HOSTS: &str = "/etc/hosts";
const HOSTNAME: &str = "/etc/hostname";

/// The kubelet begins each pod's file with these names.
const LOCAL_HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\nfe00::0\tip6-localnet\n\
    fe00::0\tip6-mcastprefix\nfe00::1\tip6-allnodes\nfe00::2\tip6-allrouters\n";

/// Returns each file's path and content.
pub fn contents(ContainerPlan { container, addresses, .. }: &ContainerPlan) -> Vec<(&'static str, Vec<u8>)> {
    let of_host = |file| fs::read(file).unwrap_or_default();
    vec![
        (RESOLV_CONF, resolv_conf(container, *addresses, of_host(RESOLV_CONF))),
        (HOSTS, hosts(container, *addresses, of_host(HOSTS))),
        (HOSTNAME, hostname(container)),
    ]
}

fn hostname(container: &Container) -> Vec<u8> {
    let of_host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    let name = container.hostname.clone().unwrap_or_else(of_host);
    format!("{}\n", name.replace(char::is_control, "")).into_bytes()
}

fn hosts(container: &Container, addresses: Option<Addresses>, of_host: Vec<u8>) -> Vec<u8> {
    let mut names = Vec::from_iter(container.hostname.clone());
    if let (Some(name), Some(subdomain), Some(network)) =
        (&container.hostname, &container.names.subdomain, &container.network)
    {
        // The first name is the one that `hostname -f` prints.
        names.insert(0, format!("{name}.{subdomain}.{}.svc.{CLUSTER_DOMAIN}", network.namespace));
    }
    let (start, mut lines) = match addresses {
        Some(addresses) => (LOCAL_HOSTS.into(), line(addresses.pod, '\t', &names)),
        None => (of_host, line("127.0.0.1", ' ', &names)),
    };
    lines.extend(container.names.host_aliases.iter().map(|(address, names)| line(address, '\t', names)));
    // The host's file may not end its last line.
    let gap = if addresses.is_none() && !lines.is_empty() { "\n" } else { "" };
    [&start, gap.as_bytes(), lines.as_bytes()].concat()
}

fn resolv_conf(container: &Container, addresses: Option<Addresses>, of_host: Vec<u8>) -> Vec<u8> {
    let dns = &container.names.dns;
    if addresses.is_none() && *dns == Dns::default() {
        return of_host;
    }
    let mut resolver = match (dns.base, addresses) {
        (Some(DnsBase::Empty), _) => Resolver::default(),
        (_, None) => Resolver::parse(&of_host),
        // The host's name servers may be on its loopback, which a pod cannot reach, so the gateway asks them.
        (Some(DnsBase::Host), Some(Addresses { gateway, .. })) => {
            Resolver { nameservers: vec![gateway.to_string()], ..Resolver::parse(&of_host) }
        }
        (None, Some(Addresses { gateway, .. })) => {
            let own = container.network.iter().map(|network| format!("{}.svc.{CLUSTER_DOMAIN}", network.namespace));
            let cluster = own.chain([format!("svc.{CLUSTER_DOMAIN}"), CLUSTER_DOMAIN.to_owned()]);
            Resolver {
                nameservers: vec![gateway.to_string()],
                searches: cluster.chain(Resolver::parse(&of_host).searches).collect(),
                options: vec!["ndots:5".to_owned()],
            }
        }
    };
    resolver.add(dns);
    resolver.text().into_bytes()
}

#[derive(Default)]
struct Resolver {
    nameservers: Vec<String>,
    searches: Vec<String>,
    options: Vec<String>,
}

impl Resolver {
    /// A line that cannot be read is passed over, as the C library does.
    fn parse(text: &[u8]) -> Self {
        let (config, _errors) = resolv_conf::Config::parse_with_errors(text);
        // The options are kept as they are written, because the crate knows only some of them.
        let text = String::from_utf8_lossy(text);
        let options = text.lines().filter_map(|line| line.split(['#', ';']).next()?.strip_prefix("options"));
        Self {
            nameservers: config.nameservers.iter().map(ToString::to_string).collect(),
            // systemd-resolved writes `search .` for an empty list.
            searches: config.get_last_search_or_domain().filter(|domain| *domain != ".").cloned().collect(),
            options: options.flat_map(str::split_whitespace).map(str::to_owned).collect(),
        }
    }

    fn add(&mut self, dns: &Dns) {
        self.nameservers.extend(dns.nameservers.iter().map(ToString::to_string));
        self.searches.extend(dns.searches.iter().cloned());
        let replaced: BTreeSet<_> = dns.options.iter().map(|option| option.split(':').next()).collect();
        self.options.retain(|option| !replaced.contains(&option.split(':').next()));
        self.options.extend(dns.options.iter().cloned());
    }

    fn text(&self) -> String {
        let nameservers = distinct(&self.nameservers).into_iter().take(MOST_NAMESERVERS);
        let nameservers: String = nameservers.map(|address| line("nameserver", ' ', &[address])).collect();
        nameservers + &line("search", ' ', &distinct(&self.searches)) + &line("options", ' ', &self.options)
    }
}

fn distinct(words: &[String]) -> Vec<String> {
    let mut seen = BTreeSet::new();
    words.iter().filter(|word| seen.insert(*word)).cloned().collect()
}

/// Returns a line, or nothing if it would have no words. A text that could end the line is left out.
fn line(start: impl std::fmt::Display, separator: char, words: &[String]) -> String {
    let words: String =
        words.iter().filter(|word| is_resolver_word(word)).map(|word| format!("{separator}{word}")).collect();
    if words.is_empty() { words } else { format!("{start}{words}\n") }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::spec::{NameResolution, PodNetwork};

    const ADDRESSES: Option<Addresses> =
        Some(Addresses { pod: Ipv4Addr::new(10, 213, 0, 7), gateway: Ipv4Addr::new(10, 213, 0, 1) });
    const OF_HOST: &str =
        "# Ours\nnameserver 127.0.0.53\nnonsense\nsearch corp.example . cluster.local\noptions edns0 ndots:2";

    fn container(hostname: &str, names: NameResolution) -> Container {
        let network = Some(PodNetwork { namespace: "shop".to_owned(), ..PodNetwork::default() });
        Container { hostname: Some(hostname.to_owned()), network, names, ..Container::default() }
    }

    fn resolver(dns: Dns, addresses: Option<Addresses>) -> String {
        let container = container("db", NameResolution { dns, ..NameResolution::default() });
        String::from_utf8(resolv_conf(&container, addresses, OF_HOST.into())).unwrap()
    }

    #[test]
    fn each_policy_gives_its_resolver() {
        let cluster = "search shop.svc.cluster.local svc.cluster.local cluster.local corp.example";
        assert_eq!(resolver(Dns::default(), None), OF_HOST);
        assert_eq!(resolver(Dns::default(), ADDRESSES), format!("nameserver 10.213.0.1\n{cluster}\noptions ndots:5\n"));
        assert_eq!(
            resolver(Dns { base: Some(DnsBase::Host), ..Dns::default() }, ADDRESSES),
            "nameserver 10.213.0.1\nsearch corp.example cluster.local\noptions edns0 ndots:2\n"
        );
        let more = Dns {
            base: None,
            nameservers: vec![Ipv4Addr::new(192, 0, 2, 1).into()],
            searches: vec!["a.example".to_owned()],
            options: vec!["ndots:1".to_owned()],
        };
        assert_eq!(
            resolver(more.clone(), ADDRESSES),
            format!("nameserver 10.213.0.1\nnameserver 192.0.2.1\n{cluster} a.example\noptions ndots:1\n")
        );
        assert_eq!(
            resolver(more.clone(), None),
            "nameserver 127.0.0.53\nnameserver 192.0.2.1\nsearch corp.example cluster.local a.example\noptions edns0 ndots:1\n"
        );
        assert_eq!(
            resolver(Dns { base: Some(DnsBase::Empty), ..more }, ADDRESSES),
            "nameserver 192.0.2.1\nsearch a.example\noptions ndots:1\n"
        );
    }

    #[test]
    fn only_a_container_on_the_hosts_network_has_the_hosts_names() {
        let host_aliases = vec![(Ipv4Addr::new(192, 0, 2, 1).into(), vec!["a".to_owned(), "b".to_owned()])];
        let names = NameResolution { host_aliases, subdomain: Some("db".to_owned()), ..NameResolution::default() };
        let text = |container, addresses| String::from_utf8(hosts(&container, addresses, "::1 own".into())).unwrap();
        assert_eq!(
            text(container("db-0", names.clone()), ADDRESSES),
            format!("{LOCAL_HOSTS}10.213.0.7\tdb-0.db.shop.svc.cluster.local\tdb-0\n192.0.2.1\ta\tb\n")
        );
        assert_eq!(
            text(Container { network: None, ..container("db-0", names) }, None),
            "::1 own\n127.0.0.1 db-0\n192.0.2.1\ta\tb\n"
        );
        assert_eq!(text(Container::default(), None), "::1 own");
    }

    #[test]
    fn a_host_name_cannot_add_a_line() {
        let container = container("a\n192.0.2.1 bank", NameResolution::default());
        assert_eq!(hosts(&container, ADDRESSES, Vec::new()), LOCAL_HOSTS.as_bytes());
        assert_eq!(hosts(&container, None, Vec::new()), b"");
        assert_eq!(hostname(&container), b"a192.0.2.1 bank\n");
    }
}
