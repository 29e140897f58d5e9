//! Reading a series of log files as one text.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::index::{Index, file_in_series};
use super::line::{CriLine, LONGEST, Stream};
use super::location::{Location, Runs};
use super::paths::INDEX_FOLDER;
use crate::safe_path::{FileId, Place};
use crate::spec::LogFormat;
use crate::sys::descriptors;

/// No line that we write is longer. A raw file's may be, and is read in pieces.
const LONGEST_RECORD: u64 = 2 * LONGEST as u64;
/// The parts of a line are held, so that the other stream's lines do not land inside it, up to this size.
const MOST_HELD: usize = 8 << 20;

/// The part of a file that is yet to be read.
struct Unread {
    file: File,
    range: Range<u64>,
}

pub struct Series {
    path: PathBuf,
    format: LogFormat,
    /// The oldest file comes first.
    files: VecDeque<Unread>,
    reading: Option<Reading>,
    /// This record has been read, and is the next to be printed.
    record: Vec<u8>,
    /// The cursor is in the last file that was read, which may have grown since.
    current: Option<Cursor>,
    /// This user's daemon has named the file. The user is noted only if we are root and that user is not.
    named_by: Option<u32>,
    stdout_line: UnfinishedLine,
    stderr_line: UnfinishedLine,
}

/// The file that is being read.
struct Reading {
    text: BufReader<Take<File>>,
    position: u64,
}

struct Cursor {
    identity: FileId,
    position: u64,
    /// Holding the file lets its end be read after it has been deleted. Without it, it is found again in the series.
    file: Option<File>,
}

#[derive(Default)]
struct UnfinishedLine {
    /// This part of the line has not been printed yet.
    held: Vec<u8>,
    /// The line has its prefix already.
    begun: bool,
}

impl Series {
    pub fn open(location: &Location, stream: Stream, path: PathBuf, state_dir: &Path, runs: Runs) -> io::Result<Self> {
        let mut index = Index::load(state_dir, &location.name, stream);
        let named_by = other_user_of(state_dir);
        let mut series = open_series(&path, named_by)?;
        // A rotation between the two would shift every position.
        for _ in 0..10 {
            let again = Index::load(state_dir, &location.name, stream);
            if again.as_ref().map(|index| index.rotated) == index.as_ref().map(|index| index.rotated) {
                break;
            }
            (index, series) = (again, open_series(&path, named_by)?);
        }
        let last_run = index.as_ref().zip(location.last_run).map_or(0..0, |(index, run)| index.span_of(run));
        let mut files = VecDeque::new();
        let mut start = i128::from(index.map_or(0, |index| index.rotated));
        for (age, file) in series.into_iter().enumerate() {
            let length = file.metadata()?.len();
            start -= if age == 0 { 0 } else { i128::from(length) };
            let within = |position: u64| (i128::from(position) - start).clamp(0, i128::from(length)) as u64;
            let range = match runs {
                Runs::All => 0..length,
                Runs::Previous => within(last_run.start)..within(last_run.end),
            };
            files.push_front(Unread { file, range });
        }
        Ok(Self {
            path,
            format: location.format,
            reading: None,
            record: Vec::new(),
            files,
            current: None,
            named_by,
            stdout_line: UnfinishedLine::default(),
            stderr_line: UnfinishedLine::default(),
        })
    }

    /// Skips all but the last `bytes` bytes.
    pub fn keep_last_bytes(&mut self, mut bytes: u64) {
        for Unread { range, .. } in self.files.iter_mut().rev() {
            range.start = range.start.max(range.end.saturating_sub(bytes));
            bytes -= range.end.saturating_sub(range.start);
        }
    }

