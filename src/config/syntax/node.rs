//! A parsed document, in which every value knows where it was written.

use std::collections::BTreeMap;

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::lexer::TokenKind;

use super::report::{Place, Report};

pub const MAX_DEPTH: usize = 64;

/// The parser keeps all its errors or only the first, and a longer file could have millions.
const MAX_RECOVERED_TOKENS: usize = 200_000;

#[derive(Clone)]
pub struct Node {
    pub value: Value,
    pub at: Place,
}

#[derive(Clone)]
pub enum Value {
    Text(String),
    /// A number, a boolean or a date, exactly as it was written.
    Bare(String),
    List(Vec<Node>),
    Table(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub key_at: Place,
    pub node: Node,
}

impl Node {
    /// Parses one of the report's sources. What a syntax error leaves readable is returned, so that one pass can
    /// report the rest too.
    pub fn from_toml(report: &Report, source: usize) -> Node {
        let text = &report.sources[source].text;
        let nothing = || Spanned::new(0..0, DeTable::new());
        let (table, errors) = match charge_for_parsing(report, source) {
            None => (nothing(), Vec::new()),
            Some(..MAX_RECOVERED_TOKENS) => DeTable::parse_recoverable(text),
            Some(_) => DeTable::parse(text).map_or_else(|error| (nothing(), vec![error]), |table| (table, Vec::new())),
        };
        for error in errors.into_iter().take_while(|_| !report.has_stopped()) {
            let place = error.span().map(|span| Place { source, span });
            if error.message().contains("recursion") {
                report.error(place.as_ref(), too_deep_message(), None);
            } else {
                report.error(
                    place.as_ref(),
                    format!("cannot parse TOML: {}", error.message()),
                    syntax_help(text, &place),
                );
            }
        }
        convert(report, source, 0, Spanned::new(0..0, DeValue::Table(table.into_inner())), 0)
    }

    /// Reads what follows `KEY=` in a flag: a TOML value if it is one, and otherwise text.
    pub fn from_flag(report: &Report, source: usize, offset: usize) -> Node {
        let text = &report.sources[source].text[offset..];
        match DeValue::parse(text) {
            Ok(value) if value.span() == (0..text.len()) => convert(report, source, offset, value, 0),
            _ => Node { value: Value::Text(text.to_owned()), at: Place { source, span: offset..offset + text.len() } },
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Table(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }
}

/// Pays for parsing beforehand, because the parser cannot be stopped. Returns how many tokens the source has.
fn charge_for_parsing(report: &Report, source: usize) -> Option<usize> {
    // The parser's tables are B-trees, whose smallest node has room for eleven entries.
    const TABLE: usize = 1024;
    const LIST: usize = 256;
    const KEY_OR_VALUE: usize = 96;
    const PUNCTUATION: usize = 48;
    let text = &report.sources[source].text;
    let at = Place { source, span: 0..0 };
    let (mut tokens, mut kept, mut temporary) = (0, 0, 0);
    // A table is known by the number of the token that made it. Dotted keys that begin alike, with no bracket between
    // them, share their tables.
    let mut dotted_tables = BTreeMap::new();
    let (mut outer_table, mut table, mut key_start) = (0, 0, 0);
    for token in toml_parser::Source::new(text).lex() {
        tokens += 1;
        let (kind, span) = (token.kind(), token.span());
        match kind {
            TokenKind::Dot => {
                table = *dotted_tables.entry((table, &text[key_start..span.start()])).or_insert(tokens);
                if table == tokens {
                    temporary += TABLE;
                    report.require_room(temporary, Some(&at))?;
                }
                key_start = span.end();
            }
            TokenKind::LeftCurlyBracket
            | TokenKind::RightCurlyBracket
            | TokenKind::LeftSquareBracket
            | TokenKind::RightSquareBracket => {
                dotted_tables.clear();
                (outer_table, table, key_start) = (tokens, tokens, span.end());
            }
            TokenKind::Equals | TokenKind::Comma | TokenKind::Newline => (table, key_start) = (outer_table, span.end()),
            _ => {}
        }
        match kind {
            TokenKind::LeftCurlyBracket => (kept, temporary) = (kept + KEY_OR_VALUE, temporary + TABLE),
            TokenKind::LeftSquareBracket => (kept, temporary) = (kept + KEY_OR_VALUE, temporary + LIST),
            TokenKind::Equals => temporary += PUNCTUATION + LIST / 2,
            _ if kind == TokenKind::Atom || kind.encoding().is_some() => kept += KEY_OR_VALUE,
            _ => temporary += PUNCTUATION,
        }
    }
    report.charge(kept, Some(&at))?;
    report.require_room(temporary, Some(&at))?;
    Some(tokens)
}

pub fn too_deep_message() -> String {
    format!("cannot read the config: it nests deeper than the limit of {MAX_DEPTH} levels")
}

fn syntax_help(text: &str, place: &Option<Place>) -> Option<String> {
    let start = text.floor_char_boundary(place.as_ref()?.span.start);
    let line = text[text[..start].rfind('\n').map_or(0, |newline| newline + 1)..].lines().next()?;
    let help = if line.contains(['“', '”', '‘', '’']) {
        "this line has curly quotes; TOML needs straight ones"
    } else if line.contains('\u{a0}') {
        "this line has a no-break space; type a plain one"
    } else if line.starts_with("apiVersion:") {
        "a manifest's name must end in .yaml, .yml or .json"
    } else if line.contains('\0') {
        "this line has NUL bytes; save the file as UTF-8"
    } else if line.split_once('=').is_some_and(|(_, value)| !value.contains(['"', '\'', '[', '{'])) {
        r#"text goes in quotes, as in grace = "10s" or umask = "022""#
    } else {
        return None;
    };
    Some(help.to_owned())
}

/// Makes a node of a TOML value whose spans count from `offset` in the source.
fn convert(report: &Report, source: usize, offset: usize, value: Spanned<DeValue<'_>>, depth: usize) -> Node {
    let place = |span: std::ops::Range<usize>| Place { source, span: span.start + offset..span.end + offset };
    let at = place(value.span());
    if depth > MAX_DEPTH {
        report.error(Some(&at), too_deep_message(), None);
        return Node { value: Value::List(Vec::new()), at };
    }
    let inner = |value| convert(report, source, offset, value, depth + 1);
    let value = match value.into_inner() {
        DeValue::String(text) => Value::Text(text.into_owned()),
        DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) | DeValue::Datetime(_) => {
            Value::Bare(report.sources[source].text.get(at.span.clone()).unwrap_or_default().to_owned())
        }
        DeValue::Array(items) => Value::List(items.into_iter().map(inner).collect()),
        DeValue::Table(table) => {
            let entry = |(key, value): (Spanned<toml::de::DeString<'_>>, _)| Entry {
                key_at: place(key.span()),
                key: key.into_inner().into_owned(),
                node: inner(value),
            };
            Value::Table(table.into_iter().map(entry).collect())
        }
    };
    Node { value, at }
}
