//! Which files, and which runs in them, a client is to read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::index::Index;
use super::line::Stream;
use crate::spec::{LogFormat, Name, is_device};

/// Where a process's log is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Location {
    pub name: Name,
    /// The path may be relative to the state directory, which a client can have mounted somewhere else.
    pub path: PathBuf,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stderr_path: Option<PathBuf>,
    pub format: LogFormat,
    /// This run is the latest that has ended.
    pub last_run: Option<u64>,
    /// This many runs have begun. Only a daemon knows it.
    #[serde(default)]
    pub runs: Option<u64>,
}

impl Location {
    /// Finds a log by the indexes that a daemon has left, for when none is running.
    pub fn left_in(state_dir: &Path, name: &str) -> Option<Self> {
        let [stdout, stderr] = [Stream::Stdout, Stream::Stderr].map(|stream| Index::load(state_dir, name, stream));
        let last_run = stdout.iter().chain(&stderr).flat_map(|index| &index.marks).map(|mark| mark.run).max();
        let stderr_path = stderr.as_ref().map(|index| index.path.clone());
        let Index { path, format, .. } = stdout.or(stderr)?;
        Some(Self { name: name.into(), path, stderr_path, format, last_run, runs: None })
    }

    /// Returns the names for which [`Self::left_in`] may find a log.
    pub fn names_left_in(state_dir: &Path) -> BTreeSet<String> {
        Index::names(state_dir)
    }

    /// Returns the files to read. A device cannot be read, and is passed over if the other stream has a file.
    pub(super) fn files(&self) -> Vec<(Stream, &Path)> {
        let stdout = (Stream::Stdout, &*self.path);
        match self.stderr_path.as_deref().filter(|path| !is_device(path)) {
            None => vec![stdout],
            // A process that has written only to stderr has left only that index.
            Some(path) if is_device(&self.path) || path == self.path => vec![(Stream::Stderr, path)],
            Some(path) => vec![stdout, (Stream::Stderr, path)],
        }
    }
}

/// Which runs' output is read.
#[derive(Clone, Copy)]
pub enum Runs {
    All,
    /// Only the latest run that has ended is read.
    Previous,
    /// Only the run with this number is read.
    Only(u64),
}
