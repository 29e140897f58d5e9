//! Quoting a text, so that it stays one word in a script.

pub fn quote(text: &str) -> String {
    // Only a NUL cannot be quoted, and a unit that has one is refused as it is read.
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default().into_owned()
}
