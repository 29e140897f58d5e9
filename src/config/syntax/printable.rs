//! Keeping a user's text from acting on a terminal, or from passing for another line of a log.

fn is_active(c: char) -> bool {
    let is_bidirectional =
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_bidirectional || matches!(c, '\u{2028}' | '\u{2029}')
}

/// Escapes a message, and cuts one that is too long to read.
pub fn message(text: &str) -> String {
    const LONGEST: usize = 4096;
    let mut shown = String::new();
    for c in text[..text.floor_char_boundary(LONGEST)].chars() {
        if is_active(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown + if text.len() > LONGEST { "..." } else { "" }
}

/// Replaces characters one for one, so that a quoted line keeps its columns.
pub fn line(text: &str) -> String {
    text.replace(|c| c != '\t' && is_active(c), "\u{fffd}")
}
