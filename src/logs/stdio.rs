//! The daemon's own stdout and stderr, written by threads of their own, because nobody may be reading.

use std::os::fd::BorrowedFd;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

pub static STDOUT: StdioWriter = StdioWriter::new(rustix::stdio::stdout());
pub static STDERR: StdioWriter = StdioWriter::new(rustix::stdio::stderr());

const CAPACITY: usize = 512 << 10;
/// A reader that has taken nothing for this long is not waited for.
const STUCK_AFTER: Duration = Duration::from_secs(1);
/// The most that a pipe takes whole, so that lines stay whole when stdout and stderr are one pipe.
const PIECE: usize = 4096;

pub struct StdioWriter {
    fd: BorrowedFd<'static>,
    queue: Mutex<Queue>,
    changed: Condvar,
}

struct Queue {
    bytes: Vec<u8>,
    has_thread: bool,
    /// When the write that is under way began.
    writing_since: Option<Instant>,
    /// The last write failed.
    broken: bool,
}

impl StdioWriter {
    const fn new(fd: BorrowedFd<'static>) -> Self {
        let queue = Queue { bytes: Vec::new(), has_thread: false, writing_since: None, broken: false };
        Self { fd, queue: Mutex::new(queue), changed: Condvar::new() }
    }

    /// Queues whole lines, and returns false if they are lost. With `wait`, a reader that is merely slow is waited for.
    pub fn offer(&'static self, lines: &[u8], wait: bool) -> bool {
        let is_full = |queue: &Queue| !queue.bytes.is_empty() && queue.bytes.len() + lines.len() > CAPACITY;
        let mut queue = self.wait_while(|queue| wait && is_full(queue));
        queue.has_thread =
            queue.has_thread || thread::Builder::new().name("outlet".to_owned()).spawn(|| self.write_forever()).is_ok();
        if is_full(&queue) {
            return false;
        }
        queue.bytes.extend_from_slice(lines);
        self.changed.notify_all();
        !queue.broken
    }

    /// Waits until all is written, or the reader is stuck.
    pub fn drain(&self) {
        drop(self.wait_while(|queue| !queue.bytes.is_empty() || queue.writing_since.is_some()));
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
            queue.writing_since = Some(Instant::now());
            drop(queue);
            self.changed.notify_all();
            let broken = self.write(&bytes).is_err();
            self.lock().broken = broken;
        }
    }

    fn write(&self, mut bytes: &[u8]) -> Result<(), Errno> {
        while !bytes.is_empty() {
            let piece = &bytes[..bytes.len().min(PIECE)];
            let piece = memchr::memrchr(b'\n', piece).map_or(piece, |newline| &piece[..=newline]);
            match rustix::io::write(self.fd, piece) {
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
