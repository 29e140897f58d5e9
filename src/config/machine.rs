//! All the facts of this machine that reading a config consults, besides the files that the config names.

use std::path::PathBuf;

use jiff::tz::TimeZone;

use crate::spec::is_object_name;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Returns `$NODE_NAME`, if it is a name that a Kubernetes node can have.
pub fn node_name() -> Option<String> {
    std::env::var("NODE_NAME").ok().filter(|name| is_object_name(name))
}

pub fn cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn memory_bytes() -> f64 {
    rustix::system::sysinfo().totalram as f64
}

pub fn local_time_zone() -> TimeZone {
    TimeZone::system()
}

/// Looks an IANA name up in the machine's database of time zones.
pub fn time_zone(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).ok()
}

pub fn time_zone_names() -> Vec<String> {
    jiff::tz::db().available().map(|name| name.to_string()).collect()
}

pub fn working_directory() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

/// Returns the environment variables whose names and values are UTF-8.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
}

pub fn has_variable(name: &str) -> bool {
    std::env::var_os(name).is_some()
}
