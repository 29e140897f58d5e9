//! The daemon's own stdout and stderr, written by threads of their own, because nobody may be reading.

use std::os::fd::BorrowedFd;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::safe_path::FileId;

pub static STDOUT: StdioWriter = StdioWriter::new(rustix::stdio::stdout());
pub static STDERR: StdioWriter = StdioWriter::new(rustix::stdio::stderr());

const CAPACITY: usize = 512 << 10;
/// A reader that has taken nothing for this long is not waited for.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(1);
/// A pipe takes this much whole, so that lines stay whole when stdout and stderr are one pipe.
pub(super) const PIECE: usize = 4096;

pub struct StdioWriter {
    fd: BorrowedFd<'static>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

/// What becomes of lines for which the queue has no room.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    /// A reader that is merely slow is waited for.
    Wait,
    Drop,
}

struct Queue {
    bytes: Vec<u8>,
    /// This many of the bytes could not have waited. They have room of their own, so that no workload crowds them out.
    urgent: usize,
    has_thread: bool,
    /// The write that is under way began at this time.
    writing_since: Option<Instant>,
    /// The last write failed.
    broken: bool,
}

impl StdioWriter {
    const fn new(fd: BorrowedFd<'static>) -> Self {
        let queue = Queue { bytes: Vec::new(), urgent: 0, has_thread: false, writing_since: None, broken: false };
        Self { fd, queue: Mutex::new(queue), changed: Condvar::new() }
    }

    /// Where stdout and stderr are one file they have one writer, or else a line could land inside a long one.
    fn shared(&'static self) -> &'static Self {
        static ARE_ONE_FILE: LazyLock<bool> = LazyLock::new(|| FileId::of(STDOUT.fd) == FileId::of(STDERR.fd));
        if *ARE_ONE_FILE { &STDOUT } else { self }
    }

    /// Queues whole lines, and returns false if they are lost.
    pub fn offer(&'static self, lines: &[u8], when_full: WhenFull) -> bool {
        self.shared().enqueue(lines, when_full)
    }

    fn enqueue(&'static self, lines: &[u8], when_full: WhenFull) -> bool {
        let is_full = |queue: &Queue| {
            let used =
                if when_full == WhenFull::Drop { queue.urgent.min(queue.bytes.len()) } else { queue.bytes.len() };
            used > 0 && used + lines.len() > CAPACITY
        };
        let mut queue = self.wait_while(|queue| when_full == WhenFull::Wait && is_full(queue));
        queue.has_thread =
            queue.has_thread || thread::Builder::new().name("stdio".to_owned()).spawn(|| self.write_forever()).is_ok();
        if is_full(&queue) {
            return false;
        }
        if when_full == WhenFull::Drop {
            queue.urgent += lines.len();
        }
        queue.bytes.extend_from_slice(lines);
        self.changed.notify_all();
        if !queue.has_thread {
            self.write_without_thread(&mut queue, Duration::ZERO);
        }
        !queue.broken
    }

    /// Waits until all is written, or the reader is stuck.
    pub fn drain(&'static self) {
        let writer = self.shared();
        let mut queue = writer.wait_while(|queue| !queue.bytes.is_empty() || queue.writing_since.is_some());
        if !queue.has_thread {
            writer.write_without_thread(&mut queue, STUCK_AFTER);
        }
    }

    /// The very error that no thread can be made has to be heard. What the reader has no room for stays in the queue.
    fn write_without_thread(&self, queue: &mut Queue, patience: Duration) {
        let patience = Timespec::try_from(patience).unwrap_or_default();
        while !queue.bytes.is_empty() && poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], Some(&patience)) != Ok(0) {
            let written = rustix::io::write(self.fd, first_piece(&queue.bytes));
            if matches!(written, Err(Errno::AGAIN | Errno::INTR)) {
                return;
            }
            queue.broken = written.is_err();
            queue.bytes.drain(..written.unwrap_or(queue.bytes.len()));
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, busy: impl Fn(&Queue) -> bool) -> MutexGuard<'_, Queue> {
        let mut queue = self.lock();
        while busy(&queue) && queue.has_thread && queue.writing_since.is_none_or(|since| since.elapsed() < STUCK_AFTER)
        {
            (queue, _) = self.changed.wait_timeout(queue, STUCK_AFTER / 10).unwrap_or_else(PoisonError::into_inner);
        }
        queue
    }

    fn write_forever(&self) {
        loop {
            let mut queue = self.lock();
            queue.writing_since = None;
            self.changed.notify_all();
            queue =
                self.changed.wait_while(queue, |queue| queue.bytes.is_empty()).unwrap_or_else(PoisonError::into_inner);
            let bytes = std::mem::take(&mut queue.bytes);
            queue.urgent = 0;
            queue.writing_since = Some(Instant::now());
            drop(queue);
            self.changed.notify_all();
            let broken = self.write(&bytes).is_err();
            self.lock().broken = broken;
        }
    }

    fn write(&self, mut bytes: &[u8]) -> Result<(), Errno> {
        while !bytes.is_empty() {
            match rustix::io::write(self.fd, first_piece(bytes)) {
                Ok(written) => {
                    bytes = &bytes[written..];
                    self.lock().writing_since = Some(Instant::now());
                }
                // A workload that inherited the stream may have made it non-blocking.
                Err(Errno::AGAIN | Errno::INTR) => {
                    let _ = poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Returns as many whole lines as a pipe takes in one piece, or else a part of one.
pub(super) fn first_piece(bytes: &[u8]) -> &[u8] {
    let piece = &bytes[..bytes.len().min(PIECE)];
    memchr::memrchr(b'\n', piece).map_or(piece, |newline| &piece[..=newline])
}
