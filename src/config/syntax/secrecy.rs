//! Finding the parts of a file that no message may quote.
//!
//! The search goes by the text, and errs toward silence, because it matters most for a file that does not parse.

use std::ops::Range;

/// Returns the span of each YAML document that may have a Secret in it, in order.
pub fn secret_documents(text: &str) -> Vec<Range<usize>> {
    let is_marker = |at: &usize| text[at + 4..].chars().next().is_none_or(char::is_whitespace);
    let starts = text.match_indices("\n---").map(|(at, _)| at).filter(is_marker).map(|at| at + 1);
    let (mut found, mut start, mut follows_secret) = (Vec::new(), 0, false);
    for end in starts.chain([text.len()]) {
        let document = &text[start..end];
        // A marker in a value that is badly indented leaves the rest of the value as a document with no kind.
        follows_secret = may_be_secret(document) || (follows_secret && !document.contains("kind"));
        if follows_secret {
            found.push(start..end);
        }
        start = end;
    }
    found
}

fn may_be_secret(document: &str) -> bool {
    let has_word = |word: &str| {
        document.match_indices(word).any(|(at, _)| !document[..at].ends_with(|c: char| c.is_alphanumeric() || c == '/'))
    };
    let is_object = has_word("kind") || has_word("apiVersion");
    let has_data = (has_word("data:") || has_word("data\":")) && !has_word("ConfigMap");
    has_word("stringData") || (is_object && (has_word("Secret") || has_data))
}
