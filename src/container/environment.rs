//! The variables that the registry client's libraries need, and can be given in no other way.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use crate::sys::files::memfd;
use crate::sys::process::own;

/// This authority vouches for nobody. Its key was thrown away, and its name constraints allow only `.invalid` and
/// 0.0.0.0.
const PLACEHOLDER_CA: &[u8] = include_bytes!("placeholder-ca.pem");

/// Returns if no variable is missing. Otherwise this program starts over with them, under the same pid.
pub fn complete() -> io::Result<()> {
    let mut missing: Vec<(&str, OsString)> = Vec::new();
    // Logins and their helpers are found by `HOME`, which systemd does not give to root's services.
    if env::var_os("HOME").is_none_or(|home| home.is_empty()) {
        missing.extend(env::home_dir().filter(|home| home.is_absolute()).map(|home| ("HOME", home.into())));
    }
    // With no authority at all, oci-client panics even if it is to speak plain HTTP.
    let has_none = rustls_native_certs::load_native_certs().certs.is_empty();
    let authorities = has_none.then(|| memfd::holding(PLACEHOLDER_CA)).transpose()?;
    if let Some(file) = &authorities {
        own::keep_across_exec(file.as_fd())?;
        missing.push(("SSL_CERT_FILE", format!("/proc/self/fd/{}", file.as_raw_fd()).into()));
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(Command::new("/proc/self/exe").args(env::args_os().skip(1)).envs(missing).exec())
}
