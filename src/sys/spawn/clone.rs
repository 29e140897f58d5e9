//! `clone3`, which unlike `fork` can start a child inside a cgroup.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::sys::Pid;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// The kernel's `struct clone_args`.
#[repr(C, align(8))]
#[derive(Default)]
struct CloneArgs {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    tls: u64,
    set_tid: u64,
    set_tid_size: u64,
    cgroup: u64,
}

/// How a child gets its descriptors.
#[derive(Clone, Copy, PartialEq)]
pub enum DescriptorTable {
    Copied,
    /// Copying thousands only to close them would be most of the work. So the child begins by sharing our table, and
    /// then copies only as far as the highest that it needs. Beside 1,000 processes, a loop is half as fast again.
    Shared,
}

/// Returns the child's pid in the parent, and `None` in the child.
///
/// The child has a copy of our memory and never shares it, because an OOM kill takes every process that shares the
/// victim's memory.
///
/// # Safety
/// libc does not learn of the child, which may therefore only make system calls until it executes or exits. With
/// a shared table of descriptors, it must get one of its own before it opens or closes any.
pub unsafe fn clone3(cgroup: Option<BorrowedFd<'_>>, table: DescriptorTable) -> io::Result<Option<Pid>> {
    let mut args = CloneArgs { exit_signal: libc::SIGCHLD as u64, ..CloneArgs::default() };
    if let Some(cgroup) = cgroup {
        args.flags |= CLONE_INTO_CGROUP;
        args.cgroup = cgroup.as_raw_fd() as u64;
    }
    if table == DescriptorTable::Shared {
        args.flags |= libc::CLONE_FILES as u64;
    }
    // SAFETY: `args` is complete, and names no stack, so the child goes on with a copy of this one.
    match unsafe { libc::syscall(libc::SYS_clone3, &raw const args, size_of::<CloneArgs>()) } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        pid => Ok(Some(pid as Pid)),
    }
}
