//! One field of a manifest, which knows its path, and the values that Kubernetes writes in its own way.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::budget;
use super::field::{Field, shortened};
use super::node::{Node, Value};
use super::report::{Place, Report, suggest};
use crate::spec::words::same_word;

pub type IgnoredFields = RefCell<Vec<IgnoredField>>;

/// A field that means nothing on one host.
pub struct IgnoredField {
    pub what: String,
    pub first_seen: Place,
}

#[derive(Clone)]
pub struct ManifestField<'a> {
    pub node: &'a Node,
    /// The field's path in its object, such as `spec.containers[0].image`.
    pub path: String,
    /// The object that is being loaded, such as `Deployment "web"`.
    pub subject: std::rc::Rc<str>,
    pub report: &'a Report,
    pub ignored: &'a IgnoredFields,
}

/// The fields that a table may have, as lists of words.
#[derive(Default)]
pub struct KnownFields<'a> {
    pub read: &'a str,
    /// These fields mean nothing on one host.
    pub ignored: &'a str,
    /// These fields would change safety or behaviour, so they are errors unless they are false or empty.
    pub refused: &'a str,
}

impl<'a> From<&'a str> for KnownFields<'a> {
    fn from(read: &'a str) -> Self {
        Self { read, ..Self::default() }
    }
}

