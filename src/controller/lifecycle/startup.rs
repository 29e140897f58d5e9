//! All that must go well for a controller to start. Nothing has been asked of the keeper yet.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use super::survivors;
use crate::controller::own_log;
use crate::controller::setup::Setup;
use crate::controller::state_dir::{self, ClaimError};
use crate::controller::storage::Storage;
use crate::host_check;
use crate::keeper::ControllerArgs;
use crate::spec::Spec;
use crate::store::{self, Stored};
use crate::sys::files::folder::OwnFolder;
use crate::sys::process::procfs::{self, Identity};
use crate::sys::{describe, descriptors};

pub struct Startup {
    pub setup: Setup,
    pub spec: Arc<Spec>,
    pub stored: Stored,
    pub storage: Storage,
    /// The lock must be held for as long as the store is written.
    pub lock: Option<OwnedFd>,
    /// `status` repeats these notices for as long as this controller lives.
    pub notices: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartupError {
    #[error("cannot read the daemon's setup: {0}")]
    Setup(io::Error),
    /// The text is the report on a config that an earlier controller accepted.
    #[error("{0}")]
    Config(String),
    #[error(transparent)]
    Locked(#[from] ClaimError),
    #[error(transparent)]
    State(#[from] store::LoadError),
    #[error(transparent)]
    Survivors(#[from] survivors::Unkillable),
    #[error("cannot start the store's thread: {}", describe(.0))]
    Thread(io::Error),
}

impl Startup {
    pub fn prepare(args: &ControllerArgs) -> Result<Self, StartupError> {
        let setup = Setup::from_held(&args.held).map_err(StartupError::Setup)?;
        let loaded = setup.input.replay();
        let spec = Arc::new(
            loaded.spec.ok_or_else(|| StartupError::Config(loaded.report.render(crate::config::ReportStyle::Plain)))?,
        );
        own_log::configure(&spec.daemon);
        descriptors::make_room(4 * spec.processes.len() + 64);
        if let Some(warning) = host_check::descriptor_warning(&spec) {
            tracing::warn!("{warning}");
        }
        let (mut lock, mut stored, mut notices) = (None, Stored::default(), Vec::new());
        if !cfg!(run_only)
            && let Some(dir) = &setup.state_dir
        {
            // If the directory has been deleted under a live daemon, it is about to be made again.
            lock = OwnFolder::open(dir).map_or(Ok(None), |folder| state_dir::await_last_controller(&folder))?;
            stored = store::load(
                dir,
                if args.runs.is_empty() { store::Verify::AllPages } else { store::Verify::PagesRead },
            )?;
            clear_up_after_last_keeper(&stored, &args.info.identity)?;
            let is_ours = stored.keeper.as_ref().is_some_and(|last| last.identity == args.info.identity);
            if setup.input.is_up && !is_ours && args.runs.is_empty() {
                stored = clear(dir)?;
            }
            notices.extend(lost_state_notice(&stored, args));
        }
        for notice in notices.iter().chain(&setup.fallback_notice()).chain(&setup.rollback_notice()) {
            tracing::error!("{notice}");
        }
        let storage = Storage::start(setup.state_dir.as_deref()).map_err(StartupError::Thread)?;
        Ok(Self { setup, spec, stored, storage, lock, notices })
    }
}

/// Removes the last daemon's records and logs, and returns what is left. Its images and volumes stay.
fn clear(state_dir: &Path) -> Result<Stored, store::LoadError> {
    if let Ok(folder) = OwnFolder::open(state_dir) {
        crate::logs::FOLDERS.into_iter().for_each(|name| folder.remove_tree(name));
        store::remove(&folder);
    }
    store::load(state_dir, store::Verify::AllPages)
}

fn lost_state_notice(stored: &Stored, args: &ControllerArgs) -> Option<String> {
    let cause = match (&stored.keeper, stored.lost_commits) {
        (None, 0) if args.runs.is_empty() => return None,
        (Some(_), 0) => return None,
        (None, _) => "the state file was missing when this controller started".to_owned(),
        (Some(_), lost) => format!("the state file lacks its last {lost} commits: it was damaged, or is a back-up"),
    };
    Some(format!("{cause}; counts and stops may have been lost"))
}

/// If the state is another keeper's, ends its runs and removes all that it left.
fn clear_up_after_last_keeper(stored: &Stored, us: &Identity) -> Result<(), survivors::Unkillable> {
    let Some(last) = stored.keeper.as_ref().filter(|last| last.identity != *us) else { return Ok(()) };
    // The last keeper lives on only if this state directory is a copy of its own. Its workloads are then not ours.
    let is_alive = last.identity.shares_pids_with(us)
        && procfs::still_alive(last.identity.pid, last.identity.born).is_some_and(|stat| stat.pid != us.pid);
    if !is_alive {
        survivors::end(last, us, stored.saved.processes.values())?;
        if last.identity.token() != us.token() {
            last.paths.remove();
        }
    }
    Ok(())
}
