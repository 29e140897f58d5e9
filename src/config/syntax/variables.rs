//! What `expand_env` has put into a config, which is remembered so that it can be kept out of what is printed.
//!
//! Commands and `env` hold their values in a [`Text`], which cannot print them. Other keys hold plain strings, so
//! there the values are looked for and replaced.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use super::place::Place;
use super::printable::shortened;
use crate::spec::Text;

/// A shorter value would be found in text that has nothing to do with it.
const SHORTEST_REPLACED: usize = 4;

#[derive(Default)]
pub struct Variables {
    /// Each value that has variables in it, by its source and its start.
    expansions: RefCell<BTreeMap<(usize, usize), Rc<Expansion>>>,
    failures: RefCell<BTreeSet<(usize, usize)>>,
    /// The name of each variable that has gone into a plain string, by its value.
    in_plain_strings: RefCell<BTreeMap<String, String>>,
}

impl std::fmt::Debug for Variables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Variables").finish_non_exhaustive()
    }
}

/// One value of a file, after expansion.
pub struct Expansion(pub Vec<Part>);

pub enum Part {
    Written(String),
    Variable { name: String, written: String, value: String },
}

impl Variables {
    pub fn record(&self, at: &Place, expansion: Expansion) {
        if expansion.values().next().is_some() {
            self.expansions.borrow_mut().insert((at.source, at.span.start), expansion.into());
        }
    }

    pub fn record_failure(&self, at: &Place) {
        self.failures.borrow_mut().insert((at.source, at.span.start));
    }

    pub fn has_failed(&self, at: &Place) -> bool {
        self.failures.borrow().contains(&(at.source, at.span.start))
    }

    pub fn is_empty(&self) -> bool {
        self.expansions.borrow().is_empty()
    }

    /// Returns the sources that have variables in them.
    pub fn sources(&self) -> BTreeSet<usize> {
        self.expansions.borrow().keys().map(|(source, _)| *source).collect()
    }

    pub fn at(&self, at: &Place) -> Option<Rc<Expansion>> {
        self.expansions.borrow().get(&(at.source, at.span.start)).cloned()
    }

    /// Notes that what is written at this place, or inside it, goes into plain strings.
    pub fn expose(&self, at: &Place) {
        let (expansions, mut exposed) = (self.expansions.borrow(), self.in_plain_strings.borrow_mut());
        let inside = expansions.range((at.source, at.span.start)..(at.source, at.span.end.max(at.span.start)));
        for (name, value) in inside.flat_map(|(_, expansion)| expansion.values()) {
            // Messages quote text with escapes, and cut it short.
            let quoted = format!("{value:?}");
            // A path loses its `./` and its doubled slashes.
            let path: PathBuf = Path::new(value).components().filter(|part| *part != Component::CurDir).collect();
            let forms = [value, &quoted[1..quoted.len() - 1], shortened(value), path.to_str().unwrap_or(value)];
            for form in forms.into_iter().filter(|form| form.len() >= SHORTEST_REPLACED) {
                exposed.entry(form.to_owned()).or_insert_with(|| name.to_owned());
            }
        }
    }

    /// Puts `${NAME}` in place of each value that has gone into a plain string.
    pub fn conceal(&self, text: &str) -> String {
        let exposed = self.in_plain_strings.borrow();
        // Of two values that begin alike, the longer comes first.
        let present: Vec<_> = exposed.iter().rev().filter(|(value, _)| text.contains(*value)).collect();
        if present.is_empty() {
            return text.to_owned();
        }
        let (mut concealed, mut rest) = (String::new(), text);
        while let Some(c) = rest.chars().next() {
            let found = present.iter().find(|(value, _)| rest.starts_with(*value));
            match found {
                Some((_, name)) => concealed.extend(["${", name, "}"]),
                None => concealed.push(c),
            }
            rest = &rest[found.map_or(c.len_utf8(), |(value, _)| value.len())..];
        }
        concealed
    }
}

impl Expansion {
    /// Returns the text, which shows each variable as it was written.
    pub fn text(&self) -> Text {
        let mut text = Text::default();
        for part in &self.0 {
            match part {
                Part::Written(plain) => text.push_str(plain),
                Part::Variable { written, value, .. } => text.push(&Text::shown_as(written, value)),
            }
        }
        text
    }

    /// Returns the text with a letter in place of each variable, for rules about what the file itself says.
    pub fn masked(&self) -> String {
        self.0.iter().map(|part| if let Part::Written(plain) = part { plain } else { "x" }).collect()
    }

    /// Whether a message may have some of a value in it, as a parser's has when it names the piece that it refuses.
    pub fn may_be_quoted_in(&self, message: &str) -> bool {
        fn words(text: &str) -> impl Iterator<Item = &str> {
            text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
        }
        let message = message.to_lowercase();
        let quoted: Vec<_> = message.split(['"', '`']).skip(1).step_by(2).flat_map(words).collect();
        self.values().map(|(_, value)| value.to_lowercase()).any(|value| {
            quoted.iter().any(|word| value.contains(word))
                || words(&value).any(|word| word.len() >= SHORTEST_REPLACED && message.contains(word))
        })
    }

    fn values(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|part| match part {
            Part::Written(_) => None,
            Part::Variable { name, value, .. } => Some((name.as_str(), value.trim())),
        })
    }
}
