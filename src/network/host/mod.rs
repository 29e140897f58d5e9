//! The bridge, addresses and rules on the host.
//!
//! A [`Job`] runs in a child of the keeper, so a plugin can hang or die without harm.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::service::LiveService;
use crate::spec::{Name, PublishedPort, Subnet};

/// The hidden command that reads a [`Job`] from its stdin, and prints its [`Done`] as JSON, or else exits 1 with the cause.
pub const COMMAND: &str = "set-up-network";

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
    /// Puts back whatever another program has removed of these rules, and of the pods' published ports.
    Repair(Rules),
    /// Removes all of the subnet: its pods, rules, bridge and records.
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
    /// What an operator should be told, such as that rules were put back.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
}

pub fn run(_job: &Job) -> Result<Done, Error> {
    Ok(Done::default())
}

/// Takes the subnet for this daemon, for as long as the descriptor is open. It fails if another daemon has the subnet, or
/// if one of the host's routes clashes with it. It runs no program and does not wait.
pub fn claim(_subnet: Subnet, _state_dir: Option<&Path>) -> Result<OwnedFd, Error> {
    Err(io::Error::from(io::ErrorKind::Unsupported).into())
}

/// Returns whether a `Sweep` would find anything. It runs no program and does not wait.
pub fn has_leftovers(_state_dir: Option<&Path>) -> bool {
    false
}

/// Returns what keeps this machine from having the network, such as a missing plugin. It changes nothing, and needs no root.
pub fn obstacles(_subnet: Subnet, _plugins: Option<&Path>) -> Vec<Error> {
    Vec::new()
}

/// Tells of changes to the host's rules, with no wake-up in between.
pub struct RuleWatch;

impl RuleWatch {
    pub fn open() -> io::Result<Self> {
        Ok(Self)
    }

    /// Returns once some program may have removed rules of ours. It is safe to cancel.
    pub async fn changed(&mut self) {
        std::future::pending().await
    }
}
