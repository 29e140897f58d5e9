//! The keeper: the process that was started, and the only code that forks and waits.
//!
//! It has one thread and no policy. It runs what the controller asks for, keeps each exit until that is stored, and
//! replaces a controller that dies or stops answering.

mod child;
mod fence;
pub mod handover;
pub mod ledger;
mod link;
pub mod protocol;
mod runs;
mod signals;
mod succession;
mod systemd;
mod tree;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use serde::{Deserialize, Serialize};

use crate::sys::procfs::{self, Identity};
use crate::sys::signal::Signals;
use crate::sys::terminal::Terminal;
use crate::sys::{Pid, clock, own};
use protocol::{AfterExit, Held, Report, Request, StopPlan};
use runs::Runs;
pub use succession::ControllerArgs;
use succession::Post;
use systemd::Systemd;

const SIGNALS_TOKEN: u64 = u64::MAX;

pub struct Keeper {
    info: KeeperInfo,
    /// Descriptors that outlive a controller: listening sockets, the accepted config, the state directory's lock.
    held: BTreeMap<Held, OwnedFd>,
    runs: Runs,
    post: Post,
    after_exit: Option<AfterExit>,
    /// Signals that came while there was no controller.
    undelivered: Vec<i32>,
    terminal: Option<Terminal>,
    systemd: Systemd,
    signals: Signals,
    /// For the earliest fence.
    alarm: OwnedFd,
    poller: OwnedFd,
}

/// What a controller needs to know about its keeper.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeeperInfo {
    pub identity: Identity,
    /// The path that an upgrade executes.
    pub installed: PathBuf,
    /// The soft limit that we were started with; `None` is unlimited.
    pub descriptor_limit: Option<u64>,
    /// This is `dacapo run`, whose command gets our signals and our terminal.
    pub wrapper: bool,
    /// False if there is no state that another controller could go on from.
    pub replaces_controller: bool,
    pub controller_restarts: u64,
    pub shutting_down: bool,
    /// Why the last upgrade left the old binary running.
    pub upgrade_error: Option<String>,
}

/// [`Keeper::run`] returns once in the keeper, and once in each controller that it forks.
pub enum Role {
    /// What was held is closed when this is dropped, which tells a `shutdown` command that the daemon is gone.
    Finished {
        status: i32,
        held: BTreeMap<Held, OwnedFd>,
    },
    Controller(Box<ControllerArgs>),
}

impl Keeper {
    pub fn new(
        identity: Identity,
        wrapper: bool,
        replaces_controller: bool,
        held: BTreeMap<Held, OwnedFd>,
    ) -> io::Result<Self> {
        let info = KeeperInfo {
            identity,
            installed: own::installed_path()?,
            descriptor_limit: own::raise_descriptor_limit(),
            wrapper,
            replaces_controller,
            controller_restarts: 0,
            shutting_down: false,
            upgrade_error: None,
        };
        let mut keeper = Self::with(info, held)?;
        if procfs::is_ours() {
            keeper.runs.others.extend(procfs::own_children());
        }
        Ok(keeper)
    }

    fn with(info: KeeperInfo, held: BTreeMap<Held, OwnedFd>) -> io::Result<Self> {
        let signals = Signals::take_over()?;
        own::become_subreaper()?;
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&poller, &signals, EventData::new_u64(SIGNALS_TOKEN), EventFlags::IN)?;
        let alarm = clock::alarm()?;
        epoll::add(&poller, &alarm, EventData::new_u64(fence::TOKEN), EventFlags::IN)?;
        Ok(Self {
            runs: Runs::new(info.identity.token()),
            terminal: info.wrapper.then(Terminal::on_stdin).flatten(),
            info,
            held,
            post: Post::Vacant { until: Duration::ZERO, failures: 0 },
            after_exit: None,
            undelivered: Vec::new(),
            systemd: Systemd::from_environment(),
            signals,
            alarm,
            poller,
        })
    }

    pub fn held(&self) -> &BTreeMap<Held, OwnedFd> {
        &self.held
    }

    pub fn run(mut self) -> Role {
        // After an upgrade, children may have died whose SIGCHLD is gone.
        self.reap();
        self.enforce_fences();
        let mut events = Vec::with_capacity(64);
        loop {
            let now = clock::monotonic();
            self.runs.check_due(now);
            if let Some(role) = self.fill_post(now) {
                return role;
            }
            let deadlines = [self.tend_post(now), self.runs.deadline(), self.systemd.feed_watchdog(now)];
            self.runs.close_empty_pipes();
            let sleep = deadlines.into_iter().flatten().min().map(|due| due.saturating_sub(now));
            let timeout = sleep.and_then(|sleep| sleep.try_into().ok());
            // It fails only when interrupted, as it is by a debugger or after a suspend.
            let _ = epoll::wait(&self.poller, rustix::buffer::spare_capacity(&mut events), timeout.as_ref());
            for event in events.drain(..) {
                match event.data.u64() {
                    SIGNALS_TOKEN => self.receive_signals(),
                    link::TOKEN => _ = self.serve(),
                    fence::TOKEN => self.enforce_fences(),
                    pid => _ = self.runs.launched(pid as Pid),
                }
            }
        }
    }

    /// Reads from the controller once, and does what it asks. Returns whether there may be more.
    fn serve(&mut self) -> bool {
        let more = self.post.link().is_some_and(|link| link.fill(self.poller.as_fd()));
        while let Some((request, fds)) = self.post.link().and_then(|link| link.take()) {
            self.obey(request, fds);
        }
        more
    }

    fn obey(&mut self, request: Request, mut fds: Vec<OwnedFd>) {
        match request {
            Request::Spawn(spawn, names) => {
                let has_fence = spawn.fence.is_some();
                self.runs.spawn(*spawn, &names, fds, self.poller.as_fd());
                if has_fence {
                    self.enforce_fences();
                }
            }
            Request::Renew { slot, fence } => self.renew(&slot, fence),
            Request::Stop { id, signal, group, deadline } => {
                let now = clock::monotonic();
                self.runs.stop(&id, StopPlan { signal, group, grace: deadline.saturating_sub(now) }, deadline);
                if self.info.shutting_down {
                    self.systemd.extend_stop(deadline, now);
                }
            }
            Request::Signal { id, signal } => self.runs.child(&id).into_iter().for_each(|child| child.signal(signal)),
            Request::Acknowledge(id) => self.runs.acknowledge(&id),
            Request::Forget(slot) => self.runs.ledger.forget(&slot),
            Request::Hold(key) => match fds.pop() {
                Some(fd) => drop(self.held.insert(key, fd)),
                None => drop(self.held.remove(&key)),
            },
            Request::Ready => {
                self.post.link().into_iter().for_each(|link| link.was_ready = true);
                if !self.info.shutting_down {
                    self.systemd.notify("READY=1");
                }
            }
            Request::Reloading => self.systemd.reloading(),
            Request::Stopping => self.begin_shutdown(),
            Request::ExtendShutdown(deadline) => self.systemd.extend_stop(deadline, clock::monotonic()),
            Request::AfterExit(after_exit) => self.after_exit = Some(after_exit),
            Request::Ping => self.runs.reports.push(Report::Pong),
            Request::Pong => {}
        }
    }

    fn begin_shutdown(&mut self) {
        if !std::mem::replace(&mut self.info.shutting_down, true) {
            self.systemd.notify("STOPPING=1");
            if let Some(deadline) =
                self.runs.children.values().filter(|child| child.signalled).filter_map(|child| child.deadline).max()
            {
                self.systemd.extend_stop(deadline, clock::monotonic());
            }
        }
    }
}
