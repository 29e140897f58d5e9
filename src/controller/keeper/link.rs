//! Sending the clients' requests to the keeper, and reading its reports. Those about helpers and pings end here.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{oneshot, watch};

use super::client::{KeeperClient, Queued};
use crate::keeper::protocol::{AfterExit, Progress, Report, Request, RunEnd, RunId, RunState, Slot};
use crate::spec::Name;
use crate::sys::channel::Channel;

pub struct KeeperLink {
    channel: Channel,
    /// The runtime only says when this copy of the socket is ready, and the channel does the reading and writing.
    socket: UnixStream,
    queue: UnboundedReceiver<Queued>,
    helpers: BTreeMap<Slot, LatestHelper>,
    pings: VecDeque<oneshot::Sender<()>>,
}

struct LatestHelper {
    run: u64,
    end: watch::Sender<Option<(RunEnd, Duration)>>,
    progress: watch::Sender<Progress>,
    /// An earlier controller's helper has its output here until someone asks for it.
    output: Option<OwnedFd>,
}

impl LatestHelper {
    fn new(run: u64, output: Option<OwnedFd>) -> Self {
        Self { run, end: watch::Sender::new(None), progress: watch::Sender::new(Progress::Spawning), output }
    }
}

impl KeeperLink {
    pub fn new(channel: Channel) -> io::Result<(Self, KeeperClient)> {
        let socket = UnixStream::from_std(channel.as_fd().try_clone_to_owned()?.into())?;
        let (client, queue) = KeeperClient::new();
        Ok((Self { channel, socket, queue, helpers: BTreeMap::new(), pings: VecDeque::new() }, client))
    }

    /// Sends all that has been asked for. Returns false if the keeper is behind, and some of it has to wait.
    pub fn flush(&mut self) -> bool {
        while let Ok(queued) = self.queue.try_recv() {
            self.accept(queued);
        }
        self.channel.flush().is_ok()
    }

