//! All that must go well for a controller to start. Nothing has been asked of the keeper yet.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::controller::fallback;
use crate::controller::setup::Setup;
use crate::controller::storage::Storage;
use crate::controller::{own_log, survivors};
use crate::keeper::ControllerArgs;
use crate::spec::Spec;
use crate::store::{self, Stored};
use crate::sys::lock::{Attempt, try_lock};
use crate::sys::procfs::{self, Identity};
use crate::sys::{describe, own, signal};

const LOCK_FILE: &str = "controller.lock";
/// The controller of a keeper that was killed gets this long to finish.
const PREDECESSOR_PATIENCE: Duration = Duration::from_secs(3);

pub struct Startup {
    pub setup: Setup,
    pub spec: Arc<Spec>,
    pub stored: Stored,
    pub storage: Storage,
    /// It must be held for as long as the store is written.
    pub lock: Option<OwnedFd>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartupError {
    #[error("cannot read the daemon's setup: {0}")]
    Setup(io::Error),
    /// This is the report on a config that an earlier controller accepted.
    #[error("{0}")]
    Config(String),
    #[error("cannot lock {}: the last daemon's controller has not ended", .0.display())]
    Locked(PathBuf),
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
        let spec = Arc::new(loaded.spec.ok_or_else(|| StartupError::Config(loaded.report.render(false)))?);
        own_log::configure(&spec.daemon);
        own::make_room_for_descriptors(4 * spec.processes.len() + 64);
        let (mut lock, mut stored) = (None, Stored::default());
        if let Some(dir) = &setup.state_dir {
            lock = take_lock(dir)?;
            stored = store::load(dir, args.runs.is_empty())?;
            clear_up_after_last_keeper(&stored, &args.info.identity)?;
            if let Some(notice) = setup.fallback_notice() {
                tracing::error!("{notice}");
            }
            if let Err(error) = fallback::keep(&setup.input, &spec, dir) {
                tracing::warn!("{error}");
            }
        }
        let storage = Storage::start(setup.state_dir.as_deref()).map_err(StartupError::Thread)?;
        Ok(Self { setup, spec, stored, storage, lock })
    }
}

/// Waits for any controller that has outlived its keeper, since that one may still be writing.
fn take_lock(state_dir: &Path) -> Result<Option<OwnedFd>, StartupError> {
    let started = Instant::now();
    loop {
        match try_lock(&state_dir.join(LOCK_FILE)) {
            Ok(Attempt::Taken(lock)) => return Ok(Some(lock)),
            // The disk has become read-only. The keeper's own lock still keeps other daemons out.
            Err(_) => return Ok(None),
            Ok(Attempt::HeldBy(_)) if started.elapsed() > 4 * PREDECESSOR_PATIENCE => {
                return Err(StartupError::Locked(state_dir.to_owned()));
            }
            Ok(Attempt::HeldBy(Some(pid))) if started.elapsed() > PREDECESSOR_PATIENCE => {
                signal::kill(pid, libc::SIGKILL);
            }
            Ok(Attempt::HeldBy(_)) => {}
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// If the state is another keeper's, ends its runs and removes all that it left.
fn clear_up_after_last_keeper(stored: &Stored, us: &Identity) -> Result<(), survivors::Unkillable> {
    let Some(last) = stored.keeper.as_ref().filter(|last| last.identity != *us) else { return Ok(()) };
    // It lives on only if this state directory is a copy of its own, and then its workloads are not ours to end.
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
