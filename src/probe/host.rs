//! The host that a probe asks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use url::Url;

pub enum Host {
    /// The ports of these addresses mean nothing, since a redirect may name another.
    Addresses(Vec<SocketAddr>),
    /// A name has to be looked up, which can hang.
    Name(String),
}

impl Host {
    pub fn of_url(url: &str) -> Self {
        Self::new(Url::parse(url).as_ref().ok().and_then(Url::host_str).unwrap_or_default())
    }

    /// The address is `HOST:PORT`, or `:PORT` for loopback.
    pub fn of_address(address: &str) -> Self {
        Self::new(address.rsplit_once(':').map_or(address, |(host, _)| host))
    }

    fn new(host: &str) -> Self {
        // Many an /etc/hosts gives localhost only one of its addresses, and a server may have taken the other.
        if host.is_empty() || host.eq_ignore_ascii_case("localhost") {
            return Self::Addresses(vec![(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()]);
        }
        let host = host.trim_matches(['[', ']']);
        host.parse::<IpAddr>()
            .map_or_else(|_| Self::Name(host.to_owned()), |address| Self::Addresses(vec![(address, 0).into()]))
    }
}
