//! Splitting a value into words, by systemd's rules for quotes and escapes.

use std::str::Chars;

use super::syntax::WHITESPACE;

#[derive(Clone, Copy, PartialEq)]
pub enum Escapes {
    /// C's escapes, as in commands and `Environment=`. One that is not known keeps its backslash.
    C,
    /// A backslash stands for the character after it, as in lists of paths.
    Plain,
    /// The same, and a quote need not be closed, as in the value of `$VARIABLE`.
    Relaxed,
}

pub struct Word<'a> {
    pub text: String,
    /// The word with its quotes and escapes, by which `;` is told from `\;` and `";"`.
    pub written: &'a str,
}

pub fn split(text: &str, escapes: Escapes) -> Result<Vec<Word<'_>>, &'static str> {
    let (mut words, mut rest) = (Vec::new(), text.trim_start_matches(WHITESPACE));
    while !rest.is_empty() {
        let (mut chars, mut bytes, mut quote) = (rest.chars(), Vec::new(), None);
        while let Some(c) = chars.next() {
            match c {
                '\\' if escapes == Escapes::C => {
                    let mut ahead = chars.clone();
                    if let Some(unescaped) = c_escape(&mut ahead) {
                        bytes.extend(unescaped);
                        chars = ahead;
                    } else {
                        bytes.push(b'\\');
                        bytes.extend(chars.next().into_iter().flat_map(utf8));
                    }
                }
                '\\' => bytes.extend(chars.next().into_iter().flat_map(utf8)),
                _ if quote == Some(c) => quote = None,
                '"' | '\'' if quote.is_none() => quote = Some(c),
                _ if quote.is_none() && WHITESPACE.contains(&c) => break,
                _ => bytes.extend(utf8(c)),
            }
        }
        if quote.is_some() && escapes != Escapes::Relaxed {
            return Err("a quote is never closed");
        }
        let written = rest[..rest.len() - chars.as_str().len()].trim_end_matches(WHITESPACE);
        words.push(Word { text: String::from_utf8(bytes).map_err(|_| "its escapes are not UTF-8")?, written });
        rest = chars.as_str().trim_start_matches(WHITESPACE);
    }
    Ok(words)
}

fn utf8(c: char) -> Vec<u8> {
    c.to_string().into_bytes()
}

/// Reads what follows a backslash.
fn c_escape(chars: &mut Chars<'_>) -> Option<Vec<u8>> {
    fn number(chars: &mut Chars<'_>, length: usize, radix: u32) -> Option<u32> {
        (0..length).try_fold(0, |sum, _| Some(sum * radix + chars.next()?.to_digit(radix)?)).filter(|sum| *sum != 0)
    }
    if chars.as_str().starts_with(|c: char| c.is_digit(8)) {
        return Some(vec![number(chars, 3, 8)?.try_into().ok()?]);
    }
    Some(utf8(match chars.next()? {
        'x' => return Some(vec![number(chars, 2, 16)?.try_into().ok()?]),
        'u' => char::from_u32(number(chars, 4, 16)?)?,
        'U' => char::from_u32(number(chars, 8, 16)?)?,
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        's' => ' ',
        't' => '\t',
        'v' => '\x0b',
        same @ ('\\' | '"' | '\'') => same,
        _ => return None,
    }))
}
