//! The keeper: the process that was started, and the only code that forks and waits.
//!
//! It has one thread and no policy. It runs what the controller asks for, keeps each exit until that is stored, and
//! replaces a controller that dies or stops answering.

mod child;
mod controllers;
mod event_loop;
mod fence;
mod fork;
mod grants;
pub mod handover;
mod info;
pub mod ledger;
mod link;
mod main_pid;
pub mod protocol;
mod runs;
mod signals;
mod state;
mod systemd;
mod tags;
mod tree;
mod usage;

pub(crate) use controllers::{ControllerArgs, KnownRun, Role};
pub use info::{KeeperInfo, KeeperMode};
pub(crate) use state::Keeper;
