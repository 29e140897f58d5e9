//! Emptying the folders in `clean` before a run.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::context::Context;
use crate::host_check::clean::{Protected, cannot_clean};
use crate::host_check::surveys::Surveys;
use crate::keeper::protocol::Held;
use crate::policy::{Core, Process};
use crate::safe_path::FileId;
use crate::spec::{Name, Spec};
use crate::sys::describe;
use crate::sys::files::lock;
use crate::sys::files::removal::{Left, Removal};

/// What is left after this long is for the next start to go on with.
const PATIENCE: Duration = Duration::from_secs(600);

/// The work on its folders that a run waits for.
#[derive(Clone)]
pub struct Cleaning {
    name: Name,
    folders: Vec<PathBuf>,
    /// Without this, as before the first run, the folders are checked and claimed, and not emptied.
    is_dirty: bool,
    spec: Arc<Spec>,
}

/// What the thread needs to know of the daemon.
struct Daemon {
    state_dir: Option<PathBuf>,
    binary: PathBuf,
    /// These are spared, so that `/tmp` can be emptied.
    temporary_folders: Vec<PathBuf>,
    token: String,
    surveys: Surveys,
}

#[derive(Default)]
struct Cleaned {
    locks: Vec<(PathBuf, File)>,
    warnings: Vec<String>,
}

/// Ends the deleting when nobody waits for it any more, as after a stop.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Cleaning {
    pub fn due(process: &Process, core: &Core) -> Option<Self> {
        process.run()?.awaits.clean.then(|| Self {
            name: process.name.clone(),
            folders: process.spec.clean.clone(),
            is_dirty: process.record.is_dirty || process.spec.clean_first,
            spec: core.spec().clone(),
        })
    }

    pub(super) async fn run(self, context: &Context) -> Result<(), String> {
        let daemon = Daemon {
            state_dir: context.folders.state_dir().map(Path::to_owned),
            binary: context.binary.clone(),
            temporary_folders: context.folders.temporary_paths(),
            token: context.token.clone(),
            surveys: context.surveys.clone(),
        };
        let (name, cancel) = (self.name.clone(), CancelOnDrop::default());
        let (is_cancelled, asked) = (cancel.0.clone(), Instant::now());
        // A thread that was given up has ended before the next one of the same queue begins.
        let queue = context.lookups.of(format!("the folders that {name} cleans"));
        let done = queue.run(PATIENCE, move || self.clean_all(&daemon, asked, &is_cancelled)).await;
        let Cleaned { locks, warnings } = done.map_err(|cause| format!("cannot clean its folders: {cause}"))??;
        for (path, lock) in locks {
            context.keeper.hold(Held::Other(format!("claim on {}", path.display())), Some(lock.into()));
        }
        for warning in warnings {
            context.events.warn(&name, warning);
        }
        Ok(())
    }

    fn clean_all(&self, daemon: &Daemon, asked: Instant, is_cancelled: &AtomicBool) -> Result<Cleaned, String> {
        let protected = daemon.surveys.since(asked, &self.spec, daemon.state_dir.as_deref(), &daemon.binary);
        let mut cleaned = Cleaned::default();
        // Nothing is deleted until every folder has been accepted.
        for path in &self.folders {
            match self.claim(path, &protected, &daemon.token).map_err(|error| cannot_clean(path, &error))? {
                Some(folder) => cleaned.locks.push((path.clone(), folder)),
                None => cleaned.warnings.push(format!("there is no folder {} to clean", path.display())),
            }
        }
        let own = daemon.temporary_folders.iter().filter_map(|path| path.symlink_metadata().ok());
        let spared: Vec<_> = own.map(|folder| FileId::from(&folder)).collect();
        let removal = Removal { spared: &spared, is_cancelled: Some(is_cancelled) };
        for (path, folder) in &cleaned.locks {
            cleaned.warnings.extend(self.clean(path, folder, &removal).map_err(|error| cannot_clean(path, &error))?);
        }
        Ok(cleaned)
    }

    fn claim(&self, path: &Path, protected: &Protected, token: &str) -> io::Result<Option<File>> {
        let Some(folder) = protected.open(&self.name, path)? else { return Ok(None) };
        // A file system with no locks must not keep a workload down.
        if lock::claim_folder(&folder, token).is_ok_and(|is_ours| !is_ours) {
            return Err(io::Error::other("another dacapo cleans it too, and has a lock on it"));
        }
        Ok(Some(folder))
    }

    /// Returns a warning if the run will find anything in the folder.
    fn clean(&self, path: &Path, folder: &File, removal: &Removal<'_>) -> io::Result<Option<String>> {
        if !self.is_dirty {
            let warning = format!("{} is not empty for the first run, and is emptied before the next", path.display());
            return Ok((!removal.is_empty(folder.as_fd())?).then_some(warning));
        }
        // A workload chose these names, so they are quoted.
        match removal.empty(folder.as_fd())? {
            Left { failure: Some((entry, error)), .. } => {
                Err(io::Error::other(format!("cannot remove {entry:?}: {}", describe(&error))))
            }
            Left { mount, failure: None } => {
                Ok(mount.map(|entry| format!("{entry:?} in {} is a mount or is busy, so it stays", path.display())))
            }
        }
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
