//! A non-blocking stream of messages, each with any descriptors that go with it.
//!
//! A frame is a 4-byte length, a byte that says whether descriptors came with it, and the message in postcard.
//! Both ends are always one build, so the format has no version.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEADER: usize = 5;
const LARGEST_MESSAGE: usize = 32 << 20;
/// A spawn has the most: its streams, and up to 64 sockets.
const MOST_FDS: usize = 80;

pub struct Channel {
    socket: OwnedFd,
    outbox: VecDeque<Chunk>,
    inbox: Frames,
    /// Each frame that has yet to be taken, and that has descriptors, has a batch of them here.
    batches: VecDeque<Vec<OwnedFd>>,
}

/// Frames that have yet to be sent. The descriptors go with the first byte.
struct Chunk {
    bytes: Vec<u8>,
    fds: Vec<OwnedFd>,
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (left, right) = socketpair(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        let end = |socket| Self { socket, outbox: VecDeque::new(), inbox: Frames::default(), batches: VecDeque::new() };
        Ok((end(left), end(right)))
    }

    /// Queues a message for [`Self::flush`].
    pub fn send(&mut self, message: &impl Serialize, fds: Vec<OwnedFd>) {
        assert!(fds.len() <= MOST_FDS);
        let body = postcard::to_stdvec(message).expect("messages hold nothing that postcard cannot encode");
        let header = (body.len() as u32).to_le_bytes().into_iter().chain([u8::from(!fds.is_empty())]);
        match self.outbox.back_mut() {
            Some(Chunk { bytes, .. }) if fds.is_empty() => bytes.extend(header.chain(body)),
            Some(_) | None => self.outbox.push_back(Chunk { bytes: header.chain(body).collect(), fds }),
        }
    }

    /// How many writes are waiting.
    pub fn backlog(&self) -> usize {
        self.outbox.len()
    }

    /// Sends all that is queued, or fails with `WouldBlock`.
    pub fn flush(&mut self) -> io::Result<()> {
        while let Some(Chunk { bytes, fds }) = self.outbox.front_mut() {
            let borrowed: Vec<BorrowedFd<'_>> = fds.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FDS))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !borrowed.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&borrowed));
            }
            let sent = match sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
                // Too many descriptors are in flight; that eases as the peer reads.
                Err(Errno::TOOMANYREFS) => return Err(io::ErrorKind::WouldBlock.into()),
                result => result?,
            };
            fds.clear();
            bytes.drain(..sent);
            if bytes.is_empty() {
                self.outbox.pop_front();
            }
        }
        Ok(())
    }

    /// Reads once. Fails with `WouldBlock` if nothing has come, and `UnexpectedEof` if the peer is gone.
    pub fn fill(&mut self) -> io::Result<()> {
        let mut bytes = [0; 8192];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let read = recvmsg(&self.socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if read.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                fds.extend(received);
            }
        }
        // A read never spans two batches. When we are out of descriptors the batch comes empty, which keeps
        // the later ones matched to their frames.
        if read.flags.contains(ReturnFlags::CTRUNC) {
            self.batches.push_back(Vec::new());
        } else if !fds.is_empty() {
            self.batches.push_back(fds);
        }
        self.inbox.extend(&bytes[..read.bytes]);
        Ok(())
    }

    /// The next whole message that has been read.
    pub fn take<M: DeserializeOwned>(&mut self) -> io::Result<Option<(M, Vec<OwnedFd>)>> {
        Ok(self.inbox.take()?.map(|(message, has_fds)| {
            let fds = if has_fds { self.batches.pop_front() } else { None };
            (message, fds.unwrap_or_default())
        }))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for Channel {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

/// Cuts received bytes into messages.
#[derive(Default)]
pub struct Frames {
    bytes: Vec<u8>,
    taken: usize,
}

impl Frames {
    pub fn extend(&mut self, bytes: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.taken));
        self.bytes.extend_from_slice(bytes);
    }

    /// The next message, and whether descriptors came with it.
    pub fn take<M: DeserializeOwned>(&mut self) -> io::Result<Option<(M, bool)>> {
        let Some((&[a, b, c, d, has_fds], rest)) = self.bytes[self.taken..].split_first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        if length > LARGEST_MESSAGE {
            return Err(io::Error::new(io::ErrorKind::InvalidData, format!("a message claims {length} bytes")));
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        self.taken += HEADER + length;
        let message = postcard::from_bytes(body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
        Ok(Some((message, has_fds != 0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::files::memfd;

    #[test]
    fn descriptors_stay_with_their_messages_through_a_full_socket() {
        let (mut sender, mut receiver) = Channel::pair().unwrap();
        let sent: Vec<String> = (0..60).map(|n| n.to_string().repeat(n * 500 + 1)).collect();
        for (index, text) in sent.iter().enumerate() {
            let fds = (0..index % 3).map(|_| memfd::holding(text.as_bytes()).unwrap()).collect();
            sender.send(text, fds);
        }
        let mut received = 0;
        while received < sent.len() {
            let _ = sender.flush();
            receiver.fill().unwrap();
            while let Some((text, fds)) = receiver.take::<String>().unwrap() {
                assert_eq!((&text, fds.len()), (&sent[received], received % 3));
                assert!(fds.iter().all(|fd| memfd::read(fd.as_fd()).unwrap() == text.as_bytes()));
                received += 1;
            }
        }
    }
}
