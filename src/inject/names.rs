//! Names for what is added to a pod.

use std::collections::BTreeSet;

use super::documents::Node;

/// Returns `wanted`, or if that is taken, the first of `wanted-2`, `wanted-3` and so on that is not.
pub fn unused<'a>(wanted: &str, taken: impl Iterator<Item = &'a str>) -> String {
    let taken: BTreeSet<&str> = taken.collect();
    let (mut name, mut number) = (wanted.to_owned(), 1);
    while taken.contains(&*name) {
        number += 1;
        name = format!("{wanted}-{number}");
    }
    name
}

pub fn name_of(item: &Node) -> Option<&str> {
    item.get("name").text()
}

/// Containers of every kind share their names, and their ports.
pub fn all_containers(pod: &Node) -> impl Iterator<Item = &Node> {
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(|key| pod.get(key).items())
}
