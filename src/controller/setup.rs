//! What every controller of one daemon starts from. The keeper holds it, in memory.
//!
//! It passes to a new release on upgrade, so fields may only be added, with defaults.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::{Input, Origin};
use crate::keeper::protocol::Held;
use crate::policy::Mode;
use crate::sys::files::memfd;
use crate::sys::runtime_paths::RuntimePaths;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub state_dir: Option<PathBuf>,
    pub until_done: bool,
    /// The last accepted config.
    pub input: Input,
    pub last_reload_ok: bool,
    /// The daemon's config did not load when it started, and no reload has been accepted since.
    #[serde(default)]
    pub is_fallback: bool,
    #[serde(rename = "footprint")]
    pub paths: RuntimePaths,
}

impl Setup {
    pub fn from_held(held: &BTreeMap<Held, OwnedFd>) -> io::Result<Self> {
        let fd = held.get(&Held::Setup).ok_or_else(|| io::Error::other("the keeper holds no setup"))?;
        Ok(serde_json::from_slice(&memfd::read(fd.as_fd())?)?)
    }

    pub fn to_fd(&self) -> io::Result<OwnedFd> {
        memfd::holding(&serde_json::to_vec(self)?)
    }

    /// What an operator must know for as long as the daemon runs on a fallback.
    pub fn fallback_notice(&self) -> Option<String> {
        let Origin::Files { path, .. } = &self.input.origin else { return None };
        let path = path.display();
        self.is_fallback.then(|| {
            format!(
                "{path} did not load when the daemon started, so it runs on the last config that it accepted\n\
                 help: mend what `dacapo check --config {path}` finds, and run `dacapo reload`"
            )
        })
    }

    pub fn mode(&self) -> Mode {
        match self.input.origin {
            Origin::Command { .. } => Mode::Wrapper,
            Origin::Files { .. } if self.until_done => Mode::UntilDone,
            Origin::Files { .. } => Mode::Daemon,
        }
    }
}
