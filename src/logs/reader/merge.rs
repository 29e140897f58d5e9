//! Printing the logs of several processes as one, in the order of their times.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Write};

use super::process::Reader;
use super::search::Time;
use super::series::Series;
use crate::spec::Name;

/// The buffers of all the files share this many bytes, though none gets less than a page.
const BUFFERS: usize = 8 << 20;
/// All the unfinished lines that wait while other logs are printed share this many bytes.
const MOST_HELD: usize = 64 << 20;

#[derive(Default)]
pub struct Merger {
    readers: Vec<Reader>,
    timestamps: bool,
    shows_names: bool,
    /// The reader with this index was printed from last.
    latest: usize,
    held_bytes: usize,
    /// One log that cannot be read does not stop the rest.
    errors: Vec<(Name, io::Error)>,
}

impl Merger {
    pub fn new(timestamps: bool) -> Self {
        Self { timestamps, ..Self::default() }
    }

    pub fn add(&mut self, mut reader: Reader) {
        reader.style.timestamps = self.timestamps;
        self.readers.push(reader);
    }

    pub fn count(&self) -> usize {
        self.readers.len()
    }

    /// Puts each line under its process's name from now on.
    pub fn show_names(&mut self) {
        self.shows_names = true;
    }

    /// Returns what could not be read since the last call.
    pub fn take_errors(&mut self) -> Vec<(Name, io::Error)> {
        for reader in self.readers.iter().filter(|reader| reader.series.iter().any(Series::take_loss)) {
            self.errors.push((reader.name.clone(), io::Error::other("a file was deleted before it had been read")));
        }
        std::mem::take(&mut self.errors)
    }

    /// Finds what has been written since [`Self::print`], through any rotations.
    pub fn look_again(&mut self) {
        for Reader { name, series, .. } in &mut self.readers {
            let errors = series.iter_mut().filter_map(|series| series.look_again().err());
            self.errors.extend(errors.map(|error| (name.clone(), error)));
        }
    }

    /// Prints what there is. Raw logs have no times, and come first. An error is one of `out`.
    pub fn print(&mut self, out: &mut impl Write) -> io::Result<()> {
        let buffer_size = (BUFFERS / self.readers.len().max(1)).clamp(4 << 10, 64 << 10);
        for reader in &mut self.readers {
            reader.series.iter_mut().for_each(|series| series.buffer_size = buffer_size);
            if self.shows_names && reader.style.prefix.is_empty() {
                reader.style.prefix = format!("{} | ", reader.name);
            }
        }
        let mut queue: BinaryHeap<_> = (0..self.readers.len()).filter_map(|index| self.next_of(index)).collect();
        while let Some(Reverse(Next { reader: index, series, .. })) = queue.pop() {
            if index != self.latest {
                self.leave_latest(out)?;
                self.latest = index;
            }
            let reader = &mut self.readers[index];
            self.held_bytes -= reader.series.iter().map(Series::held_bytes).sum::<usize>();
            reader.print_record(series, out)?;
            self.held_bytes += reader.series.iter().map(Series::held_bytes).sum::<usize>();
            queue.extend(self.next_of(index));
        }
        Ok(())
    }

    fn next_of(&mut self, index: usize) -> Option<Reverse<Next>> {
        let reader = &mut self.readers[index];
        let series = reader.earliest().map_err(|error| self.errors.push((reader.name.clone(), error))).ok()??;
        // The rest of a long line goes first, so that few such lines are in memory at once.
        let time = reader.series[series].next_time().filter(|_| !reader.series[series].continues_line());
        Some(Reverse(Next { time, reader: index, series }))
    }

    /// Makes sure that what is printed next begins a line.
    fn leave_latest(&mut self, out: &mut impl Write) -> io::Result<()> {
        let is_full = self.held_bytes > MOST_HELD;
        for series in &mut self.readers[self.latest].series {
            self.held_bytes -= series.held_bytes();
            series.break_line(out)?;
            if is_full {
                series.finish(out)?;
            }
            self.held_bytes += series.held_bytes();
        }
        Ok(())
    }

    /// Prints the lines that were never finished.
    pub fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        if self.shows_names && !self.readers.is_empty() {
            self.leave_latest(out)?;
        }
        self.readers.iter_mut().try_for_each(|reader| reader.finish(out))
    }
}

/// The next record of a reader. The order of the fields is that of printing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Next {
    time: Option<Time>,
    reader: usize,
    series: usize,
}
