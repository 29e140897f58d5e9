//! Opening a folder that `clean` names, unless it must not be emptied.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use crate::config::{ConfigBuilder, Report, env_file};
use crate::safe_path::{self, Access, FileId, Place};
use crate::spec::{Address, DEFAULT_PATH, Exec, Name, ProcessSpec, Spec, base_name, is_device, program_paths};
use crate::sys::describe;
use crate::sys::process::own;

/// A variable that is unset in a script can leave one of these where a folder below it was meant.
const SYSTEM_FOLDERS: &str = "/ /bin /boot /dev /etc /home /lib /lib64 /proc /root /run /sbin /sys /usr/bin /usr/lib \
    /usr/local /usr/sbin /usr/share /var/lib /var/log";

/// The folders that must not be emptied, each with the reason. They are known by their inodes, whatever name leads there.
pub struct Protected {
    /// These are or hold something that the daemon or a process needs.
    holders: BTreeMap<FileId, String>,
    /// These are or hold a folder that these processes clean.
    cleaned: BTreeMap<FileId, BTreeSet<Name>>,
    state_dir: Option<PathBuf>,
}

impl Protected {
    /// A dead mount makes this hang.
    pub fn find(spec: &Spec, state_dir: Option<&Path>, binary: &Path) -> Self {
        let system = SYSTEM_FOLDERS.split_whitespace().map(|folder| ("the system's folder", PathBuf::from(folder)));
        let state_dir = state_dir.and_then(|dir| std::path::absolute(dir).ok());
        let own = state_dir.iter().map(|dir| ("the state directory", dir.clone()));
        let own = own.chain([("dacapo's binary", binary.to_owned())]).chain(output_files());
        let of_processes: BTreeSet<_> = spec.processes.values().flat_map(|process| needs(process)).collect();
        let mut holders = BTreeMap::new();
        for (what, path) in system.chain(own).chain(of_processes) {
            for folder in at_and_above(&path) {
                holders.entry(folder).or_insert_with(|| format!("it would delete {what}, {}", path.display()));
            }
        }
        let mut cleaned: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (name, process) in &spec.processes {
            // The working directory may be emptied, since the folder itself stays.
            let dir = working_directory(&process.exec);
            for folder in at_and_above(&dir).into_iter().filter(|folder| Some(*folder) != id_of(&dir)) {
                holders.entry(folder).or_insert_with(|| format!("it would delete the directory {}", dir.display()));
            }
            for path in &process.clean {
                for folder in at_and_above(path) {
                    cleaned.entry(folder).or_default().insert(name.clone());
                }
                for folder in at_and_above(path).into_iter().filter(|folder| Some(*folder) != id_of(path)) {
                    let cause = || format!("it would delete {}, which is cleaned too", path.display());
                    holders.entry(folder).or_insert_with(cause);
                }
            }
        }
        Self { holders, cleaned, state_dir }
    }

    /// Opens a folder that a process is to empty. Returns `None` if there is none.
    pub fn open(&self, name: &Name, path: &Path) -> io::Result<Option<File>> {
        let place = match Place::find(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        if place.ends_in_link() {
            return Err(refusal("it is a symbolic link; name the folder that it leads to"));
        }
        if !place.exists() {
            return Ok(None);
        }
        let folder = place.open(Access::Write, OFlags::RDONLY | OFlags::DIRECTORY)?;
        // Leave to write in a folder such as `/tmp` is no leave to delete what others have there.
        if place.is_steered() {
            return Err(refusal("a link on the way is another user's, and leads out of that user's folders"));
        }
        let id = FileId::from(&folder.metadata()?);
        if let Some(cause) = self.holders.get(&id) {
            return Err(refusal(cause));
        }
        if let Some(other) = self.cleaned.get(&id).into_iter().flatten().find(|other| *other != name) {
            return Err(refusal(&format!("{other} cleans it too")));
        }
        if self.state_dir.as_deref().and_then(id_of).is_some_and(|state| at_and_above(path).contains(&state)) {
            return Err(refusal("it is in the state directory"));
        }
        Ok(Some(folder))
    }
}

/// Returns a message for each folder that can never be emptied as things are, with its process. Nothing is changed.
pub fn refusals(spec: &Spec, state_dir: Option<&Path>) -> Vec<(Name, String)> {
    let folders = spec.processes.iter().flat_map(|(name, process)| process.clean.iter().map(move |path| (name, path)));
    let protected =
        std::cell::LazyCell::new(|| Protected::find(spec, state_dir, &own::installed_path().unwrap_or_default()));
    let refused = |(name, path): (&Name, &PathBuf)| {
        let is_final = |error: &io::Error| safe_path::is_refusal(error) || error.kind() == io::ErrorKind::NotADirectory;
        let error = protected.open(name, path).err().filter(is_final)?;
        Some((name.clone(), cannot_clean(path, &error)))
    };
    folders.filter_map(refused).collect()
}

pub(super) fn check(config: &ConfigBuilder, spec: &Spec, report: &Report) {
    if report.has_errors() {
        return;
    }
    for (name, refusal) in refusals(spec, None) {
        if let Some(process) = config.processes.get(base_name(&name)) {
            process.error(report, "clean", &refusal, None);
        }
    }
}

pub fn cannot_clean(path: &Path, error: &io::Error) -> String {
    format!("cannot clean {}: {}", path.display(), describe(error))
}

fn refusal(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, cause)
}

