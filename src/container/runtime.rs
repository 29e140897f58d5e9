//! The OCI runtime: finding it and calling it.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use super::error::{Cannot, ShimError};
use super::failure::LOG_FILE;
use super::plan::ContainerPlan;
use super::stdin::StdinOwner;
use crate::spec::{DEFAULT_PATH, SOCKET_VARIABLES, program_paths};
use crate::sys::stdio::pty::Size;

pub const CONFIG_FILE: &str = "config.json";
/// Each container has a state folder to itself, so all can have one id.
const ID: &str = "dacapo";
/// Where the v2 tree is on a host that also has v1 ones.
const HYBRID_V2_TREE: &str = "/sys/fs/cgroup/unified";

pub struct Runtime {
    command: Command,
    is_crun: bool,
    /// The container gets this many sockets, which we have from descriptor 3 on.
    sockets: usize,
    umask: Option<u32>,
    pub cgroup_manager: CgroupManager,
}

/// A terminal that the runtime is to make in the container.
pub struct Console {
    /// The runtime sends the terminal's master to this socket, which is in the bundle.
    pub socket: PathBuf,
    pub size: Size,
    pub term: Option<String>,
}

/// Whether the runtime makes the container's cgroups.
#[derive(Clone, Copy, PartialEq)]
pub enum CgroupManager {
    Enabled,
    /// crun refuses a host that has both versions of cgroups, so there it is told to make none.
    Disabled,
}

fn find(configured: &[String]) -> Option<PathBuf> {
    let search = format!("{}:{DEFAULT_PATH}", std::env::var("PATH").unwrap_or_else(|_| DEFAULT_PATH.to_owned()));
    let names = configured.first().map_or(vec!["runc", "crun"], |name| vec![name]);
    names.into_iter().flat_map(|name| program_paths(name, search.as_ref())).find(|path| path.is_file())
}

pub fn is_installed(configured: &[String]) -> bool {
    find(configured).is_some()
}

impl Runtime {
    /// The caller must have a mount namespace of its own.
    pub fn new(plan: &ContainerPlan, bundle: &Path) -> Result<Self, ShimError> {
        let path = find(&plan.runtime).ok_or_else(|| match plan.runtime.first() {
            Some(name) => ShimError::RuntimeNotFound(name.clone()),
            None => ShimError::NoRuntime,
        })?;
        let mut command = Command::new(std::path::absolute(&path).cannot("find the container runtime")?);
        command.args(plan.runtime.iter().skip(1)).arg("--root").arg(bundle.join("state"));
        let is_crun = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("crun"));
        let cgroup_manager = if is_crun && plan.v2_cgroup.is_none() && Path::new(HYBRID_V2_TREE).exists() {
            let _ = rustix::mount::unmount(HYBRID_V2_TREE, rustix::mount::UnmountFlags::DETACH);
            command.arg("--cgroup-manager=disabled");
            CgroupManager::Disabled
        } else {
            CgroupManager::Enabled
        };
        Ok(Self { command, is_crun, sockets: plan.settings.sockets.len(), umask: plan.settings.umask, cgroup_manager })
    }

    pub fn run(mut self, bundle: &Path, pid_file: &Path) -> Result<Infallible, ShimError> {
        // The runtime would name a keyring after the id, which all containers share, so the shim has made one.
        // crun takes what comes before a colon, which a replica's name has, for the kind of log.
        let log = format!("--log={}{}", if self.is_crun { "file:" } else { "" }, bundle.join(LOG_FILE).display());
        self.command.arg(log).args(["--log-format", "json"]);
        let mut flags = vec!["--no-new-keyring".into(), "--bundle".into(), bundle.as_os_str().to_owned()];
        flags.extend((self.sockets > 0).then(|| format!("--preserve-fds={}", self.sockets).into()));
        if let Some(stdin) = StdinOwner::note() {
            return self.create_and_start(&flags, pid_file, &stdin);
        }
        self.command.arg("run").args(flags);
        self.detach(pid_file)
    }

    /// Takes two steps, so that stdin has its owner back before the container's command runs.
    fn create_and_start(
        mut self,
        flags: &[OsString],
        pid_file: &Path,
        stdin: &StdinOwner,
    ) -> Result<Infallible, ShimError> {
        let what = format!("execute {}", self.command.get_program().display());
        // The container stays our child until the second step has ended, which is when the keeper expects it.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).map_err(io::Error::from).cannot(&what)?;
        let _ = fs::remove_file(pid_file);
        let mut create = Command::new(self.command.get_program());
        create.args(self.command.get_args()).arg("create").args(flags).arg("--pid-file").arg(pid_file).arg(ID);
        let status = create.status();
        stdin.restore().cannot("give stdin back to its owner")?;
        if !status.cannot(&what)?.success() {
            // The runtime has logged the cause, and a message of ours would take its place.
            std::process::exit(1);
        }
        Err(self.command.args(["start", ID]).exec()).cannot(what).map_err(ShimError::System)
    }

    /// Runs a command in the container, with all of the container's settings, because crun would otherwise run it as
    /// root.
    pub fn exec(
        mut self,
        bundle: &Path,
        pid_file: &Path,
        command: &[String],
        console: Option<Console>,
    ) -> Result<Infallible, ShimError> {
        let file = pid_file.with_extension("json");
        let write = || {
            let mut config: serde_json::Value = serde_json::from_slice(&fs::read(bundle.join(CONFIG_FILE))?)?;
            config["process"]["args"] = command.into();
            if let Some(env) = config["process"]["env"].as_array_mut().filter(|_| self.sockets > 0) {
                let is_for_sockets =
                    |text: &str| text.split_once('=').is_some_and(|(name, _)| SOCKET_VARIABLES.contains(&name));
                env.retain(|variable| !variable.as_str().is_some_and(is_for_sockets));
            }
            if let Some(Console { size, term, .. }) = &console {
                config["process"]["terminal"] = true.into();
                config["process"]["consoleSize"] = serde_json::json!({ "height": size.rows, "width": size.columns });
                if let Some((env, term)) = config["process"]["env"].as_array_mut().zip(term.as_ref()) {
                    env.retain(|variable| !variable.as_str().is_some_and(|text| text.starts_with("TERM=")));
                    env.push(format!("TERM={term}").into());
                }
            }
            fs::write(&file, config["process"].to_string())
        };
        write().cannot("describe the command")?;
        if let Some(umask) = self.umask {
            // runc ignores the umask in these settings, and passes on its own.
            rustix::process::umask(rustix::fs::Mode::from_raw_mode(umask));
        }
        self.command.args(["exec", "--process"]).arg(file);
        if let Some(name) = console.as_ref().and_then(|console| console.socket.file_name()) {
            // The whole path may be too long for an address.
            self.command.current_dir(bundle).args(["--tty", "--console-socket"]).arg(name);
        }
        self.detach(pid_file)
    }

    fn detach(mut self, pid_file: &Path) -> Result<Infallible, ShimError> {
        let _ = fs::remove_file(pid_file);
        let error = self.command.args(["--detach", "--pid-file"]).arg(pid_file).arg(ID).exec();
        Err(error).cannot(format_args!("execute {}", self.command.get_program().display())).map_err(ShimError::System)
    }
}
