//! The terminal that `dacapo run` lends to its command.

use std::io::stdin;

use rustix::process::getpgrp;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

pub struct Terminal {
    settings: Termios,
}

/// When a terminal gets back the settings that it had at first.
#[derive(Clone, Copy, PartialEq)]
pub enum Restore {
    IfAbandoned,
    IfAbandonedOrOurs,
}

impl Terminal {
    /// Returns standard input, if that is our controlling terminal.
    pub fn on_stdin() -> Option<Self> {
        is_connected().then(|| tcgetattr(stdin()).ok()).flatten().map(|settings| Self { settings })
    }

    /// Puts right what a command that was killed may have left: a foreground group that is gone, and raw mode.
    pub fn reclaim(&self, restore: Restore) {
        let Ok(foreground) = tcgetpgrp(stdin()) else { return };
        let abandoned = !crate::sys::process::signal::kill_group(foreground.as_raw_pid(), 0);
        if abandoned {
            let _ = tcsetpgrp(stdin(), getpgrp());
        }
        if abandoned || (restore == Restore::IfAbandonedOrOurs && foreground == getpgrp()) {
            let _ = tcsetattr(stdin(), OptionalActions::Now, &self.settings);
        }
    }
}

/// Returns false when standard input is not our terminal, or that has hung up.
pub fn is_connected() -> bool {
    // SAFETY: the call takes no pointers. It is libc's because the answer may be 0, in a pid namespace.
    unsafe { libc::tcgetpgrp(0) >= 0 }
}
