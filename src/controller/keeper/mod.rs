//! The controller's end of the channel to the keeper.

mod client;
mod link;

pub use client::{HelperCommand, HelperOutput, KeeperClient};
pub use link::KeeperLink;
