//! Running helpers: commands beside a run, and dacapo's own.

use std::ffi::OsString;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::clean::Cleaning;
use super::context::Context;
use super::error::StartError;
use super::exec::{self, PreparedExec};
use super::lookups::Lookups;
use super::pod::PodLaunch;
use super::program::{Variables, c_string};
use super::{host, secrets};
use crate::container::{images, shim};
use crate::control::exec::Stdio;
use crate::controller::keeper::{HelperCommand, HelperOutput, KeeperClient};
use crate::controller::sockets::Sockets;
use crate::controller::thread::JobQueue;
use crate::keeper::protocol::{RunId, Slot};
use crate::policy::{Core, HowItEnded, Outcome, Process};
use crate::spec::{Exec, Name, ProcessSpec, RunSettings, Sandbox, Text};
use crate::sys::dns;
use crate::sys::spawn::Program;
use crate::sys::{Pid, clock, describe};

/// With its defaults, the C library's resolver gives up on three servers in this time.
const DNS_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Helpers(Rc<Context>);

/// What a probe or a hook is told of the latest run of its process.
#[derive(Clone)]
pub struct RunInfo {
    pub name: Name,
    pub run: u64,
    pub spec: Arc<ProcessSpec>,
    /// A command beside the run could print a Secret.
    pub has_secrets: bool,
    last_outcome: Option<Outcome>,
    pub pid: Option<Pid>,
    pod: Option<PodLaunch>,
}

/// Why a command runs beside a process, which decides how often and where.
#[derive(Clone)]
pub enum Purpose {
    /// A probe runs each time that it is asked for, inside the run's container if that has one.
    Probe,
    /// A lifecycle hook runs once for each run, however many controllers ask, and in the same place as a probe.
    LifecycleHook,
    /// `pre_start` also runs once for each run, but on the host, since there is no container yet.
    PreStart,
    /// `post_stop` runs as `pre_start` does, and is told how the run ended.
    PostStop(HowItEnded),
    /// `reload.command` runs each time that it is asked for, in the same place as a probe.
    Reload,
    /// An event hook stands outside any run, and reads these bytes on its stdin.
    EventHook(Vec<u8>),
}

impl RunInfo {
    pub fn new(process: &Process, core: &Core) -> Self {
        Self {
            name: process.name.clone(),
            run: process.record.runs,
            spec: process.spec.clone(),
            has_secrets: secrets::are_in_reach(&process.spec.exec, core.spec()),
            last_outcome: process.last_outcome(),
            pid: process.run().and_then(|run| run.live_pid()),
            pod: PodLaunch::of(&process.spec, core),
        }
    }

    /// The settings of a command that runs beside this run.
    pub fn exec_for(&self, command: &[Text], purpose: &Purpose) -> Exec {
        let exec = Exec { command: command.to_vec(), sockets: Vec::new(), ..self.spec.exec.clone() };
        match (purpose, &exec.container) {
            // There is no container at these times, and its user and directory mean nothing on the host.
            (Purpose::EventHook(_) | Purpose::PreStart | Purpose::PostStop(_), Some(_)) => {
                Exec { container: None, user: None, group: None, dir: None, inherit_env: true, ..exec }
            }
            (_, None) | (Purpose::Probe | Purpose::LifecycleHook | Purpose::Reload, Some(_)) => exec,
        }
    }
}

/// The settings of a hook with `privileged = true`.
pub fn privileged(exec: Exec) -> Exec {
    Exec { user: None, group: None, sandbox: Sandbox::default(), capabilities: None, ..exec }
}

impl Helpers {
    pub fn new(context: Rc<Context>) -> Self {
        Self(context)
    }

    pub async fn clean(&self, cleaning: Cleaning) -> Result<(), String> {
        cleaning.run(&self.0).await
    }

    /// The folder that `dacapo image` is given as its state directory.
    pub fn image_store(&self) -> &Path {
        self.0.folders.image_store()
    }

    pub fn sockets(&self) -> &Sockets {
        &self.0.sockets
    }

