//! The OCI runtime: finding it, calling it, and reading why it failed.

use std::convert::Infallible;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::error::{Cannot, ShimError};
use super::plan::ContainerPlan;
use crate::spec::{DEFAULT_PATH, program_paths};

pub const CONFIG_FILE: &str = "config.json";
const LOG_FILE: &str = "runtime.log";
/// Where the v2 tree is on a host that also has v1 ones.
const HYBRID_V2_TREE: &str = "/sys/fs/cgroup/unified";

pub struct Runtime {
    command: Command,
    is_crun: bool,
    /// crun refuses a host that has both versions of cgroups, so there it is told to make none.
    pub has_cgroups: bool,
}

#[derive(Serialize, Deserialize)]
struct LogLine {
    level: String,
    msg: String,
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
        let mut command = Command::new(&path);
        command.args(plan.runtime.iter().skip(1)).arg("--root").arg(bundle.join("state"));
        let is_crun = path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("crun"));
        let has_cgroups = !(is_crun && plan.v2_cgroup.is_none() && Path::new(HYBRID_V2_TREE).exists());
        if !has_cgroups {
            let _ = rustix::mount::unmount(HYBRID_V2_TREE, rustix::mount::UnmountFlags::DETACH);
            command.arg("--cgroup-manager=disabled");
        }
        Ok(Self { command, is_crun, has_cgroups })
    }

    pub fn run(mut self, bundle: &Path, pid_file: &Path) -> Result<Infallible, ShimError> {
        // crun takes what comes before a colon, which a replica's name has, for the kind of log.
        let log = format!("--log={}{}", if self.is_crun { "file:" } else { "" }, bundle.join(LOG_FILE).display());
        self.command.arg(log).args(["--log-format", "json", "run", "--bundle"]).arg(bundle);
        self.detach(pid_file)
    }

    /// Runs a command in the container, with all of the container's settings, because crun would otherwise run it as
    /// root.
    pub fn exec(mut self, bundle: &Path, pid_file: &Path, command: &[String]) -> Result<Infallible, ShimError> {
        let file = pid_file.with_extension("json");
        let write = || {
            let mut config: serde_json::Value = serde_json::from_slice(&fs::read(bundle.join(CONFIG_FILE))?)?;
            config["process"]["args"] = command.into();
            fs::write(&file, config["process"].to_string())
        };
        write().cannot("describe the command")?;
        self.command.args(["exec", "--process"]).arg(file);
        self.detach(pid_file)
    }

    /// Each container has a state folder to itself, so all can have one id.
    fn detach(mut self, pid_file: &Path) -> Result<Infallible, ShimError> {
        let _ = fs::remove_file(pid_file);
        let error = self.command.args(["--detach", "--pid-file"]).arg(pid_file).arg("dacapo").exec();
        Err(error).cannot(format_args!("execute {}", self.command.get_program().display())).map_err(ShimError::System)
    }
}

/// Puts an error of the shim's where [`last_error`] finds it.
pub fn log_error(bundle: &Path, message: &str) {
    let line = LogLine { level: "error".to_owned(), msg: message.to_owned() };
    let _ = fs::write(bundle.join(LOG_FILE), serde_json::to_vec(&line).unwrap_or_default());
}

pub fn last_error(bundle: &Path) -> Option<String> {
    let log = fs::read_to_string(bundle.join(LOG_FILE)).ok()?;
    let mut lines = log.lines().rev().filter_map(|line| serde_json::from_str::<LogLine>(line).ok());
    lines.find(|line| line.level == "error" || line.level == "fatal").map(|line| line.msg)
}
