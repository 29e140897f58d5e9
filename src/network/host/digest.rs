//! Short names for text.

use sha2::{Digest, Sha256};

/// Returns 16 hex digits that stand for some text, where the text itself is too long or has the wrong characters.
pub fn digest(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))[..16].to_owned()
}
