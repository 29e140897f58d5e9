//! Noticing that the state directory or one of its files has gone, and taking it again.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::claim::{self, CONTROLLER_LOCK, ClaimError};
use crate::control::{SOCKET, server};
use crate::sys::Pid;
use crate::sys::files::folder::DRAFT_SUFFIX;
use crate::sys::files::lock::{self, DAEMON_LOCK, Holder};

/// Nothing is made again until the deleting has paused for this long, or `rm -r` would fail.
const QUIET: Duration = Duration::from_millis(200);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(3);
/// The directory is looked at this often if it cannot be watched, or cannot be had.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct StateDirWatch {
    news: UnboundedReceiver<Result<Swept, ClaimError>>,
    /// This sender keeps the channel open when there is no state directory.
    _sender: UnboundedSender<Result<Swept, ClaimError>>,
    error: Option<String>,
}

/// Something has left the state directory, which is ours again. The fields have what had to be made anew.
pub struct Swept {
    /// The keeper has yet to take this lock.
    pub lock: Option<OwnedFd>,
    pub control_socket: Option<OwnedFd>,
    /// The next look is taken when this sender is dropped.
    pub done: mpsc::Sender<()>,
}

/// The locks as a controller has them at its start.
pub struct Locks {
    pub keeper_pid: Pid,
    /// A copy of the descriptor that the keeper has locked.
    pub keeper: Option<OwnedFd>,
    pub controller: Option<OwnedFd>,
}

/// The watcher has a thread of its own, since the directory's disk may hang.
struct Watcher {
    path: PathBuf,
    locks: Locks,
    inotify: Option<OwnedFd>,
    news: UnboundedSender<Result<Swept, ClaimError>>,
}

impl StateDirWatch {
    pub fn start(path: Option<PathBuf>, locks: Locks) -> io::Result<Self> {
        let (sender, news) = unbounded_channel();
        if let Some(path) = path {
            let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
            let watcher = Watcher { path, locks, inotify, news: sender.clone() };
            std::thread::Builder::new().name("state-dir".to_owned()).spawn(move || watcher.run())?;
        }
        Ok(Self { news, _sender: sender, error: None })
    }

    pub async fn next(&mut self) -> Option<Swept> {
        loop {
            match self.news.recv().await? {
                Ok(swept) => {
                    self.error = None;
                    return Some(swept);
                }
                Err(error) => {
                    let first_line = error.to_string().lines().next().map(str::to_owned);
                    if let Some(new) = first_line.filter(|new| self.error.as_ref() != Some(new)) {
                        tracing::error!("{}", self.error.insert(new));
                    }
                }
            }
        }
    }

    /// Says why the directory is not ours, if it is not.
    pub fn trouble(&self) -> Option<String> {
        self.error.clone()
    }
}

impl Watcher {
    fn run(mut self) {
        loop {
            let (done, is_done) = mpsc::channel();
            let is_watched = self.watch();
            let result = self.take_again(done);
            // A new lock is looked at again, to see that the keeper has got it.
            let may_rest = is_watched && result.as_ref().is_ok_and(|swept| swept.lock.is_none());
            if self.news.send(result).is_err() {
                return;
            }
            let _ = is_done.recv();
            self.await_change((!may_rest).then_some(LOOK_AGAIN));
            let give_up = Instant::now() + LONGEST_WAIT_FOR_QUIET;
            while self.await_change(Some(QUIET)) && Instant::now() < give_up {}
        }
    }

    fn take_again(&mut self, done: mpsc::Sender<()>) -> Result<Swept, ClaimError> {
        let unusable = |error| ClaimError::Unusable(self.path.clone(), error);
        let folder = claim::open(&self.path).map_err(unusable)?;
        // A network file system may not say truly who has a lock.
        let lock = if self.locks.keeper.as_ref().is_some_and(|held| folder.has(DAEMON_LOCK, held)) {
            None
        } else {
            match folder.open_file(DAEMON_LOCK, OFlags::RDONLY, 0).ok().and_then(lock::holder) {
                Some(Holder(Some(pid))) if pid == self.locks.keeper_pid => None,
                Some(other) => return Err(ClaimError::Taken(self.path.clone(), other)),
                None => Some(lock::open(&folder, DAEMON_LOCK).map_err(unusable)?),
            }
        };
        if !self.locks.controller.as_ref().is_some_and(|held| folder.has(CONTROLLER_LOCK, held)) {
            self.locks.controller =
                lock::open(&folder, CONTROLLER_LOCK).ok().filter(|file| matches!(lock::try_lock(file), Ok(None)));
        }
        let is_socket_gone = lock.is_some() || folder.stat(SOCKET).is_err();
        let control_socket = is_socket_gone.then(|| server::listen(&folder)).transpose().map_err(unusable)?;
        Ok(Swept { lock, control_socket, done })
    }

    /// Returns whether inotify will tell of a deletion, and of a change to any folder or link on the way.
    fn watch(&self) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let gone = WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF;
        for on_the_way in self.path.ancestors() {
            let _ = inotify::add_watch(inotify, on_the_way, gone | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD);
        }
        inotify::add_watch(inotify, &self.path, gone | WatchFlags::DELETE | WatchFlags::MOVE).is_ok()
    }

    /// Returns whether there was a change.
    fn await_change(&self, patience: Option<Duration>) -> bool {
        let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
        let mut watched = Vec::from_iter(self.inotify.iter().map(|inotify| PollFd::new(inotify, PollFlags::IN)));
        while poll(&mut watched, patience.as_ref()) != Ok(0) {
            if self.inotify.as_ref().is_some_and(take_changes) {
                return true;
            }
        }
        false
    }
}

/// Returns whether any change was more than our own putting of a draft in place.
fn take_changes(inotify: &OwnedFd) -> bool {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let (mut changes, mut any_matters) = (inotify::Reader::new(inotify, &mut buffer), false);
    while let Ok(change) = changes.next() {
        any_matters |= !change.file_name().is_some_and(|name| name.to_bytes().ends_with(DRAFT_SUFFIX.as_bytes()));
    }
    any_matters
}
