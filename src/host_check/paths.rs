//! Checking that the files and programs of a config exist.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::script::has_crlf_shebang;
use crate::config::budget::{FILE_BYTE, SYSTEM_CALL};
use crate::config::{ConfigBuilder, ProcessBuilder, Report, env_file};
use crate::container;
use crate::safe_path;
use crate::spec::{DEFAULT_PATH, LogTo, Seccomp, Volume, program_paths, reference};
use crate::sys::describe;
use crate::sys::stdio::journald;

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

/// What each env file was found to be, so that one which many processes name is read once.
pub type EnvFiles = BTreeMap<PathBuf, EnvFile>;

pub enum EnvFile {
    Missing,
    /// A pipe or a device is not read, because that could wait, or take what was meant for the start.
    Special,
    Faulty(env_file::EnvFileError),
    Read {
        search_path: Option<String>,
    },
}

fn read_env_file(path: &Path, process: &ProcessBuilder, report: &Report) -> EnvFile {
    let size = match path.metadata() {
        Err(_) => return EnvFile::Missing,
        Ok(file) if !file.is_file() => return EnvFile::Special,
        Ok(file) => file.len().min(env_file::MAX_BYTES) as usize,
    };
    let _ = report.charge(4 * SYSTEM_CALL + 2 * FILE_BYTE * size, process.place("env_file"));
    env_file::read(path).map_or_else(EnvFile::Faulty, |variables| EnvFile::Read {
        search_path: variables.into_iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| value),
    })
}

/// What is missing is only a warning: a deploy or another process may put it there before the start.
pub fn check_paths(process: &ProcessBuilder, env_files: &mut EnvFiles, report: &Report) -> Option<()> {
    let exec = &process.spec.exec;
    let charge = |amount| report.charge(amount, process.at.as_ref());
    let mut search_of_files = None;
    for written in &exec.env_file {
        charge(SYSTEM_CALL)?;
        let path = env_file::optional(written).unwrap_or(written);
        match env_files.entry(path.to_owned()).or_insert_with(|| read_env_file(path, process, report)) {
            EnvFile::Missing if path != written => {}
            EnvFile::Missing => {
                process.warning(report, "env_file", &format!("env_file {} does not exist", path.display()), None)
            }
            EnvFile::Faulty(cause) => process.error(report, "env_file", &cause.to_string(), None),
            EnvFile::Read { search_path: Some(search) } => {
                charge(search.len())?;
                search_of_files = Some(search.clone());
            }
            EnvFile::Read { search_path: None } | EnvFile::Special => {}
        }
    }
    if process.spec.log.to == LogTo::Journal {
        charge(SYSTEM_CALL)?;
        if !Path::new(journald::STREAM_SOCKET).exists() {
            let cause = format!("there is no journal at {}, so its output would be dropped", journald::STREAM_SOCKET);
            process.warning(report, "log.to", &cause, None);
        }
    }
    for (key, path) in process.spec.log.paths() {
        charge(4 * SYSTEM_CALL)?;
        if let Err(error) = safe_path::check_may_append(path) {
            process.warning(report, key, &format!("cannot write {}: {}", path.display(), describe(&error)), None);
        }
    }
    if let Some(container) = &exec.container {
        let sources = container
            .mounts
            .iter()
            .filter_map(|mount| if let Volume::Host(path) = &mount.source { Some(("mounts", &**path)) } else { None });
        let archive = container.image.as_deref().and_then(reference::on_disk).map(|(path, _)| ("image", path));
        if let Some(Seccomp::File(path)) = &container.confinement.seccomp {
            charge(4 * SYSTEM_CALL + path.metadata().map_or(0, |file| file.len().min(1 << 20) as usize))?;
            match container::check_profile(path) {
                Err(error) if error.is_missing => process.warning(report, "seccomp", &error.to_string(), None),
                Err(error) => process.error(report, "seccomp", &error.to_string(), None),
                Ok(()) => {}
            }
        }
        let sources = sources.chain(container.confinement.devices.iter().map(|device| ("devices", &*device.source)));
        for (key, path) in sources.chain(archive).chain(container.rootfs.as_deref().map(|path| ("rootfs", path))) {
            charge(SYSTEM_CALL)?;
            if !path.exists() && !path.to_string_lossy().contains("{replica") {
                process.warning(report, key, &format!("{} does not exist", path.display()), None);
            }
        }
        return Some(());
    }
    let dir = exec.dir.as_deref().unwrap_or(Path::new("."));
    if !dir.is_dir() {
        process.warning(report, "dir", &format!("the directory {} does not exist", dir.display()), None);
        return Some(());
    }
    let program = exec.command.first().filter(|program| !program.expose().contains("{replica"))?;
    let inherited = std::env::var("PATH").ok().filter(|_| exec.inherit_env);
    let own = exec.env.get("PATH").map(|search| search.expose());
    let search = own.or(search_of_files.as_deref()).or(inherited.as_deref()).unwrap_or(DEFAULT_PATH);
    let folders = if program.expose().contains('/') { 1 } else { search.split(':').count() };
    charge(folders * (SYSTEM_CALL / 2 + program.size() + dir.as_os_str().len()))?;
    let is_executable =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    match program_paths(program.expose(), search.as_ref()).iter().map(|path| dir.join(path)).find(is_executable) {
        None => process.warning(report, "command", &format!("{program:?} is not an executable file here"), None),
        Some(path) if has_crlf_shebang(&path) => {
            let cause = format!("{program:?} has Windows line ends (CRLF), so its #! line names no interpreter");
            process.warning(report, "command", &cause, Some("save it with LF line ends, as dos2unix does"));
        }
        Some(_) => {}
    }
    Some(())
}
