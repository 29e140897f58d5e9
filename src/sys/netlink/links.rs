//! Links, with their IPv4 addresses and routes.

use std::io;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::{NESTED, address, allow, attribute, find, number, request, text};

/// The sizes of `ifinfomsg` and `rtmsg`.
const LINK_HEADER: usize = 16;
const ROUTE_HEADER: usize = 12;
const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;
const IFLA_BRPORT_MODE: u16 = 4;

pub struct Link {
    pub index: u32,
    pub name: String,
    /// The index of the bridge that it is on.
    pub master: Option<u32>,
    pub is_up: bool,
}

impl Link {
    pub(super) fn read(body: &[u8]) -> Option<Self> {
        let attributes = body.get(LINK_HEADER..)?;
        Some(Self {
            index: number(&body[4..])?,
            name: text(find(attributes, libc::IFLA_IFNAME)?),
            master: find(attributes, libc::IFLA_MASTER).and_then(number),
            is_up: number(&body[8..])? & libc::IFF_UP as u32 != 0,
        })
    }
}

pub struct Route {
    pub destination: Ipv4Net,
    pub link: Option<u32>,
    /// It leads to an address of the host's own, or to a broadcast address.
    pub is_local: bool,
}

pub fn all() -> io::Result<Vec<Link>> {
    let mut links = Vec::new();
    request(None, libc::RTM_GETLINK, libc::NLM_F_DUMP, &[0; LINK_HEADER], |body| links.extend(Link::read(body)))?;
    Ok(links)
}

/// Returns a link's index, if there is such a link.
pub fn index(name: &str) -> io::Result<Option<u32>> {
    let mut index = None;
    let take = |body: &[u8]| index = body.get(4..).and_then(number);
    allow(libc::ENODEV, request(None, libc::RTM_GETLINK, 0, &named(name, 0), take))?;
    Ok(index)
}

/// Returns the routes of every table.
pub fn routes() -> io::Result<Vec<Route>> {
    let read = |body: &[u8]| {
        let attributes = body.get(ROUTE_HEADER..)?;
        let network = find(attributes, libc::RTA_DST).and_then(address).unwrap_or(Ipv4Addr::UNSPECIFIED);
        Some(Route {
            destination: Ipv4Net::new(network, body[1]).ok()?,
            link: find(attributes, libc::RTA_OIF).and_then(number),
            is_local: [libc::RTN_LOCAL, libc::RTN_BROADCAST].contains(&body[7]),
        })
    };
    let (mut header, mut routes) = ([0; ROUTE_HEADER], Vec::new());
    header[0] = libc::AF_INET as u8;
    request(None, libc::RTM_GETROUTE, libc::NLM_F_DUMP, &header, |body| routes.extend(read(body)))?;
    Ok(routes)
}

/// Makes a bridge, unless a link has its name.
pub fn add_bridge(name: &str, mac: [u8; 6]) -> io::Result<()> {
    let kind = attribute(libc::IFLA_LINKINFO | NESTED, &attribute(libc::IFLA_INFO_KIND, b"bridge"));
    let body = [named(name, 0), attribute(libc::IFLA_ADDRESS, &mac), kind].concat();
    allow(libc::EEXIST, request(None, libc::RTM_NEWLINK, CREATE, &body, |_| ()))
}

/// Gives a link an address, unless it has it.
pub fn add_address(link: u32, address: Ipv4Addr, prefix_len: u8) -> io::Result<()> {
    let header = [[libc::AF_INET as u8, prefix_len, 0, 0], link.to_ne_bytes()].concat();
    let body = [header, attribute(libc::IFA_LOCAL, &address.octets())].concat();
    allow(libc::EEXIST, request(None, libc::RTM_NEWADDR, CREATE, &body, |_| ()))
}

pub fn bring_up(name: &str) -> io::Result<()> {
    request(None, libc::RTM_SETLINK, 0, &named(name, libc::IFF_UP), |_| ())
}

/// Puts a link on a bridge, in hairpin mode, and brings it up. A link that has gone is passed over.
pub fn join_bridge(name: &str, bridge: u32) -> io::Result<()> {
    let hairpin = attribute(libc::IFLA_INFO_SLAVE_DATA | NESTED, &attribute(IFLA_BRPORT_MODE, &[1]));
    // The kernel takes a port's settings only from a request after the one that makes it a port.
    [attribute(libc::IFLA_MASTER, &bridge.to_ne_bytes()), attribute(libc::IFLA_LINKINFO | NESTED, &hairpin)]
        .into_iter()
        .map(|change| [named(name, libc::IFF_UP), change].concat())
        .try_for_each(|body| allow(libc::ENODEV, request(None, libc::RTM_NEWLINK, 0, &body, |_| ())))
}

pub fn set_mac(name: &str, mac: [u8; 6]) -> io::Result<()> {
    request(None, libc::RTM_SETLINK, 0, &[named(name, 0), attribute(libc::IFLA_ADDRESS, &mac)].concat(), |_| ())
}

/// Deletes a link, if it is there. The other end of a veth goes with it.
pub fn delete(name: &str) -> io::Result<()> {
    allow(libc::ENODEV, request(None, libc::RTM_DELLINK, 0, &named(name, 0), |_| ()))
}

/// Returns the start of a request that names a link, and sets these flags of it.
fn named(name: &str, flags: i32) -> Vec<u8> {
    let name = attribute(libc::IFLA_IFNAME, format!("{name}\0").as_bytes());
    [&[0; 8][..], &flags.to_ne_bytes(), &flags.to_ne_bytes(), &name].concat()
}
