//! Where a process's log is, and where its latest runs begin in it.
//!
//! A position counts bytes from the very start of the series, so rotation moves none. The index is kept apart from
//! the logs, whose folder holds nothing that a log shipper should not read.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::line::Stream;
use super::paths::{self, INDEX_FOLDER};
use crate::safe_path::Place;
use crate::spec::LogFormat;
use crate::sys::files::folder::OwnFolder;

/// An index is a path and a few numbers.
const LARGEST: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// This file is being written. Older ones have `.1`, `.2` and so on added.
    pub path: PathBuf,
    pub format: LogFormat,
    /// That file's first byte has this position.
    pub rotated: u64,
    /// The last two runs that wrote anything each have a mark.
    pub marks: Vec<Mark>,
}

/// The position at which a run's output begins. It is stored as an array of its fields, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub struct Mark {
    pub run: u64,
    pub start: u64,
}

impl From<[u64; 2]> for Mark {
    fn from([run, start]: [u64; 2]) -> Self {
        Self { run, start }
    }
}

impl From<Mark> for [u64; 2] {
    fn from(Mark { run, start }: Mark) -> Self {
        [run, start]
    }
}

impl Index {
    pub fn load(state_dir: &Path, name: &str, stream: Stream) -> Option<Self> {
        let file =
            Place::find(&state_dir.join(INDEX_FOLDER).join(file_name(name, stream))).ok()?.open_regular().ok()?;
        serde_json::Deserializer::from_reader(BufReader::new(file.take(LARGEST))).into_iter().next()?.ok()
    }

    /// Overwrites in place: that works on a full disk, and what is left of a longer index is never read.
    pub fn save(&self, state_dir: &Path, name: &str, stream: Stream) -> io::Result<()> {
        paths::make_folder(state_dir, INDEX_FOLDER)?;
        let file = OwnFolder::open(&state_dir.join(INDEX_FOLDER))?.open_file(
            &file_name(name, stream),
            OFlags::WRONLY | OFlags::CREATE,
            0o640,
        )?;
        file.write_all_at(&serde_json::to_vec(self)?, 0)
    }

    pub fn remove(state_dir: &Path, name: &str, stream: Stream) {
        if let Ok(folder) = OwnFolder::open(&state_dir.join(INDEX_FOLDER)) {
            folder.remove(&file_name(name, stream));
        }
    }

    /// Records where a run begins, unless that is known. Returns whether the run is new here.
    pub fn mark(&mut self, run: u64, position: u64) -> bool {
        let is_new = self.marks.last().is_none_or(|last| last.run != run);
        if is_new {
            self.marks = self.marks.last().copied().into_iter().chain([Mark { run, start: position }]).collect();
        }
        is_new
    }

    /// Returns the positions that an ended run wrote. In a fast loop its mark may be gone, and then a later run stands in.
    pub fn span_of(&self, run: u64) -> Range<u64> {
        match self.marks[..] {
            [.., last] if last.run == run => last.start..u64::MAX,
            [earlier, last] if earlier.run >= run => earlier.start..last.start,
            _ => 0..0,
        }
    }
}

/// The files of `log.stderr_path` have an index of their own, under a name that no process can have.
fn file_name(name: &str, stream: Stream) -> String {
    match stream {
        Stream::Stdout => name.to_owned(),
        Stream::Stderr => format!("{name}@stderr"),
    }
}

/// The `age`-th file of a series; 0 is the one that is being written.
pub fn file_in_series(path: &Path, age: u32) -> PathBuf {
    if age == 0 { path.to_owned() } else { path.with_added_extension(age.to_string()) }
}
