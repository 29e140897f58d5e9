//! The keeper's event loop, and what it does for each request.

use std::os::fd::{AsFd, OwnedFd};

use rustix::event::epoll;

use super::controllers::Role;
use super::grants::Grant;
use super::link;
use super::protocol::{Report, Request, StopPlan};
use super::state::{FENCE_TOKEN, Keeper, SIGNALS_TOKEN, TERMINAL_TOKEN};
use crate::sys::{Pid, clock};

impl Keeper {
    /// Returns once in the keeper, and once in each controller that it forks.
    pub fn run(mut self) -> Role {
        // After an upgrade, children may have died whose SIGCHLD is gone.
        self.reap_all();
        self.enforce_fences();
        let mut events = Vec::with_capacity(64);
        loop {
            if self.reap_all_at.is_some_and(|due| due <= clock::monotonic()) {
                self.reap_all();
            }
            let now = clock::monotonic();
            for Grant { spawn, names, fds, .. } in self.runs.check_due(now) {
                self.runs.spawn(*spawn, &names, fds, self.poller.as_fd());
            }
            if let Some(role) = self.replace_controller(now) {
                return role;
            }
            let deadlines =
                [self.send_reports(now), self.runs.deadline(), self.reap_all_at, self.systemd.feed_watchdog(now)];
            self.runs.close_empty_pipes();
            let timeout = deadlines.into_iter().flatten().min().and_then(|due| due.saturating_sub(now).try_into().ok());
            // The wait fails only when interrupted, as it is by a debugger or after a suspend.
            let _ = epoll::wait(&self.poller, rustix::buffer::spare_capacity(&mut events), timeout.as_ref());
            for event in events.drain(..) {
                match event.data.u64() {
                    SIGNALS_TOKEN => self.receive_signals(),
                    FENCE_TOKEN => self.enforce_fences(),
                    TERMINAL_TOKEN => self.shut_down(),
                    link::TOKEN => {
                        self.read_requests();
                    }
                    pid => {
                        self.runs.check_exec(pid as Pid);
                        self.runs.check_watched(pid as Pid);
                    }
                }
            }
        }
    }

    /// Reads from the controller once, and does what it asks. Returns whether there may be more.
    pub(super) fn read_requests(&mut self) -> bool {
        let may_be_more = self.controller.link().is_some_and(|link| link.fill(self.poller.as_fd()));
        while let Some((request, fds)) = self.controller.link().and_then(|link| link.take()) {
            self.carry_out(request, fds);
        }
        may_be_more
    }

    fn carry_out(&mut self, request: Request, mut fds: Vec<OwnedFd>) {
        match request {
            Request::Spawn(spawn, names) => {
                let has_fence = spawn.fence.is_some();
                self.runs.spawn(*spawn, &names, fds, self.poller.as_fd());
                if has_fence {
                    self.enforce_fences();
                }
            }
            Request::Grant { .. } if self.info.shutting_down => {}
            Request::Grant { spawn, names, tmpdir } => self.runs.grant(Grant { spawn, names, fds, tmpdir }),
            Request::RevokeGrants => {
                self.runs.grants.revoke();
                self.runs.reports.push(Report::GrantsRevoked);
            }
            Request::Renew { slot, fence } => self.move_fence(&slot, fence),
            Request::Stop { id, signal, group, deadline } => {
                let now = clock::monotonic();
                self.runs.stop(&id, StopPlan { signal, group, grace: deadline.saturating_sub(now) }, deadline);
                if self.info.shutting_down {
                    self.systemd.extend_stop(deadline, now);
                }
            }
            Request::ExtendGrace { id, deadline } => {
                let now = clock::monotonic();
                if self.runs.extend_grace(&id, deadline, now) && self.info.shutting_down {
                    self.systemd.extend_stop(deadline, now);
                }
            }
            Request::NameMain { id, pid, after } => self.runs.name_main(&id, pid, after, self.poller.as_fd()),
            Request::Signal { id, signal } => {
                if let Some(child) = self.runs.child(&id) {
                    child.signal(signal);
                }
            }
            Request::SignalGroup { id, signal } => {
                if let Some(child) = self.runs.child(&id) {
                    child.signal_group(signal);
                }
            }
            Request::Acknowledge(id) => self.runs.acknowledge(&id),
            Request::ClosePipes(id) => self.runs.close_pipes(&id),
            Request::SignalHandled(signal) => {
                if let Some(oldest) = self.unhandled_signals.iter().position(|unhandled| *unhandled == signal) {
                    self.unhandled_signals.remove(oldest);
                }
            }
            Request::Forget(slot) => self.runs.forget(slot),
            Request::Hold(key) => self.hold(key, fds.pop()),
            Request::Ready => {
                if let Some(link) = self.controller.link() {
                    link.was_ready = true;
                }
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
}
