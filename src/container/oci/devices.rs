//! The devices of the host that a container gets.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::mount::MountFlags;
use serde_json::{Value, json};

use crate::container::error::{Cannot, SystemError};
use crate::container::plan::ContainerPlan;
use crate::container::volumes::Bind;
use crate::safe_path::{Access, Place};
use crate::spec::{Device, Volume};
use crate::sys::files::mount;

/// A container has its own of these.
const NOT_FROM_HOST: [&str; 5] = ["/dev/console", "/dev/mqueue", "/dev/ptmx", "/dev/pts", "/dev/shm"];
/// A runtime lets every container use null, zero, full, random, urandom, tty and ptmx.
const HARMLESS: [(u32, u32); 7] = [(1, 3), (1, 5), (1, 7), (1, 8), (1, 9), (5, 0), (5, 2)];
/// The runtime makes the files of devices, and a terminal for `dacapo exec`.
const FOR_RUNTIME: [&str; 3] = ["b *:* m", "c *:* m", "c 136:* rw"];

#[derive(Default)]
pub struct Devices {
    /// The runtime makes these files in the container.
    nodes: Vec<Node>,
    allowed: Vec<(Number, String)>,
    allows_all: bool,
    has_folder_of_dev: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Number {
    kind: char,
    major: u32,
    minor: u32,
}

struct Node {
    path: PathBuf,
    number: Number,
    file: Metadata,
}

impl Number {
    fn of(file: &Metadata) -> Option<Self> {
        let kind =
            file.file_type().is_char_device().then_some('c').or(file.file_type().is_block_device().then_some('b'))?;
        Some(Self { kind, major: rustix::fs::major(file.rdev()), minor: rustix::fs::minor(file.rdev()) })
    }
}

impl Node {
    /// The folder gets a tmpfs, because the one that it is on may allow no devices.
    fn make_in(&self, folder: &Path) -> io::Result<PathBuf> {
        fs::create_dir(folder)?;
        rustix::mount::mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID, c"mode=700")?;
        let (path, mode) = (folder.join("node"), self.file.mode());
        mknodat(CWD, &path, FileType::from_raw_mode(mode), Mode::empty(), self.file.rdev())?;
        lchown(&path, Some(self.file.uid()), Some(self.file.gid()))?;
        fs::set_permissions(&path, Permissions::from_mode(mode & 0o777))?;
        Ok(path)
    }
}

impl Devices {
    /// Adds to `binds` the devices that the runtime cannot make.
    pub fn find(plan: &ContainerPlan, bundle: &Path, binds: &mut Vec<Bind>) -> Result<Self, SystemError> {
        let confinement = &plan.container.confinement;
        let mut devices = Self { allows_all: confinement.privileged, ..Self::default() };
        if confinement.privileged {
            let is_the_containers = |node: &Node| NOT_FROM_HOST.iter().any(|path| node.path.starts_with(path));
            devices.nodes = nodes_below(Path::new("/dev"), Path::new("/dev")).cannot("list the host's devices")?;
            devices.nodes.retain(|node| !is_the_containers(node) && !is_in_mount(node, binds));
        }
        for device in &confinement.devices {
            for node in nodes_of(device).cannot(format_args!("give it the device {}", device.source.display()))? {
                devices.allowed.push((node.number, device.access.clone()));
                devices.nodes.retain(|earlier| earlier.path != node.path);
                devices.nodes.push(node);
            }
        }
        for bind in binds.iter() {
            // Only a device that the config names counts. A container can make one of any number inside a volume.
            let mount = plan.container.mounts.iter().rfind(|mount| mount.target == bind.target);
            if mount
                .is_some_and(|it| it.sub_path.is_none() && matches!(it.source, Volume::Host(_) | Volume::Typed { .. }))
            {
                let file = bind.source.metadata().cannot(format_args!("mount {}", bind.target.display()))?;
                let access = if bind.read_only { "r" } else { "rw" };
                devices.allowed.extend(Number::of(&file).map(|number| (number, access.to_owned())));
                devices.has_folder_of_dev |= file.is_dir() && is_on_dev(&bind.source);
            }
        }
        // No device can be opened in the root, and one that the runtime made in a mount would be left on the host.
        let elsewhere = |node: &mut Node| !node.path.starts_with("/dev") || is_in_mount(node, binds);
        let to_mount: Vec<_> = devices.nodes.extract_if(.., elsewhere).collect();
        for (index, node) in to_mount.iter().enumerate() {
            let source = node.make_in(&bundle.join(format!("device-{index}")));
            let source = source.cannot(format_args!("give it the device {}", node.path.display()))?;
            binds.push(Bind::new(&source, &node.path));
        }
        Ok(devices)
    }

