//! The sockets that dacapo holds for a process, and their addresses.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::words::{Word, words};

/// All of a run's descriptors go to the keeper in one message.
pub const MOST_SOCKETS: usize = 64;
/// A Unix socket's address has room for this many bytes.
const LONGEST_PATH: usize = 107;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Socket {
    pub address: Address,
    /// The socket has this name in `LISTEN_FDNAMES`.
    pub name: String,
    pub mode: Option<u32>,
    /// The owner of the socket's file is `USER`, `USER:GROUP` or `:GROUP`.
    pub owner: Option<String>,
    pub backlog: Option<i32>,
}

/// An address is stored as its text. Those with one protocol and port sort next to each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Address {
    Ip {
        protocol: Protocol,
        port: u16,
        /// With no host, the socket takes every address of both IPv4 and IPv6.
        host: Option<IpAddr>,
    },
    Path(PathBuf),
    Abstract(String),
}

words! {
    pub enum Protocol { Tcp = "tcp", Udp = "udp" }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AddressError {
    #[error(r#"it is not an address, such as "127.0.0.1:8000", "[::1]:8000", "8000" or "./app.sock""#)]
    Unknown,
    #[error("its port is not a number from 1 to 65535")]
    Port,
    #[error("its host is not an IP address or localhost; an IPv6 address goes in brackets")]
    Host,
    #[error("it begins with none of tcp://, udp:// and unix://")]
    Scheme,
    #[error("it is given two protocols")]
    TwoProtocols,
    #[error("a Unix socket is a stream, and has no protocol")]
    UnixProtocol,
    #[error("its whole path must be UTF-8, and no longer than {LONGEST_PATH} bytes")]
    Unfit,
}

impl Socket {
    pub fn user_and_group(&self) -> (Option<&str>, Option<&str>) {
        self.owner.as_deref().map(split_owner).unwrap_or_default()
    }

    /// With no owner the file is open to all, as under systemd. An owner would mean nothing with that mode.
    pub fn file_mode(&self) -> u32 {
        self.mode.unwrap_or(if self.owner.is_some() { 0o660 } else { 0o666 })
    }
}

/// Returns the user and the group.
pub fn split_owner(owner: &str) -> (Option<&str>, Option<&str>) {
    let (user, group) = owner.split_once(':').unwrap_or((owner, ""));
    let [user, group] = [user, group].map(|name| Some(name.trim()).filter(|name| !name.is_empty()));
    (user, group)
}

impl Address {
    /// `protocol` is the one that was given apart from the text, and a relative path begins at `folder`.
    pub fn parse(text: &str, protocol: Option<Protocol>, folder: &Path) -> Result<Self, AddressError> {
        let unix = |text| if protocol.is_some() { Err(AddressError::UnixProtocol) } else { Self::unix(text, folder) };
        let ip = |text, named: &str| match Protocol::parse(named).ok_or(AddressError::Scheme)? {
            named if protocol.is_some_and(|given| given != named) => Err(AddressError::TwoProtocols),
            named => Self::ip(text, named),
        };
        let has_port = |text: &str| !text.contains('/') && (text.contains(':') || text.parse::<i64>().is_ok());
        if text.starts_with(['/', '.', '@']) {
            unix(text)
        } else if let Some((_, path)) = text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("unix")) {
            unix(path.strip_prefix("//").unwrap_or(path))
        } else if let Some((scheme, rest)) = text.split_once("://") {
            ip(rest, scheme)
        } else if let Some((rest, named)) = text.split_once('/').filter(|(rest, _)| has_port(rest)) {
            // Docker writes the protocol after the port.
            ip(rest, named).map_err(|error| if error == AddressError::Scheme { AddressError::Unknown } else { error })
        } else if has_port(text) {
            Self::ip(text, protocol.unwrap_or(Protocol::Tcp))
        } else if text.contains('/') || text.ends_with(".sock") || text.ends_with(".socket") {
            unix(text)
        } else {
            // Any other word is more likely a host that lacks its port than a file.
            Err(AddressError::Unknown)
        }
    }

    fn ip(text: &str, protocol: Protocol) -> Result<Self, AddressError> {
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let port = port.parse().ok().filter(|port| *port != 0).ok_or(AddressError::Port)?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(inner) => Some(inner.parse::<Ipv6Addr>().map_err(|_| AddressError::Host)?.to_canonical()),
            None if host.is_empty() || host == "*" => None,
            None if host.eq_ignore_ascii_case("localhost") => Some(Ipv4Addr::LOCALHOST.into()),
            None => Some(host.parse::<Ipv4Addr>().map_err(|_| AddressError::Host)?.into()),
        };
        Ok(Address::Ip { protocol, port, host })
    }

    fn unix(text: &str, folder: &Path) -> Result<Self, AddressError> {
        if text.ends_with('/') || text == "@" || Path::new(text).file_name().is_none() {
            return Err(AddressError::Unknown);
        }
        if let Some(name) = text.strip_prefix('@') {
            return if name.len() <= LONGEST_PATH {
                Ok(Address::Abstract(name.into()))
            } else {
                Err(AddressError::Unfit)
            };
        }
        let path: PathBuf = folder.join(text).components().collect();
        let fits = path.to_str().is_some_and(|path| path.len() <= LONGEST_PATH);
        if fits { Ok(Address::Path(path)) } else { Err(AddressError::Unfit) }
    }

    pub fn is_udp(&self) -> bool {
        matches!(self, Address::Ip { protocol: Protocol::Udp, .. })
    }

    /// Returns the entries whose addresses cannot be bound at the same time as this one.
    pub fn overlapping<'a, T>(&self, all: &'a BTreeMap<Address, T>) -> Vec<(&'a Address, &'a T)> {
        let Address::Ip { protocol, port, host } = *self else { return Vec::from_iter(all.get_key_value(self)) };
        let at = |host| Address::Ip { protocol, port, host };
        let [all_v4, all_v6] = [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()];
        let [last_v4, last_v6] = [IpAddr::from(Ipv4Addr::BROADCAST), Ipv6Addr::from_bits(u128::MAX).into()];
        let (first, last) = match host {
            None => (all_v4, last_v6),
            Some(host) if host == all_v4 => (all_v4, last_v4),
            Some(host) if host == all_v6 => (all_v6, last_v6),
            Some(host) => (host, host),
        };
        let family = Some(if first.is_ipv4() { all_v4 } else { all_v6 }).filter(|family| *family != first);
        let wider = [None].into_iter().chain(family.map(Some)).filter_map(|host| all.get_key_value(&at(host)));
        wider.chain(all.range(at(Some(first))..=at(Some(last)))).collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_udp() { "udp://" } else { "" };
        match self {
            Address::Ip { port, host: Some(host), .. } => write!(f, "{scheme}{}", SocketAddr::new(*host, *port)),
            Address::Ip { port, host: None, .. } => write!(f, "{scheme}*:{port}"),
            Address::Path(path) => path.display().fmt(f),
            Address::Abstract(name) => write!(f, "@{name}"),
        }
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for Address {
    type Error = AddressError;

    fn try_from(text: String) -> Result<Self, AddressError> {
        Self::parse(&text, None, Path::new("/"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address, AddressError> {
        Address::parse(text, None, Path::new("/etc"))
    }

    #[test]
    fn each_spelling_gives_an_address_that_can_be_stored() {
        let spellings = [
            ("127.0.0.1:80", "127.0.0.1:80 localhost:80 TCP://127.0.0.1:80 127.0.0.1:80/tcp [::ffff:127.0.0.1]:80"),
            ("*:80", "80 :80 *:80 tcp://80 tcp://:80 80/tcp"),
            ("udp://[::1]:53", "udp://[::1]:53 [0::1]:53/udp"),
            ("/etc/a.sock", "a.sock ./a.sock /etc//a.sock unix:a.sock unix:/etc/a.sock unix:///etc/a.sock"),
            ("/etc/run/a:1", "run/a:1"),
            ("@a", "@a unix:@a"),
        ];
        for (expected, texts) in spellings {
            for text in texts.split(' ') {
                let address = parse(text).unwrap();
                assert_eq!(address.to_string(), expected, "{text}");
                assert_eq!(Address::try_from(address.to_string()), Ok(address));
            }
        }
    }

    #[test]
    fn what_is_no_address_is_refused_with_its_cause() {
        let long = format!("/{}", "a".repeat(LONGEST_PATH));
        let wrong = [
            (AddressError::Unknown, "127.0.0.1 localhost /run/ . @ unix: 80/sctp"),
            (AddressError::Port, "0 -1 65536 127.0.0.1: 127.0.0.1:http [::1] tcp://127.0.0.1 :80-90"),
            (AddressError::Host, "example.com:80 ::1:80 8080:80 127.1:80 [fe80::1%eth0]:80"),
            (AddressError::Scheme, "http://127.0.0.1:80"),
            (AddressError::Unfit, &long),
        ];
        for (error, texts) in wrong {
            for text in texts.split(' ') {
                assert_eq!(parse(text).as_ref(), Err(&error), "{text}");
            }
        }
    }

    #[test]
    fn a_wildcard_overlaps_its_family_on_one_port() {
        let all = "*:1 0.0.0.0:1 127.0.0.1:1 127.0.0.2:1 [::]:1 [::1]:1 *:2 udp://*:1";
        let all: BTreeMap<_, _> = all.split(' ').map(|text| (parse(text).unwrap(), text)).collect();
        for (address, expected) in [
            ("1", "*:1 0.0.0.0:1 127.0.0.1:1 127.0.0.2:1 [::]:1 [::1]:1"),
            ("0.0.0.0:1", "*:1 0.0.0.0:1 127.0.0.1:1 127.0.0.2:1"),
            ("127.0.0.1:1", "*:1 0.0.0.0:1 127.0.0.1:1"),
            ("[::2]:1", "*:1 [::]:1"),
            ("3", ""),
        ] {
            let found: Vec<_> = parse(address).unwrap().overlapping(&all).into_iter().map(|(_, text)| *text).collect();
            assert_eq!(found.join(" "), expected, "{address}");
        }
    }
}
