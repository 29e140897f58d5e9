//! The bridge, addresses and rules on the host.
//!
//! A [`Job`] runs in a child of the keeper, so a plugin can hang or die without harm.

mod bridge;
mod digest;
mod error;
mod firewall;
mod flows;
mod job;
mod namespace;
mod plugins;
mod pods;
mod ports;
mod programs;
mod records;
mod rules;
mod table;
mod watch;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;

pub use error::Error;
pub use job::{Done, Job, Rules, Task};
use pods::Pods;
use programs::Program;
use records::{Lock, Records};
pub use watch::DamageWatch;

use crate::spec::Subnet;

/// The hidden command that reads a [`Job`] from its stdin, and prints its [`Done`] as JSON, or else exits 1 with the cause.
pub const COMMAND: &str = "set-up-network";
const LONGEST_OUTPUT: usize = 4000;

pub fn run(job: &Job) -> Result<Done, Error> {
    let mut done = Done::default();
    let (plugins, state_dir) = (job.plugins.as_deref(), job.state_dir.as_deref());
    let records = || Records::open(job.subnet, state_dir);
    match &job.task {
        Task::Attach { pod, namespace, ports } => {
            // The path may lead elsewhere by the time that the lock is free.
            let namespace = namespace::Namespace::open(namespace)?;
            done.address = Some(Pods::lock(&records()?, plugins, &mut done.warnings)?.attach(pod, &namespace, ports)?);
        }
        Task::Publish { pod, ports } => Pods::lock(&records()?, plugins, &mut done.warnings)?.publish(pod, ports)?,
        Task::Keep(pods) => Pods::lock(&records()?, plugins, &mut done.warnings)?.keep(pods)?,
        Task::Apply(rules) => rules::apply(&records()?, rules, &mut done.warnings)?,
        Task::Repair(rules) => done.cut_off = rules::repair(&records()?, rules, plugins, &mut done.warnings)?,
        Task::Remove => remove(&records()?, plugins, &mut done.warnings)?,
        Task::Sweep => {
            let sweep = |(records, _claim)| remove(&records, plugins, &mut done.warnings);
            let results: Vec<_> = Records::abandoned(state_dir).into_iter().map(sweep).collect();
            results.into_iter().collect::<Result<(), _>>()?;
        }
    }
    // The controller reads only so much, and half of the JSON would be of no use.
    while serde_json::to_vec_pretty(&done).is_ok_and(|json| json.len() > LONGEST_OUTPUT) {
        if done.warnings.pop().is_none() {
            done.cut_off.pop();
        }
    }
    Ok(done)
}

/// The records go last, and only if all else has gone, so that a `Sweep` finishes what this could not.
fn remove(records: &Records, plugins: Option<&Path>, warnings: &mut Vec<String>) -> Result<(), Error> {
    let mut pods = Pods::lock(records, plugins, warnings)?;
    let _rules = records.lock(Lock::Rules)?;
    let subnet = records.subnet;
    let steps = [pods.keep(&BTreeSet::new()), bridge::remove(subnet), firewall::remove(subnet), table::remove(subnet)];
    ports::remove_shared_chain();
    steps.into_iter().collect::<Result<(), _>>()?;
    records.remove_all()
}

/// Takes the subnet for this daemon, for as long as the descriptor is open. It fails if another daemon has the subnet, or
/// if one of the host's routes clashes with it. It runs no program and does not wait.
pub fn claim(subnet: Subnet, state_dir: Option<&Path>) -> Result<OwnedFd, Error> {
    match bridge::clashes(subnet).into_iter().next() {
        Some(clash) => Err(clash),
        None => Records::claim(subnet, state_dir),
    }
}

/// Returns whether a `Sweep` would find anything. It runs no program and does not wait.
pub fn has_leftovers(state_dir: Option<&Path>) -> bool {
    !Records::abandoned(state_dir).is_empty()
}

/// Returns what keeps this machine from having the network, such as a missing plugin. It changes nothing, and needs no root.
pub fn obstacles(subnet: Subnet, plugins: Option<&Path>) -> Vec<Error> {
    let mut found = plugins::Plugins::search(plugins).err().unwrap_or_default();
    found.extend([Program::NFT, Program::IPTABLES].iter().filter_map(|program| program.find().err()));
    found.extend(bridge::clashes(subnet));
    found
}
