//! Reading a table against a list of the keys that it may have.

use std::collections::BTreeMap;

use super::field::{Field, shortened};
use super::report::{Place, suggest};
use crate::spec::words::nearest;

pub struct Key<T> {
    /// Such as `backoff.max`.
    pub path: &'static str,
    pub set: fn(&mut T, &Field<'_>) -> Option<()>,
}

/// Where each key that was given was written.
pub type Given = BTreeMap<&'static str, Place>;

/// Lists [`Key`]s as `"path" => what it sets,`.
macro_rules! keys {
    (|$target:ident, $field:ident| $($path:expr => $set:expr,)+) => {
        &[$($crate::config::table::Key {
            path: $path,
            set: |$target, $field| {
                $set;
                Some(())
            },
        }),+]
    };
}
pub(super) use keys;

/// Sets each key of `table` on `target`. A key that is not there is left as it was, which is how tables merge.
pub fn read<T>(table: &Field<'_>, keys: &[Key<T>], target: &mut T) -> Given {
    let mut given = Given::new();
    read_below("", table, keys, target, &mut given);
    given
}

fn read_below<T>(prefix: &str, table: &Field<'_>, keys: &[Key<T>], target: &mut T, given: &mut Given) {
    for entry in table.entries().unwrap_or_default() {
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
            table.report.error(Some(&entry.key_at), message, help(prefix, &entry.key, keys));
        }
    }
}

fn help<T>(prefix: &str, typed: &str, keys: &[Key<T>]) -> Option<String> {
    let paths = || keys.iter().map(|key| key.path);
    let mut siblings: Vec<&str> = paths().filter_map(|path| path.strip_prefix(prefix)?.split('.').next()).collect();
    siblings.dedup();
    let sibling = nearest(typed, siblings.iter().copied()).map(|sibling| format!("{prefix}{sibling}"));
    let misplaced = || paths().find(|path| path.rsplit('.').next() == Some(typed)).map(str::to_owned);
    (sibling.or_else(misplaced).map(|path| format!("did you mean {path:?}?")))
        .or_else(|| suggest(&format!("{prefix}{typed}"), paths()))
        .or_else(|| Some(format!("the keys here are {}", siblings.join(", "))))
}
