//! Speaking to systemd's journal: the priorities of lines on stderr, and streams with an identifier of their own.

use std::os::fd::OwnedFd;
use std::sync::LazyLock;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType, connect, send, socket_with};

pub const STREAM_SOCKET: &str = "/run/systemd/journal/stdout";

/// The numbers are syslog's.
#[derive(Clone, Copy)]
pub enum Priority {
    Error = 3,
    Warning = 4,
    Info = 6,
    Debug = 7,
}

/// The variable is inherited through redirections, so it counts only if it names the stream that we really have.
pub fn is_stderr() -> bool {
    static IS_STDERR: LazyLock<bool> = LazyLock::new(|| {
        let stream = rustix::fs::fstat(std::io::stderr()).map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
        stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
    });
    *IS_STDERR
}

/// Makes whole lines ready for stderr. The journal reads a priority from the beginning of each.
pub fn with_priority(priority: Priority, lines: &str) -> String {
    if !is_stderr() {
        return lines.to_owned();
    }
    lines.lines().map(|line| format!("<{}>{line}\n", priority as u8)).collect()
}

/// Opens a stream whose lines become entries. It fails with `EAGAIN` if the journal takes no connection in time.
pub fn open_stream(identifier: &str, patience: Duration) -> rustix::io::Result<OwnedFd> {
    let waiting = if patience.is_zero() { SocketFlags::NONBLOCK } else { SocketFlags::empty() };
    let stream = socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC | waiting, None)?;
    set_socket_timeout(&stream, Timeout::Send, Some(patience).filter(|it| !it.is_zero()))?;
    let address = SocketAddrUnix::new(STREAM_SOCKET)?;
    rustix::io::retry_on_intr(|| connect(&stream, &address))?;
    // These are a unit's defaults: no unit is named, a line's `<N>` is its priority, and nothing more is forwarded.
    let header = format!("{identifier}\n\n{}\n1\n0\n0\n0\n", Priority::Info as u8);
    send(&stream, header.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    Ok(stream)
}
