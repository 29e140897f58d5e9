//! `exec`: running a command as a process runs, and standing in for it until it ends.

mod relay;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, stderr, stdin, stdout};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::SendFlags;

use super::error::Error;
use crate::container::RuntimeMessage;
use crate::control::client::{self, Client};
use crate::control::exec::{End, ExecItem, ExecRequest, Stdio, receive_with};
use crate::control::{Failure, Reply, Request};
use crate::safe_path::FileId;
use crate::sys::describe;
use crate::sys::process::signal::Signals;
use crate::sys::stdio::pty::Size;
use relay::Relay;

const SIGNALS: [i32; 7] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2, libc::SIGWINCH];

struct Connection {
    socket: UnixStream,
    unread: Vec<u8>,
    fds: Vec<OwnedFd>,
}

/// Returns the command's exit status.
pub fn exec(client: &Client, name: String, command: Vec<String>) -> Result<i32, Error> {
    let socket = client.open(&Request::Exec(ExecRequest { name, command, stdio: wanted_stdio() }))?;
    let mut connection = Connection { socket, unread: Vec::new(), fds: Vec::new() };
    let (names, has_secrets) = loop {
        match connection.take()? {
            Some(ExecItem::Streams { ends, has_secrets }) => break (ends, has_secrets),
            Some(ExecItem::Started | ExecItem::Exited(_) | ExecItem::RuntimeFailed) | None => connection.fill()?,
        }
    };
    if names.len() != connection.fds.len() {
        return Err(cannot_relay(rustix::io::Errno::MFILE.into()));
    }
    let mut ends: BTreeMap<End, OwnedFd> = names.into_iter().zip(connection.fds.drain(..)).collect();
    let signals = Signals::catch(&SIGNALS).map_err(cannot_relay)?;

    let mut relay = None;
    let result = loop {
        match connection.take() {
            Ok(Some(item @ (ExecItem::Started | ExecItem::Exited(_)))) => {
                if relay.is_none() {
                    relay = Some(Relay::start(std::mem::take(&mut ends)).map_err(cannot_relay)?);
                }
                if let ExecItem::Exited(status) = item {
                    break Ok(status);
                }
            }
            Ok(Some(ExecItem::RuntimeFailed)) => break Err(runtime_failure(&ends, has_secrets).into()),
            Ok(Some(ExecItem::Streams { .. })) => {}
            Ok(None) => match (next_signal(&signals, connection.socket.as_fd()), &relay) {
                (None, _) if connection.fill().is_ok() => {}
                (None, _) => break Err(Failure::new("the daemon has ended, and the command with it").into()),
                (Some(libc::SIGWINCH), relay) => relay.iter().for_each(Relay::resize),
                // There is no command to signal yet, and hanging up keeps it from going on.
                (Some(signal), None) => break Ok(128 + signal),
                (Some(signal), Some(_)) => connection.forward(signal),
            },
            Err(error) => break Err(error.into()),
        }
    };
    let Some(mut relay) = relay else { return result };
    // Whoever reads our output may be slow, and a signal has nobody else to go to by now.
    while let Some(signal) = next_signal(&signals, relay.drain()) {
        if signal != libc::SIGWINCH {
            return Ok(128 + signal);
        }
    }
    relay.finish().map_err(cannot_relay)?;
    result
}

fn wanted_stdio() -> Stdio {
    if stdin().is_terminal() && stdout().is_terminal() && stderr().is_terminal() {
        Stdio::Terminal { size: Size::of(stdin().as_fd()).unwrap_or_default(), term: std::env::var("TERM").ok() }
    } else if FileId::of(rustix::stdio::stdout()) == FileId::of(rustix::stdio::stderr()) {
        Stdio::SharedOutput
    } else {
        Stdio::Pipes
    }
}

/// Waits for a signal. Returns none once `other` can be read.
fn next_signal(signals: &Signals, other: BorrowedFd<'_>) -> Option<i32> {
    loop {
        let mut both = [PollFd::new(&other, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        let _ = poll(&mut both, None);
        if !both[0].revents().is_empty() {
            return None;
        }
        if let Some(received) = signals.receive() {
            return Some(received.signal);
        }
    }
}

fn runtime_failure(ends: &BTreeMap<End, OwnedFd>, has_secrets: bool) -> Failure {
    // Once crun has made a terminal, it writes its errors there.
    let terminal = ends.get(&End::ConsoleSocket).and_then(relay::receive_master);
    let stderr = ends.get(&End::Stderr).or(ends.get(&End::Stdout));
    let said: String = stderr.into_iter().chain(&terminal).map(relay::read_waiting).collect();
    let message = RuntimeMessage(said.trim());
    let text = match message.0 {
        "" => "the container runtime failed".to_owned(),
        _ if has_secrets => message.summary(),
        text => format!("cannot start the command: {}", text.trim_start_matches("error: ")),
    };
    Failure { status: message.shell_status().unwrap_or(1), message: text }
}

fn cannot_relay(error: io::Error) -> Error {
    Failure::new(format!("cannot pass on the command's input and output: {}", describe(&error))).into()
}

impl Connection {
    fn fill(&mut self) -> Result<(), client::Error> {
        Ok(receive_with(self.socket.as_fd(), &mut self.unread, &mut self.fds)?)
    }

    /// The next item that has been read whole.
    fn take(&mut self) -> Result<Option<ExecItem>, client::Error> {
        while let Some(end) = memchr::memchr(b'\n', &self.unread) {
            let line: Vec<u8> = self.unread.drain(..=end).collect();
            match serde_json::from_slice(&line).map_err(io::Error::from)? {
                Reply::Item(item) => return Ok(Some(item)),
                Reply::Failed(failure) => return Err(failure.into()),
                Reply::Progress(_) | Reply::Warning(_) | Reply::Done => {}
            }
        }
        Ok(None)
    }

    fn forward(&self, signal: i32) {
        // A daemon that has gone is noticed by reading.
        let _ = rustix::net::send(&self.socket, &[signal as u8], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }
}
