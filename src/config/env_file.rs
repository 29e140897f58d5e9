//! Env files: `NAME=value` lines, with `export`, quotes and comments, and with no `$` expansion.

use sha2::{Digest, Sha256};

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::syntax::report::line_number;
pub use super::syntax::text::MAX_BYTES;
use super::syntax::text::{self, ReadError};

#[derive(Debug, thiserror::Error)]
pub enum EnvFileError {
    #[error("cannot read env_file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: ReadError },
    #[error("cannot read env_file {}: {cause}", path.display())]
    Malformed { path: PathBuf, cause: ParseError },
}

/// The message names the line and never quotes it, because the line may hold a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} {cause}")]
pub struct ParseError {
    line: usize,
    cause: LineError,
}

#[derive(Debug, PartialEq, thiserror::Error)]
enum LineError {
    #[error("is not NAME=value")]
    NoAssignment,
    #[error("has a name that is not made of letters, digits, '_', '.' and '-'")]
    InvalidName,
    #[error("has text after the closing quote")]
    TextAfterQuote,
    #[error("has curly quotes; use \" or ', or put the whole value inside those")]
    CurlyQuotes,
    #[error("has a NUL byte")]
    Nul,
    #[error("opens a quote that is never closed")]
    UnclosedQuote,
}

/// Returns the path of a file that is written as `-/PATH`, and so may be missing.
pub fn optional(written: &Path) -> Option<&Path> {
    written.to_str()?.strip_prefix('-').map(Path::new).filter(|path| path.is_absolute())
}

pub fn read(written: &Path) -> Result<Vec<(String, String)>, EnvFileError> {
    let path = optional(written).unwrap_or(written);
    let text = match text::read(path) {
        Err(ReadError::Io(error)) if error.kind() == ErrorKind::NotFound && path != written => String::new(),
        result => result.map_err(|cause| EnvFileError::Unreadable { path: path.to_owned(), cause })?,
    };
    parse(&text).map_err(|cause| EnvFileError::Malformed { path: path.to_owned(), cause })
}

/// Returns a digest of the variables that are in force, to tell later whether the files have changed them.
pub fn digest(variables: &[(String, String)]) -> u64 {
    let in_force: BTreeMap<_, _> = variables.iter().map(|(name, value)| (name, value)).collect();
    let digest = Sha256::digest(serde_json::to_vec(&in_force).unwrap_or_default());
    digest.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// Returns each variable's name and value, in the order of the file.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, ParseError> {
    let mut variables = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let line = || line_number(text.as_bytes(), text.len() - rest.len());
        let after = if rest.starts_with('#') {
            let (_comment, after) = split_line(rest);
            after
        } else {
            let (variable, after) = assignment(rest).map_err(|cause| ParseError { line: line(), cause })?;
            variables.push(variable);
            after
        };
        rest = after.trim_start();
    }
    Ok(variables)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Reads one `NAME=value`, and returns it with the text that follows it.
fn assignment(text: &str) -> Result<((String, String), &str), LineError> {
    let (first_line, _) = split_line(text);
    let (left, _) = first_line.split_once('=').ok_or(LineError::NoAssignment)?;
    let name = left
        .strip_prefix("export")
        .filter(|name| name.starts_with([' ', '\t']) && !name.trim().is_empty())
        .unwrap_or(left)
        .trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '-')) {
        return Err(LineError::InvalidName);
    }
    let right = &text[left.len() + 1..];
    let opened = right.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    let (value, rest) = if opened.starts_with(['"', '\'']) {
        let (value, after) = quoted(opened)?;
        let (trailing, rest) = split_line(after);
        if !without_comment(trailing).is_empty() {
            return Err(LineError::TextAfterQuote);
        }
        (value, rest)
    } else if opened.starts_with(['“', '‘']) {
        return Err(LineError::CurlyQuotes);
    } else {
        let (line, rest) = split_line(right);
        (without_comment(line).to_owned(), rest)
    };
    if value.contains('\0') { Err(LineError::Nul) } else { Ok(((name.to_owned(), value), rest)) }
}

/// A `#` begins a comment only after a space, so `pass#word` is whole.
fn without_comment(line: &str) -> &str {
    let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
    comment.map_or(line, |(at, _)| &line[..at]).trim()
}

/// Single quotes hold anything. Double quotes also take `\n`, `\"`, `\\`, `\$` and `` \` ``. Both may span lines.
fn quoted(text: &str) -> Result<(String, &str), LineError> {
    let mut chars = text.chars();
    let quote = chars.next();
    let mut value = String::new();
    while let Some(c) = chars.next() {
        match (c, chars.clone().next()) {
            _ if Some(c) == quote => return Ok((value, chars.as_str())),
            ('\\', Some(escaped @ ('n' | '"' | '\\' | '$' | '`'))) if quote == Some('"') => {
                chars.next();
                value.push(if escaped == 'n' { '\n' } else { escaped });
            }
            _ => value.push(c),
        }
    }
    Err(LineError::UnclosedQuote)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_write_them() {
        let cases = [
            ("A=b", "b"),
            ("  export  A = b c  \n", "b c"),
            ("# note\n\nA=pa$word#1 # why", "pa$word#1"),
            ("A=", ""),
            ("A= # nothing", ""),
            ("A=#fff", "#fff"),
            ("A=x=y", "x=y"),
            ("A=it's", "it's"),
            ("A=' two \\n # words '", " two \\n # words "),
            (r#"A="say \"hé\"\n\d" # c"#, "say \"hé\"\n\\d"),
            ("A=\"one\ntwo\"\n", "one\ntwo"),
        ];
        for (text, value) in cases {
            assert_eq!(parse(text), Ok(vec![("A".to_owned(), value.to_owned())]), "{text:?}");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_quoted() {
        for text in [
            "A=1\nsecret",
            "A=1\nB=\"secret",
            "A=1\nB C=secret",
            "A=1\nB='a' secret",
            "A=1\n=secret",
            "A=1\nB=“secret”",
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with("line 2 ") && !error.contains("secret"), "{text:?}: {error}");
        }
    }
}
