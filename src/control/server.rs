//! The daemon's end of the control socket.

use std::io::{self, BufWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::fs::{AtFlags, Gid, Mode, chmodat, chownat};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::timeout;

use super::failure::Failure;
use super::protocol::{Progress, Reply, Request};
use super::socket::{SOCKET, with_socket_path};
use crate::sys::files::folder::OwnFolder;

const LARGEST_REQUEST: u64 = 2 << 20;
/// A client has this long to send its request, or to take a reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Replaces any socket that is there, so the caller must hold the state directory's lock.
pub fn listen(state_dir: &OwnFolder) -> io::Result<OwnedFd> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )?;
    state_dir.remove(SOCKET);
    with_socket_path(state_dir.path(), |path| Ok(rustix::net::bind(&socket, &SocketAddrUnix::new(path)?)?))?;
    // Nobody can connect before `listen`, so there is no moment at which the mode is too open.
    admit(state_dir, None)?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket)
}

/// Opens the socket to a group, or to nobody but our user and root.
pub fn admit(state_dir: &OwnFolder, group: Option<u32>) -> io::Result<()> {
    state_dir.check_entry(SOCKET)?;
    chownat(state_dir, SOCKET, None, group.map(Gid::from_raw), AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(chmodat(state_dir, SOCKET, Mode::from_raw_mode(if group.is_some() { 0o660 } else { 0o600 }), AtFlags::empty())?)
}

pub fn split(stream: UnixStream) -> (OwnedReadHalf, Replies) {
    let (reader, writer) = stream.into_split();
    (reader, Replies { writer, wants_progress: false })
}

/// Reads a connection's request.
pub async fn receive(reader: OwnedReadHalf) -> Result<(Request, Hangup), Failure> {
    let mut reader = BufReader::new(reader.take(LARGEST_REQUEST));
    let mut line = Vec::new();
    let Ok(Ok(_)) = timeout(CLIENT_TIMEOUT, reader.read_until(b'\n', &mut line)).await else {
        return Err(Failure::new(format!("the daemon got no request within {}s", CLIENT_TIMEOUT.as_secs())));
    };
    let request = serde_json::from_slice(&line).map_err(|error| {
        let help = "if this dacapo is newer than the daemon, run `dacapo upgrade`";
        let cause: String = error.to_string().chars().take(200).collect();
        Failure::usage(format!("the daemon cannot read the request: {cause}\nhelp: {help}"))
    })?;
    Ok((request, Hangup::new(reader.into_inner().into_inner())))
}

/// The reading half of a connection, which tells when the client has gone.
pub struct Hangup {
    reader: OwnedReadHalf,
}

impl Hangup {
    pub fn new(reader: OwnedReadHalf) -> Self {
        Self { reader }
    }

    /// Returns what the client sends after its request, and none once it has gone.
    pub async fn next_byte(&mut self) -> Option<u8> {
        self.reader.read_u8().await.ok()
    }

    /// Returns when the client has gone, or has sent more than its one request.
    pub async fn wait(mut self) {
        self.next_byte().await;
    }
}

/// The writing half of a connection.
pub struct Replies {
    writer: OwnedWriteHalf,
    pub wants_progress: bool,
}

impl AsFd for Replies {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.writer.as_ref().as_fd()
    }
}

impl Replies {
    /// The kernel says who has connected, so being let in by `daemon.control_group` is not enough.
    pub fn is_to_our_user_or_root(&self) -> bool {
        let ours = rustix::process::geteuid().as_raw();
        self.writer.as_ref().peer_cred().is_ok_and(|peer| peer.uid() == 0 || peer.uid() == ours)
    }

    pub fn peer_uid(&self) -> Option<u32> {
        Some(self.writer.as_ref().peer_cred().ok()?.uid())
    }

    /// Sends descriptors with an item. It must be the first reply, for which there is always room.
    pub fn item_with(&self, item: &impl Serialize, fds: &[OwnedFd]) -> io::Result<()> {
        let line = serde_json::to_string(&Reply::Item(item))? + "\n";
        super::exec::send_with(self.as_fd(), line.as_bytes(), fds)
    }

    pub async fn item(&mut self, item: &impl Serialize) -> Result<(), Failure> {
        self.send(&Reply::Item(item)).await
    }

    pub async fn progress(&mut self, progress: Progress) -> Result<(), Failure> {
        if self.wants_progress { self.send(&Reply::<()>::Progress(progress)).await } else { Ok(()) }
    }

    pub async fn warn(&mut self, warning: String) -> Result<(), Failure> {
        self.send(&Reply::<()>::Warning(warning)).await
    }

    pub async fn conclude(&mut self, result: Result<(), Failure>) {
        let _ = self.send(&result.map_or_else(Reply::<()>::Failed, |()| Reply::Done)).await;
    }

    /// Says why the connection is about to be closed, without waiting for a client that is not reading.
    pub fn refuse(&self, failure: Failure) {
        let line = serde_json::to_string(&Reply::<()>::Failed(failure)).unwrap_or_default() + "\n";
        let _ = rustix::net::send(self, line.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Gives up the connection without closing it.
    pub fn into_fd(self) -> io::Result<OwnedFd> {
        let fd = self.as_fd().try_clone_to_owned();
        self.writer.forget();
        fd
    }

    async fn send(&mut self, reply: &impl Serialize) -> Result<(), Failure> {
        let mut line = BufWriter::new(Backlog { socket: self.as_fd(), unsent: Vec::new() });
        let encoded = serde_json::to_writer(&mut line, reply);
        let (Backlog { mut unsent, .. }, buffered) = line.into_parts();
        encoded.map_err(|error| Failure::new(format!("cannot encode the reply: {error}")))?;
        unsent.extend(buffered.unwrap_or_default());
        unsent.push(b'\n');
        match timeout(CLIENT_TIMEOUT, self.writer.write_all(&unsent)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(_)) | Err(_) => Err(Failure::new("the client stopped reading")),
        }
    }
}

/// Sends what the socket takes at once and keeps the rest, so that a reply about all processes is seldom whole in memory.
struct Backlog<'a> {
    socket: BorrowedFd<'a>,
    unsent: Vec<u8>,
}

impl io::Write for Backlog<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.extend_from_slice(bytes);
        // A socket that has failed will fail again when the rest is sent, and that is reported.
        let sent = rustix::net::send(self.socket, &self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        self.unsent.drain(..sent.unwrap_or(0));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reply_that_is_larger_than_the_socket_arrives_whole() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let ((_reader, mut replies), numbers) = (split(ours), Vec::from_iter(0..200_000));
        let (mut client, mut line) = (BufReader::new(theirs), String::new());
        let (sent, _) = tokio::join!(replies.item(&numbers), client.read_line(&mut line));
        assert!(sent.is_ok());
        assert_eq!(line, serde_json::to_string(&Reply::Item(&numbers)).unwrap() + "\n");
    }
}
