//! Putting text on the user's screen.

use std::io::{self, IsTerminal, Write};

use comfy_table::Table;
use jiff::Timestamp;
use serde::Serialize;

use crate::spec::duration::show;

/// Text from elsewhere, with nothing in it that a terminal would act on. Newlines stay.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\t' => safe.push(c),
            // The second and third are the marks that reverse the direction of text.
            _ if c.is_control() || ('\u{202a}'..='\u{202e}').contains(&c) || ('\u{2066}'..='\u{2069}').contains(&c) => {
                safe.extend(c.escape_default())
            }
            _ => safe.push(c),
        }
    }
    safe
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var("TERM").as_deref() != Ok("dumb")
}

pub fn print_table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| harmless(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// The time from one moment to a later one; `0s` if it is not later.
pub fn between(earlier: Timestamp, later: Timestamp) -> String {
    show(later.duration_since(earlier).try_into().unwrap_or_default())
}
