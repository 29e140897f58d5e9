//! What `%i` and the other specifiers stand for, as they do for the system's manager.

use std::path::Path;

use super::name::{UnitName, unescape};
use crate::config::env_file;
use crate::config::machine;
use crate::config::syntax::text;

/// The specifiers whose values are those of the machine that does the import.
pub const OF_THE_MACHINE: &str = "aAbBHlmMoqvwW";

pub fn value(specifier: char, name: &UnitName, file: &Path) -> Option<String> {
    let instance = name.instance.as_deref().unwrap_or_default();
    let last_part = name.prefix.rsplit('-').next().unwrap_or_default();
    let short_host_name = || machine::host_name().split('.').next().unwrap_or_default().to_owned();
    let id = |path: &str| Some(text::read(path.as_ref()).ok()?.trim().replace('-', ""));
    let release = |variable| Some(variable_in("/etc/os-release", variable).unwrap_or_default());
    let fixed = match specifier {
        'n' => return Some(name.to_string()),
        'N' => return Some(name.stem()),
        'p' => &name.prefix,
        'P' => return unescape(&name.prefix),
        'i' => instance,
        'I' => return unescape(instance),
        'j' => last_part,
        'J' => return unescape(last_part),
        'f' => {
            let path = unescape(name.instance.as_ref().unwrap_or(&name.prefix))?;
            return Some(format!("/{}", path.trim_start_matches('/')));
        }
        'y' => file.to_str()?,
        'Y' => file.parent()?.to_str()?,
        'C' => "/var/cache",
        'D' => "/usr/share",
        'E' => "/etc",
        'L' => "/var/log",
        'S' => "/var/lib",
        't' => "/run",
        'T' => "/tmp",
        'V' => "/var/tmp",
        'd' => return Some(format!("/run/credentials/{name}")),
        // These are the manager's, whatever `User=` says.
        'u' | 'g' => "root",
        'U' | 'G' => "0",
        'h' => "/root",
        's' => "/bin/sh",
        'H' => return Some(machine::host_name()),
        'l' => return Some(short_host_name()),
        'q' => return Some(variable_in("/etc/machine-info", "PRETTY_HOSTNAME").unwrap_or_else(short_host_name)),
        'm' => return id("/etc/machine-id"),
        'b' => return id("/proc/sys/kernel/random/boot_id"),
        'v' => return Some(rustix::system::uname().release().to_string_lossy().into_owned()),
        'a' => match std::env::consts::ARCH {
            "x86_64" => "x86-64",
            "aarch64" => "arm64",
            same => same,
        },
        'o' => return release("ID"),
        'w' => return release("VERSION_ID"),
        'W' => return release("VARIANT_ID"),
        'A' => return release("IMAGE_VERSION"),
        'B' => return release("BUILD_ID"),
        'M' => return release("IMAGE_ID"),
        _ => return None,
    };
    Some(fixed.to_owned())
}

fn variable_in(path: &str, wanted: &str) -> Option<String> {
    env_file::read(path.as_ref()).ok()?.into_iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value)
}
