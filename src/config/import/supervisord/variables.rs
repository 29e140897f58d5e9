//! `%(ENV_X)s`, which is left for the daemon to expand wherever it can be.
//!
//! While a value is read, a variable in it is its name between two marks. So it passes through the splitting of words
//! and pairs as a whole, and cannot be taken for a `${X}` that the value has for a shell.

use std::collections::BTreeMap;

/// Unicode keeps these two for a program's own use, and an option that has one is refused.
pub const MARKS: [char; 2] = ['\u{fdd0}', '\u{fdd1}'];
const OPEN: char = MARKS[0];
const CLOSE: char = MARKS[1];

/// Returns the variable between marks, unless `${NAME}` cannot name it.
pub fn marked(name: &str) -> Option<String> {
    let is_plain =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_plain.then(|| format!("{OPEN}{name}{CLOSE}"))
}

pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(MARKS).skip(1).step_by(2)
}

/// Puts in the value that each variable has now.
pub fn with_values(text: &str, values: &BTreeMap<String, String>) -> String {
    let parts = text.split(MARKS).enumerate();
    parts.map(|(index, part)| values.get(part).filter(|_| index % 2 == 1).map_or(part, String::as_str)).collect()
}

pub fn shown(text: &str) -> String {
    text.replace(OPEN, "${").replace(CLOSE, "}")
}

/// Returns the TOML with `${NAME}` for each variable, if it has any.
pub fn for_expand_env(toml: &str) -> Option<String> {
    toml.contains(OPEN).then(|| shown(&toml.replace('$', "$$")))
}

/// Returns a command as a string that dacapo splits as supervisord would, if a variable in it is outside quotes. Such a
/// variable can make any number of words, which an item of a list cannot.
pub fn command_to_split(text: &str) -> Option<String> {
    let (mut command, mut quote, mut is_needed, mut chars) = (String::new(), None, false, text.chars().peekable());
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, OPEN) => is_needed = true,
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (None, '\\') => {
                command.push(c);
                command.extend(chars.next());
                continue;
            }
            (Some('"'), '\\') => {
                command.extend([c, chars.next_if(|next| matches!(next, '"' | '\\')).unwrap_or(c)]);
                continue;
            }
            (None, '|' | '&' | ';' | '<' | '>' | '(' | ')' | '`' | '#' | '$') => command.push('\\'),
            _ => {}
        }
        command.push(c);
    }
    is_needed.then_some(command)
}
