//! Reading a series of log files as one text.

use std::collections::VecDeque;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::files::{Files, Unread};
use super::options::{Kept, Style, Window};
use super::search::{LONGEST_RECORD, Time, TimeSearch, line_ends};
use crate::logs::index::Index;
use crate::logs::line::{CriLine, Stream};
use crate::logs::location::{Location, Runs};
use crate::spec::{LogFormat, Name};

/// The parts of a line are held, so that other lines do not land inside it, up to this size.
const MOST_HELD: usize = 8 << 20;
/// A buffer that a long line has grown is cut back to this, since there may be thousands of them.
const IDLE_CAPACITY: usize = 512;

pub struct Series {
    files: Rc<Files>,
    state_dir: PathBuf,
    name: Name,
    stream: Stream,
    format: LogFormat,
    runs: Runs,
    since: Option<Time>,
    until: Option<Time>,
    pub kept: Kept,
    pub buffer_size: usize,
    /// The oldest file comes first.
    unread: VecDeque<Unread>,
    reading: Option<Reading>,
    /// This record has been read, and is the next to be printed.
    record: Vec<u8>,
    /// This is the last file that was read, which may have grown since. Its range begins where the reading stopped.
    current: Option<Unread>,
    /// Those of stdout and stderr, in that order.
    lines: [UnfinishedLine; 2],
}

/// The file that is being read.
struct Reading {
    text: BufReader<Unread>,
    offset: u64,
}

#[derive(Default)]
struct UnfinishedLine {
    /// This part of the line has not been printed yet.
    held: Vec<u8>,
    /// The line has its prefix already.
    begun: bool,
    /// A part of the line has been printed, with no newline after it.
    is_open: bool,
    /// The line began outside `--since` and `--until`.
    is_hidden: bool,
}

impl UnfinishedLine {
    /// What is left of the line will be printed as a new one.
    fn cut(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.is_open || !self.held.is_empty() {
            out.write_all(&std::mem::take(self).held)?;
            out.write_all(b"\n")?;
        }
        Ok(())
    }
}

impl Series {
    pub fn open(location: &Location, stream: Stream, path: PathBuf, state_dir: &Path, runs: Runs) -> io::Result<Self> {
        let mut series = Self {
            files: Files::new(path, state_dir),
            state_dir: state_dir.to_owned(),
            name: location.name.clone(),
            stream,
            format: location.format,
            runs,
            since: None,
            until: None,
            kept: Kept::All,
            buffer_size: 64 << 10,
            unread: VecDeque::new(),
            reading: None,
            record: Vec::new(),
            current: None,
            lines: Default::default(),
        };
        series.find_runs(location.last_run, 0)?;
        Ok(series)
    }

    /// Opens the files, and leaves unread what the runs wrote from the position `from` on.
    fn find_runs(&mut self, last_run: Option<u64>, from: i128) -> io::Result<()> {
        let load = || Index::load(&self.state_dir, &self.name, self.stream);
        let mut index = load();
        let mut files = Vec::new();
        for _ in 0..10 {
            files.clear();
            files = self.files.open()?;
            // A run is marked before it writes, so an index that is read after the files knows all the runs in them.
            let before = std::mem::replace(&mut index, load());
            // A rotation between the two would shift every position.
            if before.map(|index| index.rotated) == index.as_ref().map(|index| index.rotated) {
                break;
            }
        }
        let span = match self.runs {
            Runs::All => None,
            Runs::Previous => Some(index.as_ref().zip(last_run).map_or(0..0, |(index, run)| index.span_of(run))),
            Runs::Only(run) => Some(index.as_ref().and_then(|index| index.exact_span_of(run)).unwrap_or(0..0)),
        };
        let (has_files, mut start) = (!files.is_empty(), i128::from(index.as_ref().map_or(0, |index| index.rotated)));
        for (age, mut file) in files.into_iter().enumerate() {
            let length = file.range.end;
            start -= if age == 0 { 0 } else { i128::from(length) };
            let within = |position: i128| (position - start).clamp(0, i128::from(length)) as u64;
            if let Some(span) = &span {
                file.range = within(from.max(span.start.into()))..within(span.end.into());
            }
            file.position = start;
            self.unread.push_front(file);
        }
        self.kept = match (self.runs, index) {
            (Runs::Only(run), Some(index)) => match index.exact_span_of(run) {
                None => Kept::Nothing,
                Some(span) if span.is_empty() => Kept::NothingWritten,
                Some(span) if !has_files || i128::from(span.end) <= start => Kept::Nothing,
                Some(span) if i128::from(span.start) < start => Kept::End,
                Some(_) => Kept::All,
            },
            (Runs::Only(_), None) if has_files => Kept::Nothing,
            _ if has_files => Kept::All,
            _ => Kept::NothingWritten,
        };
        Ok(())
    }

