//! The durable state, written by a thread of its own so that no wait for the disk holds up the controller.

mod batch;
mod database;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::policy::Exit;
use crate::spec::Name;
pub use batch::{Batch, KeeperRecord, Stored};
pub(crate) use database::{Database, Error};

const FILE: &str = "state.db";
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

/// Reads the state. `thorough` also checks the pages that are not read.
pub fn load(state_dir: &Path, thorough: bool) -> Result<Stored, LoadError> {
    let path = state_dir.join(FILE);
    database::load(&path, thorough).map_err(|cause| LoadError { path, cause })
}

pub(crate) struct Store {
    jobs: mpsc::Sender<Job>,
    thread: JoinHandle<()>,
}

/// The result of an attempt to write.
pub(crate) struct Written {
    /// This is false for a retry that the store made by itself.
    pub was_asked_for: bool,
    pub result: Result<(), WriteError>,
}

enum Job {
    Commit(Box<Batch>),
    History(Name, oneshot::Sender<Vec<Exit>>),
}

impl Store {
    pub fn start(state_dir: &Path, results: UnboundedSender<Written>) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let writer = Writer { path: state_dir.join(FILE), database: None, unsaved: None, results };
        Ok(Self { jobs, thread: thread::Builder::new().name("store".to_owned()).spawn(move || writer.run(&queue))? })
    }

    /// A batch that cannot be written is kept, and tried again until it can.
    pub fn commit(&self, batch: Batch) {
        let _ = self.jobs.send(Job::Commit(Box::new(batch)));
    }

    /// The answer is as of the batches sent so far, whether or not they are on disk.
    pub fn history(&self, name: Name) -> oneshot::Receiver<Vec<Exit>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(Job::History(name, reply));
        answer
    }

    /// Waits for what has been sent, and leaves the state in one file.
    pub fn close(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

struct Writer {
    path: PathBuf,
    database: Option<Database>,
    unsaved: Option<Batch>,
    results: UnboundedSender<Written>,
}

impl Writer {
    fn run(mut self, queue: &mpsc::Receiver<Job>) {
        loop {
            let job = if self.unsaved.is_some() { queue.recv_timeout(RETRY) } else { queue.recv().map_err(Into::into) };
            match job {
                Ok(Job::Commit(batch)) => self.write(Some(*batch)),
                Ok(Job::History(name, reply)) => {
                    // Whoever asked may have gone.
                    let _ = reply.send(self.history(&name));
                }
                Err(RecvTimeoutError::Timeout) => self.write(None),
                Err(RecvTimeoutError::Disconnected) => return self.write(None),
            }
        }
    }

    fn write(&mut self, new: Option<Batch>) {
        let (was_asked_for, was_healthy) = (new.is_some(), self.unsaved.is_none());
        let batch = match (self.unsaved.take(), new) {
            (Some(mut unsaved), Some(new)) => {
                unsaved.merge(new);
                unsaved
            }
            (Some(batch), None) | (None, Some(batch)) => batch,
            (None, None) => return,
        };
        // After a failure the file is opened afresh: it may have been remounted.
        let database =
            self.database.take().filter(|_| was_healthy).map_or_else(|| Database::open(&self.path, was_healthy), Ok);
        let result = database.and_then(|database| self.database.insert(database).commit(&batch));
        self.unsaved = result.is_err().then_some(batch);
        let result = result.map_err(|cause| WriteError { path: self.path.clone(), cause });
        let _ = self.results.send(Written { was_asked_for, result });
    }

    fn history(&self, name: &str) -> Vec<Exit> {
        let mut exits = self.database.as_ref().and_then(|database| database.history(name).ok()).unwrap_or_default();
        exits.extend(self.unsaved.iter().filter_map(|batch| batch.exits.get(name)).flatten().cloned());
        exits
    }
}
