//! The store as the event loop sees it: commits go in, and their results come out.

use std::io;
use std::path::Path;

use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use super::journal::WriteResult;
use crate::policy::{Exit, NumberedChange};
use crate::spec::Name;
use crate::store::{Batch, EventNames, EventQuery, Found, Store, WriteError, Written};

/// The trouble that is reported while a commit does not end.
pub const STALLED: &str = "the state's disk does not answer";

pub struct Storage {
    /// `dacapo run` has no store unless it is given a state directory.
    store: Option<Store>,
    results: UnboundedReceiver<Written>,
    /// This sender keeps the channel open when there is no store.
    _sender: UnboundedSender<Written>,
    error: Option<WriteError>,
}

impl Storage {
    pub fn start(state_dir: Option<&Path>) -> io::Result<Self> {
        let (sender, results) = mpsc::unbounded_channel();
        let store = state_dir.filter(|_| !cfg!(run_only)).map(|dir| Store::start(dir, sender.clone())).transpose()?;
        Ok(Self { store, results, _sender: sender, error: None })
    }

    /// Returns whether the commit is over already, as it is when there is no store.
    pub fn commit(&self, batch: Batch) -> bool {
        match &self.store {
            Some(store) => store.commit(batch),
            None => return true,
        }
        false
    }

    pub fn restore(&self) {
        if let Some(store) = &self.store {
            store.restore();
        }
    }

    /// Waits for a write to end.
    pub async fn next_written(&mut self) -> Option<WriteResult> {
        let Written { was_asked_for, result } = self.results.recv().await?;
        match (&self.error, &result) {
            (None, Err(error)) => tracing::error!("{error}; going on from memory"),
            (Some(_), Ok(())) => tracing::info!("The state can be written again"),
            (None, Ok(())) | (Some(_), Err(_)) => {}
        }
        self.error = result.err();
        Some(match (was_asked_for, &self.error) {
            (true, None) => WriteResult::Committed,
            (true, Some(_)) => WriteResult::CommitFailed,
            (false, None) => WriteResult::Retried,
            (false, Some(_)) => WriteResult::RetryFailed,
        })
    }

    /// Says why the last write failed, if it did.
    pub fn trouble(&self) -> Option<String> {
        self.error.as_ref().map(WriteError::to_string)
    }

    pub fn history(&self, name: Name) -> Option<oneshot::Receiver<Vec<Exit>>> {
        self.store.as_ref().map(|store| store.history(name))
    }

    pub fn events(&self, query: EventQuery) -> Option<oneshot::Receiver<Found<Vec<NumberedChange>>>> {
        self.store.as_ref().map(|store| store.events(query))
    }

    pub fn event_names(&self) -> Option<oneshot::Receiver<Found<EventNames>>> {
        self.store.as_ref().map(Store::event_names)
    }

    /// Waits for what has been sent, and leaves the state in one file.
    pub fn close(self) {
        if let Some(store) = self.store {
            store.close();
        }
    }
}