    pub fn keeper(&self) -> &KeeperClient {
        &self.0.keeper
    }

    /// The queue for work that may hang on this thing.
    pub fn queue_for(&self, what: String) -> JobQueue {
        self.0.lookups.of(what)
    }

    /// Returns whether an image has been pulled.
    pub async fn has_image(&self, name: String) -> Result<bool, StartError> {
        let store = self.image_store().to_owned();
        self.0.folders.on_disk(move || images::find(&store, &name).is_some()).await
    }

    /// Every v2 cgroup that a run of this process may be in.
    pub fn cgroups_of(&self, name: &str) -> Vec<PathBuf> {
        self.0.cgroups.of_process(name)
    }

    /// Looks a host's name up. A look-up that hangs costs one thread, however often it is asked for.
    pub async fn resolve(&self, host: String) -> Result<Vec<SocketAddr>, StartError> {
        let what = format!("the address of {host}");
        let name = host.clone();
        let look_up = move || (name.as_str(), 0).to_socket_addrs().map(Vec::from_iter);
        match self.0.lookups.of(what.clone()).run(DNS_PATIENCE, look_up).await {
            Ok(Ok(addresses)) => Ok(addresses),
            Ok(Err(error)) if dns::is_unknown_host(&error) => Err(StartError::UnknownHost(host)),
            Ok(Err(error)) => Err(StartError::Lookup(format!("cannot find {what}: {}", describe(&error)).into())),
            Err(cause) => Err(StartError::NoAnswer(what, cause)),
        }
    }

    /// Runs a command as a process's user, in its directory and with its variables. `label` names its slot.
    pub async fn run_beside(
        &self,
        run: &RunInfo,
        label: &str,
        exec: &Exec,
        purpose: Purpose,
        timeout: Duration,
    ) -> Result<HelperOutput, StartError> {
        let slot = Slot::helper(Some(&run.name), label);
        let id = match purpose {
            Purpose::LifecycleHook | Purpose::PreStart | Purpose::PostStop(_) => RunId { slot, run: run.run },
            Purpose::Probe | Purpose::Reload | Purpose::EventHook(_) => new_id(slot),
        };
        let (program, stdin, pid_file) = if exec.container.is_some() {
            let (shim, pid_file) = self.0.shim(&run.name, &id, shim::Task::Exec)?;
            let command = serde_json::to_vec(&Text::expose_all(&exec.command)).map_err(std::io::Error::from)?;
            (shim, command, Some(pid_file))
        } else {
            let lookups = Lookups::make(exec, &self.0.lookups).await?;
            let program = self.on_host(run, &id, exec, &purpose, &lookups, Variables::new())?;
            let stdin = if let Purpose::EventHook(event) = purpose { event } else { Vec::new() };
            (program, stdin, None)
        };
        Ok(self.0.keeper.run_helper(HelperCommand { id, program, stdin, timeout, pid_file }).await?)
    }

    /// Kills a process's helpers whose labels begin with this one, and waits until they are gone.
    pub async fn kill_beside(&self, name: &Name, label: &str) {
        self.0.keeper.kill_helpers(Slot::helper(Some(name), label)).await;
    }

    /// Prepares the command of a `dacapo exec`, which runs where a probe would.
    pub async fn prepare_exec(
        &self,
        run: &RunInfo,
        id: &RunId,
        exec: &Exec,
        stdio: &Stdio,
    ) -> Result<PreparedExec, StartError> {
        if exec.container.is_some() {
            return PreparedExec::in_container(&self.0, &run.name, id, exec, stdio);
        }
        let lookups = Lookups::make(exec, &self.0.lookups).await?;
        let term = if let Stdio::Terminal { term, .. } = stdio { term.clone() } else { None };
        let variables = Vec::from_iter(term.map(|term| ("TERM", term)));
        let mut program = self.on_host(run, id, exec, &Purpose::Probe, &lookups, variables)?;
        self.0.cgroups.share(&run.name, exec.resources, &id.slot, &mut program)?;
        Ok(PreparedExec::on_host(id, program, stdio, lookups.owner())?)
    }

