//! The files in `/etc` by which a container finds names. They are its own, and it may change them.

use std::fs;

use crate::container::plan::ContainerPlan;

/// Returns each file's path and content.
pub fn contents(plan: &ContainerPlan) -> Vec<(&'static str, Vec<u8>)> {
    let own_name = plan.container.hostname.as_ref().map_or_else(String::new, |name| format!("\n127.0.0.1 {name}\n"));
    let with_hosts =
        |(file, more): (&'static str, &str)| (file, [&fs::read(file).unwrap_or_default(), more.as_bytes()].concat());
    [("/etc/resolv.conf", ""), ("/etc/hosts", &own_name)].map(with_hosts).into()
}
