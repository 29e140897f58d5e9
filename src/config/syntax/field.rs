//! Reading one value as the type that its key needs. A reader that fails has reported why.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::budget;
use super::node::{Entry, Node, Value};
pub use super::printable::shortened;
use super::replica::expand_replica;
use super::report::{Report, suggest};
use super::variables::Expansion;
use crate::spec::words::Word;
use crate::spec::{Signal, Text, duration, is_object_name, node_name};

pub const WHOLE_BINARY_HELP: &str = "use the whole binary, which `dacapo install` copies without --run-only";

/// The value of one key, with all that an error about it needs.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub node: &'a Node,
    pub report: &'a Report,
    /// What is being loaded, such as `process "web"`.
    pub subject: &'a str,
    pub key: &'a str,
}

impl<'a> Field<'a> {
    /// Refuses the key in the run-only build, which can then do without the code that reads its value. Any other
    /// build notes that the key was given, so that `inject` installs the whole binary.
    #[inline(always)]
    pub fn not_in_run_only(&self) -> Option<&Self> {
        self.report.needs_whole_binary.set(true);
        if cfg!(run_only) {
            self.report_error::<()>("this is the run-only build of dacapo", Some(WHOLE_BINARY_HELP.to_owned()));
            return None;
        }
        Some(self)
    }

    /// Reports an error about this value, and returns `None`.
    pub fn fail<T>(&self, cause: impl Display, help: Option<String>) -> Option<T> {
        let cause = cause.to_string();
        match self.report.variables.at(&self.node.at).filter(|expansion| expansion.may_be_quoted_in(&cause)) {
            Some(expansion) => self.report_error(format_args!("{} is not valid here", value_of(&expansion)), None),
            None => self.report_error(cause, help),
        }
    }

    fn report_error<T>(&self, cause: impl Display, help: Option<String>) -> Option<T> {
        // A value that could not be expanded has been reported as that.
        if !self.report.variables.has_failed(&self.node.at) {
            let message = format!("cannot load {}: {}: {cause}", self.subject, self.key);
            self.report.error(Some(&self.node.at), message, help);
        }
        None
    }

    /// Takes from the budget for this value.
    #[must_use]
    pub fn charge(&self, amount: usize) -> Option<()> {
        self.report.charge(amount, Some(&self.node.at))
    }

