//! Checking that the files and programs of a config exist.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::config::{ConfigBuilder, ProcessBuilder, Report, env_file};
use crate::container;
use crate::spec::{DEFAULT_PATH, Volume, program_paths, reference};

pub fn check_runtime(config: &ConfigBuilder, report: &Report) {
    let Some(process) = config.processes.values().find(|process| process.is_container()) else { return };
    if !container::is_installed(&config.daemon.runtime) {
        process.warning(
            report,
            "image",
            "there is no container runtime here",
            Some("install runc or crun, or set daemon.runtime"),
        );
    }
}

/// What is missing is only a warning: a deploy or another process may put it there before the start.
pub fn check_paths(process: &ProcessBuilder, report: &Report) {
    let exec = &process.spec.exec;
    for path in &exec.env_file {
        if !path.exists() {
            process.warning(report, "env_file", &format!("env_file {} does not exist", path.display()), None);
        } else if let Some(Err(cause)) = path.is_file().then(|| env_file::read(path)) {
            process.error(report, "env_file", &cause.to_string(), None);
        }
    }
    if let Some(container) = &exec.container {
        let sources = container
            .mounts
            .iter()
            .filter_map(|mount| if let Volume::Host(path) = &mount.source { Some(("mounts", &**path)) } else { None });
        let archive = container.image.as_deref().and_then(reference::on_disk).map(|(path, _)| ("image", path));
        for (key, path) in sources.chain(archive).chain(container.rootfs.as_deref().map(|path| ("rootfs", path))) {
            if !path.exists() && !path.to_string_lossy().contains("{replica") {
                process.warning(report, key, &format!("{} does not exist", path.display()), None);
            }
        }
        return;
    }
    let dir = exec.dir.as_deref().unwrap_or(Path::new("."));
    if !dir.is_dir() {
        return process.warning(report, "dir", &format!("the directory {} does not exist", dir.display()), None);
    }
    let Some(program) = exec.command.first().filter(|program| !program.contains("{replica")) else { return };
    let inherited = std::env::var("PATH").ok().filter(|_| exec.inherit_env);
    let search = exec.env.get("PATH").cloned().or(inherited).unwrap_or_else(|| DEFAULT_PATH.to_owned());
    let is_executable =
        |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    if !program_paths(program, search.as_ref()).iter().any(|path| is_executable(&dir.join(path))) {
        process.warning(report, "command", &format!("{program:?} is not an executable file here"), None);
    }
}
