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
/// This file beside it has the name of the run's image.
pub(super) const IMAGE_FILE: &str = "image";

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
    /// The digest of the index or manifest that a registry had under this name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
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
    pub stop_signal: Option<String>,
    /// A table whose keys are paths. Release 0.1.0 did not keep it, and so pulled images that have anything here.
    #[serde(skip_serializing_if = "Option::is_none")]
    volumes: Option<serde_json::Value>,
}

impl Settings {
    /// The paths of the image's `VOLUME`s.
    pub fn volumes(&self) -> impl Iterator<Item = &String> {
        self.volumes.iter().filter_map(serde_json::Value::as_object).flat_map(serde_json::Map::keys)
    }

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

    /// Finds an image of which no layer is missing.
    #[cfg(feature = "containers")]
    pub(super) fn find_whole(&self, name: &str) -> Option<Image> {
        let image: Image = serde_json::from_slice(&fs::read(self.file(name)).ok()?).ok()?;
        image.layers.iter().all(|layer| self.layers().join(layer).exists()).then_some(image)
    }

    /// Waits for every pull to end, which can take long. So what is to be removed has to be decided afterwards.
    pub fn lock_for_removal(&self) -> io::Result<RemovalLock> {
        self.lock_exclusive().map(|file| RemovalLock { _file: file })
    }

    /// Works out what goes with the images that are `unwanted`. No pull runs until the result is dropped.
    pub fn plan_removal(&self, lock: RemovalLock, unwanted: impl Fn(&str) -> bool) -> io::Result<Removal<'_>> {
        let runs = self.runs()?;
        let (unwanted, kept): (Vec<_>, Vec<_>) = self.list()?.into_iter().partition(|image| unwanted(&image.name));
        let (running, images): (Vec<_>, Vec<_>) =
            unwanted.into_iter().partition(|image| runs.iter().any(|run| run.is_of(image)));
        let of_images = kept.iter().chain(&running).flat_map(|image| &image.layers);
        let needed: BTreeSet<_> = of_images.chain(runs.iter().flat_map(|run| &run.layers)).collect();
        let mut layers: Vec<_> = paths_in(&self.layers())?.iter().map(|path| name_of(path)).collect();
        layers.retain(|layer| !needed.contains(layer));
        Ok(Removal { store: self, _lock: lock, images, running, layers })
    }

    fn runs(&self) -> io::Result<Vec<Run>> {
        let daemons = paths_in(&path_of(&self.state_dir))?;
        let daemons = daemons.iter().filter(|path| name_of(path).starts_with(CONTAINERS_PREFIX));
        let mut runs = Vec::new();
        // In a state directory that is shared, another user can make something of such a name.
        for daemon in daemons.filter_map(|path| OwnFolder::open_temporary(path).ok()) {
            for run in paths_in(&path_of(&daemon))? {
                let Ok(list) = fs::read_to_string(run.join(IN_USE_FILE)) else { continue };
                let image = fs::read_to_string(run.join(IMAGE_FILE)).ok();
                runs.push(Run { image, layers: list.lines().map(str::to_owned).collect() });
            }
        }
        Ok(runs)
    }
}

/// What a live run has mounted.
struct Run {
    /// A run that an earlier release started does not say.
    image: Option<String>,
    layers: Vec<String>,
}

impl Run {
    fn is_of(&self, image: &Image) -> bool {
        self.image.as_ref().map_or_else(|| self.layers == image.layers, |name| *name == image.name)
    }
}

/// No pull runs while this is held.
pub struct RemovalLock {
    _file: File,
}

/// Images that are to go, and the layers that nothing needs then.
pub struct Removal<'a> {
    store: &'a Images,
    _lock: RemovalLock,
    pub images: Vec<Image>,
    /// These are not wanted either, but stay because a live run has them.
    pub running: Vec<Image>,
    pub layers: Vec<String>,
}

impl Removal<'_> {
    pub fn carry_out(&self) -> io::Result<()> {
        self.store.clear_partial()?;
        for image in &self.images {
            fs::remove_file(self.store.file(&image.name))?;
        }
        for layer in &self.layers {
            let trash = self.store.partial().join(layer);
            fs::rename(self.store.layers().join(layer), &trash)?;
            remove_tree(&trash);
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn paths_in(dir: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}
