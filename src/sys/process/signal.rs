//! Sending signals and receiving them. They are plain numbers, because the typed wrappers lack real-time signals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::sys::Pid;

/// Returns whether there was such a process.
pub fn kill(pid: Pid, signal: i32) -> bool {
    pid > 1 && send(pid, signal)
}

/// Returns whether the group has a member.
pub fn kill_group(group: Pid, signal: i32) -> bool {
    group > 1 && send(-group, signal)
}

fn send(target: Pid, signal: i32) -> bool {
    // SAFETY: `kill` takes no pointers.
    let sent = unsafe { libc::kill(target, signal) } == 0;
    sent || io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
}

/// Signals that have been caught, as a descriptor to read.
pub struct Signals(SignalFd);

pub struct Received {
    pub signal: i32,
    pub sender: Pid,
    /// The signal was sent by the kernel, as a terminal's signals are, and not by a process.
    pub from_kernel: bool,
}

impl Signals {
    /// Blocks all signals and gives each its default action, whatever was inherited. A child then only has to
    /// empty its mask.
    pub fn take_over() -> io::Result<Self> {
        block_all();
        let default_action = [0_u64; 4];
        for signal in 1..=libc::SIGRTMAX() {
            // SAFETY: a zeroed kernel `sigaction` is `SIG_DFL`, and the array is as large as one. The call is
            // raw because libc refuses the two signals that it keeps for itself, which can be inherited ignored.
            unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default_action.as_ptr(), 0_usize, 8_usize) };
        }
        Ok(Self(SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    /// Blocks these signals in this thread and those that it starts. One that is ignored, as by `nohup`, stays so.
    pub fn catch(signals: &[i32]) -> io::Result<Self> {
        let mut set = SigSet::empty();
        for signal in signals {
            let mut action = [0_usize; 4];
            // SAFETY: the call only reads the action, into an array that is as large as the kernel's `sigaction`.
            unsafe { libc::syscall(libc::SYS_rt_sigaction, *signal, 0_usize, action.as_mut_ptr(), 8_usize) };
            if action[0] != libc::SIG_IGN {
                set.add((*signal).try_into()?);
            }
        }
        set.thread_block()?;
        Ok(Self(SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
    }

    pub fn receive(&self) -> Option<Received> {
        let info = self.0.read_signal().ok()??;
        Some(Received {
            signal: info.ssi_signo as i32,
            sender: info.ssi_pid as Pid,
            from_kernel: info.ssi_code == libc::SI_KERNEL,
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn block_all() {
    // The call fails only for a bad argument.
    let _ = SigSet::all().thread_block();
}
