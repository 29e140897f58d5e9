//! The controller's end of the channel to the keeper.

mod client;
mod grants;
mod link;

pub use client::{HelperCommand, HelperOutput, KeeperClient};
pub use grants::Grants;
pub use link::KeeperLink;
