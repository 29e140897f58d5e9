//! Env files: `NAME=value` lines, with `export`, quotes and comments, and with no `$` expansion.

use std::path::Path;

use super::report::line_number;

pub fn read(path: &Path) -> Result<Vec<(String, String)>, String> {
    super::text::read(path)
        .and_then(|text| parse(&text))
        .map_err(|cause| format!("cannot read env_file {}: {cause}", path.display()))
}

/// An error names the line, and never quotes it: it may hold a secret.
pub fn parse(text: &str) -> Result<Vec<(String, String)>, String> {
    let mut variables = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let line = || line_number(text.as_bytes(), text.len() - rest.len());
        let after = match rest.starts_with('#') {
            true => split_line(rest).1,
            false => {
                let (variable, after) = assignment(rest).map_err(|cause| format!("line {} {cause}", line()))?;
                variables.push(variable);
                after
            }
        };
        rest = after.trim_start();
    }
    Ok(variables)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn assignment(text: &str) -> Result<((String, String), &str), &'static str> {
    let (left, _) = split_line(text).0.split_once('=').ok_or("is not NAME=value")?;
    let name = left
        .strip_prefix("export")
        .filter(|name| name.starts_with([' ', '\t']) && !name.trim().is_empty())
        .unwrap_or(left)
        .trim();
    if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '-')) {
        return Err("has a name that is not made of letters, digits, '_', '.' and '-'");
    }
    let right = &text[left.len() + 1..];
    let opened = right.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    let (value, rest) = if opened.starts_with(['"', '\'']) {
        let (value, after) = quoted(opened)?;
        let (trailing, rest) = split_line(after);
        if !without_comment(trailing).is_empty() {
            return Err("has text after the closing quote");
        }
        (value, rest)
    } else if opened.starts_with(['“', '‘']) {
        return Err("has curly quotes; use \" or ', or put the whole value inside those");
    } else {
        let (line, rest) = split_line(right);
        (without_comment(line).to_owned(), rest)
    };
    if value.contains('\0') { Err("has a NUL byte") } else { Ok(((name.to_owned(), value), rest)) }
}

/// A `#` begins a comment only after a space, so `pass#word` is whole.
fn without_comment(line: &str) -> &str {
    let comment = line.match_indices('#').find(|(at, _)| line[..*at].ends_with(char::is_whitespace));
    comment.map_or(line, |(at, _)| &line[..at]).trim()
}

/// Single quotes hold anything. Double quotes also take `\n`, `\"`, `\\`, `\$` and `` \` ``. Both may span lines.
fn quoted(text: &str) -> Result<(String, &str), &'static str> {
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
    Err("opens a quote that is never closed")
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
            let error = parse(text).unwrap_err();
            assert!(error.starts_with("line 2 ") && !error.contains("secret"), "{text:?}: {error}");
        }
    }
}
