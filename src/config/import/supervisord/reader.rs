//! Reading the options of one section, with their expansions.

use std::path::{Path, PathBuf};

use toml::Value;

use super::ini::Section;
use super::values::{self, Expansion, Names, ValueError};
use super::variables;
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
    /// Reads an option whose value the import itself needs, so its variables are written out.
    pub fn read<T>(&self, key: &str, default: &str, parse: impl Fn(&str) -> Result<T, ValueError>) -> Option<T> {
        self.warn_of_values(key);
        self.parse_now(key, default, parse)
    }

    /// Reads an option with its variables left for the daemon, unless it makes sense only with their values.
    pub fn read_with_variables<T>(
        &self,
        key: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, ValueError>,
    ) -> Option<T> {
        let text = self.checked(key, self.expand(key, default))?;
        match parse(text.trim()) {
            Err(_) if variables::names_in(&text).next().is_some() => self.read(key, default, parse),
            parsed => self.checked(key, parsed),
        }
    }

    pub fn text(&self, key: &str, default: &str) -> Option<String> {
        self.read_with_variables(key, default, |text| Ok(text.to_owned()))
    }

    /// Reads a number or a boolean. Its variables are left for the daemon if dacapo spells the value as they do.
    pub fn setting<T: Into<Value>>(
        &self,
        key: &str,
        default: &str,
        parse: impl Fn(&str) -> Result<T, ValueError>,
    ) -> Option<Value> {
        let (value, spelling) = self.parse_now(key, default, |text| Ok((parse(text)?.into(), text.to_lowercase())))?;
        let value: Value = value;
        let variable = self.with_variables(key).filter(|_| value.to_string() == spelling);
        if variable.is_none() {
            self.warn_of_values(key);
        }
        Some(variable.map_or(value, Value::from))
    }

    /// Reads a path, with `~` expanded and a relative one taken from `base`.
    pub fn path(&self, key: &str, base: &str) -> Option<String> {
        let (mut text, now) = (self.text(key, "")?, self.value_now(key, "")?);
        if now.starts_with('~') && !text.starts_with('~') {
            self.warn_of_values(key);
            text.clone_from(&now);
        }
        let path = if let Some(rest) = text.strip_prefix('~') {
            let (user, rest) = rest.split_once('/').unwrap_or((rest, ""));
            let home = machine::home(user).or_else(|| self.fail(key, &format!("there is no home for ~{user}")))?;
            home.join(rest.trim_start_matches('/'))
        } else if now.starts_with('/') {
            text.into()
        } else {
            Path::new(base).join(text)
        };
        Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
    }

    /// Parses an option with the values that its variables have now.
    pub fn parse_now<T>(&self, key: &str, default: &str, parse: impl Fn(&str) -> Result<T, ValueError>) -> Option<T> {
        let text = self.expand(key, default).map(|text| variables::with_values(&text, &self.names.environment));
        self.checked(key, text.and_then(|text| parse(text.trim())))
    }

    pub fn value_now(&self, key: &str, default: &str) -> Option<String> {
        self.parse_now(key, default, |text| Ok(text.to_owned()))
    }

    /// Returns an option's text if it has any of the environment's variables.
    pub fn with_variables(&self, key: &str) -> Option<String> {
        self.expand(key, "").ok().filter(|text| variables::names_in(text).next().is_some())
    }

    /// Says that the variables of an option do not follow the daemon's environment.
    pub fn warn_of_values(&self, key: &str) {
        let text = self.with_variables(key).unwrap_or_default();
        for variable in variables::names_in(&text).take_while(|_| !self.report.has_stopped()) {
            self.warn(key, &format!("${variable} is written out with the value that it has now"));
        }
    }

    fn expand(&self, key: &str, default: &str) -> Result<String, ValueError> {
        let text = self.section.get(key).map_or(default, |option| &option.value);
        values::expand(text, &self.names, self.place(key), self.report)
    }

    fn checked<T>(&self, key: &str, result: Result<T, ValueError>) -> Option<T> {
        result.map_or_else(|cause| self.fail(key, &cause.to_string()), Some)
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
        let cause = variables::shown(cause);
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
