//! Which sockets are to be open. A client may wait for a process that will run by itself, and is refused by any other.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::machine::{Context, Process};
use super::reload::Reconfiguration;
use crate::policy::model::{Action, Cause, Effect, LeaseStatus, Now, Phase};
use crate::spec::{Address, Name, ProcessSpec, Socket};

/// The addresses that any process wants. They are counted here, and not for each process, so that one which passes from
/// a process to another within an event is never seen to be unwanted. Like the index, this is never stored.
#[derive(Default)]
pub struct WantedSockets {
    by_address: BTreeMap<Address, WantedSocket>,
    by_process: BTreeMap<Name, Vec<Address>>,
}

#[derive(Default)]
pub struct WantedSocket {
    /// This many processes want it.
    pub processes: usize,
    /// With no settings the socket is kept if it is open, but is not opened ahead of a start.
    pub settings: Option<Socket>,
}

impl WantedSockets {
    pub fn get(&self, address: &Address) -> Option<&WantedSocket> {
        self.by_address.get(address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.by_address.keys()
    }

    /// Takes in a change to a process.
    pub(crate) fn note(&mut self, process: &Process, effects: &mut Vec<Effect>) {
        let configured = if process.wants_sockets() { &process.spec.exec.sockets[..] } else { &[] };
        // A live run may have been started with other sockets, which could not be bound again while it has them.
        let of_run = process.run().into_iter().flat_map(|run| &run.sockets);
        let mut wanted: Vec<&Address> = configured.iter().map(|socket| &socket.address).chain(of_run).collect();
        wanted.sort();
        wanted.dedup();
        if !self.by_process.get(&process.name).into_iter().flatten().eq(wanted.iter().copied()) {
            self.replace(&process.name, wanted.into_iter().cloned().collect(), effects);
        }
        for socket in configured.iter().filter(|_| process.lease_gate().is_none()) {
            let wanted = self.by_address.get_mut(&socket.address).filter(|it| it.settings.as_ref() != Some(socket));
            if wanted.is_some_and(|wanted| wanted.settings.replace(socket.clone()).is_none()) {
                effects.push(Effect::Act(Action::SyncSocket(socket.address.clone())));
            }
        }
    }

    fn replace(&mut self, name: &Name, addresses: Vec<Address>, effects: &mut Vec<Effect>) {
        for address in &addresses {
            self.by_address.entry(address.clone()).or_default().processes += 1;
        }
        let before = if addresses.is_empty() {
            self.by_process.remove(name)
        } else {
            self.by_process.insert(name.clone(), addresses)
        };
        for address in before.into_iter().flatten() {
            let Some(wanted) = self.by_address.get_mut(&address) else { continue };
            wanted.processes -= 1;
            if wanted.processes == 0 {
                self.by_address.remove(&address);
                effects.push(Effect::Act(Action::SyncSocket(address)));
            }
        }
    }
}

impl Process {
    /// Whether a reload that gives a process these settings would have its sockets opened. `before` is the process, if
    /// the core has one of that name.
    pub fn would_open_sockets(before: Option<&Process>, name: &Name, settings: &Arc<ProcessSpec>, now: Now) -> bool {
        let mut after =
            before.cloned().unwrap_or_else(|| Self::new(name.clone(), settings.clone(), Cause::Added, now.time));
        after.configure(
            settings.clone(),
            Reconfiguration::AT_ONCE,
            &mut Context { now, seed: 0, effects: &mut Vec::new() },
        );
        after.wants_sockets() && after.lease_gate().is_none()
    }

    /// Whether the sockets in the process's settings are wanted.
    fn wants_sockets(&self) -> bool {
        // A load balancer must find the node that has the Lease.
        let is_standby = self.spec.exec.singleton.is_some()
            && matches!(self.lease, LeaseStatus::Standby(_) | LeaseStatus::Unreachable(_));
        let will_run = match self.record.phase {
            Phase::Live(_) | Phase::Waiting { .. } => true,
            Phase::Pending { .. } => !self.is_stuck(),
            Phase::Done { .. } => self.spec.is_scheduled(),
            Phase::Held | Phase::Quarantined | Phase::Stopped | Phase::Dormant => false,
        };
        let may_roll_back = self.record.keeps_sockets && !self.is_set_aside();
        (will_run || may_roll_back) && !is_standby && self.record.removed.is_none()
    }
}
