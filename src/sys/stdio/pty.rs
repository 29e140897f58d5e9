//! Terminals that stand in for one which a process may not open, or must not have.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags, open};
use rustix::termios::{OptionalActions, OutputModes, Winsize, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use serde::{Deserialize, Serialize};

/// The size of a terminal's window.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

impl Size {
    pub fn of(terminal: BorrowedFd<'_>) -> io::Result<Self> {
        let size = tcgetwinsize(terminal)?;
        Ok(Self { rows: size.ws_row, columns: size.ws_col })
    }

    pub fn set(self, terminal: BorrowedFd<'_>) -> io::Result<()> {
        Ok(tcsetwinsize(terminal, Winsize { ws_row: self.rows, ws_col: self.columns, ws_xpixel: 0, ws_ypixel: 0 })?)
    }
}

/// Opens our controlling terminal as `/dev/tty`, if it is this one. Anyone in our session may open that name again.
pub fn as_dev_tty(terminal: BorrowedFd<'_>) -> Option<OwnedFd> {
    // SAFETY: the call takes no pointers. It is libc's because the answer may be 0, in a pid namespace.
    let is_ours = unsafe { libc::tcgetpgrp(terminal.as_raw_fd()) >= 0 };
    is_ours.then(|| open("/dev/tty", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()).ok()).flatten()
}

/// Makes a pseudo-terminal of another's size, which passes output on unchanged. Returns its master and its slave.
pub fn like(terminal: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    for_output(Size::of(terminal)?)
}

/// Makes a pseudo-terminal that passes output on unchanged. Returns its master and its slave.
pub fn for_output(size: Size) -> io::Result<(OwnedFd, OwnedFd)> {
    let (master, slave) = open_with(size)?;
    let mut settings = tcgetattr(&slave)?;
    settings.output_modes -= OutputModes::OPOST;
    tcsetattr(&slave, OptionalActions::Now, &settings)?;
    Ok((master, slave))
}

/// Makes a pseudo-terminal with the usual settings. Returns its master and its slave.
pub fn open_with(size: Size) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let master = open("/dev/ptmx", flags, Mode::empty())?;
    // SAFETY: neither call takes a pointer.
    let slave = unsafe {
        libc::unlockpt(master.as_raw_fd());
        libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags.bits())
    };
    if slave < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let slave = unsafe { OwnedFd::from_raw_fd(slave) };
    size.set(slave.as_fd())?;
    Ok((master, slave))
}
