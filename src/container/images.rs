//! The images that have been pulled: a small file for each name, and a folder for each layer.
//!
//! Both are made under `partial` and renamed when they are whole, the layers first.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::spec::Signal;
use crate::sys::files::folder::{OwnFolder, STATE_DIR_MODE, remove_tree};
use crate::sys::files::mount::path_of;
use crate::sys::runtime_paths::CONTAINERS_PREFIX;

/// This folder in the state directory has the images.
pub const FOLDER: &str = "images";
const LAYERS: &str = "layers";
const NAMES: &str = "names";
const PARTIAL: &str = "partial";

/// This file, in each run's folder on disk, lists the layers that the run has mounted.
pub(super) const IN_USE_FILE: &str = "layers";

#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    /// The digest of the image's config.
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

/// The store, held by descriptor. Its paths lead through that, and so are of use only in this process.
pub struct Images {
    state_dir: OwnFolder,
    folder: OwnFolder,
}

/// Finds an image that has been pulled.
pub fn find(state_dir: &Path, name: &str) -> Option<Image> {
    let names = OwnFolder::open(&state_dir.join(FOLDER).join(NAMES)).ok()?;
    serde_json::from_slice(&names.read(&file_name(name)).ok()?).ok()
}

/// The folder that has the layers, by a path that another process can use.
pub fn layer_folder(state_dir: &Path) -> PathBuf {
    state_dir.join(FOLDER).join(LAYERS)
}

fn file_name(image: &str) -> String {
    format!("{:x}.json", Sha256::digest(image))
}

impl Images {
    /// Opens the store if there is one, and refuses one in which another user has a hand.
    pub fn open(state_dir: &Path) -> io::Result<Option<Self>> {
        match Self::open_by(state_dir, |path, _| OwnFolder::open(path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn open_or_make(state_dir: &Path) -> io::Result<Self> {
        Self::open_by(state_dir, OwnFolder::open_or_make)
    }

    fn open_by(path: &Path, open: impl Fn(&Path, u32) -> io::Result<OwnFolder>) -> io::Result<Self> {
        let state_dir = open(path, STATE_DIR_MODE)?;
        state_dir.check_entry(FOLDER)?;
        // Layers have set-user-id programs, which the host's users must not reach.
        let folder = open(&path_of(&state_dir).join(FOLDER), 0o700)?;
        for name in [LAYERS, NAMES, PARTIAL] {
            folder.check_entry(name)?;
            open(&path_of(&folder).join(name), 0o700)?;
        }
        Ok(Self { state_dir, folder })
    }

    pub(super) fn layers(&self) -> PathBuf {
        path_of(&self.folder).join(LAYERS)
    }

    pub(super) fn partial(&self) -> PathBuf {
        path_of(&self.folder).join(PARTIAL)
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        path_of(&self.folder).join(NAMES).join(file_name(name))
    }

    pub fn list(&self) -> io::Result<Vec<Image>> {
        let read = |path: PathBuf| Ok(serde_json::from_slice(&fs::read(path)?)?);
        let files = paths_in(&path_of(&self.folder).join(NAMES))?;
        let mut images = files.into_iter().map(read).collect::<io::Result<Vec<Image>>>()?;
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

    /// The top folder serves as the lock.
    fn open_lock(&self) -> io::Result<File> {
        File::open(path_of(&self.folder))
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
        for image in &gone {
            fs::remove_file(self.file(&image.name))?;
        }

        let mut needed: BTreeSet<String> = kept.into_iter().flat_map(|image| image.layers).collect();
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let daemons = paths_in(&path_of(&self.state_dir))?;
        let daemons = daemons.iter().filter(|path| name_of(path).starts_with(CONTAINERS_PREFIX));
        // In a state directory that is shared, another user can make something of such a name.
        for daemon in daemons.filter_map(|path| OwnFolder::open_temporary(path).ok()) {
            let runs = paths_in(&path_of(&daemon))?;
            for list in runs.into_iter().filter_map(|run| fs::read_to_string(run.join(IN_USE_FILE)).ok()) {
                needed.extend(list.lines().map(str::to_owned));
            }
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
