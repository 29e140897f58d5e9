//! Finds and calls the CNI plugins.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, fstat};
use serde_json::{Value, json};

use super::error::{Error, cannot};
use super::namespace::{LINK, Namespace};
use super::programs;
use crate::safe_path::{Access, Place};
use crate::spec::Subnet;
use crate::sys::files::folder::OwnFolder;

const FOLDERS: [&str; 3] = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const NEEDED: [&str; 3] = ["bridge", "host-local", "portmap"];
/// Plugins both older and newer than 1.0 speak this version.
const CNI_VERSION: &str = "0.4.0";

pub struct Plugins(OwnFolder);

impl Plugins {
    /// Returns the first folder that has all of the plugins, or else what is wrong with the one that comes nearest.
    pub fn search(chosen: Option<&Path>) -> Result<Self, Vec<Error>> {
        let folders = chosen.map_or_else(|| FOLDERS.map(Path::new).to_vec(), |folder| vec![folder]);
        let searched = folders.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(", ");
        let mut faults = Vec::new();
        for folder in folders {
            match Self::open(folder, &searched) {
                Ok(plugins) => return Ok(plugins),
                Err(found) => faults.push(found),
            }
        }
        Err(faults.into_iter().min_by_key(Vec::len).unwrap_or_default())
    }

    pub fn find(chosen: Option<&Path>) -> Result<Self, Error> {
        Self::search(chosen).map_err(|mut faults| faults.remove(0))
    }

    fn open(path: &Path, searched: &str) -> Result<Self, Vec<Error>> {
        let fault = |name| match check(&path.join(name)).err()? {
            error if error.kind() == io::ErrorKind::NotFound => {
                Some(Error::NoPlugin { name, folders: searched.to_owned() })
            }
            error => Some(cannot(format!("use the CNI plugin {}", path.join(name).display()))(error)),
        };
        // The folder is held first, so that it cannot be swapped between the checks and the calls.
        let folder = OwnFolder::open(path).and_then(|folder| match folder.is_shared()? {
            true => Err(io::Error::other("other users may write in it")),
            false => Ok(folder),
        });
        let faults: Vec<_> = NEEDED.into_iter().filter_map(fault).collect();
        if !faults.is_empty() {
            return Err(faults);
        }
        folder.map(Self).map_err(|error| vec![cannot(format!("use the CNI plugins in {}", path.display()))(error)])
    }

    /// Returns the plugin's result. `portmap` wants the name of a namespace too, though it never opens it.
    pub fn add(&self, subnet: Subnet, id: &str, config: Value, namespace: Option<&Namespace>) -> Result<Value, Error> {
        let namespace = namespace.map_or_else(|| Ok("/dev/null".into()), path_for_children)?;
        let result = self.call("ADD", subnet, id, config, &namespace)?;
        Ok(serde_json::from_str(&result).unwrap_or_default())
    }

    /// The plugin is given no namespace, since that may be gone.
    pub fn delete(&self, subnet: Subnet, id: &str, config: Value) -> Result<(), Error> {
        self.call("DEL", subnet, id, config, Path::new("")).map(drop)
    }

    fn call(&self, verb: &str, subnet: Subnet, id: &str, mut config: Value, namespace: &Path) -> Result<String, Error> {
        config["cniVersion"] = json!(CNI_VERSION);
        config["name"] = json!(subnet.bridge());
        let (folder, name) = (path_for_children(&self.0)?, config["type"].as_str().unwrap_or_default());
        let mut command = programs::command(folder.join(name));
        command.envs([("CNI_COMMAND", verb), ("CNI_CONTAINERID", id), ("CNI_IFNAME", LINK)]);
        command.env("CNI_NETNS", namespace).env("CNI_PATH", folder);
        programs::output(&format!("the CNI plugin {name}"), &mut command, &config.to_string())
    }
}

/// Root runs the file, so nobody else may have a say in it.
fn check(plugin: &Path) -> io::Result<()> {
    let place = Place::find(plugin)?;
    let file = fstat(place.pin(Access::Read)?)?;
    if place.is_steered() || file.st_uid != 0 || file.st_mode & 0o022 != 0 {
        return Err(io::Error::other("a user other than root could change it"));
    }
    if FileType::from_raw_mode(file.st_mode) != FileType::RegularFile || file.st_mode & 0o111 == 0 {
        return Err(io::Error::other("it is not executable"));
    }
    Ok(())
}

fn path_for_children(file: impl AsFd) -> Result<PathBuf, Error> {
    let process = Path::new("/proc/self").canonicalize().map_err(cannot("read /proc/self"))?;
    Ok(process.join(format!("fd/{}", file.as_fd().as_raw_fd())))
}
