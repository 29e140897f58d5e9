//! Reading the streams of one process.

use std::io::{self, Write};
use std::path::Path;

use super::options::{Kept, Style, Window};
use super::series::Series;
use crate::logs::location::{Location, Runs};
use crate::spec::{LogFormat, Name};
use crate::sys::describe;

/// Merges stdout's and stderr's files by time. Raw files have no times, so stdout's comes first.
pub struct Reader {
    pub(super) name: Name,
    pub(super) series: Vec<Series>,
    pub(super) format: LogFormat,
    /// The series with this index was printed from last.
    pub(super) latest: usize,
    pub(super) lines_to_skip: usize,
    pub(super) style: Style,
}

impl Reader {
    /// An error names the file that cannot be read.
    pub fn open(location: Location, state_dir: &Path, runs: Runs) -> io::Result<Self> {
        let open = |(stream, path)| {
            let path = state_dir.join(path);
            Series::open(&location, stream, path.clone(), state_dir, runs)
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {}", path.display(), describe(&error))))
        };
        let series = location.files().into_iter().map(open).collect::<io::Result<_>>()?;
        Ok(Self {
            name: location.name,
            series,
            format: location.format,
            latest: 0,
            lines_to_skip: 0,
            style: Style::default(),
        })
    }

    pub fn kept(&self) -> Kept {
        let kept = self.series.iter().map(|series| series.kept).filter(|kept| *kept != Kept::NothingWritten);
        kept.reduce(|one, other| if one == other { one } else { Kept::End }).unwrap_or(Kept::NothingWritten)
    }

    /// Skips the lines that began outside the window. The log must have times.
    pub fn keep_window(&mut self, window: Window) -> io::Result<()> {
        self.series.iter_mut().try_for_each(|series| series.keep_window(window))
    }

    /// Skips all but the last `bytes` bytes of each stream's files.
    pub fn keep_last_bytes(&mut self, bytes: u64) {
        self.series.iter_mut().for_each(|series| series.keep_last_bytes(bytes));
    }

    /// Skips all but the last `lines` lines. Nothing tells which of two raw files has the later ones, so each keeps its own.
    pub fn keep_tail(&mut self, lines: usize) -> io::Result<()> {
        let kept = self.series.iter_mut().map(|series| series.keep_tail(lines)).sum::<io::Result<usize>>()?;
        if self.format == LogFormat::Cri {
            self.lines_to_skip = kept.saturating_sub(lines);
        }
        Ok(())
    }

    /// Prints what there is.
    pub fn print(&mut self, out: &mut impl Write) -> io::Result<()> {
        while let Some(next) = self.earliest()? {
            self.print_record(next, out)?;
        }
        Ok(())
    }

    pub(super) fn print_record(&mut self, next: usize, out: &mut impl Write) -> io::Result<()> {
        let latest = std::mem::replace(&mut self.latest, next);
        if next != latest && (self.format == LogFormat::Raw || !self.style.prefix.is_empty()) {
            self.series[latest].break_line(out)?;
        }
        if self.lines_to_skip == 0 {
            self.series[next].print_record(&self.style, out)?;
        } else {
            self.lines_to_skip -= usize::from(self.series[next].print_record(&self.style, &mut io::sink())?);
        }
        Ok(())
    }

    /// Returns the index of the series whose record comes next.
    pub(super) fn earliest(&mut self) -> io::Result<Option<usize>> {
        let mut earliest: Option<usize> = None;
        for index in 0..self.series.len() {
            if self.series[index].advance()?
                && earliest.is_none_or(|other| self.series[index].next_time() < self.series[other].next_time())
            {
                earliest = Some(index);
            }
        }
        if earliest.is_none() {
            self.lines_to_skip = 0;
        }
        Ok(earliest)
    }

    /// Prints the lines that were never finished.
    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.series.iter_mut().try_for_each(|series| series.finish(out))
    }
}