    /// Clears up after such a command.
    pub fn clear_exec(&self, id: &RunId) {
        if let Some(name) = id.slot.process() {
            exec::clear(&self.0, name, id);
        }
    }

    fn on_host(
        &self,
        run: &RunInfo,
        id: &RunId,
        exec: &Exec,
        purpose: &Purpose,
        lookups: &Lookups,
        mut variables: Variables,
    ) -> Result<Program, StartError> {
        let context = &*self.0;
        variables.extend(context.identity(&run.name, run.run, run.last_outcome, id));
        variables.extend(run.pid.map(|pid| ("DACAPO_PID", pid.to_string())));
        if let Purpose::PostStop(HowItEnded { reason, code, signal, .. }) = purpose {
            variables.extend([
                ("DACAPO_LAST_OUTCOME", reason.outcome().to_string()),
                ("DACAPO_EXIT_REASON", reason.to_string()),
                ("DACAPO_EXIT_CODE", code.map(|code| code.to_string()).unwrap_or_default()),
                ("DACAPO_EXIT_SIGNAL", signal.map(|signal| signal.to_string()).unwrap_or_default()),
            ]);
        }
        let (mut tmpdir, mut own, mut private_tmp) = (None, Vec::new(), None);
        if !matches!(purpose, Purpose::EventHook(_)) {
            // The run's `TMPDIR` is emptied after `pre_start`, which would lose whatever that had put there.
            let scratch = context.folders.scratch().ok().filter(|_| !matches!(purpose, Purpose::PreStart));
            tmpdir = scratch.and_then(|scratch| scratch.existing(&run.name));
            let pod_dir =
                run.pod.as_ref().map_or(Ok(None), |launch| launch.directory(&context.folders, lookups.owner()))?;
            own.extend(tmpdir.iter().chain(&pod_dir).cloned());
            if exec.sandbox.private_tmp {
                private_tmp = host::private_tmp(context, &run.name, run.run).ok();
            }
            variables.extend(pod_dir.map(|dir| ("DACAPO_POD_DIR", dir.to_string_lossy().into_owned())));
        }
        let settings = RunSettings::new(exec, &lookups.from_env_files);
        let mut program =
            context.inherited.program(&settings, lookups.account.as_ref(), tmpdir.as_deref(), &variables)?;
        if let Some(sandbox) = &lookups.sandbox {
            sandbox.confine(&mut program, &own, private_tmp.as_ref())?;
        }
        Ok(Program { cgroup: context.cgroups.of_helper(&id.slot), ..program })
    }

    /// Runs one of this build's own commands. Any user can read its arguments, so a secret goes on its stdin.
    pub async fn run_own(
        &self,
        label: &str,
        arguments: &[String],
        stdin: Vec<u8>,
        timeout: Duration,
    ) -> Result<HelperOutput, StartError> {
        let id = new_id(Slot::helper(None, label));
        let program = self.0.own_binary(arguments, &id)?;
        Ok(self.0.keeper.run_helper(HelperCommand { id, program, stdin, timeout, pid_file: None }).await?)
    }

    /// Runs the binary that an upgrade would execute.
    pub async fn run_installed(
        &self,
        binary: &str,
        argv: impl Iterator<Item = OsString>,
        variables: &Variables,
        stdin: Vec<u8>,
        timeout: Duration,
    ) -> Result<HelperOutput, StartError> {
        let argv = argv.map(c_string).collect::<Result<_, _>>()?;
        let program = Program { argv, ..self.0.as_daemon(vec![binary.to_owned()], variables)? };
        let id = new_id(Slot::helper(None, "upgrade"));
        Ok(self.0.keeper.run_helper(HelperCommand { id, program, stdin, timeout, pid_file: None }).await?)
    }
}

/// The clock gives run numbers that rise from one controller to the next.
fn new_id(slot: Slot) -> RunId {
    RunId { slot, run: clock::monotonic().as_nanos() as u64 }
}
