//! The socket on which a run speaks sd_notify.

use std::cell::Cell;
use std::time::Duration;

use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::stopwatch::Stopwatch;
use crate::controller::keeper::KeeperClient;
use crate::controller::launch::RunInfo;
use crate::controller::sender::EventSender;
use crate::keeper::protocol::{Request, RunId};
use crate::policy::CheckResult;
use crate::sys::clock;

/// No more than this many messages are read in each window. A run that sends more waits, and the controller does not.
const MESSAGES_PER_WINDOW: usize = 50;
const WINDOW: Duration = Duration::from_millis(50);
/// A full socket is read within this time.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(1);
/// One `EXTEND_TIMEOUT_USEC` gets no more time than this.
const LONGEST_EXTENSION: Duration = Duration::from_secs(7 * 86_400);

/// The run that speaks, and where its messages go.
#[derive(Clone, Copy)]
pub struct Speaker<'a> {
    pub run: &'a RunInfo,
    pub keeper: &'a KeeperClient,
    pub events: &'a EventSender,
}

pub struct NotifySocket {
    socket: UnixDatagram,
    watchdog_fed: Notify,
    /// Nothing is read while a message is being stored, and a slow disk is not the run's fault.
    is_storing: Cell<bool>,
}

impl NotifySocket {
    pub fn new(socket: UnixDatagram) -> Self {
        Self { socket, watchdog_fed: Notify::new(), is_storing: Cell::new(false) }
    }

    pub async fn listen(&self, speaker: Speaker<'_>, report: impl Fn(CheckResult)) {
        let mut buffer = vec![0; 4096];
        loop {
            let window_ends = Instant::now() + WINDOW;
            for _ in 0..MESSAGES_PER_WINDOW {
                // A message stays in the socket until what it said is stored, since `READY=1` is only ever sent once.
                let peek = || Ok(rustix::net::recv(&self.socket, &mut buffer[..], RecvFlags::PEEK)?.0);
                let Ok(length) = self.socket.async_io(Interest::READABLE, peek).await else { return };
                let message = String::from_utf8_lossy(&buffer[..length]).into_owned();
                // The main process changes first, so that whoever waits for `READY=1` finds the new one.
                let is_costly = self.hear_main_pid(&message, speaker).await;
                self.hear(&message, speaker, &report).await;
                let _ = rustix::net::recv(&self.socket, &mut buffer[..], RecvFlags::DONTWAIT);
                if is_costly {
                    break;
                }
            }
            sleep_until(window_ends).await;
        }
    }

    pub fn has_unread(&self) -> bool {
        rustix::io::ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0)
    }

    /// Returns whether the keeper was asked, which may have had it search `/proc`.
    async fn hear_main_pid(&self, message: &str, Speaker { run, keeper, events }: Speaker<'_>) -> bool {
        let Some(pid) = value(message, "MAINPID=").and_then(|pid| pid.trim().parse().ok()) else { return false };
        if run.spec.exec.container.is_some() {
            // Many programs name themselves with each `READY=1`, which changes nothing.
            if pid != 1 {
                events.warn(&run.name, "MAINPID is ignored: a container ends with its first process".to_owned());
            }
            return false;
        }
        keeper.send(Request::NameMain { id: RunId::of_process(&run.name, run.run), pid: Some(pid), after: None });
        self.await_stored(keeper.ping()).await;
        true
    }

    async fn await_stored(&self, stored: impl Future<Output = ()>) {
        self.is_storing.set(true);
        stored.await;
        self.is_storing.set(false);
    }

    /// A line that a message repeats is acted on once.
    async fn hear(&self, message: &str, Speaker { run, keeper, events }: Speaker<'_>, report: impl Fn(CheckResult)) {
        let says = |wanted: &str| message.contains(wanted) && message.lines().any(|line| line == wanted);
        if let Some(status) = value(message, "STATUS=") {
            report(CheckResult::Status(status.to_owned()));
        }
        if says("WATCHDOG=1") {
            self.watchdog_fed.notify_one();
        }
        if let Some(micros) = value(message, "EXTEND_TIMEOUT_USEC=").and_then(|micros| micros.trim().parse().ok()) {
            let more = Duration::from_micros(micros).min(LONGEST_EXTENSION);
            // The keeper's SIGKILL would not wait for the disk.
            let (id, deadline) = (RunId::of_process(&run.name, run.run), clock::monotonic() + more);
            keeper.send(Request::ExtendGrace { id, deadline });
            report(CheckResult::ExtendTimeout(more));
            self.await_stored(events.committed()).await;
        }
        if says("READY=1") {
            report(CheckResult::Ready);
            self.await_stored(events.committed()).await;
        }
        if says("WATCHDOG=trigger") {
            report(CheckResult::WatchdogMissed);
        }
    }

    /// Returns once the run has been silent for longer than its watchdog allows.
    pub async fn watchdog_missed(&self, limit: Duration) {
        let is_fed_within =
            async |limit| Stopwatch::default().timeout(limit, self.watchdog_fed.notified()).await.is_some();
        // If the controller has stalled, the run's messages are waiting in the socket.
        while is_fed_within(limit).await
            || (self.has_unread() && is_fed_within(BACKLOG_PATIENCE).await)
            || self.is_storing.get()
        {}
    }
}

fn value<'a>(message: &'a str, prefix: &str) -> Option<&'a str> {
    message.lines().rev().find_map(|line| line.strip_prefix(prefix))
}
