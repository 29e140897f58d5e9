//! Claims: the volumes that last, each a folder in the state directory.
//!
//! A run lists its claims in its own folder, and only then takes each one's lock to open it. A removal looks for such
//! lists while it has that lock. So either the removal sees the run, or the run finds the claim gone and makes a new one.

mod owner;
mod runs;
mod store;

pub(super) use owner::{Owner, apply_fs_group};
pub(super) use runs::mark_in_use;
pub use runs::{Use, uses_in};
pub use store::{Claims, FOLDER};
pub(super) use store::{claim_at, open_for_run, wait_for_removal};
