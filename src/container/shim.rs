//! The keeper's child that makes a container's root, and then becomes the runtime.
//!
//! The runtime exits once the container is running, and the keeper adopts that. So no process stands between them.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error::{Cannot, ShimError};
use super::plan::ContainerPlan;
use super::runtime::{self, CgroupManager, Console, Runtime};
use super::{account, failure, namespaces, oci, volumes};
use crate::safe_path::{Access, Place};
use crate::sys::cgroup;
use crate::sys::cgroup::limits::{Limit, Version};
use crate::sys::files::folder::OwnFolder;
use crate::sys::files::{memfd, mount};
use crate::sys::process::{keyring, own};
use crate::sys::stdio::pty::Size;

/// The hidden command that runs [`enter`].
pub const COMMAND: &str = "enter-container";

/// This file in the bundle has the name of the container's session keyring.
const KEYRING_FILE: &str = "keyring";

/// What the shim is to do.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Task {
    /// The shim starts the bundle's container.
    Run,
    /// The shim runs a command in that container. The command is a JSON list on its stdin, because any user can read
    /// the arguments of a program.
    Exec,
    /// The shim runs the command of a `dacapo exec`, which needs stdin for itself and so is in a file.
    ExecForClient,
}

#[derive(Serialize, Deserialize)]
pub struct ClientCommand {
    pub command: Vec<String>,
    /// The runtime makes a terminal of this size in the container.
    pub terminal: Option<Size>,
    pub term: Option<String>,
}

/// The files of such a command, which are named after its pid file.
pub struct ClientFiles<'a>(pub &'a Path);

impl ClientFiles<'_> {
    pub fn write(&self, command: &ClientCommand) -> io::Result<()> {
        fs::write(self.0.with_extension("command"), serde_json::to_vec(command)?)
    }

    fn read(&self) -> io::Result<ClientCommand> {
        Ok(serde_json::from_slice(&fs::read(self.0.with_extension("command"))?)?)
    }

    pub fn console_socket(&self) -> PathBuf {
        self.0.with_extension("sock")
    }

    pub fn remove(&self) {
        for extension in ["pid", "json", "command", "sock"] {
            let _ = fs::remove_file(self.0.with_extension(extension));
        }
    }
}

impl Task {
    pub fn as_argument(self) -> &'static str {
        match self {
            Task::Run => "run",
            Task::Exec => "exec",
            Task::ExecForClient => "exec-for-client",
        }
    }
}

/// Becomes the runtime. Returns only why it could not.
pub fn enter(bundle: &Path, pid_file: &Path, task: Task) -> String {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let Err(error) = attempt(bundle, pid_file, task);
    let cause = error.to_string();
    if task == Task::Run {
        failure::log_error(bundle, &cause);
    }
    cause
}

/// The command inherits stdin, and has to find it empty.
fn take_command() -> io::Result<Vec<String>> {
    let command = serde_json::from_slice(&memfd::read(io::stdin().as_fd())?)?;
    rustix::fs::ftruncate(io::stdin(), 0)?;
    Ok(command)
}

fn attempt(bundle: &Path, pid_file: &Path, task: Task) -> Result<Infallible, ShimError> {
    let plan = ContainerPlan::read(bundle).cannot("read the container's plan")?;
    let host = mount::Namespace::current().cannot("open the host's mount namespace")?;
    mount::go_private().cannot("make a mount namespace, which takes root")?;
    let runtime = Runtime::new(&plan, bundle)?;
    join_keyring(bundle, task).cannot("give it a session keyring")?;
    if task != Task::Run && runtime.cgroup_manager == CgroupManager::Disabled {
        join_device_cgroup(&plan).cannot("limit its use of devices")?;
    }
    match task {
        Task::Run => {}
        Task::Exec => return runtime.exec(bundle, pid_file, &take_command().cannot("read the command")?, None),
        Task::ExecForClient => return exec_for_client(runtime, &plan, bundle, pid_file),
    }

    if let Some(cgroup) = &plan.v2_cgroup {
        // A v2 cgroup that shares out controllers may hold no process.
        cgroup::join(&cgroup.with_file_name("runtime"), own::pid()).cannot("make its cgroup")?;
    }
    if let Some(cgroup) = own_cgroup_in_run(&plan) {
        // If this fails, the runtime does the waiting when it moves the container.
        let _ = cgroup::wait_ahead_of_move(&cgroup);
    }
    let tmpfs = namespaces::take(&plan).cannot("take its pod's namespaces")?;
    let root = bundle.join("root");
    mount_root(&plan, &root).cannot(format_args!(
        "mount an overlay of {} in {}",
        plan.layers.folder.display(),
        plan.disk.display()
    ))?;
    if fs::create_dir(root.join("tmp")).is_ok() {
        fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777)).cannot("make its /tmp")?;
    }
    let account = account::resolve(&plan, &root)?;
    let mut binds = volumes::prepare(&plan, bundle, &root, &account, &tmpfs)?;
    oci::propagation::connect(&plan, &root, &host, &mut binds)?;
    let devices = oci::Devices::find(&plan, bundle, &mut binds)?;
    let config = oci::config(&plan, &root, &account, &binds, &devices, runtime.cgroup_manager)?;
    fs::write(bundle.join(runtime::CONFIG_FILE), config.to_string()).cannot("write its config.json")?;

    if runtime.cgroup_manager == CgroupManager::Disabled {
        impose_limits(&plan)?;
        limit_devices(&plan, &devices.v1_rules()).cannot("limit its use of devices")?;
    }
    runtime.run(bundle, pid_file)
}

