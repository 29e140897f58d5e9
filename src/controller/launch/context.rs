//! What every start under one daemon has in common. None of it changes while a controller lives.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use super::cgroups::Cgroups;
use super::error::StartError;
use super::folders::Folders;
use super::namespaces::PodNamespaces;
use super::program::{InheritedEnv, Variables};
use crate::container::{Addresses, shim};
use crate::controller::keeper::KeeperClient;
use crate::controller::sender::EventSender;
use crate::controller::sockets::Sockets;
use crate::controller::thread::JobQueues;
use crate::host_check::surveys::Surveys;
use crate::keeper::KeeperInfo;
use crate::keeper::protocol::{RUN_ID_VARIABLE, RunId, Slot};
use crate::policy::Outcome;
use crate::spec::words::Word;
use crate::spec::{RunSettings, Signal, split_replica};
use crate::sys::cgroup::limits::OomWatch;
use crate::sys::runtime_paths::RuntimePaths;
use crate::sys::spawn::Program;

pub struct Context {
    pub(super) keeper: KeeperClient,
    pub(super) events: EventSender,
    pub(super) inherited: InheritedEnv,
    pub(super) folders: Folders,
    pub(super) cgroups: Cgroups,
    pub(super) lookups: JobQueues,
    pub(super) surveys: Surveys,
    pub(super) sockets: Sockets,
    pub(super) pod_namespaces: PodNamespaces,
    /// The token names the keeper in cgroups and in `DACAPO_RUN_ID`.
    pub(super) token: String,
    /// The daemon was started by this path.
    pub(super) binary: PathBuf,
}

/// What a run is given besides its settings.
pub struct RunExtras {
    pub variables: Variables,
    pub pod_dir: Option<PathBuf>,
    pub notify_socket: Option<PathBuf>,
}

/// A run's place on the private network.
pub struct Attachment {
    pub namespace: OwnedFd,
    pub addresses: Addresses,
}

/// What the keeper is to execute for a run.
pub struct PreparedRun {
    pub program: Program,
    pub oom: Option<OomWatch>,
    pub pid_file: Option<PathBuf>,
    /// The STOPSIGNAL of the run's image.
    pub stop_signal: Option<Signal>,
    /// A container's shim gets these, in this order.
    pub namespaces: Vec<OwnedFd>,
}

impl Context {
    pub fn new(
        info: &KeeperInfo,
        paths: &RuntimePaths,
        state_dir: Option<&Path>,
        keeper: KeeperClient,
        events: EventSender,
    ) -> Self {
        Self {
            inherited: InheritedEnv::new(info.descriptor_limit),
            folders: Folders::new(paths, state_dir, &keeper),
            cgroups: Cgroups::new(paths, info.identity.pid),
            lookups: JobQueues::default(),
            surveys: Surveys::default(),
            sockets: Sockets::new(keeper.clone()),
            pod_namespaces: PodNamespaces::new(keeper.clone()),
            token: info.identity.token(),
            binary: info.installed.clone(),
            keeper,
            events,
        }
    }

    /// The variables that tell a run, or a helper beside it, who it is. `id` is the helper's if it is one.
    pub(super) fn identity(&self, name: &str, run: u64, last: Option<Outcome>, id: &RunId) -> Variables {
        vec![
            ("DACAPO_NAME", name.to_owned()),
            ("DACAPO_REPLICA", split_replica(name).1.unwrap_or(0).to_string()),
            ("DACAPO_RUN", run.to_string()),
            ("DACAPO_LAST_OUTCOME", last.map_or("", Word::as_str).to_owned()),
            (RUN_ID_VARIABLE, id.tag(&self.token)),
        ]
    }

    /// A program that runs as the daemon does, with its environment.
    pub(super) fn as_daemon(&self, command: Vec<String>, variables: &Variables) -> Result<Program, StartError> {
        let settings = RunSettings { command, inherit_env: true, ..RunSettings::default() };
        self.inherited.program(&settings, None, None, variables)
    }

    /// This binary, whatever has become of its file.
    pub(super) fn own_binary(&self, arguments: &[String], id: &RunId) -> Result<Program, StartError> {
        let command = [&["/proc/self/exe".to_owned()], arguments].concat();
        self.as_daemon(command, &vec![(RUN_ID_VARIABLE, id.tag(&self.token))])
    }

    /// The shim, and the file in which it leaves a pid.
    pub(super) fn shim(&self, name: &str, id: &RunId, task: shim::Task) -> Result<(Program, PathBuf), StartError> {
        let missing = || StartError::CannotMake("container's folders", std::io::ErrorKind::NotFound.into());
        let bundle = self.folders.containers()?.memory.existing(name).ok_or_else(missing)?;
        let pid_file = pid_file(&bundle, id);
        let arguments = [Path::new(shim::COMMAND), &bundle, &pid_file, Path::new(task.as_argument())];
        let arguments = arguments.map(|word| word.to_string_lossy().into_owned());
        Ok((self.own_binary(&arguments, id)?, pid_file))
    }
}

pub(super) fn pid_file(bundle: &Path, id: &RunId) -> PathBuf {
    match &id.slot {
        Slot::Process(_) => bundle.join("main.pid"),
        Slot::Helper { purpose, .. } => bundle.join(format!("{purpose}.pid")),
    }
}