    pub fn nodes(&self) -> Vec<Value> {
        let describe = |Node { path, number: Number { kind, major, minor }, file }: &Node| {
            json!({
                "path": path.to_string_lossy(), "type": kind, "major": major, "minor": minor,
                "fileMode": file.mode() & 0o777, "uid": file.uid(), "gid": file.gid(),
            })
        };
        self.nodes.iter().map(describe).collect()
    }

    /// The rules of the device cgroup, to which the runtime adds the harmless devices.
    pub fn rules(&self) -> Vec<Value> {
        let allow = |(Number { kind, major, minor }, access): &(Number, String)| json!({ "allow": true, "type": kind, "major": major, "minor": minor, "access": access });
        let others = json!({ "allow": self.allows_all, "access": "rwm" });
        [others].into_iter().chain(self.allowed.iter().filter(|_| !self.allows_all).map(allow)).collect()
    }

    /// The files of a v1 cgroup, each with a line to write to it, where the runtime makes no cgroup. crun clears the
    /// root's `nodev`, so nothing else keeps an image from bringing a device of its own.
    pub fn v1_rules(&self) -> Vec<(&'static str, String)> {
        if self.allows_all {
            return Vec::new();
        }
        // Release 0.1.0 let such a container use the devices in that folder.
        if self.has_folder_of_dev {
            return self.denials().into_iter().map(|line| ("devices.deny", line)).collect();
        }
        let harmless = HARMLESS.map(|(major, minor)| format!("c {major}:{minor} rw"));
        let listed = self
            .allowed
            .iter()
            .map(|(Number { kind, major, minor }, access)| format!("{kind} {major}:{minor} {access}"));
        let allowed = FOR_RUNTIME.map(str::to_owned).into_iter().chain(harmless).chain(listed);
        [("devices.deny", "a".to_owned())].into_iter().chain(allowed.map(|line| ("devices.allow", line))).collect()
    }

    /// Returns what keeps each listed device to its access.
    fn denials(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (number @ Number { kind, major, minor }, _) in &self.allowed {
            let is_harmless = *kind == 'c' && HARMLESS.contains(&(*major, *minor));
            let has = |letter| self.allowed.iter().any(|(other, access)| other == number && access.contains(letter));
            let denied = ['r', 'w'].into_iter().filter(|letter| !is_harmless && !has(*letter));
            lines.extend(denied.map(|letter| format!("{kind} {major}:{minor} {letter}")));
        }
        lines
    }
}

fn is_in_mount(node: &Node, binds: &[Bind]) -> bool {
    binds.iter().any(|bind| node.path.starts_with(&bind.target))
}

/// Whether a folder is in the host's `/dev`, or is the root that has it.
fn is_on_dev(folder: &Path) -> bool {
    let file_system = |path: &Path| path.metadata().ok().map(|file| file.dev());
    [folder, &folder.join("dev")].map(file_system).contains(&file_system(Path::new("/dev")))
}

fn nodes_of(Device { source, target, access }: &Device) -> io::Result<Vec<Node>> {
    let place = Place::find(source)?;
    let pinned = File::from(place.pin(if access == "r" { Access::Read } else { Access::Write })?.try_clone_to_owned()?);
    let file = pinned.metadata()?;
    let nodes = match Number::of(&file) {
        Some(number) => vec![Node { path: target.clone(), number, file }],
        None if file.is_dir() => nodes_below(&mount::path_of(&pinned), target)?,
        None => Vec::new(),
    };
    if nodes.is_empty() { Err(io::Error::other("it is neither a device nor a folder of them")) } else { Ok(nodes) }
}

/// Links are not followed, and a device that is unplugged meanwhile is left out.
fn nodes_below(folder: &Path, target: &Path) -> io::Result<Vec<Node>> {
    let mut nodes = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        let (path, Ok(file)) = (target.join(entry.file_name()), entry.metadata()) else { continue };
        if let Some(number) = Number::of(&file) {
            nodes.push(Node { path, number, file });
        } else if file.is_dir() && !NOT_FROM_HOST.iter().any(|own| path == Path::new(own)) {
            nodes.extend(nodes_below(&entry.path(), &path).unwrap_or_default());
        }
    }
    Ok(nodes)
}
