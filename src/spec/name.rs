//! The names of processes and pods, and of their replicas.

use std::collections::BTreeMap;
use std::sync::Arc;

/// A process's name, with its replica's index if it has one: `web`, `worker:3`.
pub type Name = Arc<str>;

/// Splits `worker:3` into `worker` and 3. Sorting by the result puts `worker:2` before `worker:10`.
pub fn split_replica(name: &str) -> (&str, Option<u32>) {
    match name.split_once(':') {
        Some((base, index)) => (base, index.parse().ok()),
        None => (name, None),
    }
}

/// Returns a name without its replica index.
pub fn base_name(name: &str) -> &str {
    let (base, _replica) = split_replica(name);
    base
}

/// Returns the entry for `name`, or those of its replicas.
pub fn instances<'a, T>(
    map: &'a BTreeMap<Name, T>,
    name: &str,
) -> impl Iterator<Item = (&'a Name, &'a T)> + use<'a, T> {
    // `;` is the character after `:`.
    map.get_key_value(name).into_iter().chain(map.range(Name::from(format!("{name}:"))..Name::from(format!("{name};"))))
}
