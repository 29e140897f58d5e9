//! Starting each controller, and ending the daemon when there is to be no other.
//!
//! A controller is a fork of the keeper, with no `exec`. So it is always the same build, whatever has happened to
//! the binary on disk, and it is born knowing every run and holding every descriptor.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::fork::fork;
use super::info::KeeperInfo;
use super::link::Link;
use super::protocol::{AfterExit, Descriptors, Held, Report, RunId, RunState};
use super::state::{ControllerState, Keeper};
use crate::sys::channel::Channel;
use crate::sys::process::own::WaitStatus;
use crate::sys::stdio::journald::{self, Priority};
use crate::sys::{self, clock};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// During a shutdown, the keeper stops the workloads itself once this many controllers in a row have not started.
const FAILURES_IN_SHUTDOWN: u32 = 2;
/// As it exits, the keeper waits this long for what it has killed.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// What a new controller starts with.
pub struct ControllerArgs {
    pub channel: Channel,
    pub info: KeeperInfo,
    pub held: BTreeMap<Held, OwnedFd>,
    /// The runs come oldest first within each slot.
    pub runs: Vec<KnownRun>,
    pub shares_terminal: bool,
    /// Each singleton that runs is killed at this reading of `CLOCK_BOOTTIME`, unless that is put off.
    pub fences: BTreeMap<Arc<str>, Duration>,
}

/// A run that the keeper remembers, with the descriptors that were kept for it.
pub struct KnownRun {
    pub id: RunId,
    pub state: RunState,
    pub kept: Descriptors,
}

/// What [`Keeper::run`] has made of this process.
pub enum Role {
    /// What was held is closed when this value is dropped, which tells a `shutdown` command that the daemon is gone.
    Finished {
        status: i32,
        held: BTreeMap<Held, OwnedFd>,
    },
    Controller(Box<ControllerArgs>),
}

impl Keeper {
    pub(super) fn controller_ended(&mut self, status: WaitStatus) {
        // What the controller asked for before it died still stands.
        while self.read_requests() {}
        self.runs.grants.revoke();
        let ControllerState::Running { link, failures } = &self.controller else { return };
        let now = clock::monotonic();
        if self.after_exit.is_some() {
            self.controller = ControllerState::Waiting { until: now, failures: 0 };
            return;
        }
        let failures = if link.was_ready { 0 } else { failures + 1 };
        // A controller that keeps dying soon after it is ready must not have us spin.
        let earliest = link.started + 5 * FIRST_RETRY;
        self.info.controller_restarts += 1;
        match status {
            WaitStatus::Code(code) => log_error(&format!("the controller exited with code {code}")),
            WaitStatus::Signal(signal) => log_error(&format!("the controller was killed by signal {signal}")),
        }
        self.wait_to_retry(failures, now.max(earliest));
    }

    fn wait_to_retry(&mut self, failures: u32, now: Duration) {
        let wait = if failures == 0 {
            Duration::ZERO
        } else {
            FIRST_RETRY.saturating_mul(1 << failures.min(16)).min(LONGEST_RETRY)
        };
        self.controller = ControllerState::Waiting { until: now + wait, failures };
        if !self.info.replaces_controller || (self.info.shutting_down && failures >= FAILURES_IN_SHUTDOWN) {
            log_error("stopping everything without a controller");
            self.begin_shutdown();
            let now = clock::monotonic();
            self.systemd.extend_stop(self.runs.stop_all(now), now);
            self.controller = ControllerState::GivenUp;
        }
    }

    /// Starts a controller, upgrades or exits, if it is time to.
    pub(super) fn replace_controller(&mut self, now: Duration) -> Option<Role> {
        let failures = match self.controller {
            ControllerState::Waiting { until, failures } if until <= now => failures,
            ControllerState::GivenUp if self.runs.children.values().all(|child| child.is_unkillable()) => {
                return Some(self.finish(1));
            }
            ControllerState::Running { .. } | ControllerState::Waiting { .. } | ControllerState::GivenUp => {
                return None;
            }
        };
        match self.after_exit.take() {
            Some(AfterExit::Exit(status)) => return Some(self.finish(status)),
            Some(AfterExit::Upgrade) => {
                // A signal that is pending stays so across the `exec`.
                for signal in &self.unhandled_signals {
                    let _ = signal_hook::low_level::raise(*signal);
                }
                let Err(error) = self.hand_over();
                self.unhandled_signals.clear();
                self.info.upgrade_error =
                    Some(format!("cannot execute {}: {}", self.info.installed.display(), sys::describe(&error)));
            }
            None => {}
        }
        match Channel::pair().and_then(|ends| Ok((ends, fork()?))) {
            Ok(((_, theirs), None)) => return Some(Role::Controller(Box::new(self.controller_args(theirs)))),
            Ok(((ours, _), Some(pid))) => {
                self.controller =
                    ControllerState::Running { link: Link::new(pid, ours, now, self.poller.as_fd()), failures };
                self.runs.others.insert(pid);
                // The new controller knows all that the reports so far would tell it.
                self.runs.reports = self.unhandled_signals.iter().copied().map(Report::Signal).collect();
            }
            Err(error) => {
                log_error(&format!("cannot start a controller: {}", sys::describe(&error)));
                self.wait_to_retry(failures + 1, now);
            }
        }
        None
    }

    /// Passes on the reports. Returns when the controller next needs looking at.
    pub(super) fn send_reports(&mut self, now: Duration) -> Option<Duration> {
        let reports = self.runs.reports.drain(..);
        match &mut self.controller {
            ControllerState::Running { link, .. } => {
                for report in reports {
                    link.send(&report, now);
                }
                link.flush_and_watch(now)
            }
            ControllerState::Waiting { until, .. } => Some(*until),
            ControllerState::GivenUp => self.runs.children.is_empty().then_some(now),
        }
    }

    fn controller_args(&mut self, channel: Channel) -> ControllerArgs {
        let runs = self.runs.ledger.runs().map(|(id, state)| {
            let kept = self.runs.kept.remove(&id).unwrap_or_default();
            KnownRun { id, state, kept }
        });
        ControllerArgs {
            channel,
            runs: runs.collect(),
            info: self.info.clone(),
            held: std::mem::take(&mut self.held),
            shares_terminal: self.terminal.is_some(),
            fences: self
                .runs
                .children
                .iter()
                .filter_map(|(slot, child)| Some((slot.process()?.clone(), child.fence?)))
                .collect(),
        }
    }

    fn finish(&mut self, status: i32) -> Role {
        let give_up = clock::monotonic() + LAST_WAIT;
        while self.runs.kill_everything() && clock::monotonic() < give_up {
            std::thread::sleep(Duration::from_millis(1));
            self.reap_all();
        }
        Role::Finished { status, held: std::mem::take(&mut self.held) }
    }
}

/// Writes a line to stderr, unless that would block.
fn log_error(message: &str) {
    let stderr = io::stderr();
    if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
        let _ = stderr
            .lock()
            .write_all(journald::with_priority(Priority::Error, &format!("dacapo: {message}\n")).as_bytes());
    }
}
