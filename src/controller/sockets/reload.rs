//! Binding a new config's addresses before anything is stopped for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv6Addr;
use std::time::Duration;

use tokio::time::Instant;

use super::bind::{self, ListenError};
use super::listeners::Listeners;
use super::table::Sockets;
use crate::policy::{Core, Now, Process};
use crate::spec::{Address, Name, Socket, Spec};
use crate::sys::Pid;

/// A run is given its grace period, and this much more, to let go of an address.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// What a reload would do to the sockets.
#[derive(Default)]
pub struct SocketChanges {
    added: BTreeMap<Address, Added>,
    /// These sockets are wanted today, but with another owner or mode.
    changed: BTreeMap<Address, Socket>,
    /// These are all the addresses of the new config.
    configured: BTreeSet<Address>,
    /// The reload ends these runs, which are known by their main pids.
    outdated: BTreeMap<Pid, OutdatedRun>,
}

/// A socket that is not wanted today, and the processes that would want it.
struct Added {
    settings: Socket,
    processes: BTreeSet<Name>,
}

struct OutdatedRun {
    name: Name,
    grace: Duration,
    is_removed: bool,
}

/// How far a reload goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    DryRun,
    AtOnce,
    Rolling,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(
        "cannot listen on {0} while {1} runs, which a rollout would not have stopped by then\n\
         help: reload without --rolling"
    )]
    NotRolling(Address, Name),
    #[error("cannot listen on {0}: it is the same file as {1}, which the config has too")]
    SameFile(Address, Address),
}

/// The sockets of a reload stay open while this lives, and afterwards only if the core has come to want them.
pub struct Reservation {
    sockets: Sockets,
    addresses: Vec<Address>,
}

impl SocketChanges {
    pub fn of(core: &Core, spec: &Spec, now: Now) -> Self {
        let mut changes = Self::default();
        for (name, settings) in &spec.processes {
            // An address that is wanted already may be failing to bind, which is no reason to refuse other changes.
            let is_new = |socket: &&Socket| core.sockets().get(&socket.address).is_none();
            let is_changed = |socket: &&Socket| {
                let before = core.sockets().get(&socket.address).and_then(|wanted| wanted.settings.as_ref());
                before.is_none_or(|before| (&before.owner, before.mode) != (&socket.owner, socket.mode))
            };
            changes.configured.extend(settings.exec.sockets.iter().map(|socket| socket.address.clone()));
            let (new, changed): (Vec<&Socket>, Vec<&Socket>) =
                settings.exec.sockets.iter().filter(is_changed).partition(is_new);
            if (new.is_empty() && changed.is_empty())
                || !Process::would_open_sockets(core.process(name), name, settings, now)
            {
                continue;
            }
            changes.changed.extend(changed.into_iter().map(|socket| (socket.address.clone(), socket.clone())));
            for socket in new {
                let added = || Added { settings: socket.clone(), processes: BTreeSet::new() };
                changes.added.entry(socket.address.clone()).or_insert_with(added).processes.insert(name.clone());
            }
        }
        for process in core.processes().filter(|_| !changes.added.is_empty()) {
            let Some((run, main)) = process.run().and_then(|run| Some((run, run.main?))) else { continue };
            let settings = spec.processes.get(&process.name);
            if settings.is_none_or(|settings| settings.exec.fingerprint() != run.fingerprint) {
                let (name, grace) = (process.name.clone(), run.stop.grace);
                changes.outdated.insert(main.pid, OutdatedRun { name, grace, is_removed: settings.is_none() });
            }
        }
        changes
    }

