//! The durable state, written by a thread of its own so that no wait for the disk holds up the controller.

mod batch;
mod database;
mod events;
mod files;
mod reasons;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::policy::{Exit, NumberedChange};
use crate::spec::Name;
pub use batch::{Batch, KeeperRecord, Stored};
pub use database::Verify;
use database::{Error, WhenBusy};
pub(crate) use events::{EVENTS_IN_A_PAGE, EventNames, EventQuery};
pub use files::remove;
use files::{FILE, Files};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot read the state in {}: {cause}\nhelp: {}", .path.display(), self.help())]
pub struct LoadError {
    path: PathBuf,
    cause: Error,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the state to {}: {cause}", .path.display())]
pub(crate) struct WriteError {
    path: PathBuf,
    cause: Error,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the state in {}: {cause}", .path.display())]
pub(crate) struct ReadError {
    path: PathBuf,
    cause: Error,
}

/// What has been found of the batches sent so far. With an error, it has only what is not on disk yet.
pub(crate) type Found<T> = (T, Option<ReadError>);

impl LoadError {
    fn help(&self) -> String {
        let move_away = format!("move {}* away to start with no counts", self.path.display());
        match &self.cause {
            Error::Corrupt(_) => format!("restore it from a back-up, or {move_away}"),
            Error::TooNew { oldest_release: Some(release), .. } => {
                format!("install dacapo {release} or later, or {move_away}")
            }
            Error::TooNew { .. } => format!("install the release that wrote it, or {move_away}"),
            Error::Unavailable(_) => "check its owner, its mode and its disk".to_owned(),
        }
    }
}

/// Reads the state.
pub fn load(state_dir: &Path, verify: Verify) -> Result<Stored, LoadError> {
    files::load(state_dir, verify).map_err(|cause| LoadError { path: state_dir.join(FILE), cause })
}

pub(crate) struct Store {
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

/// The result of an attempt to write.
pub(crate) struct Written {
    /// A retry that the store made by itself was not asked for.
    pub was_asked_for: bool,
    pub result: Result<(), WriteError>,
}

enum Job {
    Commit(Box<Batch>),
    Restore,
    History(Name, oneshot::Sender<Vec<Exit>>),
    Events(EventQuery, oneshot::Sender<Found<Vec<NumberedChange>>>),
    EventNames(oneshot::Sender<Found<EventNames>>),
}

impl Store {
    pub fn start(state_dir: &Path, results: UnboundedSender<Written>) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let writer = Writer {
            state_dir: state_dir.to_owned(),
            files: None,
            unsaved: None,
            is_healthy: true,
            is_restore_allowed: false,
            results,
        };
        Ok(Self { jobs, thread: thread::Builder::new().name("store".to_owned()).spawn(move || writer.run(&queue))? })
    }

    /// A batch that cannot be written is kept, and tried again until it can.
    pub fn commit(&self, batch: Batch) {
        let _ = self.jobs.send(Job::Commit(Box::new(batch)));
    }

    /// Puts the state back if its files have been deleted or moved. Until then, a commit to them counts as failed.
    pub fn restore(&self) {
        let _ = self.jobs.send(Job::Restore);
    }

    /// The answer is as of the batches sent so far, whether or not they are on disk.
    pub fn history(&self, name: Name) -> oneshot::Receiver<Vec<Exit>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(Job::History(name, reply));
        answer
    }

    /// The answer is the oldest page of the events that are asked for.
    pub fn events(&self, query: EventQuery) -> oneshot::Receiver<Found<Vec<NumberedChange>>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(Job::Events(query, reply));
        answer
    }

