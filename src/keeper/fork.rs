//! Forking the keeper, for a child that goes on running our own code.

use std::io;

use crate::sys::Pid;
use crate::sys::process::own;

/// Returns the child's pid in the parent, and `None` in the child.
#[allow(unsafe_code, reason = "only the keeper can vouch for its own threads")]
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: only the keeper calls this, and neither it nor the code that runs before it starts a thread.
    unsafe { own::fork() }
}