    /// Returns the outdated runs that have an address, or `None` if it would still be in use when those have ended.
    /// `held` has the inodes of our own sockets. One that overlaps the address is not in the new config, and will close.
    fn holders(&self, address: &Address, found: &Listeners, held: &Inodes) -> Option<Vec<&OutdatedRun>> {
        let inodes_at =
            |address: &Address| address.overlapping(&found.bound).into_iter().flat_map(|(_, it)| it.clone());
        let mut inodes: Vec<u64> = inodes_at(address).collect();
        if !inodes.iter().all(|inode| held.all.contains(inode) || found.runs_by_inode.contains_key(inode)) {
            return None;
        }
        if let Address::Ip { protocol, port, .. } = *address {
            // A program that binds `[::]` usually takes IPv4 too.
            let all_ipv6 = Address::Ip { protocol, port, host: Some(Ipv6Addr::UNSPECIFIED.into()) };
            inodes.extend(found.bound.get(&all_ipv6).into_iter().flatten().filter(|inode| !held.all.contains(inode)));
        }
        let ours = address.overlapping(&held.by_address);
        let inodes = inodes.iter().chain(ours.iter().map(|(_, inode)| *inode));
        let mains = inodes.filter_map(|inode| found.runs_by_inode.get(inode)).flatten();
        let mains: BTreeSet<&Pid> = mains.chain(found.runs_by_path.get(address)).collect();
        let runs: Vec<_> = mains.into_iter().filter_map(|main| self.outdated.get(main)).collect();
        (!runs.is_empty() || !ours.is_empty()).then_some(runs)
    }
}

struct Inodes {
    by_address: BTreeMap<Address, u64>,
    all: BTreeSet<u64>,
}

impl Sockets {
    /// Binds each new address, unless it is one that the reload itself will free. On a refusal nothing has changed.
    pub async fn reserve(&self, changes: SocketChanges, trial: Trial) -> Result<Reservation, Refusal> {
        let (mut reservation, mut in_use) = (Reservation { sockets: self.clone(), addresses: Vec::new() }, Vec::new());
        for (address, settings) in &changes.changed {
            self.try_permissions(settings, address).await?;
        }
        let mut respelled = BTreeMap::new();
        for (address, Added { settings, .. }) in &changes.added {
            let spellings = self.other_spellings(address).await?;
            let in_config = |old| changes.configured.get(old).or_else(|| respelled.get(old).copied());
            if let Some(other) = spellings.iter().find_map(in_config) {
                return Err(Refusal::SameFile(address.clone(), other.clone()));
            }
            respelled.extend(spellings.iter().map(|old| (old.clone(), address)));
            // An address that is in use is bound only after its run has been stopped, which is too late to find out.
            self.try_permissions(settings, spellings.first().unwrap_or(address)).await?;
            if trial != Trial::DryRun {
                self.entry(address).is_reserved.set(true);
                reservation.addresses.push(address.clone());
            }
            let result = match spellings.first() {
                Some(old) if trial == Trial::DryRun || self.respell(old, address).await? => Ok(()),
                _ if trial == Trial::DryRun => self.try_out(address).await,
                _ => self.open(settings).await,
            };
            match result {
                Err(error) if bind::is_in_use(&error.cause) => in_use.push(error),
                result => result?,
            }
        }
        let Some(first) = in_use.first().map(|error| error.address.clone()) else { return Ok(reservation) };

        let mains = changes.outdated.keys().copied().collect();
        let addresses: Vec<Address> = in_use.iter().map(|error| error.address.clone()).collect();
        let found = self.off_thread("/proc".to_owned(), move || Ok(Listeners::find(&mains, &addresses))).await;
        let (found, by_address) = (found.map_err(|cause| ListenError { address: first, cause })?, self.inodes());
        let held = Inodes { all: by_address.values().copied().collect(), by_address };
        for error in in_use {
            let Some(runs) = changes.holders(&error.address, &found, &held) else { return Err(error.into()) };
            // A rollout waits for each new run before it stops the next old one.
            let spared: Vec<&Name> = runs.iter().filter(|run| !run.is_removed).map(|run| &run.name).collect();
            let is_own = |name: &Name| spared.len() == 1 && changes.added[&error.address].processes.contains(name);
            if let Some(name) = spared.last().filter(|name| trial == Trial::Rolling && !is_own(name)) {
                return Err(Refusal::NotRolling(error.address, (*name).clone()));
            }
            if trial != Trial::DryRun {
                let grace = runs.iter().map(|run| run.grace).max().unwrap_or_default();
                self.entry(&error.address).free_by.set(Instant::now().checked_add(grace.saturating_add(TIME_TO_DIE)));
            }
        }
        Ok(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for address in &self.addresses {
            let entry = self.sockets.entry(address);
            entry.is_reserved.set(false);
            self.sockets.close_if_unneeded(address, entry);
        }
    }
}
