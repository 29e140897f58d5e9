//! What the controller asks of the hidden command, and what it is told.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::network::service::LiveService;
use crate::spec::{Name, PublishedPort, Subnet};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub subnet: Subnet,
    pub plugins: Option<PathBuf>,
    /// The daemon's state directory, by which the next daemon knows what this one has left.
    pub state_dir: Option<PathBuf>,
    pub task: Task,
}

/// Each task may be repeated, or killed at any point.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    /// Gives a new network namespace a link, an address and its published ports, in place of any that the pod had.
    Attach { pod: Name, namespace: PathBuf, ports: Vec<PublishedPort> },
    /// Gives an attached pod these published ports in place of those that it has.
    Publish { pod: Name, ports: Vec<PublishedPort> },
    /// Takes away the links, addresses and ports of all pods but these.
    Keep(BTreeSet<Name>),
    /// Puts these rules in force, in one step. It comes before the first `Attach`.
    Apply(Rules),
    /// Puts back whatever another program has removed of these rules, the bridge and the pods' published ports.
    Repair(Rules),
    /// Removes all of the subnet: its pods, rules, bridge and records. That ends any claim on it.
    Remove,
    /// Removes all that dead daemons of this state directory have left, in any subnet.
    Sweep,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub services: Vec<LiveService>,
    /// Port 53 of the gateway leads to these ports of it, since the host may have a name server of its own there.
    pub dns_udp_port: u16,
    pub dns_tcp_port: u16,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Done {
    /// The address that an `Attach` has given.
    pub address: Option<Ipv4Addr>,
    /// The pods whose links a `Repair` has not found. One that is being taken away may be among them.
    pub cut_off: Vec<Name>,
    /// What an operator should be told, such as that rules were put back.
    pub warnings: Vec<String>,
}
