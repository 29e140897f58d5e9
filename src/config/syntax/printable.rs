//! Fitting a user's text into a report.

use crate::escape;

const LONGEST_MESSAGE: usize = 4096;

/// Escapes a message, and cuts one that is too long to read.
pub fn message(text: &str) -> String {
    let shown = escape::line(&text[..text.floor_char_boundary(LONGEST_MESSAGE)]);
    shown + if text.len() > LONGEST_MESSAGE { "..." } else { "" }
}

/// Replaces characters one for one, so that a quoted line keeps its columns.
pub fn line(text: &str) -> String {
    text.replace(|c| c != '\t' && escape::is_active(c), "\u{fffd}")
}

/// Cuts a user's text to a length that a message can quote.
pub fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(160)]
}
