//! What every controller of one daemon starts from. The keeper holds it, in memory.
//!
//! It passes to a new release on upgrade, so fields may only be added, with defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::{Input, Origin};
use crate::keeper::protocol::Held;
use crate::policy::{Core, Mode, Reload, ReloadMode};
use crate::spec::Spec;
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
    #[serde(default)]
    pub reloads: Reloads,
}

/// What reloads leave for later controllers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reloads {
    /// The reload that put the setup's config in force.
    pub last: Option<Reload>,
    /// The config that a rollback goes back to.
    pub last_good: Option<Input>,
    pub rolled_back: Option<RolledBack>,
    /// The images of `last_good`.
    pub last_good_images: BTreeSet<String>,
    /// The image that each process had before the latest reload that changed it.
    pub previous_images: BTreeMap<String, String>,
}

fn images_of(spec: &Spec) -> BTreeMap<String, String> {
    spec.processes.iter().filter_map(|(name, process)| Some((name.to_string(), process.image()?.to_owned()))).collect()
}

/// The setup's config is in force because another has been rolled back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RolledBack {
    pub rejected: Input,
    /// Why its rollout halted.
    pub cause: String,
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

    /// What an operator must know from a rollback until the next reload.
    pub fn rollback_notice(&self) -> Option<String> {
        let Origin::Files { path, .. } = &self.input.origin else { return None };
        let RolledBack { cause, .. } = self.reloads.rolled_back.as_ref()?;
        Some(format!(
            "the config on disk, {}, differs from the one in force: it was rolled back ({cause})",
            path.display()
        ))
    }

    /// Returns the setup for a reload of this config, which the core has not had yet, and that reload.
    pub fn reloaded(&self, input: Input, spec: &Spec, mode: ReloadMode, core: &Core) -> (Self, Reload) {
        let reload = Reload { number: core.node().last_reload + 1, mode };
        let still_good = self.reloads.last_good.clone().filter(|_| core.has_unfinished_reload());
        let good_images = match still_good {
            Some(_) => self.reloads.last_good_images.clone(),
            None => images_of(core.spec()).into_values().collect(),
        };
        let (last_good, rolled_back) = match mode {
            ReloadMode::Hangup if spec == &**core.spec() => (still_good, None),
            ReloadMode::AtOnce | ReloadMode::Hangup => (None, None),
            ReloadMode::Wait | ReloadMode::Rolling { .. } => (still_good.or_else(|| Some(self.input.clone())), None),
            ReloadMode::Rollback => {
                let halt = core.rollout_awaiting_rollback().map(|(_, halt)| halt);
                let cause = halt.map_or_else(String::new, |halt| format!("{}: {}", halt.process, halt.obstacle));
                (None, Some(RolledBack { rejected: self.input.clone(), cause }))
            }
        };
        let (last_reload_ok, is_fallback) = (rolled_back.is_none(), false);
        let last_good_images = if last_good.is_some() { good_images } else { BTreeSet::new() };
        let previous_images = self.previous_images(core.spec(), spec);
        let reloads = Reloads { last: Some(reload), last_good, rolled_back, last_good_images, previous_images };
        let (state_dir, paths) = (self.state_dir.clone(), self.paths.clone());
        (Self { state_dir, until_done: self.until_done, input, last_reload_ok, is_fallback, paths, reloads }, reload)
    }

    /// A process that has been removed is forgotten at the next change of any image, so that the list stays short.
    fn previous_images(&self, before: &Spec, after: &Spec) -> BTreeMap<String, String> {
        let (before, after) = (images_of(before), images_of(after));
        let mut previous = self.reloads.previous_images.clone();
        if before != after {
            previous.retain(|name, _| after.contains_key(name));
            previous.extend(before.into_iter().filter(|(name, image)| after.get(name) != Some(image)));
        }
        previous
    }

    /// The images of the config in force, and of the last good one while a rollback may yet come.
    pub fn images_in_use(&self, core: &Core) -> BTreeSet<String> {
        let last_good = self.reloads.last_good_images.iter().filter(|_| core.has_unfinished_reload());
        images_of(core.spec()).into_values().chain(last_good.cloned()).collect()
    }

    /// The images that a prune keeps: those in use, and those that an earlier config would need if it were put back.
    pub fn images_to_keep(&self, core: &Core) -> BTreeSet<String> {
        let earlier = self.reloads.last_good_images.iter().chain(self.reloads.previous_images.values());
        images_of(core.spec()).into_values().chain(earlier.cloned()).collect()
    }

    pub fn mode(&self) -> Mode {
        match self.input.origin {
            Origin::Command { .. } => Mode::Wrapper,
            Origin::Files { .. } if self.until_done => Mode::UntilDone,
            Origin::Files { .. } => Mode::Daemon,
        }
    }
}
