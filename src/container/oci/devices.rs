//! The devices of the host that a container gets.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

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

#[derive(Default)]
pub struct Devices {
    /// The runtime makes these files in the container.
    nodes: Vec<Node>,
    allowed: Vec<(Number, String)>,
    allows_all: bool,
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

impl Devices {
    pub fn find(plan: &ContainerPlan, binds: &[Bind]) -> Result<Self, SystemError> {
        let confinement = &plan.container.confinement;
        let mut devices = Self { allows_all: confinement.privileged, ..Self::default() };
        if confinement.privileged {
            let is_the_containers = |node: &Node| NOT_FROM_HOST.iter().any(|path| node.path.starts_with(path));
            devices.nodes = nodes_below(Path::new("/dev"), Path::new("/dev")).cannot("list the host's devices")?;
            devices.nodes.retain(|node| !is_the_containers(node));
        }
        for device in &confinement.devices {
            for node in nodes_of(device).cannot(format_args!("give it the device {}", device.source.display()))? {
                devices.allowed.push((node.number, device.access.clone()));
                devices.nodes.retain(|earlier| earlier.path != node.path);
                devices.nodes.push(node);
            }
        }
        for bind in binds {
            // Only a device that the config names counts. A container can make one of any number inside a volume.
            let mount = plan.container.mounts.iter().rfind(|mount| mount.target == bind.target);
            if mount
                .is_some_and(|it| it.sub_path.is_none() && matches!(it.source, Volume::Host(_) | Volume::Typed { .. }))
            {
                let file = bind.source.metadata().cannot(format_args!("mount {}", bind.target.display()))?;
                let access = if bind.read_only { "r" } else { "rw" };
                devices.allowed.extend(Number::of(&file).map(|number| (number, access.to_owned())));
            }
        }
        // A runtime would make such a file through the mount, and so on the host.
        devices.nodes.retain(|node| !binds.iter().any(|bind| node.path.starts_with(&bind.target)));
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

    /// The lines for `devices.deny` that keep each device to its access, where the runtime makes no cgroup.
    pub fn denials(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (number @ Number { kind, major, minor }, _) in self.allowed.iter().filter(|_| !self.allows_all) {
            let is_harmless = *kind == 'c' && HARMLESS.contains(&(*major, *minor));
            let has = |letter| self.allowed.iter().any(|(other, access)| other == number && access.contains(letter));
            let denied = ['r', 'w'].into_iter().filter(|letter| !is_harmless && !has(*letter));
            lines.extend(denied.map(|letter| format!("{kind} {major}:{minor} {letter}")));
        }
        lines
    }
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
