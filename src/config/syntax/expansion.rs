//! `expand_env`: putting the environment's variables into the values of a file.

use std::env::{self, VarError};

use super::budget;
use super::field::{Field, shortened};
use super::node::{MAX_DEPTH, Node, Value};
use super::report::{Place, Report};
use super::variables::{Expansion, Part};

pub const KEY: &str = "expand_env";

/// Expands each value of a document that asks for it, and tells the report what came from where.
pub fn expand_document(document: &mut Node, report: &Report) {
    let is_on = document.get(KEY).and_then(|node| Field { node, report, subject: "the config", key: KEY }.boolean());
    if is_on == Some(true) {
        expand_below(document, report);
    }
}

fn expand_below(node: &mut Node, report: &Report) {
    match &mut node.value {
        Value::Text(text) if text.contains('$') => {
            let mut expander = Expander { rest: text, parts: Vec::new(), at: &node.at, report };
            match expander.read(0, true) {
                Some(()) => {
                    let expansion = Expansion(expander.parts);
                    *text = expansion.text().expose().to_owned();
                    report.variables.record(&node.at, expansion);
                }
                None => report.variables.record_failure(&node.at),
            }
        }
        Value::Text(_) | Value::Bare(_) => {}
        Value::List(items) => items.iter_mut().for_each(|item| expand_below(item, report)),
        Value::Table(entries) => entries.iter_mut().for_each(|entry| expand_below(&mut entry.node, report)),
    }
}

struct Expander<'a> {
    rest: &'a str,
    parts: Vec<Part>,
    at: &'a Place,
    report: &'a Report,
}

impl Expander<'_> {
    /// Reads to the end of the text or, in a default, to its closing brace. A default that is not used may name
    /// variables that are unset.
    fn read(&mut self, depth: usize, is_used: bool) -> Option<()> {
        // A default may have `{replica}` in it.
        let mut open_braces = 0_usize;
        while let Some(c) = self.rest.chars().next() {
            if self.rest.starts_with("${") {
                self.variable(depth, is_used)?;
                continue;
            }
            self.rest = self.rest.strip_prefix("$$").unwrap_or(&self.rest[c.len_utf8()..]);
            match c {
                '}' if depth > 0 && open_braces == 0 => return Some(()),
                '}' => open_braces = open_braces.saturating_sub(1),
                '{' => open_braces += 1,
                _ => {}
            }
            match self.parts.last_mut() {
                _ if !is_used => {}
                Some(Part::Written(text)) => text.push(c),
                Some(Part::Variable { .. }) | None => self.parts.push(Part::Written(c.into())),
            }
        }
        if depth > 0 { self.malformed("a `${` is never closed") } else { Some(()) }
    }

    fn variable(&mut self, depth: usize, is_used: bool) -> Option<()> {
        let start = self.rest;
        let inside = &start["${".len()..];
        let after = inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &inside[..inside.len() - after.len()];
        if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            return self.malformed("`${` is not followed by the name of a variable");
        } else if depth >= MAX_DEPTH {
            return self.malformed(&format!("its defaults nest deeper than the limit of {MAX_DEPTH} levels"));
        }
        self.report.charge(budget::SYSTEM_CALL, Some(self.at))?;
        let mut value = match env::var(name) {
            Ok(value) => Some(value),
            Err(VarError::NotUnicode(_)) if is_used => return self.fail(name, "its value is not UTF-8", None),
            Err(_) => None,
        };
        // The value is kept in the node, in the parts, and in the text that a key makes of them.
        self.report.charge(3 * value.as_ref().map_or(0, String::len), Some(self.at))?;
        if let Some(default) = after.strip_prefix(":-") {
            value.take_if(|value| value.is_empty());
            self.rest = default;
            self.read(depth + 1, is_used && value.is_none())?;
        } else if let Some(rest) = after.strip_prefix('}') {
            self.rest = rest;
            if is_used && value.is_none() {
                let help = format!("set it in dacapo's environment, or write ${{{}:-default}}", shortened(name));
                return self.fail(name, "it is not set", Some(help));
            }
        } else {
            return self.malformed(&format!("`${{{}` is followed by neither `}}` nor `:-`", shortened(name)));
        }
        if let Some(value) = value.filter(|_| is_used) {
            let written = start[..start.len() - self.rest.len()].to_owned();
            self.parts.push(Part::Variable { name: name.to_owned(), written, value });
        }
        Some(())
    }

    fn fail(&self, name: &str, cause: &str, help: Option<String>) -> Option<()> {
        self.report.error(Some(self.at), format!("cannot expand ${{{}}}: {cause}", shortened(name)), help);
        None
    }

    fn malformed(&self, cause: &str) -> Option<()> {
        let help = "write ${NAME} or ${NAME:-default}; to leave it to a shell, write $${";
        self.report.error(Some(self.at), format!("cannot expand this value: {cause}"), Some(help.to_owned()));
        None
    }
}
