//! The sockets that are held for workloads. The core says which are wanted, and the keeper has a copy of each.

mod bind;
mod file;
mod handover;
mod listeners;
mod reload;
mod stranded;
mod table;

pub use bind::ListenError;
pub use reload::{Reservation, SocketChanges, Trial};
pub use table::Sockets;
