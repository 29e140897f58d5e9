//! The images that have been pulled: a small file for each name, and a folder for each layer.
//!
//! Both are made under `partial` and renamed when they are whole, the layers first.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::spec::Signal;
use crate::sys::folder::remove_tree;
use crate::sys::runtime_paths::CONTAINERS_PREFIX;

/// This folder in the state directory has the images.
pub const FOLDER: &str = "images";

/// This file, in each run's folder on disk, lists the layers that the run has mounted.
pub(super) const IN_USE_FILE: &str = "layers";

#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    /// The digest of its config.
    pub id: String,
    /// The total size of the layers, as they were downloaded.
    pub size: u64,
    pub pulled_at: Timestamp,
    pub layers: Vec<String>,
    pub settings: Settings,
}

/// The part of an image's config that says how to run it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub env: Option<Vec<String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    stop_signal: Option<String>,
}

impl Settings {
    pub fn stop_signal(&self) -> Option<Signal> {
        Signal::parse(self.stop_signal.as_ref()?).ok()
    }
}

pub struct Images {
    state_dir: PathBuf,
}

impl Images {
    pub fn new(state_dir: &Path) -> Self {
        Self { state_dir: state_dir.to_owned() }
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.state_dir.join(FOLDER).join(name)
    }

    pub fn layers(&self) -> PathBuf {
        self.folder("layers")
    }

    pub(super) fn partial(&self) -> PathBuf {
        self.folder("partial")
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.folder("names").join(format!("{:x}.json", Sha256::digest(name)))
    }

    pub fn get(&self, name: &str) -> Option<Image> {
        serde_json::from_slice(&fs::read(self.file(name)).ok()?).ok()
    }

    pub fn list(&self) -> io::Result<Vec<Image>> {
        let read = |path: PathBuf| Ok(serde_json::from_slice(&fs::read(path)?)?);
        let mut images = paths_in(&self.folder("names"))?.into_iter().map(read).collect::<io::Result<Vec<Image>>>()?;
        images.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(images)
    }

    /// Takes the lock that pulls share. A pull that finds it free first clears up after those that were killed.
    #[cfg(feature = "containers")]
    pub(super) fn lock_shared(&self) -> io::Result<File> {
        let lock = self.open_lock()?;
        if lock.try_lock().is_ok() {
            self.clear_partial()?;
        }
        lock.lock_shared()?;
        Ok(lock)
    }

    fn lock_exclusive(&self) -> io::Result<File> {
        let lock = self.open_lock()?;
        lock.lock()?;
        self.clear_partial()?;
        Ok(lock)
    }

    /// Makes the store's folders, and opens the top one, which serves as the lock.
    fn open_lock(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o711).create(&self.state_dir)?;
        for folder in ["layers", "names", "partial"] {
            // Layers have set-user-id programs, which the host's users must not reach.
            DirBuilder::new().recursive(true).mode(0o700).create(self.folder(folder))?;
        }
        File::open(self.folder(""))
    }

    fn clear_partial(&self) -> io::Result<()> {
        for path in paths_in(&self.partial())? {
            remove_tree(&path);
        }
        Ok(())
    }

    /// Removes the images that are not `wanted`, and the layers that nothing needs then. Returns the former, and the
    /// number of the latter.
    pub fn prune(&self, wanted: impl Fn(&str) -> bool) -> io::Result<(Vec<Image>, usize)> {
        let _lock = self.lock_exclusive()?;
        let (kept, gone): (Vec<_>, Vec<_>) = self.list()?.into_iter().partition(|image| wanted(&image.name));
        gone.iter().try_for_each(|image| fs::remove_file(self.file(&image.name)))?;

        let mut needed: BTreeSet<String> = kept.into_iter().flat_map(|image| image.layers).collect();
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        for daemon in paths_in(&self.state_dir)?.iter().filter(|path| name_of(path).starts_with(CONTAINERS_PREFIX)) {
            let lists = paths_in(daemon)?.into_iter().filter_map(|run| fs::read_to_string(run.join(IN_USE_FILE)).ok());
            lists.for_each(|list| needed.extend(list.lines().map(str::to_owned)));
        }
        let mut layers = paths_in(&self.layers())?;
        layers.retain(|layer| !needed.contains(&name_of(layer)));
        for layer in &layers {
            let trash = self.partial().join(name_of(layer));
            fs::rename(layer, &trash)?;
            remove_tree(&trash);
        }
        Ok((gone, layers.len()))
    }
}

fn paths_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}
