//! Writing TOML line by line, so that it can have comments.

use toml::Value;

pub fn line(key: &str, value: impl Into<Value>, comment: &str) -> String {
    format!("{key} = {}{}{comment}\n", value.into(), if comment.is_empty() { "" } else { "   # " })
}

/// Returns a name as a TOML key, in quotes if it needs them.
pub fn key(name: &str) -> String {
    let is_bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if is_bare { name.to_owned() } else { serde_json::Value::from(name).to_string() }
}
