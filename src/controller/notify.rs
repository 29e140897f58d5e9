//! The socket on which a run speaks sd_notify.

use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::net::RecvFlags;
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::Notify;

use super::Daemon;
use super::duties::Subject;
use crate::policy::Finding;

pub struct Inbox {
    socket: UnixDatagram,
    fed: Notify,
}

impl Inbox {
    pub fn new(socket: OwnedFd) -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self { socket: UnixDatagram::from_std(socket.into())?, fed: Notify::new() }))
    }
}

impl Daemon {
    fn inbox(&self, subject: &Subject) -> Option<Rc<Inbox>> {
        self.with(|controller| controller.inboxes.get(&subject.name).cloned())
    }

    pub(super) async fn listen(&self, subject: &Subject) {
        let Some(inbox) = self.inbox(subject) else { return };
        let mut buffer = vec![0; 4096];
        loop {
            // A message stays in the socket until what it said is stored, since `READY=1` is only ever sent once.
            let peek = || Ok(rustix::net::recv(&inbox.socket, &mut buffer[..], RecvFlags::PEEK)?.0);
            let Ok(length) = inbox.socket.async_io(Interest::READABLE, peek).await else { return };
            for line in String::from_utf8_lossy(&buffer[..length]).lines() {
                match line.split_once('=') {
                    Some(("READY", "1")) => {
                        self.report(subject, Finding::Ready);
                        self.stored().await;
                    }
                    Some(("WATCHDOG", "1")) => inbox.fed.notify_one(),
                    Some(("WATCHDOG", "trigger")) => self.report(subject, Finding::WatchdogMissed),
                    Some(("STATUS", status)) => self.report(subject, Finding::Status(status.to_owned())),
                    _ => {}
                }
            }
            let _ = rustix::net::recv(&inbox.socket, &mut buffer[..], RecvFlags::DONTWAIT);
        }
    }

    pub(super) async fn time_watchdog(&self, subject: &Subject, limit: Duration) {
        let Some(inbox) = self.inbox(subject) else { return };
        // If we were the ones who stalled, its messages are waiting in the socket.
        let has_mail = || rustix::io::ioctl_fionread(&inbox.socket).is_ok_and(|bytes| bytes > 0);
        while tokio::time::timeout(limit, inbox.fed.notified()).await.is_ok() || has_mail() {}
        self.report(subject, Finding::WatchdogMissed);
    }
}