    pub fn event_names(&self) -> oneshot::Receiver<Found<EventNames>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(Job::EventNames(reply));
        answer
    }

    /// Waits for what has been sent, and leaves the state in one file.
    pub fn close(self) {
        // The thread ends when its queue is closed.
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

struct Writer {
    state_dir: PathBuf,
    files: Option<Files>,
    unsaved: Option<Batch>,
    is_healthy: bool,
    /// The state directory has been found to be ours since the files went. Another daemon may have taken it otherwise.
    is_restore_allowed: bool,
    results: UnboundedSender<Written>,
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        loop {
            let job = if self.is_healthy { queue.recv().map_err(Into::into) } else { queue.recv_timeout(RETRY) };
            match job {
                Ok(Job::Commit(batch)) => {
                    match &mut self.unsaved {
                        Some(unsaved) => unsaved.merge(*batch),
                        None => self.unsaved = Some(*batch),
                    }
                    let result = self.attempt();
                    let _ = self.results.send(Written { was_asked_for: true, result });
                }
                Ok(Job::Restore) if self.files.as_ref().is_none_or(Files::are_in_place) => {}
                Ok(Job::History(name, reply)) => {
                    // Whoever asked may have gone.
                    let _ = reply.send(self.history(&name));
                }
                Ok(Job::Events(query, reply)) => {
                    let (mut page, error) = self.read(|db| events::read_page(db, &query));
                    if let Some(batch) = &self.unsaved {
                        batch.events.fill(&mut page, &query);
                    }
                    let _ = reply.send((page, error));
                }
                Ok(Job::EventNames(reply)) => {
                    let (mut names, error) = self.read(events::read_names);
                    if let Some(batch) = &self.unsaved {
                        batch.events.add_names(&mut names);
                    }
                    let _ = reply.send((names, error));
                }
                Ok(Job::Restore) => {
                    self.is_restore_allowed = true;
                    self.retry();
                }
                Err(RecvTimeoutError::Timeout) => self.retry(),
                Err(RecvTimeoutError::Disconnected) if self.is_healthy => return,
                Err(RecvTimeoutError::Disconnected) => return self.retry(),
            }
        }
    }

    fn retry(&mut self) {
        let result = self.attempt();
        let _ = self.results.send(Written { was_asked_for: false, result });
    }

    fn attempt(&mut self) -> Result<(), WriteError> {
        let result = self.write();
        self.is_healthy = result.is_ok();
        result.map_err(|cause| WriteError { path: self.state_dir.join(FILE), cause })
    }

    fn write(&mut self) -> Result<(), Error> {
        if self.files.as_ref().is_some_and(|files| !files.are_in_place()) {
            if !self.is_restore_allowed {
                return Err(Error::Unavailable("it has been deleted or moved".to_owned()));
            }
            Files::restore(&mut self.files, &self.state_dir)?;
            tracing::warn!(
                "{} had been deleted or moved, and has been made again",
                self.state_dir.join(FILE).display()
            );
        }
        self.is_restore_allowed = false;
        // After a failure the file is opened afresh: it may have been remounted.
        let files = self.files.take().filter(|_| self.is_healthy);
        let when_busy = if self.is_healthy { WhenBusy::Wait } else { WhenBusy::Fail };
        let files = self.files.insert(files.map_or_else(|| Files::open(&self.state_dir, when_busy), Ok)?);
        if let Some(batch) = &self.unsaved {
            files.commit(batch)?;
        }
        self.unsaved = None;
        Ok(())
    }

    fn read<T: Default>(&self, read: impl Fn(&Connection) -> rusqlite::Result<T>) -> Found<T> {
        let result = match &self.files {
            Some(files) => read(files.database().connection()).map_err(Error::from),
            // The file may be an earlier release's, which has no events until it can be migrated.
            None => files::read_only(&self.state_dir, |db| {
                Ok(if db.table_exists(None, "event")? { read(db)? } else { T::default() })
            }),
        };
        match result {
            Ok(found) => (found, None),
            Err(cause) => (T::default(), Some(ReadError { path: self.state_dir.join(FILE), cause })),
        }
    }

    fn history(&self, name: &str) -> Vec<Exit> {
        let mut exits = self.files.as_ref().and_then(|files| files.history(name).ok()).unwrap_or_default();
        exits.extend(self.unsaved.iter().filter_map(|batch| batch.exits.get(name)).flatten().cloned());
        exits
    }
}