impl<'a> ManifestField<'a> {
    /// Returns a reader for the field's value, for the types that TOML has too.
    pub fn value(&self) -> Field<'_> {
        Field {
            node: self.node,
            report: self.report,
            subject: &self.subject,
            key: if self.path.is_empty() { "the document" } else { &self.path },
        }
    }

    pub fn fail<T>(&self, cause: impl Display) -> Option<T> {
        self.value().fail(cause, None)
    }

    pub fn warn(&self, cause: impl Display) {
        self.report.warning(Some(&self.node.at), format!("{}: {}: {cause}", self.subject, self.path), None);
    }

    pub fn unsupported<T>(&self, detail: &str) -> Option<T> {
        self.value().fail(
            format_args!("it is not supported{detail}"),
            Some("remove it, if the workload is right without it".to_owned()),
        )
    }

    pub fn ignore(&self, what: &str) {
        let mut ignored = self.ignored.borrow_mut();
        if ignored.len() < 100 && !ignored.iter().any(|earlier| earlier.what == what) {
            ignored.push(IgnoredField { what: what.to_owned(), first_seen: self.node.at.clone() });
        }
    }

    /// Takes from the budget for this many fields below this one.
    fn charge_for(&self, count: usize) -> Option<()> {
        self.value().charge(count * (size_of::<Self>() + self.path.len()))
    }

    fn below(&self, key: &str, node: &'a Node) -> Self {
        let path = if self.path.is_empty() { key.to_owned() } else { format!("{}.{}", self.path, shortened(key)) };
        Self { node, path, ..self.clone() }
    }

    /// Returns the field at a dotted path below this one.
    pub fn get(&self, path: &str) -> Option<Self> {
        path.split('.').try_fold(self.clone(), |field, key| field.key(key))
    }

    /// Returns the field with exactly this key, which may have dots in it.
    pub fn key(&self, key: &str) -> Option<Self> {
        if let Value::Table(entries) = &self.node.value {
            self.value().charge(budget::LOOKUP + entries.len() * (1 + key.len() / 64))?;
        }
        Some(self.below(key, self.node.get(key)?))
    }

    pub fn require(&self, key: &str) -> Option<Self> {
        self.get(key).or_else(|| self.fail(format_args!("it has no {key}")))
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let Value::Table(entries) = &self.node.value else {
            return self.value().expected("a table").unwrap_or_default();
        };
        if self.charge_for(entries.len()).is_none() {
            return Vec::new();
        }
        entries.iter().map(|entry| (entry.key.as_str(), self.below(&entry.key, &entry.node))).collect()
    }

    /// Returns the items of the list at `path`, or none if it is not there.
    pub fn items(&self, path: &str) -> Vec<Self> {
        let Some(list) = self.get(path) else { return Vec::new() };
        let Value::List(items) = &list.node.value else { return list.value().expected("a list").unwrap_or_default() };
        if list.charge_for(items.len()).is_none() {
            return Vec::new();
        }
        items
            .iter()
            .enumerate()
            .map(|(index, node)| Self { node, path: format!("{}[{index}]", list.path), ..self.clone() })
            .collect()
    }

    /// Checks this table against the fields that it may have, and reports the others.
    pub fn with_fields<'f>(self, fields: impl Into<KnownFields<'f>>) -> Self {
        let KnownFields { read, ignored, refused } = fields.into();
        let Value::Table(entries) = &self.node.value else {
            self.value().expected::<()>("a table");
            return self;
        };
        for entry in entries.iter().take_while(|_| self.value().charge(budget::STRING).is_some()) {
            let field = self.below(&entry.key, &entry.node);
            let is_in = |list: &str| list.split_whitespace().any(|key| key == entry.key);
            if is_in(read) || ((is_in(ignored) || is_in(refused)) && field.is_off()) {
                continue;
            } else if is_in(ignored) {
                field.ignore(&entry.key);
            } else if is_in(refused) {
                field.unsupported::<()>("");
            } else {
                let help = suggest(&entry.key, [read, ignored, refused].into_iter().flat_map(str::split_whitespace));
                // A line of a Secret's value that is not indented is read as a field of the object.
                let may_be_value = help.is_none() && self.path.is_empty() && self.report.is_secret(&entry.key_at);
                let name =
                    if may_be_value { String::new() } else { format!(" {}", shortened(&field.path).escape_debug()) };
                self.report.error(
                    Some(&entry.key_at),
                    format!("cannot load {}: unknown field{name}", self.subject),
                    help,
                );
            }
        }
        self
    }

    /// Whether the value is false or empty.
    pub fn is_off(&self) -> bool {
        match &self.node.value {
            Value::Text(text) => text.is_empty(),
            Value::Bare(text) => parse_boolean(text) == Some(false),
            Value::List(items) => items.is_empty(),
            Value::Table(entries) => entries.is_empty(),
        }
    }

    /// Reads any single value, as it was written.
    pub fn text(&self) -> Option<&'a str> {
        self.value().literal("text")?;
        if let Value::Text(text) | Value::Bare(text) = &self.node.value { Some(text) } else { None }
    }

    pub fn text_at(&self, path: &str) -> Option<&'a str> {
        self.get(path)?.text()
    }

    pub fn flag(&self, path: &str) -> Option<bool> {
        let field = self.get(path)?;
        parse_boolean(field.text()?).or_else(|| field.value().expected("true or false"))
    }

    pub fn number(&self, path: &str, range: RangeInclusive<u32>) -> Option<u32> {
        self.get(path)?.value().integer(range)
    }

    pub fn count(&self, path: &str) -> Option<u32> {
        self.number(path, 0..=i32::MAX as u32)
    }

    pub fn seconds(&self, path: &str) -> Option<Duration> {
        Some(Duration::from_secs(self.count(path)?.into()))
    }

    /// Returns the value that `choices` pairs with the word at `path`.
    pub fn choice<T: Copy>(&self, path: &str, choices: &[(&str, T)]) -> Option<T> {
        self.get(path)?.one_of(choices)
    }

    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let (typed, words) = (self.text()?, choices.iter().map(|(word, _)| *word));
        let found = choices.iter().find(|(word, _)| same_word(word, typed));
        found.map(|(_, value)| *value).or_else(|| {
            let all = words.clone().collect::<Vec<_>>().join(", ");
            self.value().fail(format_args!("{:?} is not one of {all}", shortened(typed)), suggest(typed, words))
        })
    }

    /// Reads a file mode. In YAML, as Kubernetes reads it, a leading zero means octal.
    pub fn mode(&self, path: &str) -> Option<u32> {
        let field = self.get(path)?;
        let text = field.text()?;
        let mode =
            if text.starts_with('0') { u32::from_str_radix(text.trim_start_matches("0o"), 8) } else { text.parse() };
        mode.ok().filter(|mode| *mode <= 0o777).or_else(|| field.value().expected("a mode from 0 to 0777"))
    }

    pub fn quantity(&self) -> Option<f64> {
        quantity(self.text()?.trim()).or_else(|| self.value().expected("a quantity, such as 256Mi, 1G or 500m"))
    }
}

fn parse_boolean(text: &str) -> Option<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "y" => Some(true),
        "false" | "no" | "off" | "n" => Some(false),
        _ => None,
    }
}

pub fn quantity(text: &str) -> Option<f64> {
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..).map(|(unit, power)| (unit, 1024_f64.powi(power)));
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]
        .into_iter()
        .zip(-3..)
        .map(|(unit, power)| (unit, 1000_f64.powi(power)));
    let mut values =
        binary.chain(decimal).filter_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale));
    values.find(|value| value.is_finite() && *value >= 0.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantities_are_kubernetes_own() {
        for (text, value) in
            [("500m", 0.5), ("1.5Gi", 1_610_612_736.0), ("2k", 2e3), ("1e3", 1e3), ("1E", 1e18), (".5", 0.5)]
        {
            assert_eq!(super::quantity(text), Some(value), "{text}");
        }
        for text in ["1K", "1MB", "1 Gi", "-1", "inf", "Mi", ""] {
            assert_eq!(super::quantity(text), None, "{text}");
        }
    }
}
