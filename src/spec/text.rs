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
    /// What the fingerprint takes, where that is not the true text.
    hashed: Option<Arc<String>>,
}

impl Text {
    pub fn secret(value: &str) -> Self {
        if value.is_empty() {
            return Self::default();
        }
        Self { shown: PLACEHOLDER.to_owned().into(), hidden: Some(value.to_owned().into()), hashed: None }
    }

    /// A text that came from the environment, and is shown as the config has it.
    pub fn shown_as(written: &str, value: &str) -> Self {
        Self { shown: written.to_owned().into(), hidden: Some(value.to_owned().into()), hashed: None }
    }

    /// A text that the fingerprint takes to be empty, because it was in release 0.1.0.
    pub fn unhashed(value: String) -> Self {
        Self { hashed: Some(Arc::default()), ..value.into() }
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
        self.shown.len() + self.hidden.iter().chain(&self.hashed).map(|text| text.len()).sum::<usize>()
    }

    pub fn push_str(&mut self, plain: &str) {
        Arc::make_mut(&mut self.shown).push_str(plain);
        for text in self.hidden.iter_mut().chain(&mut self.hashed) {
            Arc::make_mut(text).push_str(plain);
        }
    }

    pub fn push(&mut self, other: &Self) {
        if self.hashed.is_some() || other.hashed.is_some() {
            let hashed = self.hashed.get_or_insert_with(|| self.hidden.as_ref().unwrap_or(&self.shown).clone());
            Arc::make_mut(hashed).push_str(other.hashed.as_deref().map_or(other.expose(), String::as_str));
        }
        if self.hidden.is_some() || other.hidden.is_some() {
            Arc::make_mut(self.hidden.get_or_insert_with(|| self.shown.clone())).push_str(other.expose());
        }
        Arc::make_mut(&mut self.shown).push_str(&other.shown);
    }

    /// Makes the same change to each form of the text.
    pub fn edit(&mut self, change: impl Fn(&str) -> String) {
        for text in std::iter::once(&mut self.shown).chain(&mut self.hidden).chain(&mut self.hashed) {
            let changed = change(text);
            if changed != **text {
                *text = changed.into();
            }
        }
    }

    /// Gives back the spare room of a text that has grown.
    pub fn shrink_to_fit(&mut self) {
        for text in std::iter::once(&mut self.shown).chain(&mut self.hidden).chain(&mut self.hashed) {
            Arc::make_mut(text).shrink_to_fit();
        }
    }

    /// Makes this the text that the fingerprint takes. Returns whether it had a form of its own for that.
    pub(super) fn keep_only_hashed(&mut self) -> bool {
        let Some(hashed) = self.hashed.take() else { return false };
        self.hidden = Some(hashed);
        true
    }

    pub(super) fn forget_secret(&mut self) {
        self.hidden = None;
    }
}

impl From<String> for Text {
    fn from(shown: String) -> Self {
        Self { shown: shown.into(), hidden: None, hashed: None }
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
