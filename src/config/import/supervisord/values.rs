//! Values as supervisord reads them, which is not quite as a shell would.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::variables::{self, MARKS};
use crate::config::syntax::report::{Place, Report};
use crate::spec::SignalError;

/// What `%(NAME)s` may name.
#[derive(Clone, Default)]
pub struct Names {
    /// These names are the same for every program, so they are not copied for each.
    pub shared: Rc<BTreeMap<String, Expansion>>,
    pub own: BTreeMap<String, Expansion>,
    /// The value that each of the environment's variables has now.
    pub environment: Rc<BTreeMap<String, String>>,
}

/// A byte of a value may become a word or a variable of its own.
const PARSED_BYTE: usize = 32;

#[derive(Clone)]
pub enum Expansion {
    Text(String),
    Number(u32),
    /// `{replica}`, counting from this number.
    Replica(u32),
}

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error("a `%` must be `%%`, or begin an expansion such as %(program_name)s")]
    LonePercent,
    #[error("${0} is not set; import with the environment that supervisord has")]
    UnsetVariable(String),
    #[error("there is no %({0})s here")]
    UnknownName(String),
    #[error("a quote is never closed")]
    UnclosedQuote,
    #[error("it ends in a backslash")]
    TrailingBackslash,
    #[error("it expands to too much")]
    TooLarge,
    #[error("it has U+FDD0 or U+FDD1, which are not characters")]
    Noncharacter,
    #[error("it is empty")]
    Empty,
    #[error(r#"near {near:?}, expected KEY="value" pairs with commas between them"#)]
    NotPairs { near: String },
    #[error("expected {what}, found {found:?}")]
    Expected { what: &'static str, found: String },
    #[error(transparent)]
    Signal(#[from] SignalError),
}

impl ValueError {
    pub fn expected(what: &'static str, found: &str) -> Self {
        Self::Expected { what, found: found.to_owned() }
    }
}

/// Expands `%(NAME)s` and the like, as Python's `%` formatting does.
pub fn expand(text: &str, names: &Names, at: &Place, report: &Report) -> Result<String, ValueError> {
    let charge = |bytes: usize| report.charge((1 + bytes) * PARSED_BYTE, Some(at)).ok_or(ValueError::TooLarge);
    charge(text.len())?;
    if text.contains(MARKS) {
        return Err(ValueError::Noncharacter);
    }
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('%') {
        expanded += before;
        if let Some(after) = after.strip_prefix('%') {
            (expanded, rest) = (expanded + "%", after);
            continue;
        }
        let malformed = || ValueError::LonePercent;
        let (name, after) = after.strip_prefix('(').and_then(|inner| inner.split_once(')')).ok_or_else(malformed)?;
        let (width, after) =
            after.split_at(after.find(|c: char| !c.is_ascii_digit() && c != '-').ok_or_else(malformed)?);
        rest = after.strip_prefix(['s', 'd', 'i']).ok_or_else(malformed)?;
        let unknown = || match name.strip_prefix("ENV_") {
            Some(variable) => ValueError::UnsetVariable(variable.to_owned()),
            None => ValueError::UnknownName(name.to_owned()),
        };
        let (value, length) = match names.own.get(name).or(names.shared.get(name)).ok_or_else(unknown)? {
            Expansion::Text(text) => {
                let values = variables::names_in(text).filter_map(|name| names.environment.get(name));
                charge(values.map(String::len).sum())?;
                // Padding depends on the value.
                let text =
                    if width.is_empty() { text.clone() } else { variables::with_values(text, &names.environment) };
                let length = text.chars().count();
                (text, length)
            }
            Expansion::Number(number) => (number.to_string(), number.to_string().len()),
            Expansion::Replica(0) => ("{replica}".to_owned(), 1),
            Expansion::Replica(first) => (format!("{{replica+{first}}}"), first.to_string().len()),
        };
        let gap =
            width.trim_start_matches('-').parse::<u8>().map_or(0, |width| usize::from(width).saturating_sub(length));
        charge(value.len() + gap)?;
        expanded += &match width.chars().next() {
            Some('-') => value + &" ".repeat(gap),
            Some('0') if !after.starts_with('s') => "0".repeat(gap) + &value,
            _ => " ".repeat(gap) + &value,
        };
    }
    Ok(expanded + rest)
}

/// Reads `KEY="value",KEY=value`. Quotes are taken off, and a backslash is only a backslash.
pub fn environment(text: &str) -> Result<Vec<(String, String)>, ValueError> {
    let is_in_word = |c: char| c.is_alphanumeric() || "_/.+-():{}".contains(c) || MARKS.contains(&c);
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' | '\'' => rest[1..].find(first).ok_or(ValueError::UnclosedQuote)? + 2,
            _ if is_in_word(first) => rest.find(|c| !is_in_word(c) && c != '"' && c != '\'').unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        tokens.push(&rest[..length]);
        rest = rest[length..].trim_start();
    }
    let pair = |tokens: &[&str]| match tokens {
        [key, "=", value] | [key, "=", value, "," | ";"] if *value != "," && !key.contains(MARKS) => {
            Ok(((*key).to_owned(), value.trim_matches(['"', '\'']).to_owned()))
        }
        _ => Err(ValueError::NotPairs { near: tokens.first().copied().unwrap_or_default().to_owned() }),
    };
    tokens.chunks(4).map(pair).collect()
}

/// Splits a command as Python's `shlex.split` does: `#` begins no comment, and in double quotes a backslash escapes
/// only itself and the quote.
pub fn words(text: &str) -> Result<Vec<String>, ValueError> {
    let (mut words, mut word, mut quote, mut chars) = (Vec::new(), None::<String>, None, text.chars().peekable());
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, ' ' | '\t' | '\n') => words.extend(word.take()),
            (None, '"' | '\'') => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (Some(open), _) if c == open => quote = None,
            (None, '\\') => word.get_or_insert_default().push(chars.next().ok_or(ValueError::TrailingBackslash)?),
            (Some('"'), '\\') => {
                word.get_or_insert_default().push(chars.next_if(|next| matches!(next, '"' | '\\')).unwrap_or(c))
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    if quote.is_some() {
        Err(ValueError::UnclosedQuote)
    } else if words.is_empty() {
        Err(ValueError::Empty)
    } else {
        Ok(words)
    }
}

pub fn boolean(text: &str) -> Result<bool, ValueError> {
    match &*text.to_lowercase() {
        "yes" | "true" | "on" | "1" => Ok(true),
        "no" | "false" | "off" | "0" => Ok(false),
        _ => Err(ValueError::expected("true or false", text)),
    }
}

pub fn number<T: std::str::FromStr>(text: &str) -> Result<T, ValueError> {
    text.trim().parse().map_err(|_| ValueError::expected("a whole number", text))
}

/// An empty text is no mask.
pub fn umask(text: &str) -> Result<Option<u32>, ValueError> {
    let mask = (!text.is_empty()).then(|| u32::from_str_radix(text.trim_start_matches("0o"), 8));
    mask.transpose().map_err(|_| ValueError::expected("an octal mask", text))
}

/// Reads a size, whose units are powers of 1024.
pub fn size(text: &str) -> Result<u64, ValueError> {
    let text = text.to_lowercase();
    let scaled = [("kb", 10), ("mb", 20), ("gb", 30)]
        .into_iter()
        .find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)));
    let (digits, shift) = scaled.unwrap_or((&text, 0));
    Ok(u64::from(number::<u32>(digits)?) << shift)
}
