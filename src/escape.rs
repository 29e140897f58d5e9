//! Keeping users' text from acting on a terminal, or passing for a line of ours. Each output calls a function here.

/// The lines that follow the first in our own messages begin with one of these.
const CONTINUATIONS: [&str; 8] =
    ["help: ", "note: ", "error: ", "warning: ", "cannot ", "and ", "the rollout ", "the rollback "];
/// The lines of a report on a config have one of these after any line number.
const GUTTERS: [&str; 5] = ["|", "--> ", "::: ", "= ", "..."];

/// Whether `c` is a control, a mark that changes the direction of text, or one of Unicode's own line ends.
pub fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_but(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_active(c) && !kept.contains(&c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// Escapes text that has to stay on one line.
pub fn line(text: &str) -> String {
    escape_but(text, &['\t'])
}

/// Escapes text whose newlines are all meant, such as a process's output.
pub fn lines(text: &str) -> String {
    escape_but(text, &['\n', '\t'])
}

/// Escapes a message of ours that may quote others. A newline is kept only before a line of the kind that we
/// continue with, and `indent` follows it. The result does not end in a newline.
pub fn message(text: &str, indent: &str) -> String {
    let is_continuation = |next: &str| {
        let after_number = next.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit());
        next.is_empty()
            || CONTINUATIONS.iter().any(|start| next.trim_start_matches(' ').starts_with(start))
            || GUTTERS.iter().any(|start| after_number.starts_with(start))
    };
    let mut parts = text.trim_end_matches('\n').split('\n');
    let mut safe = line(parts.next().unwrap_or_default());
    for next in parts {
        safe.extend(if is_continuation(next) { ["\n", indent] } else { ["\\n", ""] });
        safe += &line(next);
    }
    safe
}

/// Escapes encoded JSON, and keeps its meaning. The encoder has dealt only with the controls below a space.
pub fn json(encoded: &str) -> String {
    let mut safe = String::with_capacity(encoded.len());
    for c in encoded.chars() {
        if c > '~' && is_active(c) { safe += &format!("\\u{:04x}", u32::from(c)) } else { safe.push(c) }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_active_is_left_and_json_keeps_its_meaning() {
        let text = "é\r\n\x1b\x7f\u{85}\u{9b}\u{200f}\u{2028}\u{202e}\u{2066}!";
        let encoded = json(&serde_json::to_string(text).unwrap());
        assert!(![line(text), message(text, ""), encoded.clone()].concat().contains(is_active));
        assert_eq!(serde_json::from_str::<String>(&encoded).unwrap(), text);
    }

    #[test]
    fn our_own_lines_stay_and_others_cannot_be_forged() {
        let ours = "error: bad\n --> a.toml:1:2\n  |\n1 | x\n  = help: y\n\nhelp: z";
        assert_eq!(message(ours, ""), ours);
        assert_eq!(message("a\n2026-01-01 INFO b\nhelp: c\n", "  "), "a\\n2026-01-01 INFO b\n  help: c");
    }
}
