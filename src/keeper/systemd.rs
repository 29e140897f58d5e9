//! Telling systemd how the daemon is, if systemd is listening.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use crate::sys::clock;
use crate::sys::process::own;

/// The margin leaves time for a tree to die after its grace period, and for the last commit.
const STOP_MARGIN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Systemd {
    socket: Option<NotifySocket>,
    watchdog: Option<Watchdog>,
    extended_to: Duration,
}

struct NotifySocket {
    socket: UnixDatagram,
    address: SocketAddr,
}

#[derive(Clone, Copy)]
struct Watchdog {
    interval: Duration,
    due: Duration,
}

impl Systemd {
    pub fn from_environment() -> Self {
        let Some(socket) = connect() else { return Self::default() };
        let is_ours = env::var("WATCHDOG_PID").map_or(true, |pid| pid.parse() == Ok(own::pid()));
        let timeout = env::var("WATCHDOG_USEC")
            .ok()
            .and_then(|micros| micros.parse().ok())
            .filter(|micros| is_ours && *micros > 0);
        let watchdog =
            timeout.map(|micros| Watchdog { interval: Duration::from_micros(micros) / 2, due: Duration::ZERO });
        Self { socket: Some(socket), watchdog, ..Self::default() }
    }

    pub fn notify(&self, message: &str) {
        if let Some(NotifySocket { socket, address }) = &self.socket {
            // There is nobody to tell if systemd cannot be told.
            let _ = socket.send_to_addr(message.as_bytes(), address);
        }
    }

    pub fn reloading(&self) {
        self.notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", clock::monotonic().as_micros()));
    }

    /// Keeps systemd from killing us before a grace period that ends at `deadline` is over.
    pub fn extend_stop(&mut self, deadline: Duration, now: Duration) {
        if deadline > self.extended_to {
            self.extended_to = deadline + Duration::from_secs(1);
            self.notify(&format!("EXTEND_TIMEOUT_USEC={}", (deadline.saturating_sub(now) + STOP_MARGIN).as_micros()));
        }
    }

    /// Sends a keep-alive if one is due. Returns when the next is.
    pub fn feed_watchdog(&mut self, now: Duration) -> Option<Duration> {
        let Watchdog { interval, due } = self.watchdog?;
        if now >= due {
            self.watchdog = Some(Watchdog { interval, due: now + interval });
            self.notify("WATCHDOG=1");
        }
        self.watchdog.map(|watchdog| watchdog.due)
    }
}

fn connect() -> Option<NotifySocket> {
    let path = env::var_os("NOTIFY_SOCKET")?;
    let address = match path.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&path),
    };
    let socket = UnixDatagram::unbound().ok()?;
    socket.set_nonblocking(true).ok()?;
    Some(NotifySocket { socket, address: address.ok()? })
}
