//! Putting text on the user's screen.

use std::io::{self, IsTerminal, Write};

use jiff::Timestamp;
use serde::Serialize;

use crate::config::{Report, ReportStyle};
use crate::escape;
use crate::policy::{Outcome, State};
use crate::spec::duration::show;
use crate::spec::words::Word;
use crate::sys::stdio::journald::{self, Priority};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

/// The colour of a state or an outcome. Each value is the terminal's own number for it.
#[derive(Clone, Copy)]
pub enum Tone {
    Bad = 1,
    Good = 2,
    Waiting = 3,
}

impl Tone {
    pub fn of(state: State) -> Option<Self> {
        match state {
            State::Running | State::CleanLoop | State::Succeeded => Some(Tone::Good),
            State::Pending | State::Starting | State::Stopping | State::Throttled => Some(Tone::Waiting),
            State::CrashLoopBackOff | State::Flapping | State::Quarantined | State::Failed => Some(Tone::Bad),
            State::Stopped => None,
        }
    }

    pub fn of_outcome(outcome: Outcome) -> Option<Self> {
        match outcome {
            Outcome::Clean => Some(Tone::Good),
            Outcome::Crash | Outcome::Lost => Some(Tone::Bad),
            Outcome::Stopped => None,
        }
    }
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var("TERM").as_deref() != Ok("dumb")
}

/// The columns are padded here, because for a thousand rows a table library is slower than all the rest of `status`.
pub fn print_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let titles = header.iter().map(|title| (*title).to_owned()).collect();
    let safe = |cell: String| {
        if cell.bytes().all(|byte| matches!(byte, b' '..=b'~')) { cell } else { escape::line(&cell).replace('\t', " ") }
    };
    let rows: Vec<Vec<String>> =
        [titles].into_iter().chain(rows).map(|row: Vec<String>| row.into_iter().map(safe).collect()).collect();
    let widths: Vec<usize> =
        (0..header.len()).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();

    let (mut text, has_colour) = (String::new(), has_colour(&io::stdout()));
    for row in &rows {
        for (cell, width) in row.iter().zip(&widths) {
            match State::ALL
                .iter()
                .find(|state| has_colour && state.as_str() == cell)
                .and_then(|state| Tone::of(*state))
            {
                Some(tone) => text += &format!("\x1b[3{}m{cell}\x1b[0m", tone as u8),
                None => text += cell,
            }
            text.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    io::stdout().write_all(text.as_bytes())
}

/// A failed write is ignored, because nobody is left to tell.
pub fn print_to_stderr(priority: Priority, lines: &str) {
    let _ = io::stderr().write_all(journald::with_priority(priority, lines).as_bytes());
}

pub fn print_report(report: &Report) {
    let priority = if report.has_errors() { Priority::Error } else { Priority::Warning };
    let plain = report.render(ReportStyle::Plain);
    let safe = escape::lines(&plain);
    // Our colours could not be told from the controls in what a report quotes, so such a report has none.
    print_to_stderr(
        priority,
        &if safe == plain && has_colour(&io::stderr()) { report.render(ReportStyle::Coloured) } else { safe },
    );
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print_encoded(&serde_json::to_string_pretty(value)?)
}

pub fn print_json_line(value: &impl Serialize) -> io::Result<()> {
    print_encoded(&serde_json::to_string(value)?)
}

fn print_encoded(json: &str) -> io::Result<()> {
    io::stdout().write_all((escape::json(json) + "\n").as_bytes())
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// Shows the time from one moment to a later one, or `0s` if it is not later.
pub fn between(earlier: Timestamp, later: Timestamp) -> String {
    show(later.duration_since(earlier).try_into().unwrap_or_default())
}