/// Our v2 cgroup, unless the run has none and we are in one that the daemon has not made.
fn own_cgroup_in_run(plan: &ContainerPlan) -> Option<PathBuf> {
    cgroup::own(None).filter(|own| own.ancestors().any(|it| it.ends_with(&plan.cgroup)))
}

/// The name is random, so that no other container can ask for it. One that an earlier release started has none.
fn join_keyring(bundle: &Path, task: Task) -> io::Result<()> {
    let file = bundle.join(KEYRING_FILE);
    if task == Task::Run {
        fs::write(&file, format!("_ses.{}", fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim()))?;
    }
    keyring::join_session(fs::read(file).ok().map(CString::new).transpose()?.as_deref())
}

fn device_cgroup(plan: &ContainerPlan) -> Option<PathBuf> {
    Some(cgroup::own(Some("devices"))?.join(&plan.cgroup))
}

/// Puts this process, and so the container, in a v1 cgroup with these rules, if there are any.
fn limit_devices(plan: &ContainerPlan, rules: &[(&str, String)]) -> io::Result<()> {
    if rules.is_empty() {
        return Ok(());
    }
    let cgroup = device_cgroup(plan).ok_or_else(|| io::Error::other("there is no cgroup for devices"))?;
    cgroup::join(&cgroup, own::pid())?;
    rules.iter().try_for_each(|(file, line)| fs::write(cgroup.join(file), line))
}

fn join_device_cgroup(plan: &ContainerPlan) -> io::Result<()> {
    device_cgroup(plan).filter(|cgroup| cgroup.exists()).map_or(Ok(()), |cgroup| cgroup::join(&cgroup, own::pid()))
}

fn exec_for_client(
    runtime: Runtime,
    plan: &ContainerPlan,
    bundle: &Path,
    pid_file: &Path,
) -> Result<Infallible, ShimError> {
    let files = ClientFiles(pid_file);
    let ClientCommand { command, terminal, term } = files.read().cannot("read the command")?;
    if runtime.cgroup_manager == CgroupManager::Disabled {
        for (limit, cgroup) in limited_cgroups(plan)? {
            cgroup::join(&cgroup, own::pid()).cannot(format_args!("enforce resources.{}", limit.controller()))?;
        }
    }
    let console = terminal.map(|size| Console { socket: files.console_socket(), size, term });
    runtime.exec(bundle, pid_file, &command, console)
}

/// Each limit, with the v1 cgroup that has it where the runtime makes none.
fn limited_cgroups(plan: &ContainerPlan) -> Result<Vec<(Limit, PathBuf)>, ShimError> {
    let crate::spec::Resources { memory, cpu, pids } = plan.settings.resources;
    let with_cgroup = |limit: Limit| {
        Ok((limit, cgroup::own(Some(limit.controller())).ok_or(ShimError::NoCgroup)?.join(&plan.cgroup)))
    };
    Limit::each(memory, cpu, pids).map(with_cgroup).collect()
}

/// Puts this process, and so the container, in a v1 cgroup for each limit.
fn impose_limits(plan: &ContainerPlan) -> Result<(), ShimError> {
    for (limit, cgroup) in limited_cgroups(plan)? {
        limit
            .impose(&cgroup, Version::V1)
            .and_then(|_| cgroup::join(&cgroup, own::pid()))
            .cannot(format_args!("enforce resources.{}", limit.controller()))?;
    }
    Ok(())
}

/// The runtime is given a path in the bundle, which nobody else can change between our checks and its mounts.
fn mount_root(plan: &ContainerPlan, point: &Path) -> io::Result<()> {
    let layers = match plan.container.image {
        Some(_) => OwnFolder::open(&plan.layers.folder)?.as_fd().try_clone_to_owned()?,
        None => Place::find(&plan.layers.folder)?.pin(Access::Read)?.try_clone_to_owned()?,
    };
    let disk = OwnFolder::open(&plan.disk)?;
    mount::overlay(&mount::path_of(&layers), &plan.layers.names, &mount::path_of(&disk))?;
    mount::bind(disk.folder("root")?, point)
}