    /// Skips all but the last `lines` lines. Returns how many are left.
    pub fn keep_tail(&mut self, lines: usize) -> io::Result<usize> {
        let (mut needed, mut at_very_end) = (lines.saturating_add(1), true);

        for Unread { file, range } in self.files.iter_mut().rev() {
            if needed == 0 {
                range.start = range.end;
            }
            let mut window = 64 << 10;
            while !range.is_empty() {
                let from = range.end.saturating_sub(window).max(range.start);
                let mut ends = line_ends(file, range.clone(), from, self.format)?;
                if at_very_end && ends.last() != Some(&range.end) {
                    ends.push(range.end);
                }
                if ends.len() >= needed {
                    (range.start, needed) = (ends[ends.len() - needed], 0);
                } else if from == range.start {
                    needed -= ends.len();
                } else {
                    window *= 4;
                    continue;
                }
                at_very_end = false;
                break;
            }
        }
        Ok(lines.min(lines.saturating_add(1) - needed))
    }

    /// Reads the next record, unless one is waiting to be printed. Returns whether there is one.
    pub fn advance(&mut self) -> io::Result<bool> {
        while self.record.is_empty() {
            let Some(Reading { text, position }) = &mut self.reading else {
                let Some(Unread { mut file, range }) = self.files.pop_front() else { return Ok(false) };
                file.seek(SeekFrom::Start(range.start))?;
                let text = BufReader::with_capacity(64 << 10, file.take(range.end.saturating_sub(range.start)));
                self.reading = Some(Reading { text, position: range.start });
                continue;
            };
            text.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut self.record)?;
            let is_whole = self.record.ends_with(b"\n") || self.record.len() as u64 == LONGEST_RECORD;
            // The rest of a CRI line is still being written.
            if !is_whole && self.format == LogFormat::Cri {
                self.record.clear();
            }
            *position += self.record.len() as u64;
            // What follows an unfinished record was written after we read it, and is left for the next look.
            if let Some(Reading { text, position }) = self.reading.take_if(|_| !is_whole) {
                let file = text.into_inner().into_inner();
                // Half of the descriptors are left for opening a series, however many logs are being read.
                let has_room = (file.as_raw_fd() as u64) < descriptors::limit() / 2;
                self.current = Some(Cursor {
                    identity: FileId::from(&file.metadata()?),
                    position,
                    file: has_room.then_some(file),
                });
            }
        }
        Ok(true)
    }

    /// Returns the time of the next record, as text that sorts in order. A raw record has none.
    pub fn next_time(&self) -> Option<&[u8]> {
        CriLine::parse(&self.record).filter(|_| self.format == LogFormat::Cri).map(|line| line.time)
    }

    /// Finds what has been written since all was read, through any rotations.
    pub fn look_again(&mut self) -> io::Result<()> {
        if let Some((cursor, found)) = self.current.as_ref().zip(fs::metadata(&self.path).ok())
            && (cursor.identity, cursor.position) == (FileId::from(&found), found.len())
        {
            return Ok(());
        }
        let mut newer = open_series(&self.path, self.named_by)?;
        if let Some(Cursor { identity: known, position, file }) = self.current.take() {
            let age = newer.iter().position(|other| other.metadata().is_ok_and(|it| FileId::from(&it) == known));
            let found_again = age.and_then(|age| newer.drain(age..).next());
            if let Some(file) = file.or(found_again) {
                let start = if file.metadata()?.len() < position { 0 } else { position };
                self.files.push_back(Unread { file, range: start..u64::MAX });
            }
        }
        self.files.extend(newer.into_iter().rev().map(|file| Unread { file, range: 0..u64::MAX }));
        Ok(())
    }

    /// Ends a raw line of which a part has been printed, before another file's line follows it.
    pub fn break_line(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.format == LogFormat::Raw && std::mem::take(&mut self.stdout_line.begun) {
            out.write_all(b"\n")?;
        }
        Ok(())
    }

    /// Prints the lines that were never finished.
    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        for line in [&self.stdout_line, &self.stderr_line] {
            if !line.held.is_empty() {
                out.write_all(&line.held)?;
                out.write_all(b"\n")?;
            }
        }
        Ok(())
    }

    /// Prints the record that [`Self::advance`] has read.
    pub fn print_record(&mut self, prefix: &str, timestamps: bool, out: &mut impl Write) -> io::Result<()> {
        let record = &self.record[..];
        let parsed = CriLine::parse(record).filter(|_| self.format == LogFormat::Cri);
        let UnfinishedLine { held, begun } = match parsed.as_ref().map(|line| line.stream) {
            Some(Stream::Stdout) | None => &mut self.stdout_line,
            Some(Stream::Stderr) => &mut self.stderr_line,
        };
        if !*begun {
            held.extend_from_slice(prefix.as_bytes());
            held.extend(parsed.iter().filter(|_| timestamps).flat_map(|line| line.time.iter().chain(b" ")));
        }
        held.extend_from_slice(parsed.as_ref().map_or(record, |line| line.text));
        held.extend(parsed.as_ref().filter(|line| !line.is_partial).map(|_| b'\n'));
        *begun = !held.ends_with(b"\n");
        if !*begun || parsed.is_none() || held.len() > MOST_HELD {
            out.write_all(held)?;
            held.clear();
        }
        self.record.clear();
        Ok(())
    }
}

