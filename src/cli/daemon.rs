//! `run` and `daemon`: claiming what a daemon needs, and becoming its keeper.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::error::Error;
use super::screen::{print_report, print_to_stderr};
use crate::config::{Input, Origin, is_stdin};
use crate::control::{Failure, server};
use crate::controller;
use crate::controller::fallback;
use crate::controller::http_socket::{BindError, bind_http};
use crate::controller::setup::{Reloads, Setup};
use crate::controller::state_dir::{self, ClaimError};
use crate::host_check::{self, CheckLevel};
use crate::keeper::protocol::Held;
use crate::keeper::{Keeper, KeeperMode, Role};
use crate::spec::{Cgroups, DaemonSpec, Spec};
use crate::sys::cgroup::delegation;
use crate::sys::describe;
use crate::sys::files::folder::OwnFolder;
use crate::sys::process::procfs::Identity;
use crate::sys::process::{memory, signal};
use crate::sys::runtime_paths::RuntimePaths;
use crate::sys::stdio::journald::Priority;

const BIND_PATIENCE: Duration = Duration::from_secs(1);

pub struct DaemonOptions {
    pub input: Input,
    /// Without a directory, the daemon keeps no state.
    pub state_dir: Option<PathBuf>,
    pub until_done: bool,
}

/// Returns an exit status, in the keeper and in each of its controllers.
pub fn supervise(options: DaemonOptions) -> Result<i32, Error> {
    supervise_with(|| Ok(options))
}

/// `options` is not called after an upgrade, when a failure would leave the workloads with no keeper.
pub fn supervise_with(options: impl FnOnce() -> Result<DaemonOptions, Error>) -> Result<i32, Error> {
    let cannot =
        |error| Failure::new(format!("cannot take over from the binary before this one: {}", describe(&error)));
    let keeper = match Keeper::take_over().map_err(cannot)? {
        Some(keeper) => {
            // Release 0.1.0 stays outside the leaf until it sets a limit.
            if Setup::from_held(keeper.held()).is_ok_and(|setup| setup.paths.cgroup.is_some()) {
                delegation::enter_leaf();
            }
            keeper
        }
        None => start_keeper(options()?)?,
    };
    memory::trim();
    match keeper.run() {
        Role::Controller(args) => Ok(controller::run(*args)),
        Role::Finished { status, held } => {
            if let Ok(setup) = Setup::from_held(&held) {
                setup.paths.remove();
            }
            delegation::leave_leaf();
            Ok(status)
        }
    }
}

fn start_keeper(DaemonOptions { mut input, state_dir, until_done }: DaemonOptions) -> Result<Keeper, Error> {
    let state_dir = state_dir.filter(|_| !cfg!(run_only));
    let StartingSpec { spec: Spec { mut daemon, .. }, mut is_fallback } = load(&mut input, state_dir.as_deref())?;
    // From here on a SIGTERM waits for the keeper, which clears up after itself.
    signal::block_all();
    let mut held = BTreeMap::new();
    let claimed = state_dir.map(|dir| claim(&dir, &mut held)).transpose();
    let claimed = claimed.map_err(|error| Failure::new(error.to_string()))?;
    let state_dir = claimed.as_ref().map(|folder| folder.path().to_owned());
    let mut http = listen(&daemon);
    // An address that cannot be had makes a config as unusable as one that does not load.
    if let (Err(cause), Some(dir)) = (&http, &state_dir)
        && let Some(earlier) = earlier_spec(&mut input, dir).filter(|earlier| earlier.daemon.listen != daemon.listen)
    {
        print_to_stderr(Priority::Error, &format!("error: {cause}\n"));
        daemon = earlier.daemon;
        is_fallback = true;
        http = listen(&daemon);
    }
    held.extend(http.map_err(|error| Failure::new(error.to_string()))?.map(|socket| (Held::Http, socket)));
    if let Some(dir) = claimed {
        let cannot = |error| {
            Failure::new(format!("cannot make the control socket in {}: {}", dir.path().display(), describe(&error)))
        };
        held.insert(Held::Control, server::listen(&dir).map_err(cannot)?);
    }

    let identity = Identity::own();
    let mut paths = RuntimePaths::default();
    if daemon.cgroups != Cgroups::Off
        && let Err(cause) = paths.make_cgroup(&identity.token())
        && daemon.cgroups == Cgroups::Required
    {
        let help = "help: run it in a delegated cgroup (Delegate=yes under systemd), or set cgroups = \"auto\"";
        return Err(Failure::new(format!("cannot start with cgroups = \"required\": {cause}\n{help}")).into());
    }
    if daemon.cgroups != Cgroups::Off {
        delegation::enter_leaf();
    }
    paths.make_scratch(&identity.token(), state_dir.as_deref());
    paths.place_containers(&identity.token(), state_dir.as_deref());

    let mode = match input.origin {
        Origin::Command { has_state_dir, .. } => KeeperMode::Run { has_state_dir },
        Origin::Files { .. } if input.is_up => KeeperMode::Up,
        Origin::Files { .. } => KeeperMode::Daemon,
    };
    let setup = Setup {
        state_dir,
        until_done,
        input,
        last_reload_ok: !is_fallback,
        is_fallback,
        paths,
        reloads: Reloads::default(),
    };
    let keeper = setup.to_fd().and_then(|fd| {
        held.insert(Held::Setup, fd);
        Keeper::new(identity, mode, held)
    });
    keeper.map_err(|error| {
        setup.paths.remove();
        delegation::leave_leaf();
        Failure::new(format!("cannot start the keeper: {}", describe(&error))).into()
    })
}

