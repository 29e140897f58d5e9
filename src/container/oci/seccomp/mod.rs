//! The `seccomp` of a container's `config.json`.

mod architecture;
mod default;
mod profile;

use std::path::Path;

use serde_json::Value;

pub use profile::ProfileError;
use profile::{Profile, Target};

use crate::spec::Seccomp;

/// Each of `capabilities` begins with `CAP_`.
pub fn filter(seccomp: &Seccomp, capabilities: &[String]) -> Result<Value, ProfileError> {
    match seccomp {
        Seccomp::Default => Ok(default::filter(capabilities)),
        Seccomp::File(path) => Ok(Profile::read(path)?.filter(&Target::here(capabilities))),
    }
}

pub fn check_profile(path: &Path) -> Result<(), ProfileError> {
    Profile::read(path).map(drop)
}
