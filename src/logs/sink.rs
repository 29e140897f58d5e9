//! Where one process's output goes.

use std::path::Path;
use std::sync::Arc;

use super::access::FileAccess;
use super::file::LogFile;
use super::index::Index;
use super::joiner::Joiner;
use super::journal::Journal;
use super::line::{Cut, Splitter, Stream, cri_prefix, cri_tag};
use super::paths;
use super::rate::RateLimiter;
use super::stdio::{STDERR, STDOUT, WhenFull};
use crate::copy_on_write::CopyOnWrite;
use crate::spec::{LogFormat, LogSpec, LogTo, Name};

pub struct Sink {
    name: Name,
    spec: CopyOnWrite<LogSpec>,
    state_dir: Option<Arc<Path>>,
    /// The file is made at the first output.
    file: Option<Box<LogFile>>,
    stderr_file: Option<Box<LogFile>>,
    journal: Journal,
    pub limiter: RateLimiter,
}

/// What is held of the line that a pipe is in the middle of.
#[derive(Default)]
pub struct Unfinished {
    splitter: Splitter,
    joiner: Joiner,
}

/// A piece of one run's output.
pub struct Output<'a> {
    pub run: u64,
    pub stream: Stream,
    pub bytes: &'a [u8],
    /// There is a cut if nothing more will be read, so that an unfinished line must be written too.
    pub then: Option<Cut>,
}

impl Sink {
    pub fn new(name: Name, spec: CopyOnWrite<LogSpec>, state_dir: Option<Arc<Path>>) -> Self {
        let (journal, limiter) = (Journal::new(name.clone()), RateLimiter::default());
        let mut sink = Self { name, spec, state_dir, file: None, stderr_file: None, journal, limiter };
        sink.set_access();
        sink
    }

    pub fn reconfigure(&mut self, spec: CopyOnWrite<LogSpec>) {
        if spec != self.spec {
            self.spec = spec;
            (self.file, self.stderr_file) = (None, None);
            self.journal.close();
            self.set_access();
        }
    }

    fn set_access(&mut self) {
        if self.spec.to.has_file() && FileAccess::new(&self.spec).is_given() {
            for stream in [Stream::Stdout, Stream::Stderr] {
                if let Some(file) = self.file(stream) {
                    file.set_access_of_series();
                }
            }
        }
    }

    /// Returns how many of the process's bytes were dropped. `buffer` is only borrowed space.
    pub fn write(&mut self, output: &Output<'_>, line: &mut Unfinished, buffer: &mut Vec<u8>) -> u64 {
        self.report_drops_if_due(output.run, buffer);
        self.put(output, self.spec.max_rate, line, buffer)
    }

    /// Reports what `log.max_rate` has dropped, if the second in which it did is over.
    pub fn report_drops_if_due(&mut self, run: u64, buffer: &mut Vec<u8>) {
        if self.spec.max_rate > 0 || self.limiter.has_unreported_drops() {
            let dropped = self.limiter.advance(self.spec.max_rate);
            self.report_drops(run, dropped, buffer);
        }
    }

    fn report_drops(&mut self, run: u64, dropped: u64, buffer: &mut Vec<u8>) {
        let rate = self.spec.max_rate;
        if dropped > 0 {
            let line = format!("dacapo: dropped {dropped} bytes of output, over log.max_rate = {rate}\n");
            let marker = Output { run, stream: Stream::Stderr, bytes: line.as_bytes(), then: None };
            self.put(&marker, 0, &mut Unfinished::default(), buffer);
        }
    }

