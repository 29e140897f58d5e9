//! The last accepted config, kept on disk for a daemon whose own does not load when it starts.
//!
//! The file crosses releases, so fields may only be added, with defaults.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::config::{Input, Origin, Source};
use crate::spec::Spec;
use crate::sys::describe;
use crate::sys::files::folder::OwnFolder;

/// The setting is not a flag, because an older release could not be rolled back to with it among the arguments.
pub const VARIABLE: &str = "DACAPO_FALLBACK";
const FILE: &str = "accepted-config.json";

#[derive(Serialize, Deserialize)]
struct Kept {
    sources: Vec<Source>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot keep the config in {FILE}, so there is none to fall back on: {}", describe(.0))]
pub struct NotKept(io::Error);

pub fn is_on() -> bool {
    let off = ["", "0", "false", "no", "off"];
    std::env::var(VARIABLE).is_ok_and(|value| !off.contains(&value.trim().to_lowercase().as_str()))
}

/// Keeps a config that has been accepted. That is done with the variable unset too, since a unit that sets it takes
/// effect only at the next start; but nobody's Secrets are copied to the disk unasked.
pub fn keep(input: &Input, spec: &Spec, folder: &OwnFolder) -> Result<(), NotKept> {
    let Origin::Files { sources, .. } = &input.origin else { return Ok(()) };
    let is_wanted = is_on() || !spec.has_secrets;
    let write = || folder.replace(FILE, &serde_json::to_vec(&Kept { sources: sources.clone() })?, 0o600);
    let kept = if is_wanted { write() } else { Ok(()) };
    if !is_wanted || kept.is_err() {
        // An earlier config could bring back a process that was removed for good reason.
        folder.remove(FILE);
    }
    kept.map_err(NotKept)
}

/// Puts the files that were last accepted in place of those that were read. The next reload reads the real ones.
pub fn restore(input: &mut Input, state_dir: &Path) -> io::Result<()> {
    let Kept { sources: kept } = serde_json::from_slice(&OwnFolder::open(state_dir)?.read(FILE)?)?;
    if let Origin::Files { sources, .. } = &mut input.origin {
        *sources = kept;
    }
    Ok(())
}
