//! Fixed words: enums that users type, and that are printed in one spelling.

/// An enum whose variants are words in configs, commands, JSON and metrics.
pub trait Word: Copy + 'static {
    const ALL: &'static [Self];

    fn as_str(self) -> &'static str;

    /// Ignores case, `-`, `_` and spaces.
    fn parse(text: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|word| same_word(word.as_str(), text))
    }

    fn spellings() -> Vec<&'static str> {
        Self::ALL.iter().map(|word| word.as_str()).collect()
    }
}

pub fn same_word(left: &str, right: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|c| !matches!(c, '-' | '_') && !c.is_whitespace()).map(|c| c.to_ascii_lowercase())
    }
    letters(left).eq(letters(right))
}

/// The candidate that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_WORTH_COMPARING: usize = 256;
    if typed.len() > LONGEST_WORTH_COMPARING {
        return None;
    }
    let typed = typed.to_lowercase();
    let most_slips = |candidate: &str| (candidate.len() / 3).max(1);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(typed.chars().count()) <= most_slips(candidate))
        .map(|candidate| (strsim::damerau_levenshtein(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(slips, candidate)| *slips <= most_slips(candidate))
        .min_by_key(|(slips, _)| *slips)
        .map(|(_, candidate)| candidate)
}

/// Declares [`Word`] enums. A variant is spelt as its name unless it is given a text.
macro_rules! words {
    (@text $variant:ident) => { stringify!($variant) };
    (@text $variant:ident $text:literal) => { $text };
    ($($(#[$doc:meta])* pub enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident $(= $text:literal)?),+ $(,)? })+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_doc])* $(#[serde(rename = $text)])? $variant),+
        }

        impl $crate::spec::words::Word for $name {
            const ALL: &'static [Self] = &[$(Self::$variant),+];

            fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $crate::spec::words::words!(@text $variant $($text)?)),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($crate::spec::words::Word::as_str(*self))
            }
        }
    )+};
}
pub(crate) use words;
