//! Commands: a list of words, or a string that is split into words without a shell.

use super::budget;
use super::field::Field;
use super::node::Value;
use crate::spec::Text;

pub fn read(field: &Field<'_>) -> Option<Vec<Text>> {
    let words = match &field.node.value {
        Value::List(_) => field.list(Field::concealed)?,
        Value::Text(_) => split(field, &trimmed(field)?)?,
        Value::Bare(_) | Value::Table(_) => return field.expected("a list of words, or a string"),
    };
    if words.first().is_none_or(|program| program.expose().is_empty()) {
        field.fail("it names no program", None)
    } else {
        Some(words)
    }
}

/// Reads a command whose words are kept as plain strings.
pub fn read_plain(field: &Field<'_>) -> Option<Vec<String>> {
    field.report.variables.expose(&field.node.at);
    Some(Text::expose_all(&read(field)?))
}

/// Reads a script, and returns the command that runs it.
pub fn script(field: &Field<'_>) -> Option<Vec<Text>> {
    Some(through_shell(trimmed(field)?))
}

pub fn through_shell(script: impl Into<Text>) -> Vec<Text> {
    vec!["/bin/sh".into(), "-c".into(), script.into()]
}

fn trimmed(field: &Field<'_>) -> Option<Text> {
    let mut text = field.concealed()?;
    text.edit(|text| text.trim().to_owned());
    if text.expose().is_empty() { field.fail("it is empty", None) } else { Some(text) }
}

fn split(field: &Field<'_>, text: &Text) -> Option<Vec<Text>> {
    field.charge(text.expose().split_whitespace().count() * 2 * budget::STRING)?;
    // An operator in a variable's value, such as a password, was never meant for a shell.
    let masked = field.report.variables.at(&field.node.at).map(|expansion| expansion.masked());
    refuse_operators(field, masked.as_deref().unwrap_or(text.expose()))?;
    let words = shlex::split(text.expose()).or_else(|| field.fail("a quote is never closed", None))?;
    if !text.has_secret() {
        return Some(words.into_iter().map(Text::from).collect());
    }
    field.charge(words.len() * text.shown().len())?;
    Some(pair_words(&words, &shlex::split(text.shown()).unwrap_or_default()))
}

/// Gives each word the form in which it was written. A variable can make any number of words, and then all those
/// between the first variable and the last are shown alike.
fn pair_words(words: &[String], written: &[String]) -> Vec<Text> {
    let same_before = words.iter().zip(written).take_while(|(word, written)| word == written).count();
    let (rest, written_rest) = (&words[same_before..], &written[same_before..]);
    let same_after = rest.iter().rev().zip(written_rest.iter().rev()).take_while(|(word, other)| word == other).count();
    let middle = written_rest[..written_rest.len() - same_after].join(" ");
    let pair = |(index, word): (usize, &String)| {
        let shown = if words.len() == written.len() {
            &written[index]
        } else if (same_before..words.len() - same_after).contains(&index) {
            &middle
        } else {
            word
        };
        if shown == word { word.as_str().into() } else { Text::shown_as(shown, word) }
    };
    words.iter().enumerate().map(pair).collect()
}

fn refuse_operators(field: &Field<'_>, text: &str) -> Option<()> {
    let use_shell =
        || Some("use `shell` to have /bin/sh run it, or quote the character to pass it on as text".to_owned());
    let (mut before, mut has_warned) = (' ', false);
    for c in unquoted(text) {
        if "|&;<>()`".contains(c) || (c == '#' && before.is_whitespace()) {
            return field.fail(format_args!("`{c}` is a shell operator, and no shell runs this command"), use_shell());
        }
        if c == '$' && !field.report.variables.has_failed(&field.node.at) && !std::mem::replace(&mut has_warned, true) {
            let message = format!(
                "{}: {}: `$` is passed on as it is, because no shell runs this command",
                field.subject, field.key
            );
            field.report.warning(Some(&field.node.at), message, use_shell());
        }
        before = c;
    }
    Some(())
}

/// The characters of `text`, with a placeholder for each that is quoted or escaped.
fn unquoted(text: &str) -> impl Iterator<Item = char> {
    let (mut quote, mut escaped) = (None, false);
    text.chars().map(move |c| {
        if escaped {
            escaped = false;
            return '_';
        }
        match (quote, c) {
            (None | Some('"'), '\\') => escaped = true,
            (None, '"' | '\'') => quote = Some(c),
            (None, _) => return c,
            (Some(_), _) => quote = quote.filter(|open| *open != c),
        }
        '_'
    })
}
