//! Holding the folders of `--clean` against a container's volumes, which `run` cannot tell apart once it is in the pod.

use std::path::{Component, Path, PathBuf};

use super::documents::Node;
use super::error::{PodError, Refusal};
use super::names::{all_containers, name_of};
use super::options::Options;
use crate::spec::{HOMES, script_argument, system_folders};

const READ_ONLY_SOURCES: [&str; 5] = ["configMap", "secret", "projected", "downwardAPI", "image"];
const SCRIPT_ENDINGS: [&str; 7] = [".jar", ".js", ".php", ".pl", ".py", ".rb", ".sh"];

/// The folders that are emptied in one pod.
pub struct Cleaner<'a> {
    options: &'a Options,
    /// A StatefulSet's claim takes the place of any volume with its name.
    claims: &'a [String],
    /// Each of these has the name of the container that empties it.
    taken: Vec<(Location, String)>,
}

#[derive(Default)]
pub struct Plan {
    /// The flags of `run` that are needed.
    pub flags: Vec<String>,
    pub warnings: Vec<String>,
}

/// A folder in a volume.
struct Location {
    volume: String,
    path: PathBuf,
}

/// Where a folder's files are kept.
#[derive(PartialEq)]
enum Storage {
    /// A restarted container has its image's files again.
    Container,
    /// The pod begins with the folder empty, and nothing but this container fills it.
    OwnVolume,
    /// The text says why the files may be more than a batch's.
    SharedVolume(String),
}

impl<'a> Cleaner<'a> {
    pub fn new(options: &'a Options, claims: &'a [String]) -> Self {
        Self { options, claims, taken: Vec::new() }
    }

    /// Refuses a folder that would keep the container from running, or cost files that are not its own.
    pub fn plan(&mut self, pod: &Node, container: &Node, command: &[&str], dacapo: &str) -> Result<Plan, PodError> {
        let (name, options) = (name_of(container).unwrap_or_default(), self.options);
        let (mut plan, mut kept) = (Plan::default(), Vec::new());
        for given in &options.clean {
            let refuse = |cause| PodError::Clean { container: name.to_owned(), folder: given.clone(), cause };
            let folder = resolve(container, given).ok_or(Refusal::Relative).map_err(refuse)?;
            self.check_contents(&folder, container, command, dacapo).map_err(refuse)?;
            let storage = self.storage(&folder, pod, container).map_err(refuse)?;
            if let Storage::SharedVolume(risk) = &storage {
                // Helm 3 hides warnings, and a chart's database may have its data at the same path as the worker's files.
                if options.containers.is_empty() {
                    return Err(refuse(Refusal::Unconfirmed(risk.clone())));
                }
                plan.warnings.push(format!("empties {given} between runs, but {risk}"));
            }
            kept.push((given, storage));
        }
        // A crash ends the container, and dacapo then takes the next batch for the first.
        if !kept.is_empty() && !options.sets("clean_first") {
            if kept.iter().all(|(_, storage)| *storage == Storage::OwnVolume) {
                plan.flags.extend(["--set", "clean_first=true"].map(String::from));
            } else if let Some((folder, _)) = kept.iter().find(|(_, storage)| *storage != Storage::Container) {
                plan.warnings.push(format!(
                    "finds the old files in {folder} when it is restarted; --set clean_first=true empties its folders then too"
                ));
            }
        }
        Ok(plan)
    }

    /// `run` would refuse these too, but only in the pod, and at each restart.
    fn check_contents(&self, folder: &Path, container: &Node, command: &[&str], dacapo: &str) -> Result<(), Refusal> {
        if folder.components().any(|name| name == Component::ParentDir) {
            return Err(Refusal::Climbs);
        }
        if folder.parent() == Some(Path::new(HOMES)) {
            return Err(Refusal::Home);
        }
        let process = &self.options.process;
        let mut needs: Vec<_> = system_folders().map(|path| ("the system's folder", path.to_owned())).collect();
        needs.push(("dacapo's binary", dacapo.into()));
        needs.extend(process.log.paths().map(|(_, path)| ("a log", path.to_owned())));
        needs.extend(process.exec.env_file.iter().map(|path| ("an env file", path.clone())));
        let program = command.first().copied().filter(|program| program.contains('/'));
        let script = script_argument(command.iter().copied()).filter(|word| looks_like_a_file(word));
        needs.extend(program.into_iter().chain(script).filter_map(|it| Some(("the command", resolve(container, it)?))));
        let others =
            self.options.clean.iter().filter_map(|it| Some(("a folder that is cleaned too", resolve(container, it)?)));
        let folders = others.chain(resolve(container, ".").map(|path| ("the working directory", path)));
        needs.extend(folders.filter(|(_, path)| path != folder));
        match needs.into_iter().find(|(_, path)| path.starts_with(folder)) {
            Some((what, path)) => Err(Refusal::Holds { what, path }),
            None => Ok(()),
        }
    }