    /// Skips the lines that began outside the window, without reading them.
    pub fn keep_window(&mut self, window: Window) -> io::Result<()> {
        let (since, until) = (window.since.map(Time::from), window.until.map(Time::from));
        (self.since, self.until) = (since, until);
        let mut first = since.map(|since| TimeSearch::new(move |time| time >= since));
        let mut end = until.map(|until| TimeSearch::new(move |time| time > until));
        for unread in self.unread.iter_mut().filter(|_| !window.is_open()) {
            let Some(file) = unread.file()? else { continue };
            let whole = unread.range.clone();
            if let Some(first) = &mut first {
                unread.range.start = first.find(&file, whole.clone())?;
            }
            if let Some(end) = &mut end {
                unread.range.end = end.find(&file, whole)?;
            }
        }
        Ok(())
    }

    /// Skips all but the last `bytes` bytes.
    pub fn keep_last_bytes(&mut self, mut bytes: u64) {
        for Unread { range, .. } in self.unread.iter_mut().rev() {
            range.start = range.start.max(range.end.saturating_sub(bytes));
            bytes -= range.end.saturating_sub(range.start);
        }
    }

    /// Skips all but the last `lines` lines. Returns how many are left.
    pub fn keep_tail(&mut self, lines: usize) -> io::Result<usize> {
        let (mut needed, mut at_very_end) = (lines.saturating_add(1), true);

        for unread in self.unread.iter_mut().rev() {
            let file = if needed == 0 { None } else { unread.file()? };
            let range = &mut unread.range;
            let Some(file) = file else {
                range.start = range.end;
                continue;
            };
            let mut window = 64 << 10;
            while !range.is_empty() {
                let from = range.end.saturating_sub(window).max(range.start);
                let mut ends = line_ends(&file, range.clone(), from, self.format)?;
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
            let Some(Reading { text, offset }) = &mut self.reading else {
                let Some(unread) = self.unread.pop_front() else { return Ok(false) };
                let offset = unread.range.start;
                let capacity = unread.range.end.saturating_sub(offset).min(self.buffer_size as u64) as usize;
                self.reading = Some(Reading { text: BufReader::with_capacity(capacity, unread), offset });
                continue;
            };
            text.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut self.record)?;
            let is_whole = self.record.ends_with(b"\n") || self.record.len() as u64 == LONGEST_RECORD;
            // The rest of a CRI line is still being written.
            if !is_whole && self.format == LogFormat::Cri {
                self.record.clear();
            }
            *offset += self.record.len() as u64;
            // What follows an unfinished record was written after we read it, and is left for the next look.
            if let Some(Reading { text, offset }) = self.reading.take_if(|_| !is_whole) {
                self.current.insert(text.into_inner()).range.start = offset;
            }
        }
        Ok(true)
    }

