//! dacapo's own log, on stderr. Writing to it never blocks.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use tracing::{Level, Metadata};
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

use crate::escape;
use crate::logs::stdio::{STDERR, WhenFull};
use crate::spec::{DaemonSpec, LogLevel, OwnLogFormat};
use crate::sys::stdio::journald::{self, Priority};

/// Only the first line of an entry begins at the margin, so that none of the others can pass for an entry.
const INDENT: &str = "    ";

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Info as u8);
static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn install() {
    let only_in = |format: OwnLogFormat| {
        dynamic_filter_fn(move |event, _| {
            current_format() == format && is_ours(event.target()) && is_wanted(event.level())
        })
    };
    let layer = |format| tracing_subscriber::fmt::layer().with_writer(Stderr { format }).with_target(false);
    // The journal stamps each line itself.
    let text = if journald::is_stderr() {
        layer(OwnLogFormat::Text).without_time().with_level(false).boxed()
    } else {
        layer(OwnLogFormat::Text).boxed()
    };
    let json = layer(OwnLogFormat::Json).json().flatten_event(true);
    let both = text.with_filter(only_in(OwnLogFormat::Text)).and_then(json.with_filter(only_in(OwnLogFormat::Json)));
    let _ = tracing_subscriber::registry().with(both).try_init();
}

pub fn configure(daemon: &DaemonSpec) {
    LEVEL.store(daemon.log_level as u8, Relaxed);
    IS_JSON.store(daemon.log_format == OwnLogFormat::Json, Relaxed);
}

fn current_format() -> OwnLogFormat {
    if IS_JSON.load(Relaxed) { OwnLogFormat::Json } else { OwnLogFormat::Text }
}

/// Libraries log each failed request, and headers with it. What matters of that reaches us as an error.
fn is_ours(target: &str) -> bool {
    target.starts_with("dacapo")
}

fn is_wanted(level: &Level) -> bool {
    let level = match *level {
        Level::ERROR => LogLevel::Error,
        Level::WARN => LogLevel::Warn,
        Level::INFO => LogLevel::Info,
        _ => LogLevel::Debug,
    };
    level as u8 <= LEVEL.load(Relaxed)
}

struct Stderr {
    format: OwnLogFormat,
}

impl MakeWriter<'_> for Stderr {
    type Writer = Entry;

    fn make_writer(&self) -> Entry {
        Entry { priority: Priority::Info, format: self.format }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Entry {
        let priority = match *event.level() {
            Level::ERROR => Priority::Error,
            Level::WARN => Priority::Warning,
            Level::INFO => Priority::Info,
            _ => Priority::Debug,
        };
        Entry { priority, format: self.format }
    }
}

/// A writer that is given a whole entry in one write.
struct Entry {
    priority: Priority,
    format: OwnLogFormat,
}

impl io::Write for Entry {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let entry = String::from_utf8_lossy(line);
        let safe = match self.format {
            OwnLogFormat::Json => escape::json(&entry),
            OwnLogFormat::Text => escape::message(&entry, INDENT) + "\n",
        };
        STDERR.offer(journald::with_priority(self.priority, &safe).as_bytes(), WhenFull::Drop);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
