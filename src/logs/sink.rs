//! Where one process's output goes.

use std::path::Path;
use std::sync::Arc;

use super::file::LogFile;
use super::line::{Cut, Splitter, Stream, cri_prefix, cri_tag};
use super::paths;
use super::rate::RateLimiter;
use super::stdio::{STDOUT, WhenFull};
use crate::spec::{LogFormat, LogSpec, Name};

pub struct Sink {
    name: Name,
    spec: LogSpec,
    state_dir: Option<Arc<Path>>,
    /// The file is made at the first output.
    file: Option<Box<LogFile>>,
    pub limiter: RateLimiter,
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
    pub fn new(name: Name, spec: LogSpec, state_dir: Option<Arc<Path>>) -> Self {
        Self { name, spec, state_dir, file: None, limiter: RateLimiter::default() }
    }

    pub fn reconfigure(&mut self, spec: LogSpec) {
        if spec != self.spec {
            self.spec = spec;
            self.file = None;
        }
    }

    /// Returns how many of the process's bytes were dropped. `buffer` is only borrowed space.
    pub fn write(&mut self, output: &Output<'_>, splitter: &mut Splitter, buffer: &mut Vec<u8>) -> u64 {
        self.report_drops_if_due(output.run, buffer);
        self.put(output, self.spec.max_rate, splitter, buffer)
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
            self.put(&marker, 0, &mut Splitter::default(), buffer);
        }
    }

    fn put(&mut self, output: &Output<'_>, rate: u64, splitter: &mut Splitter, buffer: &mut Vec<u8>) -> u64 {
        let (to_file, to_stdout, cri) =
            (self.spec.to.has_file(), self.spec.to.has_stdout(), self.spec.format == LogFormat::Cri);
        let prefix = if cri && to_file { cri_prefix(jiff::Timestamp::now(), output.stream) } else { String::new() };
        let label = super::colour::label(&self.name);
        let (mut shown, mut total, mut refused) = (Vec::new(), 0, 0);
        buffer.clear();
        let mut emit = |text: &[u8], cut| {
            let length = text.len() + usize::from(cut == Cut::Newline);
            if !self.limiter.admits(rate, length as u64) {
                refused += length;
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
            if to_stdout {
                for part in [label.as_bytes(), b" | ", text, b"\n"] {
                    shown.extend_from_slice(part);
                }
            }
        };
        splitter.feed(output.bytes, &mut emit);
        if let Some(cut) = output.then {
            splitter.flush(cut, &mut emit);
        }

        let mut dropped = 0;
        if !buffer.is_empty() {
            let unwritten = self.file().map_or(buffer.len(), |file| file.write(output.run, buffer));
            dropped = (total * unwritten).div_ceil(buffer.len());
        }
        if !shown.is_empty() && !STDOUT.offer(&shown, WhenFull::Wait) {
            dropped = total;
        }
        (dropped + refused) as u64
    }

    fn file(&mut self) -> Option<&mut LogFile> {
        if self.file.is_none() {
            let path = paths::path(&self.spec, self.state_dir.as_deref(), &self.name)?;
            self.file = Some(Box::new(LogFile::new(self.name.clone(), &self.spec, path, self.state_dir.clone())));
        }
        self.file.as_deref_mut()
    }

    pub fn reopen(&mut self) {
        if let Some(file) = &mut self.file {
            file.reopen();
        }
    }

    /// Reports all that has been dropped, and closes the file.
    pub fn end_run(&mut self, run: u64, buffer: &mut Vec<u8>) {
        self.report_drops_if_due(run, buffer);
        let dropped = self.limiter.take_dropped();
        self.report_drops(run, dropped, buffer);
        if let Some(file) = &mut self.file {
            file.close();
        }
    }
}
