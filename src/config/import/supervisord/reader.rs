//! Reading the options of one section, with their expansions.

use super::ini::Section;
use super::values::{self, Expansion, Names, ValueError};
use crate::config::machine;
use crate::config::syntax::field::shortened;
use crate::config::syntax::report::{Place, Report};

/// Reads one section's options.
#[derive(Clone)]
pub struct Reader<'a> {
    pub section: &'a Section,
    pub names: Names,
    pub report: &'a Report,
}

impl Reader<'_> {
    pub fn read<T>(&self, key: &str, default: &str, parse: impl Fn(&str) -> Result<T, ValueError>) -> Option<T> {
        let text = self.section.get(key).map_or(default, |option| &option.value);
        let expanded = values::expand(text, &self.names, self.place(key), self.report);
        for variable in text
            .split("%(ENV_")
            .skip(1)
            .take_while(|_| !self.report.has_stopped())
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|it| machine::has_variable(it))
        {
            self.warn(key, &format!("${variable} is written out with the value that it has now"));
        }
        expanded.and_then(|text| parse(text.trim())).map_or_else(|cause| self.fail(key, &cause.to_string()), Some)
    }

    /// Takes from the budget for this section.
    #[must_use]
    pub fn charge(&self, amount: usize) -> Option<()> {
        self.report.charge(amount, Some(&self.section.at))
    }

    fn place(&self, key: &str) -> &Place {
        self.section.get(key).map_or(&self.section.at, |option| &option.at)
    }

    pub fn fail<T>(&self, key: &str, cause: &str) -> Option<T> {
        self.report.error(
            Some(self.place(key)),
            format!("cannot import [{}]: {key}: {cause}", shortened(&self.section.name)),
            None,
        );
        None
    }

    pub fn warn(&self, key: &str, cause: &str) {
        self.report.warning(
            Some(self.place(key)),
            format!("[{}]: {key}: {cause}", shortened(&self.section.name)),
            None,
        );
    }

    pub fn warn_of_others(&self, known: &str) {
        let keys = self.section.options.keys().map(String::as_str);
        let mut others: Vec<&str> = keys.filter(|key| !known.split_whitespace().any(|it| it == *key)).collect();
        others.sort_by_cached_key(|key| (self.place(key).source, self.place(key).span.start));
        if let Some(first) = others.first() {
            let message = format!("[{}]: not carried over: {}", self.section.name, others.join(", "));
            self.report.warning(
                Some(self.place(first)),
                message,
                others.iter().find_map(|key| self.report.suggest(key, known.split_whitespace())),
            );
        }
    }

    /// Returns what follows the colon in the section's name, as a name that dacapo takes.
    pub fn name(&self) -> String {
        let theirs = self.section.name.split_once(':').map_or("", |(_, name)| name.trim());
        let ours: String = theirs
            .chars()
            .take(120)
            .map(|c| if c.is_ascii_alphanumeric() || "_.-".contains(c) { c } else { '_' })
            .collect();
        let ours = if ours.starts_with(|c: char| c.is_ascii_alphanumeric()) { ours } else { format!("p{ours}") };
        if ours != theirs {
            self.warn("name", &format!("it becomes {ours}"));
        }
        ours
    }

    /// Adds a value for `%(name)s` to expand to.
    pub fn with_name(mut self, name: &str, value: &str) -> Self {
        self.names.own.insert(name.to_owned(), Expansion::Text(value.trim().to_owned()));
        self
    }
}
