//! Finding out, from `/proc`, who has an address that is in use. This can hang.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::file;
use crate::spec::{Address, Protocol};
use crate::sys::Pid;
use crate::sys::process::procfs;

const TCP_LISTEN: &str = "0A";

/// What is bound on this machine, and which of some runs have it open. A run is known by its main pid.
pub struct Listeners {
    /// The inodes of the sockets at each address. Whether one at `[::]` takes IPv4 too cannot be seen.
    pub bound: BTreeMap<Address, Vec<u64>>,
    pub runs_by_inode: BTreeMap<u64, BTreeSet<Pid>>,
    /// A path is not in `bound`, since the kernel lists a socket by the name that it was bound by.
    pub runs_by_path: BTreeMap<Address, Pid>,
}

impl Listeners {
    pub fn find(mains: &BTreeSet<Pid>, addresses: &[Address]) -> Self {
        let runs = runs_by_pid(mains);
        let mut runs_by_inode = BTreeMap::<u64, BTreeSet<Pid>>::new();
        for (pid, main) in &runs {
            for inode in open_sockets(*pid) {
                runs_by_inode.entry(inode).or_default().insert(*main);
            }
        }
        let run_at = |address: &Address| match address {
            Address::Path(path) => Some((address.clone(), *runs.get(&file::server(path)?)?)),
            Address::Ip { .. } | Address::Abstract(_) => None,
        };
        Self { bound: bound(), runs_by_inode, runs_by_path: addresses.iter().filter_map(run_at).collect() }
    }
}

/// Returns the main pid for each process that is in the session of one of these runs, or descends from one that is.
fn runs_by_pid(mains: &BTreeSet<Pid>) -> BTreeMap<Pid, Pid> {
    let (mut children, mut unvisited) = (BTreeMap::<Pid, Vec<Pid>>::new(), Vec::new());
    for stat in procfs::all() {
        children.entry(stat.parent).or_default().push(stat.pid);
        unvisited.extend(mains.get(&stat.pid).or(mains.get(&stat.session)).map(|main| (stat.pid, *main)));
    }
    let mut runs = BTreeMap::new();
    while let Some((pid, main)) = unvisited.pop() {
        runs.insert(pid, main);
        unvisited.extend(children.remove(&pid).into_iter().flatten().map(|child| (child, main)));
    }
    runs
}

fn open_sockets(pid: Pid) -> impl Iterator<Item = u64> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links.filter_map(|link| {
        fs::read_link(link.path()).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    })
}

fn bound() -> BTreeMap<Address, Vec<u64>> {
    let mut bound = BTreeMap::<Address, Vec<u64>>::new();
    let (tcp, udp) = (Some(Protocol::Tcp), Some(Protocol::Udp));
    for (table, protocol) in [("tcp", tcp), ("tcp6", tcp), ("udp", udp), ("udp6", udp), ("unix", None)] {
        for line in String::from_utf8_lossy(&fs::read(format!("/proc/net/{table}")).unwrap_or_default()).lines() {
            let columns: Vec<&str> = line.split_whitespace().collect();
            if let Some((address, inode)) = protocol.map_or_else(|| abstract_row(&columns), |it| ip_row(&columns, it)) {
                bound.entry(address).or_default().push(inode);
            }
        }
    }
    bound
}

fn ip_row(columns: &[&str], protocol: Protocol) -> Option<(Address, u64)> {
    let [_, local, _, state, _, _, _, _, _, inode, ..] = *columns else { return None };
    let (host, port) = local.split_once(':').filter(|_| protocol == Protocol::Udp || state == TCP_LISTEN)?;
    // The kernel prints each four bytes as a number in the machine's own order.
    let word = |index: usize| Some(u32::from_str_radix(host.get(8 * index..8 * index + 8)?, 16).ok()?.to_ne_bytes());
    let host: IpAddr = match (0..4).map_while(word).collect::<Vec<_>>()[..] {
        [bytes] => Ipv4Addr::from(bytes).into(),
        ref words => Ipv6Addr::from(<[u8; 16]>::try_from(words.concat()).ok()?).to_canonical(),
    };
    Some((Address::Ip { protocol, port: u16::from_str_radix(port, 16).ok()?, host: Some(host) }, inode.parse().ok()?))
}

fn abstract_row(columns: &[&str]) -> Option<(Address, u64)> {
    const LISTENS: &str = "00010000";
    let [_, _, _, LISTENS, _, _, inode, name] = *columns else { return None };
    Some((Address::Abstract(name.strip_prefix('@')?.to_owned()), inode.parse().ok()?))
}
