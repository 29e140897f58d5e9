//! What `dacapo exec` and the daemon say to each other.
//!
//! The first reply comes with the client's ends of the command's streams. From then on, each byte that the client sends is
//! a signal for the command, and closing the connection ends the command.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use crate::sys::stdio::pty::Size;

const MOST_FDS: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecRequest {
    pub name: String,
    pub command: Vec<String>,
    pub stdio: Stdio,
}

/// The streams that the client wants the command to have.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stdio {
    Pipes,
    /// One pipe is both stdout and stderr, which keeps the order that `2>&1` asks for.
    SharedOutput,
    Terminal {
        size: Size,
        term: Option<String>,
    },
}

/// What a descriptor that the client is sent is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Stdin,
    Stdout,
    Stderr,
    /// The master of the command's terminal.
    Terminal,
    /// The runtime connects to this listening socket, and sends the master of a terminal in the container.
    ConsoleSocket,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecItem {
    /// `ends` names the descriptors that come with the reply, in their order.
    Streams { ends: Vec<End>, has_secrets: bool },
    /// Each controller says this once.
    Started,
    /// The status is as a shell would give it.
    Exited(i32),
    /// The runtime has said why on the command's stderr.
    RuntimeFailed,
}

/// Sends a few bytes with some descriptors, and does not wait for room.
pub fn send_with(socket: BorrowedFd<'_>, bytes: &[u8], fds: &[OwnedFd]) -> io::Result<()> {
    let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let sent = sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
    if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// Reads once, and adds to `bytes` and `fds` what has come. Fails with `UnexpectedEof` if the peer is gone.
pub fn receive_with(socket: BorrowedFd<'_>, bytes: &mut Vec<u8>, fds: &mut Vec<OwnedFd>) -> io::Result<()> {
    let mut buffer = [0; 4096];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FDS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let read = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut buffer)], &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            fds.extend(received);
        }
    }
    bytes.extend(&buffer[..read.bytes]);
    if read.bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}