    fn storage(&mut self, folder: &Path, pod: &Node, container: &Node) -> Result<Storage, Refusal> {
        let name = name_of(container).unwrap_or_default();
        let mounts = container.get("volumeMounts").items().iter();
        let above = mounts.filter_map(|mount| Some((mount, folder.strip_prefix(mount_path(mount)).ok()?)));
        let Some((mount, rest)) = above.min_by_key(|(_, rest)| rest.components().count()) else {
            return if folder.starts_with("/dev/shm") {
                Err(Refusal::SharedMemory)
            } else if container.at("securityContext.readOnlyRootFilesystem").is_true() {
                Err(Refusal::ReadOnly("it is on no volume, and the container's root".to_owned()))
            } else {
                Ok(Storage::Container)
            };
        };
        let mut location = Location::of(mount);
        location.path.push(rest);
        let volume = location.volume.clone();
        let sources = sources_of(pod, &volume).filter(|_| !self.claims.contains(&volume));
        let is_read_only =
            |(kind, source): &(&str, &Node)| READ_ONLY_SOURCES.contains(kind) || source.get("readOnly").is_true();
        if mount.get("readOnly").is_true() || sources.iter().flatten().any(is_read_only) {
            return Err(Refusal::ReadOnly(format!("the volume {volume:?}")));
        }
        if let Some((_, other)) = self.taken.iter().find(|(it, other)| other != name && it.overlaps(&location)) {
            return Err(Refusal::CleanedTwice(other.clone()));
        }
        let is_empty_dir = |(kind, _): &(&str, &Node)| *kind == "emptyDir";
        let is_blank_claim = |(kind, source): &(&str, &Node)| {
            let claim = source.at("volumeClaimTemplate.spec");
            *kind == "ephemeral"
                && ["dataSource", "dataSourceRef", "volumeName"].iter().all(|it| claim.get(it).is_null())
        };
        // A volume with no source is an `emptyDir`.
        let storage = if sources.is_some_and(|all| all.iter().all(|it| is_empty_dir(it) || is_blank_claim(it))) {
            other_user(pod, name, folder, &location).map_or(Storage::OwnVolume, Storage::SharedVolume)
        } else {
            Storage::SharedVolume(format!("the volume {volume:?} may hold data that has to last, or other pods' files"))
        };
        self.taken.push((location, name.to_owned()));
        Ok(storage)
    }
}

impl Location {
    fn of(mount: &Node) -> Self {
        let path = ["subPath", "subPathExpr"].iter().filter_map(|key| mount.get(key).text()).collect::<PathBuf>();
        let path = path.components().filter(|name| *name != Component::CurDir).collect();
        Self { volume: name_of(mount).unwrap_or_default().to_owned(), path }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.volume == other.volume && (self.path.starts_with(&other.path) || other.path.starts_with(&self.path))
    }
}

/// Says who else has the folder's files: another container, or this one under another path.
fn other_user(pod: &Node, name: &str, folder: &Path, location: &Location) -> Option<String> {
    all_containers(pod).find_map(|other| {
        let other_name = name_of(other).unwrap_or_default();
        let mut mounts = other.get("volumeMounts").items().iter().filter(|it| Location::of(it).overlaps(location));
        let path = mounts.find(|it| other_name != name || !folder.starts_with(mount_path(it))).map(mount_path)?;
        Some(format!("container {other_name:?} has the same files at {}", path.display()))
    })
}

/// Returns each source of a volume, with its kind, or `None` if the pod has no such volume.
fn sources_of<'a>(pod: &'a Node, volume: &str) -> Option<Vec<(&'a str, &'a Node)>> {
    let Node::Table(entries) = pod.get("volumes").items().iter().find(|it| name_of(it) == Some(volume))? else {
        return None;
    };
    let keys = entries.iter().filter_map(|(key, value)| Some((key.text()?, value)));
    Some(keys.filter(|(key, value)| *key != "name" && !value.is_null()).collect())
}

fn mount_path(mount: &Node) -> PathBuf {
    Path::new("/").join(mount.get("mountPath").text().unwrap_or_default())
}

/// Without a `workingDir`, a relative path starts from a folder that only the image knows.
fn resolve(container: &Node, path: &str) -> Option<PathBuf> {
    let path = Path::new(container.get("workingDir").text().unwrap_or_default()).join(path);
    path.is_absolute().then(|| path.components().collect())
}

/// The image's files cannot be looked at, and the word may as well be a module's name or a line of code.
fn looks_like_a_file(word: &str) -> bool {
    !word.contains(char::is_whitespace) && (word.contains('/') || SCRIPT_ENDINGS.iter().any(|it| word.ends_with(it)))
}
