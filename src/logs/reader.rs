//! Reading a process's log files as one text. Clients do this themselves, so a slow one costs the daemon nothing.

use std::io::{self, Write};
use std::path::Path;

pub use super::location::{Location, Runs};
use super::series::Series;
use crate::spec::LogFormat;
use crate::sys::describe;

/// Merges stdout's and stderr's files by time. Raw files have no times, so stdout's comes first.
pub struct Reader {
    series: Vec<Series>,
    format: LogFormat,
    /// The series with this index was printed from last.
    latest: usize,
    lines_to_skip: usize,
    pub timestamps: bool,
    /// This text is put before each line.
    pub prefix: String,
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
            series,
            format: location.format,
            latest: 0,
            lines_to_skip: 0,
            timestamps: false,
            prefix: String::new(),
        })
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
            if next != self.latest {
                self.series[std::mem::replace(&mut self.latest, next)].break_line(out)?;
            }
            if self.lines_to_skip == 0 {
                self.series[next].print_record(&self.prefix, self.timestamps, out)?;
            } else {
                let mut skipped = Vec::new();
                self.series[next].print_record(&self.prefix, self.timestamps, &mut skipped)?;
                self.lines_to_skip -= usize::from(skipped.ends_with(b"\n"));
            }
        }
        self.lines_to_skip = 0;
        Ok(())
    }

    /// Returns the index of the series whose record comes next.
    fn earliest(&mut self) -> io::Result<Option<usize>> {
        let mut earliest: Option<usize> = None;
        for index in 0..self.series.len() {
            if self.series[index].advance()?
                && earliest.is_none_or(|other| self.series[index].next_time() < self.series[other].next_time())
            {
                earliest = Some(index);
            }
        }
        Ok(earliest)
    }

    /// Prints what has been written since the last call, through any rotations.
    pub fn follow(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.series.iter_mut().try_for_each(Series::look_again)?;
        self.print(out)
    }

    /// Prints the lines that were never finished.
    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        self.series.iter_mut().try_for_each(|series| series.finish(out))
    }
}
