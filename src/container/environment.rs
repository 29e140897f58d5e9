//! The variable that the helpers for logins need, and can be given in no other way.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

/// Returns if `HOME` is set or cannot be. Otherwise this program starts over with it, under the same pid.
pub fn complete() -> io::Result<()> {
    // Logins and their helpers are found by `HOME`, which systemd does not give to root's services.
    let is_missing = env::var_os("HOME").is_none_or(|home| home.is_empty());
    match env::home_dir().filter(|home| is_missing && home.is_absolute()) {
        Some(home) => Err(Command::new("/proc/self/exe").args(env::args_os().skip(1)).env("HOME", home).exec()),
        None => Ok(()),
    }
}