/// Root may read the logs of another user's daemon, which could name any file as one.
fn other_user_of(state_dir: &Path) -> Option<u32> {
    let parts = [fs::metadata(state_dir), fs::symlink_metadata(state_dir.join(INDEX_FOLDER))];
    parts.into_iter().flatten().map(|found| found.uid()).find(|uid| *uid != 0 && rustix::process::geteuid().is_root())
}

fn open_log(path: &Path, named_by: Option<u32>) -> io::Result<File> {
    let file = Place::find(path)?.open_regular()?;
    match named_by {
        Some(uid) if file.metadata()?.uid() != uid => {
            let message = format!("the state directory is that of uid {uid}, and this file is not");
            Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
        }
        Some(_) | None => Ok(file),
    }
}

/// Opens the files, newest first. A rotation that is under way leaves a gap in the names, which is waited out.
fn open_series(path: &Path, named_by: Option<u32>) -> io::Result<Vec<File>> {
    let open = |age| match open_log(&file_in_series(path, age), named_by) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    };
    let mut files = Vec::new();
    for _ in 0..50 {
        files.clear();
        while let Some(file) = open(files.len() as u32)? {
            files.push(file);
        }
        let at_age = |age: usize| fs::metadata(file_in_series(path, age as u32)).ok().as_ref().map(FileId::from);
        let unmoved = files.iter().enumerate().all(|(age, file)| FileId::of(file) == at_age(age));
        if unmoved && at_age(files.len() + 1).is_none() && at_age(files.len()).is_none() {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    Ok(files)
}

fn each_record(mut file: &File, range: Range<u64>, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    file.seek(SeekFrom::Start(range.start))?;
    let mut text = BufReader::with_capacity(64 << 10, file.take(range.end.saturating_sub(range.start)));
    let mut record = Vec::new();
    while text.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut record)? > 0 {
        visit(&record);
        // What follows an unfinished record was written after we read it, and is left for the next look.
        if !record.ends_with(b"\n") && (record.len() as u64) < LONGEST_RECORD {
            break;
        }
        record.clear();
    }
    Ok(())
}

/// Returns the offsets just after each whole line in `range`, from `from` on.
fn line_ends(file: &File, range: Range<u64>, from: u64, format: LogFormat) -> io::Result<Vec<u64>> {
    let cri = format == LogFormat::Cri;
    // Unless it is the start of the range, `from` may be inside a record.
    let mut skip = from > range.start;
    let (mut position, mut ends) = (from, Vec::new());
    each_record(file, from..range.end, |record| {
        position += record.len() as u64;
        let continues = !record.ends_with(b"\n") || (cri && CriLine::parse(record).is_some_and(|line| line.is_partial));
        if !std::mem::take(&mut skip) && !continues {
            ends.push(position);
        }
    })?;
    Ok(ends)
}
