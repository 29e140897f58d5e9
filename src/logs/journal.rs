//! Writing one process's output to systemd's journal, which may be missing, restart or stall.

use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{SendFlags, send};

use super::stdio::{STUCK_AFTER, first_piece};
use crate::spec::Name;
use crate::sys::stdio::journald;
use crate::sys::{self, descriptors};

/// After a stall no stream waits for this long. Streams share a thread, so their waits would add up.
const STALL_REMEMBERED: Duration = Duration::from_secs(10);

static LAST_STALL: Mutex<Option<Instant>> = Mutex::new(None);

pub struct Journal {
    name: Name,
    /// The stream is opened at a run's first output.
    stream: Option<Stream>,
    /// Why the last write failed, if it did.
    pub error: Option<String>,
}

struct Stream {
    socket: OwnedFd,
    is_stalled: bool,
    is_inside_line: bool,
}

impl Journal {
    pub fn new(name: Name) -> Self {
        Self { name, stream: None, error: None }
    }

    /// Sends whole lines. Returns how many bytes could not be sent.
    pub fn write(&mut self, mut lines: &[u8]) -> usize {
        let mut result = self.send(&mut lines);
        // A journal that has restarted takes a new stream.
        if matches!(result, Err(Errno::PIPE | Errno::CONNRESET)) {
            result = self.send(&mut lines);
        }
        if result == Err(Errno::AGAIN) {
            *last_stall() = Some(Instant::now());
        }
        self.stream.take_if(|stream| descriptors::check_outside_reserve(&stream.socket).is_err());
        match result {
            Err(error) if self.error.is_none() => {
                let cause = if error == Errno::AGAIN {
                    "it is not reading".to_owned()
                } else {
                    sys::describe(&error.into()).to_string()
                };
                tracing::warn!(
                    process = &*self.name,
                    "cannot write to the journal: {cause}; dropping output until it can be"
                );
                self.error = Some(format!("cannot write to the journal: {cause}"));
            }
            Ok(()) if self.error.take().is_some() => {
                tracing::info!(process = &*self.name, "the journal can be written again")
            }
            Ok(()) | Err(_) => {}
        }
        lines.len()
    }

    fn send(&mut self, lines: &mut &[u8]) -> Result<(), Errno> {
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => {
                let socket = journald::open_stream(&self.name, patience())?;
                Stream { socket, is_stalled: false, is_inside_line: false }
            }
        };
        let result = stream.send_lines(lines);
        self.stream = matches!(result, Ok(()) | Err(Errno::AGAIN)).then_some(stream);
        result
    }

    /// Frees the stream until there is more to write. The journal still reads what has been sent.
    pub fn close(&mut self) {
        self.stream = None;
    }
}

impl Stream {
    /// Sends `lines`, and leaves in it what was not sent.
    fn send_lines(&mut self, lines: &mut &[u8]) -> Result<(), Errno> {
        if self.is_stalled {
            self.await_room(Duration::ZERO)?;
            *last_stall() = None;
        }
        // The rest of a long line has been dropped, and the next must not be joined to its beginning.
        if self.is_inside_line {
            self.send_piece(b"\n")?;
        }
        while !lines.is_empty() {
            *lines = &lines[self.send_piece(first_piece(lines))?..];
        }
        Ok(())
    }

    /// A socket takes a piece this small whole or not at all, so a stall cuts no ordinary line.
    fn send_piece(&mut self, piece: &[u8]) -> Result<usize, Errno> {
        loop {
            match send(&self.socket, piece, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN) => self.await_room(patience())?,
                result => return result.inspect(|sent| self.is_inside_line = !piece[..*sent].ends_with(b"\n")),
            }
        }
    }

    fn await_room(&mut self, patience: Duration) -> Result<(), Errno> {
        let patience = Timespec::try_from(patience).unwrap_or_default();
        self.is_stalled =
            retry_on_intr(|| poll(&mut [PollFd::new(&self.socket, PollFlags::OUT)], Some(&patience)))? == 0;
        if self.is_stalled { Err(Errno::AGAIN) } else { Ok(()) }
    }
}

fn last_stall() -> MutexGuard<'static, Option<Instant>> {
    LAST_STALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A journal that is merely behind is waited for, so that a burst of output is not lost.
fn patience() -> Duration {
    if last_stall().is_some_and(|at| at.elapsed() < STALL_REMEMBERED) { Duration::ZERO } else { STUCK_AFTER }
}
