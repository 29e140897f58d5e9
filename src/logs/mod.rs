//! Capturing workloads' output, and reading it back.
//!
//! The controller only hands pipes over. They are read by threads, one for each kind of place that output goes, so
//! that a place which is slow or stuck holds up neither the controller nor output that goes elsewhere.

mod access;
pub mod colour;
mod drops;
mod file;
mod index;
mod joiner;
mod journal;
pub mod line;
mod location;
mod paths;
mod quote;
mod rate;
pub(crate) mod reader;
pub(crate) mod relay;
mod route;
mod sink;
pub(crate) mod stdio;
mod thread;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::copy_on_write::CopyOnWrite;
use crate::spec::{LogSpec, LogTo, Name};
pub(crate) use drops::Drops;
use line::Stream;
pub(crate) use paths::{FOLDERS, path};
use relay::Relays;
use route::{Route, Router};
use thread::{LogCommand, LogThread};

/// Passes the pipes of each run to the thread that is to read them.
pub(crate) struct Logs {
    state_dir: Option<Arc<Path>>,
    threads: BTreeMap<Route, LogThread>,
    /// Each process's pipes are with the thread of this route. A run stays in the thread where it began.
    routes: BTreeMap<Name, Route>,
    router: Router,
    pub relays: Relays,
    pub drops: Arc<Drops>,
}

impl Logs {
    pub fn new(state_dir: Option<&Path>) -> Self {
        let drops = Arc::<Drops>::default();
        Self {
            state_dir: state_dir.map(Arc::from),
            threads: BTreeMap::new(),
            routes: BTreeMap::new(),
            router: Router::default(),
            relays: Relays::new(drops.clone()),
            drops,
        }
    }

    /// Takes the read ends of a run's stdout and stderr.
    pub fn open(&mut self, name: &Name, run: u64, spec: &CopyOnWrite<LogSpec>, pipes: [OwnedFd; 2]) -> io::Result<()> {
        if spec.to == LogTo::Inherit {
            self.forget(name);
            let mut streams = pipes.into_iter().zip([Stream::Stdout, Stream::Stderr]);
            return streams.try_for_each(|(pipe, stream)| self.relays.add(name, stream, pipe));
        }
        let route = self.router.route(spec);
        if !self.threads.contains_key(&route) {
            self.threads.insert(route, LogThread::start(self.state_dir.clone(), self.drops.clone())?);
        }
        if self.routes.get(name) != Some(&route) {
            self.forget(name);
            self.routes.insert(name.clone(), route);
        }
        self.threads[&route].open(name.clone(), run, spec.clone(), pipes)
    }

    pub fn close(&self, name: &Name, run: u64) {
        self.send(name, LogCommand::Close { name: name.clone(), run });
    }

    pub fn reconfigure(&self, name: &Name, spec: &CopyOnWrite<LogSpec>) {
        // A run whose pipes we read cannot start to inherit ours; that waits for the next.
        if spec.to != LogTo::Inherit {
            self.send(name, LogCommand::Reconfigure { name: name.clone(), spec: spec.clone() });
        }
    }

    /// Lets go of the files that have been moved or deleted, and makes new ones.
    pub fn reopen(&self) {
        for thread in self.threads.values() {
            thread.send(LogCommand::Reopen);
        }
    }

    pub fn forget(&mut self, name: &Name) {
        self.send(name, LogCommand::Forget(name.clone()));
        self.routes.remove(name);
    }

    fn send(&self, name: &Name, command: LogCommand) {
        if let Some(thread) = self.routes.get(name).and_then(|route| self.threads.get(route)) {
            thread.send(command);
        }
    }

    /// Each answer comes when a thread has put all that was written so far in its files.
    pub fn sync(&self) -> Vec<oneshot::Receiver<()>> {
        self.ask_all(LogCommand::Sync)
    }

    /// Does as [`Self::sync`] does, with unfinished lines too, after which the threads read no more.
    pub fn finish(&self) -> Vec<oneshot::Receiver<()>> {
        self.ask_all(LogCommand::Finish)
    }

    fn ask_all(&self, command: fn(oneshot::Sender<()>) -> LogCommand) -> Vec<oneshot::Receiver<()>> {
        let ask = |thread: &LogThread| {
            let (done, answer) = oneshot::channel();
            thread.send(command(done));
            answer
        };
        self.threads.values().map(ask).collect()
    }
}
