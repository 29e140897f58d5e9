//! Text that may have a Secret's value in it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

const PLACEHOLDER: &str = "(secret)";

/// A word of a command, or the value of a variable. `Display`, `Debug` and `Serialize` give `(secret)` for each part
/// that came from a Secret, and only [`Text::expose`] gives the part itself.
///
/// Copies share their bytes, because replicas and defaults make many.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(from = "String")]
pub struct Text {
    shown: Arc<String>,
    /// The true text, where it is not the one that is shown.
    hidden: Option<Arc<String>>,
}

impl Text {
    pub fn secret(value: &str) -> Self {
        if value.is_empty() {
            return Self::default();
        }
        Self { shown: PLACEHOLDER.to_owned().into(), hidden: Some(value.to_owned().into()) }
    }

    pub fn shown(&self) -> &str {
        &self.shown
    }

    /// Returns the true text, which is for a workload or a digest, and never for a message.
    pub fn expose(&self) -> &str {
        self.hidden.as_ref().unwrap_or(&self.shown)
    }

    pub fn has_secret(&self) -> bool {
        self.hidden.is_some()
    }

    pub fn expose_all(words: &[Self]) -> Vec<String> {
        words.iter().map(|word| word.expose().to_owned()).collect()
    }

    /// Returns how many bytes of text this holds.
    pub fn size(&self) -> usize {
        self.shown.len() + self.hidden.as_ref().map_or(0, |hidden| hidden.len())
    }

    pub fn push_str(&mut self, plain: &str) {
        Arc::make_mut(&mut self.shown).push_str(plain);
        if let Some(hidden) = &mut self.hidden {
            Arc::make_mut(hidden).push_str(plain);
        }
    }

    pub fn push(&mut self, other: &Self) {
        if self.hidden.is_some() || other.hidden.is_some() {
            Arc::make_mut(self.hidden.get_or_insert_with(|| self.shown.clone())).push_str(other.expose());
        }
        Arc::make_mut(&mut self.shown).push_str(&other.shown);
    }

    /// Makes the same change to the true text and to the one that is shown.
    pub fn edit(&mut self, change: impl Fn(&str) -> String) {
        for text in std::iter::once(&mut self.shown).chain(&mut self.hidden) {
            let changed = change(text);
            if changed != **text {
                *text = changed.into();
            }
        }
    }

    /// Gives back the spare room of a text that has grown.
    pub fn shrink_to_fit(&mut self) {
        for text in std::iter::once(&mut self.shown).chain(&mut self.hidden) {
            Arc::make_mut(text).shrink_to_fit();
        }
    }

    pub(super) fn forget_secret(&mut self) {
        self.hidden = None;
    }
}

impl From<String> for Text {
    fn from(shown: String) -> Self {
        Self { shown: shown.into(), hidden: None }
    }
}

impl From<&str> for Text {
    fn from(plain: &str) -> Self {
        plain.to_owned().into()
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.shown)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.shown, f)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.shown)
    }
}

pub(super) fn expose_list<S: Serializer>(list: &[Text], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(list.iter().map(Text::expose))
}

pub(super) fn expose_map<S: Serializer>(map: &BTreeMap<String, Text>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(map.iter().map(|(name, value)| (name, value.expose())))
}

pub(super) fn expose_option<S: Serializer>(text: &Option<Text>, serializer: S) -> Result<S::Ok, S::Error> {
    text.as_ref().map(Text::expose).serialize(serializer)
}
