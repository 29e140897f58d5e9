//! Keeping sockets from a release that would never close them.

use super::table::Sockets;
use crate::spec::{Address, Spec};

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot upgrade, so nothing has changed: {0} has left the config, and is still open\n\
     help: wait for the run that has it to end, or restart that process"
)]
pub struct StillOpen(Address);

impl Sockets {
    /// Release 0.1.0 keeps whatever it is handed for ever. It refuses a config that has `sockets`, but not this one.
    pub fn check_hand_over(&self, spec: &Spec) -> Result<(), StillOpen> {
        let has_none = spec.processes.values().all(|process| process.exec.sockets.is_empty());
        self.inodes().into_keys().next().filter(|_| has_none).map_or(Ok(()), |address| Err(StillOpen(address)))
    }
}
