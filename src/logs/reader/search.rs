//! Finding a line in a log file, by its time or by its distance from the end.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use jiff::Timestamp;

use crate::logs::line::{CriLine, LONGEST};
use crate::spec::LogFormat;

/// No line that we write is longer. A raw file's may be, and is read in pieces.
pub const LONGEST_RECORD: u64 = 2 * LONGEST as u64;
/// A search by time reads this much before the place that it has found, to learn whether that is inside a long line.
const LOOK_BACK: u64 = 2 * LONGEST_RECORD;

/// A time as it is written in a log, where it sorts as text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time([u8; 30]);

impl Time {
    pub fn of(line: &CriLine<'_>) -> Option<Self> {
        line.time.try_into().ok().map(Self)
    }
}

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        // Only a time before the year 0 has another length.
        Self(format!("{time:.9}").as_bytes().try_into().unwrap_or([0; 30]))
    }
}

/// Finds the first line that is late enough in each file of a series. The files are to be given oldest first.
pub struct TimeSearch<F> {
    is_late: F,
    /// Each stream may be in the middle of a line, which belongs to the time when it began.
    is_in_line: [bool; 2],
}

impl<F: Fn(Time) -> bool> TimeSearch<F> {
    pub fn new(is_late: F) -> Self {
        Self { is_late, is_in_line: [false; 2] }
    }

    /// Returns the offset of that line, or else of the end of the last whole record.
    pub fn find(&mut self, file: &File, range: Range<u64>) -> io::Result<u64> {
        let (mut early, mut late) = (range.start, range.end);
        while late.saturating_sub(early) > LOOK_BACK {
            let middle = early.midpoint(late);
            // Where no time can be read, to go back is slower but misses nothing.
            if first_time_after(file, middle..range.end)?.is_none_or(&self.is_late) {
                late = middle;
            } else {
                early = middle;
            }
        }
        let mut position = early.saturating_sub(LOOK_BACK).max(range.start);
        let mut is_inside_record = position > range.start;
        if is_inside_record {
            self.is_in_line = [false; 2];
        }
        each_record(file, position..range.end, |record| {
            let is_whole = record.ends_with(b"\n") || record.len() as u64 == LONGEST_RECORD;
            if !std::mem::take(&mut is_inside_record)
                && let Some(line) = CriLine::parse(record)
            {
                let is_in_line = &mut self.is_in_line[line.stream as usize];
                if !*is_in_line && Time::of(&line).is_some_and(&self.is_late) {
                    return false;
                }
                *is_in_line = line.is_partial;
            }
            position += if is_whole { record.len() as u64 } else { 0 };
            true
        })?;
        Ok(position)
    }
}

/// The first record is passed over, because the range may begin inside it.
fn first_time_after(file: &File, range: Range<u64>) -> io::Result<Option<Time>> {
    let (mut time, mut is_first) = (None, true);
    each_record(file, range.start..range.end.min(range.start + LOOK_BACK), |record| {
        if !std::mem::take(&mut is_first) {
            time = CriLine::parse(record).as_ref().and_then(Time::of);
        }
        time.is_none()
    })?;
    Ok(time)
}

/// Goes on for as long as `visit` returns true.
fn each_record(mut file: &File, range: Range<u64>, mut visit: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
    file.seek(SeekFrom::Start(range.start))?;
    let mut text = BufReader::with_capacity(16 << 10, file.take(range.end.saturating_sub(range.start)));
    let mut record = Vec::new();
    while text.by_ref().take(LONGEST_RECORD).read_until(b'\n', &mut record)? > 0 {
        // What follows an unfinished record was written after we read it, and is left for the next look.
        if !visit(&record) || (!record.ends_with(b"\n") && (record.len() as u64) < LONGEST_RECORD) {
            break;
        }
        record.clear();
    }
    Ok(())
}

/// Returns the offsets just after each whole line in `range`, from `from` on.
pub fn line_ends(file: &File, range: Range<u64>, from: u64, format: LogFormat) -> io::Result<Vec<u64>> {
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
        true
    })?;
    Ok(ends)
}
