//! dacapo's own log, on stderr. Writing to it never blocks.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use tracing::Level;
use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

use crate::logs::outlet::STDERR;
use crate::spec::{DaemonSpec, LogLevel, OwnLogFormat};

static LEVEL: AtomicU8 = AtomicU8::new(LogLevel::Info as u8);
static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn install() {
    let only_if_json = |json: bool| {
        dynamic_filter_fn(move |event, _| {
            IS_JSON.load(Relaxed) == json && is_ours(event.target()) && is_wanted(event.level())
        })
    };
    let layer = || tracing_subscriber::fmt::layer().with_writer(|| Stderr).with_target(false);
    let both = layer()
        .with_filter(only_if_json(false))
        .and_then(layer().json().flatten_event(true).with_filter(only_if_json(true)));
    let _ = tracing_subscriber::registry().with(both).try_init();
}

pub fn configure(daemon: &DaemonSpec) {
    LEVEL.store(daemon.log_level as u8, Relaxed);
    IS_JSON.store(daemon.log_format == OwnLogFormat::Json, Relaxed);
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

struct Stderr;

impl io::Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        STDERR.offer(line, false);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