struct StartingSpec {
    spec: Spec,
    /// Whether the spec is the last one that was accepted, because the config does not load.
    is_fallback: bool,
}

/// Returns the spec to start from. If its limits need a scope, the daemon starts over in one.
fn load(input: &mut Input, state_dir: Option<&Path>) -> Result<StartingSpec, Error> {
    if matches!(&input.origin, Origin::Files { path, .. } if is_stdin(path)) {
        let help = "help: save it in a file, and give that to --config";
        return Err(Failure::usage(format!(
            "cannot take the config from stdin: a reload has to read it again\n{help}"
        ))
        .into());
    }
    let is_daemon = matches!(input.origin, Origin::Files { .. });
    let mut loaded = host_check::read(input, if is_daemon { CheckLevel::Daemon } else { CheckLevel::Run });
    let fall_back_on = state_dir.filter(|_| is_daemon && loaded.spec.is_none() && may_fall_back(input));
    if let Some(state_dir) = fall_back_on {
        print_report(&loaded.report);
        fallback::restore(input, state_dir).map_err(|error| {
            Failure::usage(format!(
                "cannot fall back on an earlier config in {}: {}",
                state_dir.display(),
                describe(&error)
            ))
        })?;
        loaded = host_check::replay(input, CheckLevel::Daemon);
        if loaded.spec.is_none() {
            print_to_stderr(Priority::Error, "error: the last config that was accepted does not load either:\n");
        }
    }
    if let Some(scope) = loaded.scope.filter(|_| loaded.spec.is_some()) {
        if let Some(service) = delegation::given().filter(|cgroup| cgroup.extension().is_some_and(|it| it == "service"))
        {
            let warning = format!(
                "warning: dacapo shares {} with other processes, and moves to a scope of its own to enforce limits; \
                 stopping that service will not stop it\nhelp: start it with `exec`, in a unit with Delegate=yes\n",
                service.display()
            );
            print_to_stderr(Priority::Warning, &warning);
        }
        return Err(Failure::new(scope.enter().to_string()).into());
    }
    print_report(&loaded.report);
    let spec = loaded.spec.ok_or(Error::Config)?;
    // A daemon finds these at each start, so that one folder on a dead mount does not keep the rest down.
    if !is_daemon && let Some((_, refusal)) = host_check::clean::refusals(&spec, state_dir).pop() {
        return Err(Failure::usage(refusal).into());
    }
    Ok(StartingSpec { spec, is_fallback: fall_back_on.is_some() })
}

fn may_fall_back(input: &Input) -> bool {
    fallback::is_on() && !input.is_up
}

/// Turns `input` into the last config that was accepted, if the daemon may fall back on that where it is.
fn earlier_spec(input: &mut Input, state_dir: &Path) -> Option<Spec> {
    if !may_fall_back(input) {
        return None;
    }
    fallback::restore(input, state_dir).ok()?;
    let loaded = host_check::replay(input, CheckLevel::Daemon);
    loaded.spec.filter(|_| loaded.scope.is_none())
}

/// The last daemon's controller lets go of its lock a moment before its sockets close.
fn listen(daemon: &DaemonSpec) -> Result<Option<OwnedFd>, BindError> {
    let give_up = Instant::now() + BIND_PATIENCE;
    loop {
        match daemon.listen.as_deref().map(bind_http).transpose() {
            Err(error) if error.is_in_use() && Instant::now() < give_up => std::thread::sleep(BIND_PATIENCE / 100),
            result => return result,
        }
    }
}

/// Makes the state directory ours, and waits until nothing of the last daemon is using it.
fn claim(dir: &Path, held: &mut BTreeMap<Held, OwnedFd>) -> Result<OwnFolder, ClaimError> {
    let (folder, lock) = state_dir::claim(dir)?;
    held.insert(Held::Lock, lock);
    state_dir::await_last_controller(&folder)?;
    Ok(folder)
}
