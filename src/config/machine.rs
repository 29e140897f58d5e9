//! All the facts of this machine that reading a config consults, besides the files that the config names.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::spec::{Schedule, node_name};
use crate::{safe_path, working_dir};

/// The facts that a spec depends on, as they were when its files were read. They pass to other releases in the setup,
/// so fields may only be added, with defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub host_name: String,
    /// The value of `$NODE_NAME` in lower case, if it is a name that a Kubernetes node can have.
    pub node_name: Option<String>,
    pub cpu_count: usize,
    pub memory_bytes: u64,
    /// The IANA name of the host's time zone.
    pub zone_name: Option<String>,
    /// The content of `/etc/localtime` in base64, if the zone has no name because that file is a copy.
    pub zone_file: Option<String>,
    /// The working directory, if the daemon was started in it through a link.
    pub linked_directory: Option<PathBuf>,
}

impl Machine {
    /// Reads the facts, apart from `linked_directory`, which can be known only at the start.
    pub fn now() -> Self {
        const LARGEST_ZONE_FILE: u64 = 64 << 10;
        let zone_name = system_zone().iana_name().map(str::to_owned);
        let is_copied = zone_name.is_none() && !has_variable("TZ");
        let zone_file = is_copied.then(|| safe_path::read("/etc/localtime".as_ref(), LARGEST_ZONE_FILE).ok()).flatten();
        Self {
            host_name: host_name(),
            node_name: std::env::var("NODE_NAME").ok().and_then(|name| node_name(&name)),
            cpu_count: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: rustix::system::sysinfo().totalram as _,
            zone_name,
            zone_file: zone_file.map(|bytes| BASE64_STANDARD.encode(bytes)),
            linked_directory: None,
        }
    }

    /// Reads the facts afresh. The working directory keeps its first name, since the link may have moved on.
    pub fn after(earlier: Option<&Self>) -> Self {
        let linked_directory = earlier.map_or_else(working_dir::through_link, |it| it.linked_directory.clone());
        Self { linked_directory, ..Self::now() }
    }

    pub fn local_time_zone(&self) -> TimeZone {
        if cfg!(run_only) {
            return system_zone();
        }
        let copied =
            || TimeZone::tzif(Schedule::UNNAMED_ZONE, &BASE64_STANDARD.decode(self.zone_file.as_ref()?).ok()?).ok();
        // What is left is a rule in `$TZ`, which stays the same for as long as the daemon runs.
        self.zone_name.as_deref().and_then(time_zone).or_else(copied).unwrap_or_else(TimeZone::system)
    }
}

/// Only schedules need a zone, and the run-only build has none.
fn system_zone() -> TimeZone {
    if cfg!(run_only) {
        return TimeZone::UTC;
    }
    let zone = TimeZone::system();
    // The database would keep the names of all zones, which it has listed to find this one.
    jiff::tz::db().reset();
    zone
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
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

/// The home of a user, or with no name our own, as a shell's `~` gives it.
pub fn home(user: &str) -> Option<PathBuf> {
    if user.is_empty() { std::env::home_dir() } else { Some(nix::unistd::User::from_name(user).ok()??.dir) }
}

/// The hard limit on this process's descriptors.
pub fn most_open_files() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum.unwrap_or(u64::MAX)
}