    /// Waits until there is something to flush or to hear, and returns any reports. An error means that the keeper is
    /// dead. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> io::Result<Vec<Report>> {
        let is_backed_up = self.channel.backlog() > 0;
        let interest = if is_backed_up { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        let ready = tokio::select! {
            ready = self.socket.ready(interest) => ready?,
            Some(queued) = self.queue.recv() => {
                self.accept(queued);
                return Ok(Vec::new());
            }
        };
        if ready.is_writable() {
            // A keeper that is dead is noticed by reading.
            let _ = self.socket.try_io(Interest::WRITABLE, || self.channel.flush());
        }
        match self.socket.try_io(Interest::READABLE, || self.channel.fill()) {
            Ok(()) => self.take_reports(),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// Picks up an earlier controller's helper. It has a deadline of its own, in case nobody asks for it again.
    pub fn inherit_helper(&mut self, id: RunId, state: &RunState, output: Option<OwnedFd>) {
        self.helpers.insert(id.slot.clone(), LatestHelper::new(id.run, output));
        self.hear_of_helper(id, state);
    }

    /// Lets the run numbers of a process and of its helpers start again. Returns the helpers' slots.
    pub fn forget(&mut self, name: &Name) -> Vec<Slot> {
        self.flush();
        let from_first = self.helpers.range(Slot::helper(Some(name), "")..).map(|(slot, _)| slot);
        let slots: Vec<Slot> = from_first.take_while(|slot| slot.process() == Some(name)).cloned().collect();
        for slot in slots.iter().cloned().chain([Slot::Process(name.clone())]) {
            self.helpers.remove(&slot);
            self.channel.send(&Request::Forget(slot), Vec::new());
        }
        slots
    }

    /// Sends the controller's last request, and waits until that has left.
    pub fn close(mut self, after_exit: AfterExit) {
        self.flush();
        self.channel.send(&Request::AfterExit(after_exit), Vec::new());
        while self.channel.flush().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            let _ = poll(&mut [PollFd::new(&self.channel, PollFlags::OUT)], None);
        }
    }

    fn accept(&mut self, queued: Queued) {
        // A reply fails only if the task that asked has been dropped, which cleans up after itself.
        match queued {
            Queued::Request(request, fds) => self.channel.send(&request, fds),
            Queued::Ping(reply) => {
                self.pings.push_back(reply);
                self.channel.send(&Request::Ping, Vec::new());
            }
            Queued::Expect(id) => {
                self.helpers.insert(id.slot, LatestHelper::new(id.run, None));
            }
            Queued::Watch(id, reply) => {
                let _ = reply.send(self.helpers.get(&id.slot).map(|latest| latest.progress.subscribe()));
            }
            Queued::Forget(slot) => {
                self.helpers.remove(&slot);
                self.channel.send(&Request::Forget(slot), Vec::new());
            }
            Queued::Predecessor(id, reply) => {
                let other = self.helpers.get(&id.slot).filter(|latest| latest.run != id.run);
                let _ = reply.send(other.map(|latest| latest.end.subscribe()));
            }
            Queued::KillAll(first, reply) => {
                let (prefix, mut ends) = (first.to_string(), Vec::new());
                let alike = self.helpers.range(first..).take_while(|(slot, _)| slot.to_string().starts_with(&prefix));
                for (slot, latest) in alike {
                    let (id, signal) = (RunId { slot: slot.clone(), run: latest.run }, libc::SIGKILL);
                    self.channel.send(&Request::Stop { id, signal, group: true, deadline: Duration::ZERO }, Vec::new());
                    ends.push(latest.end.subscribe());
                }
                let _ = reply.send(ends);
            }
            Queued::Helper { spawn, descriptors, output, reply } => {
                if let Some(same) = self.helpers.get_mut(&spawn.id.slot).filter(|latest| latest.run == spawn.id.run) {
                    let _ = reply.send((same.end.subscribe(), same.output.take()));
                    return;
                }
                // The keeper knows nothing of a run that failed in `pre_start`, so its number comes again if it was never stored.
                if self.helpers.get(&spawn.id.slot).is_some_and(|latest| latest.run > spawn.id.run) {
                    self.channel.send(&Request::Forget(spawn.id.slot.clone()), Vec::new());
                }
                let latest = LatestHelper::new(spawn.id.run, None);
                let ended = latest.end.subscribe();
                self.helpers.insert(spawn.id.slot.clone(), latest);
                let (request, fds) = Request::spawn(spawn, descriptors);
                self.channel.send(&request, fds);
                let _ = reply.send((ended, Some(output)));
            }
        }
    }

    fn take_reports(&mut self) -> io::Result<Vec<Report>> {
        let mut reports = Vec::new();
        while let Some((report, _)) = self.channel.take()? {
            match report {
                Report::Run(id @ RunId { slot: Slot::Helper { .. }, .. }, state) => self.hear_of_helper(id, &state),
                Report::Ping => self.channel.send(&Request::Pong, Vec::new()),
                Report::Pong => {
                    if let Some(ping) = self.pings.pop_front() {
                        let _ = ping.send(());
                    }
                }
                Report::Run(..)
                | Report::GrantUsed(_)
                | Report::GrantsRevoked
                | Report::Shutdown
                | Report::Signal(_)
                | Report::Orphan { .. }
                | Report::Reaped { .. }
                | Report::LeftProcesses(_) => reports.push(report),
            }
        }
        Ok(reports)
    }

    fn hear_of_helper(&mut self, id: RunId, state: &RunState) {
        let latest = self.helpers.get(&id.slot).filter(|latest| latest.run == id.run);
        if let Some(latest) = latest {
            latest.progress.send_replace(state.progress.clone());
        }
        let Progress::Ended { at, end } = state.progress else { return };
        if let Some(latest) = latest {
            latest.end.send_replace(Some((end, at - state.started)));
        }
        self.channel.send(&Request::Acknowledge(id), Vec::new());
    }
}
