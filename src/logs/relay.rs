//! Passing output on to the daemon's own stdout or stderr unchanged, for a process that cannot simply inherit them.
//!
//! Nothing is read until it can be written. So a slow reader blocks the writer, as it would without us, and what is
//! waiting stays in a pipe that the keeper holds too.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::drops::Drops;
use super::line::Stream;
use super::stdio::{PIECE, first_piece};
use crate::spec::Name;

/// A daemon that has been told to end waits this long for a reader that takes nothing.
const HURRIED_PATIENCE: Duration = Duration::from_secs(3);
/// A controller that is exiting waits this long for the pipes to empty, and this long again for the last line.
const FINISH_PATIENCE: Duration = Duration::from_secs(1);
/// Whoever waits for the pipes to empty looks this often.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(2);

/// Each of our two streams has a thread, which is started when it is first needed.
pub struct Relays {
    stdout: Option<Arc<Relay>>,
    stderr: Option<Arc<Relay>>,
    drops: Arc<Drops>,
    tell_unread: UnboundedSender<Name>,
    unread: UnboundedReceiver<Name>,
    is_hurried: bool,
}

struct Relay {
    to: BorrowedFd<'static>,
    poller: OwnedFd,
    state: Mutex<State>,
    drops: Arc<Drops>,
    tell_unread: UnboundedSender<Name>,
}

struct State {
    sources: BTreeMap<RawFd, Arc<Source>>,
    is_copying: bool,
    last_progress: Instant,
    has_finished: bool,
}

struct Source {
    name: Name,
    reader: OwnedFd,
}

pub fn own_stream(stream: Stream) -> BorrowedFd<'static> {
    match stream {
        Stream::Stdout => rustix::stdio::stdout(),
        Stream::Stderr => rustix::stdio::stderr(),
    }
}

impl Relays {
    pub(super) fn new(drops: Arc<Drops>) -> Self {
        let (tell_unread, unread) = unbounded_channel();
        Self { stdout: None, stderr: None, drops, tell_unread, unread, is_hurried: false }
    }

    /// Copies from a reader that does not block, until it has no writer left.
    pub fn add(&mut self, name: &Name, stream: Stream, reader: OwnedFd) -> io::Result<()> {
        let slot = match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        };
        let relay = match slot {
            Some(relay) => relay,
            None => slot.insert(Relay::start(own_stream(stream), self.drops.clone(), self.tell_unread.clone())?),
        };
        let mut state = relay.lock();
        epoll::add(&relay.poller, &reader, EventData::new_u64(reader.as_raw_fd() as u64), EventFlags::IN)?;
        state.sources.insert(reader.as_raw_fd(), Arc::new(Source { name: name.clone(), reader }));
        Ok(())
    }

    /// Returns a process that has written to a stream with no reader, and so is owed a SIGPIPE.
    pub async fn next_unread(&mut self) -> Option<Name> {
        self.unread.recv().await
    }

    /// From now on a reader that is stuck is not waited for.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// Whether the daemon's end has to wait for output that its reader has yet to take.
    pub fn are_awaited(&self) -> bool {
        let is_given_up = |relay: &Relay| self.is_hurried && relay.lock().last_progress.elapsed() > HURRIED_PATIENCE;
        self.all().any(|relay| !relay.is_empty() && !is_given_up(relay))
    }

    /// Copies what can be copied soon, and leaves the rest in the pipes for the next controller.
    pub fn finish(&self) -> impl Future<Output = ()> + use<> {
        let relays: Vec<Arc<Relay>> = self.all().cloned().collect();
        async move {
            await_briefly(|| relays.iter().all(|relay| relay.is_empty())).await;
            for relay in &relays {
                relay.lock().has_finished = true;
            }
            await_briefly(|| relays.iter().all(|relay| !relay.lock().is_copying)).await;
        }
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Relay>> {
        self.stdout.iter().chain(&self.stderr)
    }
}

async fn await_briefly(is_done: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_done() && began.elapsed() < FINISH_PATIENCE {
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

impl Relay {
    fn start(to: BorrowedFd<'static>, drops: Arc<Drops>, tell_unread: UnboundedSender<Name>) -> io::Result<Arc<Self>> {
        let state =
            State { sources: BTreeMap::new(), is_copying: false, last_progress: Instant::now(), has_finished: false };
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let relay = Arc::new(Self { to, poller, state: Mutex::new(state), drops, tell_unread });
        let for_thread = relay.clone();
        std::thread::Builder::new().name("relay".to_owned()).spawn(move || for_thread.run())?;
        Ok(relay)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_empty(&self) -> bool {
        let state = self.lock();
        // The end of a pseudo-terminal shows what has just been written only when it is asked itself.
        let mut readers: Vec<_> = state.sources.values().map(|it| PollFd::new(&it.reader, PollFlags::IN)).collect();
        !state.is_copying && poll(&mut readers, Some(&Timespec::default())) == Ok(0)
    }

    fn run(&self) {
        loop {
            let mut events = Vec::with_capacity(64);
            let _ = epoll::wait(&self.poller, rustix::buffer::spare_capacity(&mut events), None);
            for fd in events.iter().map(|event| event.data.u64() as RawFd) {
                let mut state = self.lock();
                if state.has_finished {
                    return;
                }
                let Some(source) = state.sources.get(&fd).cloned() else { continue };
                (state.is_copying, state.last_progress) = (true, Instant::now());
                drop(state);
                let has_ended = self.copy(&source);
                let mut state = self.lock();
                state.is_copying = false;
                if has_ended {
                    // The keeper has the pipe too, so closing ours would not take it off the list.
                    let _ = epoll::delete(&self.poller, &source.reader);
                    state.sources.remove(&fd);
                }
            }
        }
    }

    /// Copies what is there now, which ends where a write did. Returns whether the source has come to its end.
    fn copy(&self, source: &Source) -> bool {
        let mut left = rustix::io::ioctl_fionread(&source.reader).map_or(PIECE, |bytes| (bytes as usize).max(1));
        let (mut buffer, mut held) = ([0; PIECE], 0);
        loop {
            self.await_room();
            let room = if self.lock().has_finished { 0 } else { left.min(PIECE - held) };
            let read = if room == 0 {
                Err(Errno::AGAIN)
            } else {
                rustix::io::read(&source.reader, &mut buffer[held..held + room])
            };
            let length = read.unwrap_or(0);
            (held, left) = (held + length, if length == 0 { 0 } else { left - length });
            // Lines are kept whole, since others write to the same stream.
            let whole = if left == 0 { held } else { first_piece(&buffer[..held]).len() };
            self.write(source, &buffer[..whole]);
            buffer.copy_within(whole..held, 0);
            held -= whole;
            if left == 0 {
                return !matches!(read, Ok(1..) | Err(Errno::AGAIN | Errno::INTR));
            }
        }
    }

    fn await_room(&self) {
        while poll(&mut [PollFd::new(&self.to, PollFlags::OUT)], None) == Err(Errno::INTR) {}
    }

    fn write(&self, source: &Source, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match rustix::io::write(self.to, bytes) {
                Ok(written) => {
                    bytes = &bytes[written..];
                    self.lock().last_progress = Instant::now();
                }
                Err(Errno::AGAIN | Errno::INTR) => self.await_room(),
                Err(error) => {
                    if error == Errno::PIPE {
                        let _ = self.tell_unread.send(source.name.clone());
                    }
                    return self.drops.add(&source.name, bytes.len() as u64);
                }
            }
        }
    }
}
