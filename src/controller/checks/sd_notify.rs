//! The socket on which a run speaks sd_notify.

use std::cell::Cell;
use std::time::Duration;

use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::stopwatch::Stopwatch;
use crate::controller::sender::EventSender;
use crate::policy::CheckResult;

/// No more than this many messages are read in each window. A run that sends more waits, and the controller does not.
const MESSAGES_PER_WINDOW: usize = 50;
const WINDOW: Duration = Duration::from_millis(50);
/// A full socket is read within this time.
const BACKLOG_PATIENCE: Duration = Duration::from_secs(1);

pub struct NotifySocket {
    socket: UnixDatagram,
    watchdog_fed: Notify,
    /// Nothing is read while `READY=1` is being stored, and a slow disk is not the run's fault.
    is_storing: Cell<bool>,
}

impl NotifySocket {
    pub fn new(socket: UnixDatagram) -> Self {
        Self { socket, watchdog_fed: Notify::new(), is_storing: Cell::new(false) }
    }

    pub async fn listen(&self, report: impl Fn(CheckResult), events: &EventSender) {
        let mut buffer = vec![0; 4096];
        loop {
            let window_ends = Instant::now() + WINDOW;
            for _ in 0..MESSAGES_PER_WINDOW {
                // A message stays in the socket until what it said is stored, since `READY=1` is only ever sent once.
                let peek = || Ok(rustix::net::recv(&self.socket, &mut buffer[..], RecvFlags::PEEK)?.0);
                let Ok(length) = self.socket.async_io(Interest::READABLE, peek).await else { return };
                self.hear(&String::from_utf8_lossy(&buffer[..length]), &report, events).await;
                let _ = rustix::net::recv(&self.socket, &mut buffer[..], RecvFlags::DONTWAIT);
            }
            sleep_until(window_ends).await;
        }
    }

    /// A line that a message repeats is acted on once.
    async fn hear(&self, message: &str, report: impl Fn(CheckResult), events: &EventSender) {
        let says = |wanted: &str| message.contains(wanted) && message.lines().any(|line| line == wanted);
        if let Some(status) = message.lines().rev().find_map(|line| line.strip_prefix("STATUS=")) {
            report(CheckResult::Status(status.to_owned()));
        }
        if says("WATCHDOG=1") {
            self.watchdog_fed.notify_one();
        }
        if says("READY=1") {
            report(CheckResult::Ready);
            self.is_storing.set(true);
            events.committed().await;
            self.is_storing.set(false);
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
        let has_unread = || rustix::io::ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0);
        while is_fed_within(limit).await
            || (has_unread() && is_fed_within(BACKLOG_PATIENCE).await)
            || self.is_storing.get()
        {}
    }
}