    fn put(&mut self, output: &Output<'_>, rate: u64, line: &mut Unfinished, buffer: &mut Vec<u8>) -> u64 {
        let Unfinished { splitter, joiner } = line;
        let to_journal = self.spec.to == LogTo::Journal;
        let wants_whole_lines = to_journal || (self.spec.to.has_stdout() && !self.spec.prefix);
        let (to_file, to_stdout, cri) =
            (self.spec.to.has_file(), self.spec.to.has_stdout(), self.spec.format == LogFormat::Cri);
        let prefix = if cri && to_file { cri_prefix(jiff::Timestamp::now(), output.stream) } else { String::new() };
        let label = super::colour::label(&self.name);
        let (mut shown, mut total, mut refused) = (Vec::new(), 0, 0);
        buffer.clear();
        if !wants_whole_lines {
            // A reload may have come in the middle of a line.
            refused += joiner.drop_line(Cut::EndOfOutput);
        }
        // Most output is whole lines that go only to a file, and in a flood this is most of the thread's own work.
        let whole_line_prefix =
            (cri && to_file && !to_stdout && rate == 0).then(|| [prefix.as_bytes(), cri_tag(Cut::Newline)].concat());
        let mut emit = |text: &[u8], cut| {
            if let Some(prefix) = whole_line_prefix.as_ref().filter(|_| cut == Cut::Newline) {
                total += text.len() + 1;
                buffer.extend_from_slice(prefix);
                buffer.extend_from_slice(text);
                return buffer.push(b'\n');
            }
            let length = text.len() + usize::from(cut == Cut::Newline);
            if !self.limiter.admits(rate, length as u64) {
                refused += length + joiner.drop_line(cut);
                return;
            }
            total += length;
            if to_file {
                if cri {
                    buffer.extend_from_slice(prefix.as_bytes());
                    buffer.extend_from_slice(cri_tag(cut));
                }
                buffer.extend_from_slice(text);
                buffer.extend((cri || cut == Cut::Newline).then_some(b'\n'));
            }
            if wants_whole_lines {
                refused += joiner.push(text, cut, &mut shown);
            } else if to_stdout {
                for part in [label.as_bytes(), b" | ", text, b"\n"] {
                    shown.extend_from_slice(part);
                }
            }
        };
        splitter.feed(output.bytes, &mut emit);
        if let Some(cut) = output.then {
            splitter.flush(cut, &mut emit);
            joiner.flush(&mut shown);
        }

        let mut dropped = 0;
        if !buffer.is_empty() {
            let unwritten = self.file(output.stream).map_or(buffer.len(), |file| file.write(output.run, buffer));
            dropped = (total * unwritten).div_ceil(buffer.len());
        }
        if !shown.is_empty() {
            let writer = if wants_whole_lines && output.stream == Stream::Stderr { &STDERR } else { &STDOUT };
            if to_journal {
                dropped = self.journal.write(&shown);
            } else if !writer.offer(&shown, WhenFull::Wait) {
                dropped = if wants_whole_lines { shown.len() } else { total };
            }
        }
        (dropped + refused) as u64
    }

    fn file(&mut self, stream: Stream) -> Option<&mut LogFile> {
        let open =
            |stream, path| Box::new(LogFile::new(self.name.clone(), stream, &self.spec, path, self.state_dir.clone()));
        if let Some(path) = self.spec.stderr_path.as_ref().filter(|_| stream == Stream::Stderr) {
            return Some(self.stderr_file.get_or_insert_with(|| open(Stream::Stderr, path.clone())));
        }
        if self.file.is_none() {
            self.file = Some(open(Stream::Stdout, paths::path(&self.spec, self.state_dir.as_deref(), &self.name)?));
            // With no daemon to ask, `logs` would go on showing a file that the config has given up.
            if let Some(dir) = self.state_dir.as_ref().filter(|_| self.spec.stderr_path.is_none()) {
                Index::remove(dir, &self.name, Stream::Stderr);
            }
        }
        self.file.as_deref_mut()
    }

    fn files(&mut self) -> impl Iterator<Item = &mut Box<LogFile>> {
        self.file.iter_mut().chain(&mut self.stderr_file)
    }

    /// Why the log cannot be written, if it cannot.
    pub fn error(&self) -> Option<&str> {
        let of_journal = self.journal.error.as_deref().filter(|_| self.spec.to == LogTo::Journal);
        self.file.iter().chain(&self.stderr_file).find_map(|file| file.error()).or(of_journal)
    }

    pub fn recheck(&mut self) {
        self.files().for_each(|file| file.recheck());
    }

    pub fn reopen(&mut self) {
        self.files().for_each(|file| file.reopen());
    }

    /// Reports all that has been dropped, and closes the files and the stream to the journal.
    pub fn end_run(&mut self, run: u64, buffer: &mut Vec<u8>) {
        self.report_drops_if_due(run, buffer);
        let dropped = self.limiter.take_dropped();
        self.report_drops(run, dropped, buffer);
        self.files().for_each(|file| file.close());
        self.journal.close();
    }
}
