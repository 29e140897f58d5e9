//! The socket on which a run speaks sd_notify.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::Notify;

use crate::controller::sender::EventSender;
use crate::policy::CheckResult;

pub struct NotifySocket {
    socket: UnixDatagram,
    watchdog_fed: Notify,
}

impl NotifySocket {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self { socket: UnixDatagram::from_std(socket.into())?, watchdog_fed: Notify::new() })
    }

    pub async fn listen(&self, report: impl Fn(CheckResult), events: &EventSender) {
        let mut buffer = vec![0; 4096];
        loop {
            // A message stays in the socket until what it said is stored, since `READY=1` is only ever sent once.
            let peek = || Ok(rustix::net::recv(&self.socket, &mut buffer[..], RecvFlags::PEEK)?.0);
            let Ok(length) = self.socket.async_io(Interest::READABLE, peek).await else { return };
            for line in String::from_utf8_lossy(&buffer[..length]).lines() {
                match line.split_once('=') {
                    Some(("READY", "1")) => {
                        report(CheckResult::Ready);
                        events.committed().await;
                    }
                    Some(("WATCHDOG", "1")) => self.watchdog_fed.notify_one(),
                    Some(("WATCHDOG", "trigger")) => report(CheckResult::WatchdogMissed),
                    Some(("STATUS", status)) => report(CheckResult::Status(status.to_owned())),
                    Some(_) | None => {}
                }
            }
            let _ = rustix::net::recv(&self.socket, &mut buffer[..], RecvFlags::DONTWAIT);
        }
    }

    /// Returns once the run has been silent for longer than its watchdog allows.
    pub async fn watchdog_missed(&self, limit: Duration) {
        // If we were the ones who stalled, its messages are waiting in the socket.
        let has_unread = || rustix::io::ioctl_fionread(&self.socket).is_ok_and(|bytes| bytes > 0);
        while tokio::time::timeout(limit, self.watchdog_fed.notified()).await.is_ok() || has_unread() {}
    }
}
