//! Commands: a list of words, or a string that is split into words without a shell.

use super::budget;
use super::field::Field;
use super::node::Value;
use crate::spec::Text;

pub fn read(field: &Field<'_>) -> Option<Vec<Text>> {
    let words = match &field.node.value {
        Value::List(_) => field.list(|word| word.literal("text").map(Text::from))?,
        Value::Text(_) => split(field, field.text()?)?.into_iter().map(Text::from).collect(),
        Value::Bare(_) | Value::Table(_) => return field.expected("a list of words, or a string"),
    };
    if words.first().is_none_or(|program| program.expose().is_empty()) {
        field.fail("it names no program", None)
    } else {
        Some(words)
    }
}

pub fn through_shell(script: &str) -> Vec<Text> {
    ["/bin/sh", "-c", script].map(Text::from).into()
}

fn split(field: &Field<'_>, text: &str) -> Option<Vec<String>> {
    let use_shell =
        || Some("use `shell` to have /bin/sh run it, or quote the character to pass it on as text".to_owned());
    field.charge(text.split_whitespace().count() * 2 * budget::STRING)?;
    let (mut before, mut has_warned) = (' ', false);
    for c in unquoted(text) {
        if "|&;<>()`".contains(c) || (c == '#' && before.is_whitespace()) {
            return field.fail(format_args!("`{c}` is a shell operator, and no shell runs this command"), use_shell());
        }
        if c == '$' && !std::mem::replace(&mut has_warned, true) {
            let message = format!(
                "{}: {}: `$` is passed on as it is, because no shell runs this command",
                field.subject, field.key
            );
            field.report.warning(Some(&field.node.at), message, use_shell());
        }
        before = c;
    }
    shlex::split(text).or_else(|| field.fail("a quote is never closed", None))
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
