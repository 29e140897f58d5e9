//! The result of a system call that rustix does not have, in the form that rustix gives.

use rustix::io::{Errno, Result};

pub fn checked(result: libc::c_long) -> Result<libc::c_long> {
    if result < 0 { Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())) } else { Ok(result) }
}
