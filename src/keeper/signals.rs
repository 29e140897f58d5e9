//! What the keeper does about each signal that it is sent.

use std::time::Duration;

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};

use super::protocol::Report;
use super::state::Keeper;
use crate::sys::process::own::{self, Changed, WaitStatus};
use crate::sys::process::signal::Received;
use crate::sys::stdio::terminal;
use crate::sys::stdio::terminal::Restore;
use crate::sys::{Pid, clock};

const MOST_UNHANDLED_OF_A_KIND: usize = 16;
const FEW_CHILDREN: usize = 256;
const REAP_WAIT_PER_CHILD: Duration = Duration::from_micros(10);

impl Keeper {
    pub(super) fn receive_signals(&mut self) {
        let mut changed = Vec::new();
        while let Some(Received { signal, sender, from_kernel }) = self.signals.receive() {
            let shares_terminal = self.terminal.is_some();
            match signal {
                SIGCHLD => changed.push(sender),
                SIGINT if self.info.is_up => self.interrupt(from_kernel),
                SIGTERM | SIGINT => self.shut_down(),
                SIGHUP if self.info.is_up => self.shut_down(),
                // Restarting a command on a terminal that has hung up would help nobody.
                SIGHUP if shares_terminal && !terminal::is_connected() => self.shut_down(),
                // The command is suspended with us, and the shell waits to see that we are.
                SIGTSTP | SIGTTIN | SIGTTOU if shares_terminal && from_kernel => {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                // The command is in our process group, so it has had these already.
                _ if shares_terminal && (from_kernel || signal == SIGCONT) => {}
                SIGPIPE | SIGTTIN | SIGTTOU => {}
                SIGQUIT if !self.info.wrapper => self.shut_down(),
                _ => self.pass_on(signal),
            }
        }
        // Reaping comes last, so that a command which Ctrl-C has ended is seen as stopped, and not as crashed.
        for pid in changed {
            self.reap_one(Some(pid));
            // One SIGCHLD may stand for several children, and looking for the others costs more the more there are.
            let wait = REAP_WAIT_PER_CHILD * self.runs.children.len().saturating_sub(FEW_CHILDREN) as u32;
            self.reap_all_at.get_or_insert_with(|| clock::monotonic() + wait);
        }
    }

    /// A signal is kept until a controller has acted on it, since the present one may be about to exit.
    fn pass_on(&mut self, signal: i32) {
        // The sender may know that a command is running before we do, and the controller must hear of that first.
        for pid in Vec::from_iter(self.runs.launches.keys().copied()) {
            self.runs.check_exec(pid);
        }
        if self.unhandled_signals.iter().filter(|unhandled| **unhandled == signal).count() < MOST_UNHANDLED_OF_A_KIND {
            self.unhandled_signals.push(signal);
        }
        self.runs.reports.push(Report::Signal(signal));
    }

    /// The second Ctrl-C kills. A wrapper such as npm passes on the first one too, and that copy does not count.
    fn interrupt(&mut self, from_kernel: bool) {
        if !self.info.shutting_down {
            self.shut_down();
        } else if from_kernel || !self.has_had_ctrl_c {
            self.runs.kill_everything();
        }
        self.has_had_ctrl_c |= from_kernel;
    }

    pub(super) fn shut_down(&mut self) {
        self.begin_shutdown();
        self.runs.reports.push(Report::Shutdown);
    }

    pub(super) fn reap_all(&mut self) {
        self.reap_all_at = None;
        while self.reap_one(None) {}
    }

    /// Returns whether a child had changed.
    fn reap_one(&mut self, only: Option<Pid>) -> bool {
        let Some(Changed { pid, status, session, cpu }) = own::reap(only) else { return false };
        let is_controller = self.controller.link().is_some_and(|link| link.pid == pid);
        match status {
            Some(status) if is_controller => self.controller_ended(status),
            // A suspended controller gets a message, and so a deadline.
            None if is_controller => self.runs.reports.push(Report::Ping),
            Some(status) => {
                if let Some(terminal) = &self.terminal {
                    let was_main_killed = matches!(status, WaitStatus::Signal(_)) && self.runs.is_main(pid);
                    terminal.reclaim(if was_main_killed { Restore::IfAbandonedOrOurs } else { Restore::IfAbandoned });
                }
            }
            None => {}
        }
        if let Some(status) = status {
            self.runs.charge(pid, session, cpu);
            self.runs.reaped(pid, status);
        }
        true
    }
}
