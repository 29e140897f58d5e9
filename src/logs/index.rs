//! Where a process's log is, and where its latest runs begin in it.
//!
//! A position counts bytes from the very start of the series, so rotation moves none. The index is kept apart from
//! the logs, whose folder holds nothing that a log shipper should not read.

use std::collections::BTreeSet;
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

/// An index is a path and some numbers.
const LARGEST: u64 = 64 << 10;
/// The index is written at each run, and with this many marks it still fits in a page.
const MARKED_RUNS: usize = 100;
const STDERR_SUFFIX: &str = "@stderr";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    /// This file is being written. Older ones have `.1`, `.2` and so on added.
    pub path: PathBuf,
    pub format: LogFormat,
    /// That file's first byte has this position.
    pub rotated: u64,
    /// The last two runs that wrote anything each have a mark.
    pub marks: Vec<Mark>,
    /// The runs before those are kept apart, because an older release expects two marks at most.
    #[serde(default)]
    pub older_marks: Vec<Mark>,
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
            self.older_marks.extend(self.marks.drain(..self.marks.len().saturating_sub(1)));
            self.marks.push(Mark { run, start: position });
            self.older_marks.drain(..(self.older_marks.len() + self.marks.len()).saturating_sub(MARKED_RUNS));
        }
        is_new
    }

    /// Returns the positions that a run wrote, or `None` if they are no longer known.
    pub fn exact_span_of(&self, run: u64) -> Option<Range<u64>> {
        let mut later = Mark { run: u64::MAX, start: u64::MAX };
        for mark in self.older_marks.iter().chain(&self.marks).rev() {
            // The numbers begin again when a process is removed and added, and earlier marks are not its own.
            if mark.run >= later.run || mark.run < run {
                return Some(0..0);
            }
            if mark.run == run {
                return Some(mark.start..later.start);
            }
            later = *mark;
        }
        (later.start == 0).then_some(0..0)
    }

    /// Returns the names of the processes that have an index.
    pub fn names(state_dir: &Path) -> BTreeSet<String> {
        let entries = std::fs::read_dir(state_dir.join(INDEX_FOLDER)).into_iter().flatten().flatten();
        let files = entries.filter_map(|entry| entry.file_name().into_string().ok());
        files.map(|file| file.trim_end_matches(STDERR_SUFFIX).to_owned()).collect()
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
        Stream::Stderr => format!("{name}{STDERR_SUFFIX}"),
    }
}

/// The `age`-th file of a series; 0 is the one that is being written.
pub fn file_in_series(path: &Path, age: u32) -> PathBuf {
    if age == 0 { path.to_owned() } else { path.with_added_extension(age.to_string()) }
}
