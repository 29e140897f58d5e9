//! Making a child process, by the cheapest means that the kernel allows.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::c_long;

use super::Pid;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Whether a child can share our memory until its `exec`, which saves copying page tables. That takes
/// a few lines of assembly, so other processors always copy.
pub const CAN_SHARE_MEMORY: bool = cfg!(target_arch = "x86_64");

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

/// Runs `entry(argument)` in a new process inside `cgroup`. With a `stack`, the child shares our memory.
/// Either way we go on at once, so an `exec` that hangs holds up nobody.
///
/// # Safety
/// With a `stack`, that and all that `entry` reads must stay untouched until the child has executed or died, and
/// `entry` may write nothing but its stack: no allocation, no `errno`. With `shares_descriptors`, it must get a table
/// of its own before it changes any.
pub unsafe fn clone3<T>(
    entry: unsafe extern "C" fn(*const T) -> !,
    argument: *const T,
    stack: Option<*mut [u128]>,
    cgroup: Option<BorrowedFd<'_>>,
    shares_descriptors: bool,
) -> io::Result<Pid> {
    let mut args = CloneArgs { exit_signal: libc::SIGCHLD as u64, ..CloneArgs::default() };
    if let Some(cgroup) = cgroup {
        args.flags |= CLONE_INTO_CGROUP;
        args.cgroup = cgroup.as_raw_fd() as u64;
    }
    if shares_descriptors {
        args.flags |= libc::CLONE_FILES as u64;
    }
    if let Some(stack) = stack.filter(|_| CAN_SHARE_MEMORY) {
        args.flags |= libc::CLONE_VM as u64;
        args.stack = stack.cast::<u8>() as u64;
        args.stack_size = (stack.len() * size_of::<u128>()) as u64;
    }
    // SAFETY: `args` is complete, and the caller vouches for the stack and for `entry`.
    match unsafe { enter(&args, entry, argument) } {
        errno @ ..0 => Err(io::Error::from_raw_os_error(-errno as i32)),
        pid => Ok(pid as Pid),
    }
}

#[cfg(target_arch = "x86_64")]
unsafe fn enter<T>(args: &CloneArgs, entry: unsafe extern "C" fn(*const T) -> !, argument: *const T) -> isize {
    let result;
    // SAFETY: the child may wake on another stack, so it never returns to compiled code: it calls `entry`, which
    // does not return. In the parent only the registers named here change.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "xor ebp, ebp",
            "mov rdi, r13",
            "call r12",
            "ud2",
            "2:",
            inlateout("rax") libc::SYS_clone3 as isize => result,
            in("rdi") args,
            in("rsi") size_of::<CloneArgs>(),
            in("r12") entry,
            in("r13") argument,
            lateout("rcx") _,
            lateout("r11") _,
        );
    }
    result
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn enter<T>(args: &CloneArgs, entry: unsafe extern "C" fn(*const T) -> !, argument: *const T) -> isize {
    // SAFETY: no memory is shared, so the child goes on with a copy of this stack, as after `fork`.
    unsafe {
        match syscall(libc::SYS_clone3, [std::ptr::from_ref(args) as usize, size_of::<CloneArgs>(), 0, 0]) {
            0 => entry(argument),
            result => result,
        }
    }
}

/// A system call that returns its error as a negative number, and leaves the shared `errno` alone.
///
/// # Safety
/// The arguments must be valid for that call.
#[cfg(target_arch = "x86_64")]
pub unsafe fn syscall(number: c_long, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller vouches for the arguments.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") a,
            in("rsi") b,
            in("rdx") c,
            in("r10") d,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// A system call that returns its error as a negative number.
///
/// # Safety
/// The arguments must be valid for that call.
#[cfg(not(target_arch = "x86_64"))]
pub unsafe fn syscall(number: c_long, [a, b, c, d]: [usize; 4]) -> isize {
    // SAFETY: the caller vouches for the arguments.
    match unsafe { libc::syscall(number, a, b, c, d) } {
        -1 => -(nix::errno::Errno::last_raw() as isize),
        result => result as isize,
    }
}