    fn next_line(&self) -> Option<CriLine<'_>> {
        CriLine::parse(&self.record).filter(|_| self.format == LogFormat::Cri)
    }

    /// Returns the time of the next record. A raw record has none.
    pub fn next_time(&self) -> Option<Time> {
        Time::of(&self.next_line()?)
    }

    /// Returns whether the next record is a further part of a long line.
    pub fn continues_line(&self) -> bool {
        self.lines.iter().any(|line| line.begun)
            && self.next_line().is_some_and(|line| self.lines[line.stream as usize].begun)
    }

    pub fn held_bytes(&self) -> usize {
        self.lines.iter().map(|line| line.held.len()).sum()
    }

    /// Returns whether a file has been deleted unread since the last call.
    pub fn take_loss(&self) -> bool {
        self.files.has_lost.take()
    }

    /// Finds what has been written since all was read, through any rotations.
    pub fn look_again(&mut self) -> io::Result<()> {
        match (&self.current, fs::metadata(&self.files.path)) {
            (Some(current), Ok(found)) if current.is(&found) && current.range.start == found.len() => return Ok(()),
            (None, Err(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            _ => {}
        }
        if let Runs::Only(_) = self.runs {
            let from = self.current.as_ref().map_or(0, |current| current.position + i128::from(current.range.start));
            // A run that has not written yet may begin anywhere.
            return self.find_runs(None, if self.kept == Kept::NothingWritten { 0 } else { from });
        }
        let mut newer = self.files.open()?;
        if let Some(mut current) = self.current.take() {
            if let Some(age) = newer.iter().position(|other| other.is_same_file(&current)) {
                newer.truncate(age);
            }
            if let Some(file) = current.file()? {
                let length = file.metadata()?.len();
                current.range = if length < current.range.start { 0 } else { current.range.start }..length;
                self.unread.push_back(current);
            }
        }
        self.unread.extend(newer.into_iter().rev());
        Ok(())
    }

    /// Ends a line of which a part has been printed, before another file's line follows it.
    pub fn break_line(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.lines.iter_mut().filter(|line| line.is_open).try_for_each(|line| line.cut(out))
    }

    /// Prints the lines that were never finished.
    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.lines.iter_mut().filter(|line| !line.held.is_empty()).try_for_each(|line| line.cut(out))
    }

    /// Prints the record that [`Self::advance`] has read. Returns whether it ends a line.
    pub fn print_record(&mut self, style: &Style, out: &mut impl Write) -> io::Result<bool> {
        let record = &self.record[..];
        let parsed = CriLine::parse(record).filter(|_| self.format == LogFormat::Cri);
        let [stdout, stderr] = &mut self.lines;
        let (line, other) = match parsed.as_ref().map(|line| line.stream) {
            Some(Stream::Stdout) | None => (stdout, stderr),
            Some(Stream::Stderr) => (stderr, stdout),
        };
        if !line.begun
            && let Some(time) = parsed.as_ref().and_then(Time::of)
        {
            line.is_hidden = self.since.is_some_and(|since| time < since) || self.until.is_some_and(|end| time > end);
        }
        let ends_line = parsed.as_ref().map_or(record.ends_with(b"\n"), |line| !line.is_partial);
        if !line.is_hidden {
            let held = &mut line.held;
            if !line.begun {
                held.extend_from_slice(style.prefix.as_bytes());
                held.extend(parsed.iter().filter(|_| style.timestamps).flat_map(|line| line.time.iter().chain(b" ")));
            }
            held.extend_from_slice(parsed.as_ref().map_or(record, |line| line.text));
            held.extend(parsed.as_ref().filter(|_| ends_line).map(|_| b'\n'));
            if ends_line || parsed.is_none() || held.len() > MOST_HELD {
                if other.is_open && !style.prefix.is_empty() {
                    other.cut(out)?;
                }
                out.write_all(held)?;
                held.clear();
                held.shrink_to(IDLE_CAPACITY);
                line.is_open = !ends_line;
            }
        }
        line.begun = !ends_line;
        self.record.clear();
        self.record.shrink_to(IDLE_CAPACITY);
        Ok(ends_line)
    }
}