/// The files that a shell has sent our stdout and stderr to, which are the log of `dacapo run`.
fn output_files() -> impl Iterator<Item = (&'static str, PathBuf)> {
    let targets = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().filter_map(|link| std::fs::read_link(link).ok());
    targets.filter(|path| path.is_absolute()).map(|path| ("dacapo's output", path))
}

/// The files on the host that a process's next run needs, each with what it is.
fn needs(ProcessSpec { exec, log, .. }: &ProcessSpec) -> Vec<(&'static str, PathBuf)> {
    let logs = log.paths().filter(|(_, path)| !is_device(path)).map(|(_, path)| ("a log", path));
    let env_files = exec.env_file.iter().map(|path| ("an env file", env_file::optional(path).unwrap_or(path)));
    let sockets = exec.sockets.iter().filter_map(|socket| match &socket.address {
        Address::Path(path) => Some(("a socket", &**path)),
        Address::Ip { .. } | Address::Abstract(_) => None,
    });
    let rootfs = exec.container.iter().filter_map(|container| Some(("a rootfs", container.rootfs.as_deref()?)));
    let named = logs.chain(env_files).chain(sockets).chain(rootfs).map(|(what, path)| (what, path.to_owned()));
    named.chain(program(exec).map(|path| ("the command", path))).collect()
}

fn program(exec: &Exec) -> Option<PathBuf> {
    let program = exec.command.first().filter(|_| exec.container.is_none())?.expose();
    let inherited = std::env::var("PATH").ok().filter(|_| exec.inherit_env);
    let search = exec.env.get("PATH").map(|search| search.expose()).or(inherited.as_deref()).unwrap_or(DEFAULT_PATH);
    let dir = working_directory(exec);
    let mut paths = program_paths(program, search.as_ref()).into_iter().map(|path| dir.join(path));
    paths.find(|path| program.contains('/') || path.is_file()).map(|path| path.components().collect())
}

fn working_directory(exec: &Exec) -> PathBuf {
    let on_host = exec.dir.clone().filter(|_| exec.container.is_none());
    on_host.or_else(|| std::env::current_dir().ok()).unwrap_or_default()
}

/// Returns what is at a path, and each folder that holds it or a link on the way to it.
fn at_and_above(path: &Path) -> BTreeSet<FileId> {
    // A folder that `..` leaves holds nothing of the path.
    let last_climb = path.ancestors().position(|above| above.ends_with(".."));
    let on_the_way = path.ancestors().take(last_climb.map_or(usize::MAX, |position| position + 1));
    let real: Vec<_> =
        on_the_way.filter(|above| !is_led_astray(above)).filter_map(|above| above.canonicalize().ok()).collect();
    let folders: BTreeSet<_> = real.iter().flat_map(|path| path.ancestors()).collect();
    folders.into_iter().filter_map(id_of).collect()
}

/// If such a link counted, a workload could keep a neighbour down by linking its log into the neighbour's folder.
fn is_led_astray(path: &Path) -> bool {
    Place::find(path).is_ok_and(|place| place.pin(Access::Write).is_err_and(|error| safe_path::is_refusal(&error)))
}

fn id_of(path: &Path) -> Option<FileId> {
    path.metadata().ok().as_ref().map(FileId::from)
}
