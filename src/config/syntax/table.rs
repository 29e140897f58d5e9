//! Reading a table against a list of the keys that it may have.

use std::collections::BTreeMap;

use super::field::{Field, shortened};
use super::report::{Place, suggest};
use crate::spec::words::nearest;

/// One key that a table may have. Reading, help for misspelt keys and `dacapo schema` all work from these.
pub struct Key<T> {
    /// The key's dotted path, such as `backoff.max`.
    pub path: &'static str,
    pub description: &'static str,
    /// Returns the JSON Schema of the key's value.
    pub shape: fn() -> serde_json::Value,
    /// Reads the value into the target. If it returns `None`, it has reported why.
    pub set: fn(&mut T, &Field<'_>) -> Option<()>,
}

/// Where each key that was given was written.
pub type GivenKeys = BTreeMap<&'static str, Place>;

/// Lists [`Key`]s. Each row is a doc comment, which is the description that users see in their editors, and then
/// `"path": shape => what it sets,`.
macro_rules! keys {
    (|$target:ident, $field:ident| $($(#[doc = $line:literal])+ $path:literal: $shape:expr => $set:expr,)+) => {
        &[$($crate::config::syntax::table::Key {
            path: $path,
            description: concat!($($line),+).trim_ascii(),
            shape: || $shape,
            set: |$target, $field| {
                $set;
                Some(())
            },
        }),+]
    };
}
pub(crate) use keys;

/// Sets each key of `table` on `target`. A key that is not there is left as it was, which is how tables merge.
pub fn read<T>(table: &Field<'_>, keys: &[Key<T>], target: &mut T) -> GivenKeys {
    let mut given = GivenKeys::new();
    read_below("", table, keys, target, &mut given);
    given
}

fn read_below<T>(prefix: &str, table: &Field<'_>, keys: &[Key<T>], target: &mut T, given: &mut GivenKeys) {
    for entry in table.entries().unwrap_or_default().iter().take_while(|_| !table.report.has_stopped()) {
        let path = format!("{prefix}{}", entry.key);
        let field = Field { node: &entry.node, key: &path, ..*table };
        let inner = format!("{path}.");
        if let Some(key) = keys.iter().find(|key| key.path == path) {
            (key.set)(target, &field);
            given.insert(key.path, entry.node.at.clone());
        } else if keys.iter().any(|key| key.path.starts_with(&inner)) {
            read_below(&inner, &field, keys, target, given);
        } else {
            let message = format!("cannot load {}: unknown key {:?}", table.subject, shortened(&path));
            table.report.error(Some(&entry.key_at), message, unknown_key_help(prefix, &entry.key, keys));
        }
    }
}

fn unknown_key_help<T>(prefix: &str, typed: &str, keys: &[Key<T>]) -> Option<String> {
    if typed == super::expansion::KEY {
        return Some("this key belongs at the top of the file, before any table".to_owned());
    }
    let paths = || keys.iter().map(|key| key.path);
    let mut siblings: Vec<&str> = paths().filter_map(|path| path.strip_prefix(prefix)?.split('.').next()).collect();
    siblings.dedup();
    let sibling = nearest(typed, siblings.iter().copied()).map(|sibling| format!("{prefix}{sibling}"));
    let misplaced = || paths().find(|path| path.rsplit('.').next() == Some(typed)).map(str::to_owned);
    (sibling.or_else(misplaced).map(|path| format!("did you mean {path:?}?")))
        .or_else(|| suggest(&format!("{prefix}{typed}"), paths()))
        .or_else(|| Some(format!("the keys here are {}", siblings.join(", "))))
}
