//! Opening a folder that `clean` names, unless it must not be emptied.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, OFlags, statat};

use crate::config::{ConfigBuilder, Report, env_file};
use crate::safe_path::{self, Access, FileId, Place};
use crate::spec::{
    Address, DEFAULT_PATH, Exec, HOMES, Handler, Name, ProcessSpec, Spec, Text, Volume, base_name, is_device,
    program_paths, script_argument, system_folders,
};
use crate::sys::describe;
use crate::sys::process::own;

/// The folders that must not be emptied, each with the reason. They are known by their inodes, whatever name leads there.
pub struct Protected {
    /// These are or hold something that the daemon or a process needs.
    holders: BTreeMap<FileId, String>,
    /// These processes clean these folders.
    cleaned: BTreeMap<FileId, BTreeSet<Name>>,
    state_dir: Option<PathBuf>,
}

impl Protected {
    /// A dead mount makes this hang.
    pub fn find(spec: &Spec, state_dir: Option<&Path>, binary: &Path) -> Self {
        let system = system_folders().map(|folder| ("the system's folder", folder.to_owned()));
        let state_dir = state_dir.and_then(|dir| std::path::absolute(dir).ok());
        let own = state_dir.iter().map(|dir| ("the state directory", dir.clone()));
        let own = own.chain([("dacapo's binary", binary.to_owned())]).chain(output_files());
        let own = own.chain(spec.files.iter().map(|file| ("the config", file.clone())));
        let kubeconfig = spec.kubernetes.iter().filter_map(|it| Some(("the kubeconfig", it.kubeconfig.clone()?)));
        let current = std::env::current_dir().unwrap_or_default();
        let processes = || spec.processes.values();
        // Replicas have most of these in common, and each is looked up once.
        let of_processes: BTreeSet<_> = processes().flat_map(|process| needs(process)).collect();
        let commands: BTreeSet<_> = processes().flat_map(|process| commands(process, &current)).collect();
        let in_use: BTreeSet<_> = processes().flat_map(|process| folders_in_use(&process.exec, &current)).collect();
        let programs = commands.iter().flat_map(Command::files).map(|path| ("the command", path));

        let (mut holders, mut known) = (BTreeMap::new(), Ancestry::default());
        for (what, path) in system.chain(own).chain(kubeconfig).chain(of_processes).chain(programs) {
            for folder in known.at_and_above(&path) {
                holders.entry(folder).or_insert_with(|| format!("it would delete {what}, {}", path.display()));
            }
        }
        for (what, path) in in_use {
            for folder in known.above(path) {
                holders.entry(folder).or_insert_with(|| format!("it would delete {what} {}", path.display()));
            }
        }
        let mut cleaned: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (name, process) in &spec.processes {
            for path in &process.clean {
                if let Some(folder) = id_of(path).filter(|folder| known.at_and_above(path).contains(folder)) {
                    cleaned.entry(folder).or_default().insert(name.clone());
                }
                for folder in known.above(path) {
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
        if Some(FileId::from(&statat(&folder, "..", AtFlags::empty())?)) == id_of(Path::new(HOMES)) {
            return Err(refusal("it is a user's home"));
        }
        if let Some(other) = self.cleaned.get(&id).into_iter().flatten().find(|other| *other != name) {
            return Err(refusal(&format!("{other} cleans it too")));
        }
        let state = self.state_dir.as_deref().and_then(id_of);
        if state.is_some_and(|state| Ancestry::default().at_and_above(path).contains(&state)) {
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
    logs.chain(env_files).chain(sockets).chain(rootfs).map(|(what, path)| (what, path.to_owned())).collect()
}

/// These may be emptied themselves, since a folder that is emptied stays.
fn folders_in_use<'a>(exec: &'a Exec, current: &'a Path) -> impl Iterator<Item = (&'static str, &'a Path)> {
    let mounts = exec.container.iter().flat_map(|container| &container.mounts);
    let mounted = mounts.filter_map(|mount| match &mount.source {
        Volume::Host(path) | Volume::Typed { path, .. } => Some(("a container's mount,", &**path)),
        Volume::Shared { .. } | Volume::Files { .. } | Volume::Claim { .. } => None,
    });
    mounted.chain([("the directory", working_directory(exec, current))])
}

/// A command on the host, as far as it names files.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Command<'a> {
    program: &'a str,
    script: Option<&'a str>,
    dir: &'a Path,
    search: String,
}

/// Returns a process's own command, and those of its hooks and probes.
fn commands<'a>(process: &'a ProcessSpec, current: &'a Path) -> Vec<Command<'a>> {
    let exec = &process.exec;
    if exec.container.is_some() {
        return Vec::new();
    }
    let inherited = std::env::var("PATH").ok().filter(|_| exec.inherit_env);
    let search = exec.env.get("PATH").map(|search| search.expose()).or(inherited.as_deref()).unwrap_or(DEFAULT_PATH);
    let handlers = process.all_hooks().map(|hook| &hook.handler).chain(process.probes.values().map(|it| &it.handler));
    let of_checks = handlers.filter_map(|it| if let Handler::Exec { exec } = it { Some(exec) } else { None });
    let command = |words: &'a Vec<Text>| {
        Some(Command {
            program: words.first()?.expose(),
            script: script_argument(words.iter().map(Text::expose)),
            dir: working_directory(exec, current),
            search: search.to_owned(),
        })
    };
    of_checks.chain([&exec.command]).filter_map(command).collect()
}

impl Command<'_> {
    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let mut paths = program_paths(self.program, self.search.as_ref()).into_iter().map(|path| self.dir.join(path));
        let program = paths.find(|path| self.program.contains('/') || path.is_file());
        let script = self.script.map(|script| self.dir.join(script)).filter(|path| path.is_file());
        program.into_iter().chain(script).map(|path| path.components().collect())
    }
}

fn working_directory<'a>(exec: &'a Exec, current: &'a Path) -> &'a Path {
    exec.dir.as_deref().filter(|_| exec.container.is_none()).unwrap_or(current)
}

/// For each path that has been looked up, what is there and the folders that really hold it.
#[derive(Default)]
struct Ancestry(BTreeMap<PathBuf, Vec<FileId>>);

impl Ancestry {
    /// Returns what is at a path, and each folder that holds it or a link on the way to it.
    fn at_and_above(&mut self, path: &Path) -> BTreeSet<FileId> {
        // A folder that `..` leaves holds nothing of the path.
        let last_climb = path.ancestors().position(|above| above.ends_with(".."));
        let mut found = BTreeSet::new();
        for above in path.ancestors().take(last_climb.map_or(usize::MAX, |position| position + 1)) {
            found.extend(&*self.0.entry(above.to_owned()).or_insert_with(|| {
                let real = above.canonicalize().ok().filter(|real| real == above || !is_led_astray(above));
                real.iter().flat_map(|real| real.ancestors()).filter_map(id_of).collect()
            }));
        }
        found
    }

    fn above(&mut self, path: &Path) -> BTreeSet<FileId> {
        let (mut found, own) = (self.at_and_above(path), id_of(path));
        found.retain(|folder| Some(*folder) != own);
        found
    }
}

/// If such a link counted, a workload could keep a neighbour down by linking its log into the neighbour's folder.
fn is_led_astray(path: &Path) -> bool {
    Place::find(path).is_ok_and(|place| place.pin(Access::Write).is_err_and(|error| safe_path::is_refusal(&error)))
}

fn id_of(path: &Path) -> Option<FileId> {
    path.metadata().ok().as_ref().map(FileId::from)
}
