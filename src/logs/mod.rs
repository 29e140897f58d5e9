//! Capturing workloads' output, and reading it back.
//!
//! The controller only hands pipes over. They are read in lanes, one for each kind of place that output goes, so
//! that a place which is slow or stuck holds up neither the controller nor output that goes elsewhere.

mod file;
mod index;
mod lane;
pub mod line;
mod rate;
pub mod reader;
mod sink;
pub mod stdio;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{Notify, oneshot};

use crate::spec::{LogSpec, Name};
pub use index::Index;
use lane::{Lane, Order};

/// The folders in the state directory that logs use.
pub const FOLDERS: [&str; 2] = ["logs", index::FOLDER];
/// The folders that `log.path` names share this many lanes.
const FOLDER_LANES: u64 = 16;

/// The file that a process's output goes to, if it goes to one.
pub fn path(spec: &LogSpec, state_dir: Option<&Path>, name: &str) -> Option<PathBuf> {
    let usual = || Some(state_dir?.join(FOLDERS[0]).join(name).join("current.log"));
    spec.path.clone().or_else(usual).filter(|_| spec.to.has_file())
}

pub struct Logs {
    state_dir: Option<Arc<Path>>,
    lanes: BTreeMap<Route, Lane>,
    /// The lane that has each process's pipes. A run stays in the lane where it began.
    routes: BTreeMap<Name, Route>,
    pub drops: Arc<Drops>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    StateDir,
    Stdout,
    Folder(u64),
}

impl Logs {
    pub fn new(state_dir: Option<&Path>) -> Self {
        Self {
            state_dir: state_dir.map(Arc::from),
            lanes: BTreeMap::new(),
            routes: BTreeMap::new(),
            drops: Arc::default(),
        }
    }

    /// Takes the read ends of a run's stdout and stderr.
    pub fn open(&mut self, name: &Name, run: u64, spec: &LogSpec, pipes: [OwnedFd; 2]) -> io::Result<()> {
        let route = match &spec.path {
            _ if spec.to.has_stdout() => Route::Stdout,
            None => Route::StateDir,
            Some(path) => {
                let mut hasher = DefaultHasher::new();
                path.parent().hash(&mut hasher);
                Route::Folder(hasher.finish() % FOLDER_LANES)
            }
        };
        if !self.lanes.contains_key(&route) {
            self.lanes.insert(route, Lane::start(self.state_dir.clone(), self.drops.clone())?);
        }
        if self.routes.get(name) != Some(&route) {
            self.forget(name);
            self.routes.insert(name.clone(), route);
        }
        self.lanes[&route].open(name.clone(), run, spec.clone(), pipes)
    }

    pub fn close(&self, name: &Name, run: u64) {
        self.send(name, Order::Close { name: name.clone(), run });
    }

    pub fn reconfigure(&self, name: &Name, spec: &LogSpec) {
        // A run whose pipes we read cannot start to inherit ours; that waits for the next.
        if spec.to != crate::spec::LogTo::Inherit {
            self.send(name, Order::Reconfigure { name: name.clone(), spec: spec.clone() });
        }
    }

    pub fn forget(&mut self, name: &Name) {
        self.send(name, Order::Forget(name.clone()));
        self.routes.remove(name);
    }

    fn send(&self, name: &Name, order: Order) {
        if let Some(lane) = self.routes.get(name).and_then(|route| self.lanes.get(route)) {
            lane.send(order);
        }
    }

    /// Each answer comes when a lane has put all that was written so far in its files.
    pub fn sync(&self) -> Vec<oneshot::Receiver<()>> {
        self.ask_all(Order::Sync)
    }

    /// The same, with unfinished lines, after which the lanes read no more.
    pub fn finish(&self) -> Vec<oneshot::Receiver<()>> {
        self.ask_all(Order::Finish)
    }

    fn ask_all(&self, order: fn(oneshot::Sender<()>) -> Order) -> Vec<oneshot::Receiver<()>> {
        let ask = |lane: &Lane| {
            let (done, answer) = oneshot::channel();
            lane.send(order(done));
            answer
        };
        self.lanes.values().map(ask).collect()
    }
}

/// Bytes of output that were dropped, until the controller takes the count.
#[derive(Default)]
pub struct Drops {
    counts: Mutex<BTreeMap<Name, u64>>,
    pub added: Notify,
}

impl Drops {
    fn add(&self, name: &Name, bytes: u64) {
        if bytes > 0 {
            *self.counts.lock().unwrap_or_else(PoisonError::into_inner).entry(name.clone()).or_default() += bytes;
            self.added.notify_one();
        }
    }

    pub fn take(&self) -> BTreeMap<Name, u64> {
        std::mem::take(&mut self.counts.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
