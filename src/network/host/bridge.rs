//! The subnet's bridge.

use std::net::Ipv4Addr;
use std::{fs, io};

use super::error::{Error, cannot};
use crate::spec::{Name, Subnet};
use crate::sys::netlink::links::{self, Route};

const IP_FORWARD: &str = "/proc/sys/net/ipv4/ip_forward";

/// Makes the bridge, and returns whether it was missing or down. The plugin would make it too, but only for the
/// first pod, and with a MAC that changes as pods come and go.
pub fn ensure(subnet: Subnet) -> Result<bool, Error> {
    let name = subnet.bridge();
    let make = || {
        let was_missing = !links::all()?.iter().any(|link| link.name == name && link.is_up);
        links::add_bridge(&name, mac_of(subnet.gateway()))?;
        let index = links::index(&name)?.ok_or(io::ErrorKind::NotFound)?;
        links::add_address(index, subnet.gateway(), subnet.0.prefix_len())?;
        links::bring_up(&name)?;
        // Without this, a port that is published on 127.0.0.1 could not lead to a pod.
        fs::write(format!("/proc/sys/net/ipv4/conf/{name}/route_localnet"), "1")?;
        io::Result::Ok(was_missing)
    };
    make().map_err(cannot(format!("set up the bridge {name}")))
}

/// Turns forwarding on, and returns whether it was off. Services need it as much as the way out does.
pub fn ensure_forwarding() -> Result<bool, Error> {
    let turn_on = || {
        let was_off = fs::read_to_string(IP_FORWARD)?.trim() == "0";
        if was_off {
            fs::write(IP_FORWARD, "1")?;
        }
        io::Result::Ok(was_off)
    };
    turn_on().map_err(cannot("set net.ipv4.ip_forward"))
}

/// What has been found of the pods' links.
#[derive(Default)]
pub struct Reconnected {
    pub was_any_loose: bool,
    /// These pods have no link to put back.
    pub cut_off: Vec<Name>,
}

/// Puts each pod's link back on the bridge, if it is down or has been taken off.
pub fn reconnect(subnet: Subnet, pod_links: Vec<(Name, String)>) -> Result<Reconnected, Error> {
    let reconnect = || {
        let (all, mut found) = (links::all()?, Reconnected::default());
        let find = |name: &str| all.iter().find(|link| link.name == name);
        let bridge = find(&subnet.bridge()).ok_or(io::ErrorKind::NotFound)?.index;
        for (pod, name) in pod_links {
            match find(&name) {
                None => found.cut_off.push(pod),
                Some(link) if link.is_up && link.master == Some(bridge) => {}
                Some(_) => {
                    links::join_bridge(&name, bridge)?;
                    found.was_any_loose = true;
                }
            }
        }
        io::Result::Ok(found)
    };
    reconnect().map_err(cannot(format!("put the pods back on the bridge {}", subnet.bridge())))
}

pub fn remove(subnet: Subnet) -> Result<(), Error> {
    delete_link(&subnet.bridge())
}

pub fn delete_link(name: &str) -> Result<(), Error> {
    links::delete(name).map_err(cannot(format!("delete the link {name}")))
}

/// Returns the names of the links that are on the bridge.
pub fn links(subnet: Subnet) -> Result<Vec<String>, Error> {
    let all = links::all().map_err(cannot("list the host's links"))?;
    let Some(bridge) = all.iter().find(|link| link.name == subnet.bridge()) else { return Ok(Vec::new()) };
    Ok(all.iter().filter(|link| link.master == Some(bridge.index)).map(|link| link.name.clone()).collect())
}

/// The first byte marks it as given locally.
pub fn mac_of(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    [0x02, 0xdc, a, b, c, d]
}

/// Returns an error for each route of the host's that overlaps the subnet.
pub fn clashes(subnet: Subnet) -> Vec<Error> {
    let (links, mut routes) = match links::all().and_then(|links| Ok((links, links::routes()?))) {
        Ok(found) => found,
        Err(error) => return vec![cannot("read the host's routes")(error)],
    };
    let link_of = |route: &Route| links.iter().find(|link| Some(link.index) == route.link).map(|it| it.name.clone());
    routes.retain(|route| {
        let to = route.destination;
        // A VPN covers the default route with two halves.
        let is_default = to.prefix_len() <= 1;
        let is_ours = (to == subnet.0.trunc() || route.is_local) && link_of(route) == Some(subnet.bridge());
        (to.contains(&subnet.0) || subnet.0.contains(&to)) && !is_default && !is_ours
    });
    // A link's own addresses add nothing to the route to its network.
    if routes.iter().any(|route| !route.is_local) {
        routes.retain(|route| !route.is_local);
    }
    routes.iter().map(|route| Error::Clash { subnet, route: route.destination, link: link_of(route) }).collect()
}
