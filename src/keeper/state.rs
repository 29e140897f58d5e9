//! All that the keeper knows and holds.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::stdio::{stderr, stdin, stdout};

use super::info::{KeeperInfo, KeeperMode};
use super::link::Link;
use super::protocol::{AfterExit, Held};
use super::runs::Runs;
use super::systemd::Systemd;
use crate::sys::clock;
use crate::sys::files::lock;
use crate::sys::process::own;
use crate::sys::process::procfs::{self, Identity};
use crate::sys::process::signal::Signals;
use crate::sys::stdio::terminal::Terminal;

/// These tokens name descriptors in the poller. A child's pipe is named by its pid, which is never this large.
pub(super) const SIGNALS_TOKEN: u64 = u64::MAX;
pub(super) const FENCE_TOKEN: u64 = u64::MAX - 2;
pub(super) const TERMINAL_TOKEN: u64 = u64::MAX - 3;

pub struct Keeper {
    pub(super) info: KeeperInfo,
    /// These descriptors outlive a controller: listening sockets, the accepted config and locks.
    pub(super) held: BTreeMap<Held, OwnedFd>,
    pub(super) runs: Runs,
    pub(super) controller: ControllerState,
    pub(super) after_exit: Option<AfterExit>,
    /// No controller has acted on these signals yet.
    pub(super) unhandled_signals: Vec<i32>,
    pub(super) reap_all_at: Option<Duration>,
    pub(super) terminal: Option<Terminal>,
    pub(super) has_had_ctrl_c: bool,
    pub(super) systemd: Systemd,
    pub(super) signals: Signals,
    /// The alarm is set to the earliest fence.
    pub(super) fence_alarm: OwnedFd,
    pub(super) poller: OwnedFd,
}

/// `failures` counts the controllers in a row that ended before they were ready.
pub(super) enum ControllerState {
    Running {
        link: Link,
        failures: u32,
    },
    Waiting {
        until: Duration,
        failures: u32,
    },
    /// There will be no other controller, and the keeper is stopping the workloads itself.
    GivenUp,
}

impl ControllerState {
    pub fn link(&mut self) -> Option<&mut Link> {
        match self {
            ControllerState::Running { link, .. } => Some(link),
            ControllerState::Waiting { .. } | ControllerState::GivenUp => None,
        }
    }
}

impl Keeper {
    pub fn new(identity: Identity, mode: KeeperMode, held: BTreeMap<Held, OwnedFd>) -> io::Result<Self> {
        let mut keeper = Self::without_runs(KeeperInfo::new(identity, mode)?, held)?;
        if procfs::is_ours() {
            keeper.runs.others.extend(procfs::own_children());
        }
        Ok(keeper)
    }

    pub(super) fn without_runs(info: KeeperInfo, held: BTreeMap<Held, OwnedFd>) -> io::Result<Self> {
        let signals = Signals::take_over()?;
        own::become_subreaper()?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&poller, &signals, EventData::new_u64(SIGNALS_TOKEN), EventFlags::IN)?;
        let fence_alarm = clock::alarm()?;
        epoll::add(&poller, &fence_alarm, EventData::new_u64(FENCE_TOKEN), EventFlags::IN)?;
        // A terminal that closes sends SIGHUP only to its own session, and a shell may not pass that on.
        for stream in [stdin(), stdout(), stderr()].into_iter().filter(|stream| info.is_up && stream.is_terminal()) {
            epoll::add(&poller, stream, EventData::new_u64(TERMINAL_TOKEN), EventFlags::HUP | EventFlags::ONESHOT)?;
        }
        Ok(Self {
            runs: Runs::new(info.identity.token()),
            terminal: if info.wrapper { Terminal::on_stdin() } else { None },
            info,
            held,
            controller: ControllerState::Waiting { until: Duration::ZERO, failures: 0 },
            after_exit: None,
            unhandled_signals: Vec::new(),
            reap_all_at: None,
            has_had_ctrl_c: false,
            systemd: Systemd::from_environment(),
            signals,
            fence_alarm,
            poller,
        })
    }

    pub fn held(&self) -> &BTreeMap<Held, OwnedFd> {
        &self.held
    }

    pub(super) fn hold(&mut self, key: Held, fd: Option<OwnedFd>) {
        match (key, fd) {
            // If another daemon has been quicker, the controller finds that out at its next look.
            (Held::Lock, Some(file)) if !matches!(lock::try_lock(&file), Ok(None)) => {}
            (key, Some(fd)) => {
                self.held.insert(key, fd);
            }
            // We had no room for the descriptor, and no controller could start with none.
            (Held::Setup | Held::Lock | Held::Control, None) => {}
            (key, None) => {
                self.held.remove(&key);
            }
        }
    }

    pub(super) fn begin_shutdown(&mut self) {
        if self.info.shutting_down {
            return;
        }
        self.info.shutting_down = true;
        self.runs.grants.revoke();
        self.systemd.notify("STOPPING=1");
        if let Some(deadline) = self.runs.children.values().filter_map(|child| child.end_of_grace()).max() {
            self.systemd.extend_stop(deadline, clock::monotonic());
        }
    }
}