    pub fn or_fail<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_or_else(|cause| self.fail(cause, None), Some)
    }

    pub fn expected<T>(&self, what: impl Display) -> Option<T> {
        let found = match &self.node.value {
            _ if self.report.has_stopped() => return None,
            Value::Text(_) | Value::Bare(_) if self.report.is_secret(&self.node.at) => "another value".to_owned(),
            Value::Text(text) => (self.report.variables.at(&self.node.at))
                .map_or_else(|| format!("{:?}", shortened(text)), |expansion| value_of(&expansion)),
            Value::Bare(text) => shortened(text).escape_debug().to_string(),
            Value::List(_) => "a list".to_owned(),
            Value::Table(_) => "a table".to_owned(),
        };
        self.report_error(format_args!("expected {what}, found {found}"), None)
    }

    /// Returns a field for a node inside this one, whose errors name the same key.
    pub fn at(&self, node: &'a Node) -> Self {
        Self { node, ..*self }
    }

    /// Reads any single value, as it was written. `what` says what is expected, for the error.
    pub fn literal(&self, what: impl Display) -> Option<&'a str> {
        let text = self.single(what)?;
        self.report.variables.expose(&self.node.at);
        Some(text)
    }

    /// Reads any single value into a text that does not show the variables in it.
    pub fn concealed(&self) -> Option<Text> {
        let text = self.single("text")?;
        Some(self.report.variables.at(&self.node.at).map_or_else(|| text.into(), |expansion| expansion.text()))
    }

    /// Reads a single value for a reader that does not keep it as a plain string.
    fn single(&self, what: impl Display) -> Option<&'a str> {
        if let Value::Text(text) | Value::Bare(text) = &self.node.value {
            self.charge(budget::LOOKUP + text.len())?;
        }
        match &self.node.value {
            Value::Text(text) if text.contains('\0') => self.fail("the text has a NUL character", None),
            Value::Text(text) | Value::Bare(text) => Some(text),
            Value::List(_) | Value::Table(_) => self.expected(what),
        }
    }

    /// Reads text that is not empty, without the spaces around it.
    pub fn text(&self) -> Option<&'a str> {
        match self.literal("text")?.trim() {
            "" => self.fail("it is empty", None),
            text => Some(text),
        }
    }

    /// Reads a path, which is relative to the file that names it. Links are not resolved.
    pub fn path(&self) -> Option<PathBuf> {
        self.or_fail(std::path::absolute(self.report.folder(&self.node.at).join(self.text()?)))
    }

    pub fn boolean(&self) -> Option<bool> {
        self.single("true or false")?.trim().to_lowercase().parse().ok().or_else(|| self.expected("true or false"))
    }

    pub fn integer<T: TryFrom<i64> + PartialOrd + Display>(&self, range: RangeInclusive<T>) -> Option<T> {
        let what = format_args!("a whole number from {} to {}", range.start(), range.end()).to_string();
        let digits = self.single(&what)?.trim().replace('_', "");
        let radix = [("0x", 16), ("0o", 8), ("0b", 2)]
            .into_iter()
            .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
        let (digits, radix) = radix.unwrap_or((&digits, 10));
        let number = i64::from_str_radix(digits, radix).ok().and_then(|number| T::try_from(number).ok());
        number.filter(|number| range.contains(number)).or_else(|| self.expected(what))
    }

    pub fn count(&self) -> Option<u32> {
        self.integer(0..=u32::MAX)
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Option<f64> {
        let what = format!("a number from {} to {}", range.start(), range.end());
        let number = self.single(&what)?.trim().replace('_', "").parse().ok();
        number.filter(|number| range.contains(number)).or_else(|| self.expected(what))
    }

    pub fn duration(&self) -> Option<Duration> {
        self.or_fail(duration::parse(&self.single("a duration")?.replace('_', "")))
    }

    pub fn positive_duration(&self) -> Option<Duration> {
        Some(self.duration()?).filter(|duration| !duration.is_zero()).or_else(|| self.expected("a duration above zero"))
    }

    pub fn size(&self) -> Option<u64> {
        const WHAT: &str = r#"a size, such as "10MiB" or a number of bytes"#;
        let size = self.single(WHAT)?.trim().replace('_', "").parse::<bytesize::ByteSize>();
        size.ok().map(|size| size.as_u64()).filter(|size| i64::try_from(*size).is_ok()).or_else(|| self.expected(WHAT))
    }

    /// Reads the permission bits of a file, in octal. `what` says what is expected, for the error.
    pub fn permissions(&self, what: &str) -> Option<u32> {
        let text = self.text()?;
        // Whoever writes a bare 22 means octal, and whoever generates one does not.
        let ambiguous = matches!(self.node.value, Value::Bare(_)) && text.len() > 1 && !text.starts_with('0');
        let bits = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok();
        bits.filter(|bits| *bits <= 0o777 && !ambiguous).or_else(|| self.expected(what))
    }

    pub fn signal(&self) -> Option<Signal> {
        self.or_fail(Signal::parse(self.single("a signal")?))
    }

    pub fn word<W: Word>(&self) -> Option<W> {
        let choices = W::spellings().join(", ");
        let typed = self.single(format_args!("one of {choices}"))?;
        W::parse(typed).or_else(|| {
            if self.report.variables.at(&self.node.at).is_some() {
                return self.expected(format_args!("one of {choices}"));
            }
            self.fail(format_args!("{:?} is not one of {choices}", shortened(typed)), suggest(typed, W::spellings()))
        })
    }

    /// Reads a list. A single value is taken as a list of one.
    pub fn list<T>(&self, read: impl Fn(&Field<'a>) -> Option<T>) -> Option<Vec<T>> {
        let items = if let Value::List(items) = &self.node.value { items } else { std::slice::from_ref(self.node) };
        self.charge(items.len() * size_of::<T>())?;
        // All are read before any failure counts, so that each is reported.
        let read: Vec<_> =
            items.iter().take_while(|_| !self.report.has_stopped()).map(|item| read(&self.at(item))).collect();
        read.into_iter().collect()
    }

    pub fn entries(&self) -> Option<&'a [Entry]> {
        if let Value::Table(entries) = &self.node.value { Some(entries) } else { self.expected("a table") }
    }

    /// Reads the name of a Kubernetes object, which may have `{replica}` in it.
    pub fn object_name(&self) -> Option<String> {
        let name = self.text()?;
        if is_object_name(&expand_replica(name, 0)) {
            Some(name.to_owned())
        } else {
            self.expected("a name of lower-case letters, digits, '-' and '.'")
        }
    }

    pub fn node_name(&self) -> Option<String> {
        node_name(self.text()?).or_else(|| self.expected("a name of letters, digits, '-' and '.'"))
    }

    /// Checks the name of a claim, which may have `{replica}` in it.
    pub fn claim_name(&self, name: &str) -> Option<String> {
        self.name(&expand_replica(name, 0))?;
        Some(name.to_owned())
    }

    /// Checks a name that was written at this field.
    pub fn name(&self, name: &str) -> Option<String> {
        let valid = name.len() <= 128
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-'));
        let help = "a name is 1 to 128 of A-Z a-z 0-9 _ . -, and begins with a letter or digit";
        valid
            .then(|| name.to_owned())
            .or_else(|| self.fail(format_args!("{:?} is not a valid name", shortened(name)), Some(help.to_owned())))
    }
}

fn value_of(expansion: &Expansion) -> String {
    format!("the value of {:?}", shortened(expansion.text().shown()))
}
